"""The write half of the AXI master."""

from amaranth import Cat, Module, Mux
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..registers import Fault
from . import axi
from .address_channel import AddressChannel, BeatCounter, tag_layout, window_layout
from .buffers import Fifo, Skid
from .bursts import burst_layout
from .plumbing import delay, fire, join, log2, select, split, zero_extend

OPEN_BURSTS = 16
# One more is in the queue's output register.
MOST_OPEN = OPEN_BURSTS + 1


def chunk_bytes(config: Config) -> int:
    """What one read of activation memory gives at any alignment: a whole number of beats."""
    return config.activation_row_bytes // 2


class WritePort(wiring.Component):
    """Writes bursts. It tells in `orders` which it has begun, and takes their data from `chunks`.

    Each burst starts a new chunk. Bytes whose `strobes` are low are left out.
    `finished` pulses when an instruction's last burst is answered.
    `fault` reports an error response, or a burst outside the window once all before it are answered.
    With `stop` it starts no burst and ends open ones with empty beats, until it is `idle`.
    Throughput: 1 beat a cycle. AW and W do not wait for each other.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "bursts": In(stream.Signature(burst_layout(config))),
                # `ready` must not wait for `valid`, which lasts one cycle.
                "orders": Out(stream.Signature(tag_layout(config))),
                "chunks": In(stream.Signature(8 * chunk_bytes(config))),
                "strobes": In(config.beat_bytes, init=(1 << config.beat_bytes) - 1),
                "finished": Out(1),
                "window": In(window_layout(config)),
                "stop": In(1),
                "idle": Out(1, init=1),
                "fault": Out(Fault),
                "axi": Out(axi.write_channels(config)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        m.submodules.address = address = AddressChannel(config)
        m.submodules.tag_queue = tags = Fifo(tag_layout(config), 4)
        m.submodules.tag = current = Skid(tag_layout(config))
        m.submodules.unanswered = unanswered = Fifo(1, OPEN_BURSTS)
        m.submodules.out = out = Skid(self.axi.w.p.shape())
        join(m, self.bursts, address.i)
        join(m, address.bus, self.axi.aw)
        join(m, tags.o, current.i)
        join(m, out.o, self.axi.w)
        room = tags.i.ready & unanswered.i.ready & self.orders.ready
        m.d.comb += [
            address.window.eq(self.window),
            address.stop.eq(self.stop),
            address.tags.ready.eq(delay(m, room, reset=True)),
            *(port.valid.eq(address.tags.valid) for port in (tags.i, unanswered.i, self.orders)),
            *(port.p.eq(address.tags.p) for port in (tags.i, self.orders)),
            unanswered.i.p.eq(address.tags.p.last),
        ]

        counter = BeatCounter(m, config, current.o.p, fire(out.i))
        beats = split(self.chunks.p, config.axi_data_bits)
        index = zero_extend(counter.index, len(counter.index) + log2(len(beats)))
        ends_chunk = Cat(1, index[: log2(len(beats))]).all()
        strobe = Mux(self.stop, 0, counter.keep & self.strobes)
        beat = split(select(index, beats), 8)
        m.d.comb += [
            out.i.valid.eq(current.o.valid & (self.chunks.valid | self.stop)),
            current.o.ready.eq(fire(out.i) & counter.last),
            self.chunks.ready.eq(current.o.valid & out.i.ready & (counter.last | ends_chunk)),
            # Bytes that are not written show nothing of the chip's memory.
            out.i.p.data.eq(Cat(Mux(kept, byte, 0) for kept, byte in zip(strobe, beat, strict=True))),
            out.i.p.strb.eq(strobe),
            out.i.p.last.eq(counter.last),
        ]

        b = self.axi.b
        m.d.comb += [b.ready.eq(unanswered.o.valid), unanswered.o.ready.eq(b.valid)]
        quiet = ~address.tags.valid & unanswered.empty
        failed = fire(b) & b.p.resp[1]
        m.d.sync += [
            self.idle.eq(quiet),
            self.finished.eq(fire(b) & ~failed & unanswered.o.p & (self.fault == Fault.NONE)),
        ]
        with m.If(self.stop):
            m.d.sync += self.fault.eq(Fault.NONE)
        with m.Elif(failed):
            m.d.sync += self.fault.eq(Fault.BUS_ERROR)
        with m.Elif(address.refused & quiet & (self.fault == Fault.NONE)):
            m.d.sync += self.fault.eq(Fault.OUTSIDE_WINDOW)
        return m
