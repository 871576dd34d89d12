"""The shared cache's data, and its traffic with memory."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out

from ...cluster import LINE_BYTES
from ...config import Config
from ..buffers import Fifo, Skid, credit_counter, room_counter
from ..bursts import beat_layout, burst_layout
from ..plumbing import Wire, copy_fields, delay, fire, flow, join, log2, split
from .addresses import LINE_WORDS, OFFSET_BITS, SETS, line_bits
from .directory import Store, task_layout
from .processor import LOAD_WORDS

# Misses that may wait for their victims to be written, and misses that may wait for their lines.
OPEN_MISSES = 8
EVICTED_WORDS = 2 * LINE_WORDS


class Word(data.Struct):
    data: 32
    written: 4


def arrival_layout(config: Config) -> data.StructLayout:
    return data.StructLayout({"set": log2(SETS), "line": line_bits(config), "blank": 1, "awaited": 1})


class Lines(wiring.Component):
    """Does the directory's `tasks` in their order. `bus` is the configuration of its 32-bit master.

    Each byte has a mark that it was written, and only those bytes go back to memory. So a kernel never
    undoes what the host or the array wrote beside its own results. A line is read only when all earlier
    victims are in memory. Throughput: 1 word a cycle out of the RAM and 1 into it, `stores` first.
    """

    def __init__(self, config: Config, bus: Config) -> None:
        self._config, self._bus = config, bus
        super().__init__(
            {
                "tasks": In(stream.Signature(task_layout(config))),
                "stores": In(flow(Store)),
                "served": Out(flow(data.StructLayout({"data": 32, "processor": range(config.workers + 1)}))),
                "arrived": Out(stream.Signature(arrival_layout(config))),
                **dict.fromkeys(("reads", "writes"), Out(stream.Signature(burst_layout(bus)))),
                "beats": In(stream.Signature(beat_layout(bus))),
                "evicted": Out(stream.Signature(Word)),
                "stored": In(1),  # a victim is in memory
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        m.submodules.ram = cells = memory.Memory(shape=Word.as_shape().size, depth=SETS * LINE_WORDS, init=[])
        m.submodules.task = task = Skid(task_layout(config))
        m.submodules.misses = misses = Fifo(task_layout(config), OPEN_MISSES)
        m.submodules.arriving = arriving = Fifo(arrival_layout(config), OPEN_MISSES)
        join(m, self.tasks, task.i)
        writer = cells.write_port(granularity=9)
        self._read(m, task.o, cells.read_port(transparent_for=[writer]), misses.i)
        self._ask(m, misses.o, arriving.i)
        self._write(m, arriving.o, writer)
        m.d.comb += self.idle.eq(~task.o.valid & misses.empty)
        return m

    def _read(self, m: Module, task: Wire, reader: Wire, misses: Wire) -> None:
        """Serves a load, or sends a victim away."""
        m.submodules.evicted = evicted = Fifo(Word, EVICTED_WORDS)
        join(m, evicted.o, self.evicted)
        index, announced, emptied = Signal(range(LINE_WORDS)), Signal(), Signal()
        serving, evicting = task.valid & task.p.serve, Signal()
        # A word is counted when it is read, ahead of its arrival.
        room = room_counter(m, EVICTED_WORDS, take=evicting, give=fire(evicted.o))
        ends_victim = self._send(m, self.writes, task.p.victim, task.valid & task.p.evict & ~announced)
        load_bits = log2(LOAD_WORDS)
        m.d.comb += [
            evicting.eq(task.valid & task.p.evict & ~emptied & room),
            reader.addr.eq(
                Cat(index | Cat(Const(0, load_bits), task.p.word[load_bits:] & task.p.serve), task.p.set)
            ),
            misses.valid.eq(task.valid & ~task.p.serve & (~task.p.evict | (announced & emptied))),
            misses.p.eq(task.p),
            task.ready.eq(Mux(task.p.serve, index[:load_bits].all(), fire(misses))),
        ]
        with m.If(serving | evicting):
            m.d.sync += [index.eq(index + 1), emptied.eq(index.all())]
        with m.If(ends_victim):
            m.d.sync += announced.eq(1)
        with m.If(fire(task)):
            m.d.sync += Cat(index, announced, emptied).eq(0)

        lanes = split(delay(m, reader.data, name="word"), 9)
        word = Cat(lane[:8] for lane in lanes)
        m.d.comb += [
            self.served.valid.eq(delay(m, serving, 2, reset=True)),
            self.served.p.processor.eq(delay(m, task.p.processor, 2)),
            evicted.i.valid.eq(delay(m, evicting, 2, reset=True)),
            evicted.i.p.written.eq(Cat(lane[8] for lane in lanes)),
            *(port.data.eq(word) for port in (self.served.p, evicted.i.p)),
        ]

    def _ask(self, m: Module, miss: Wire, arriving: Wire) -> None:
        """Asks for a line once its victim is in memory."""
        unclaimed = 2 * OPEN_MISSES
        stored = credit_counter(m, unclaimed, start=0, take=fire(miss) & miss.p.evict, give=self.stored)
        free, asked, ending = Signal(), Signal(), Signal()
        wanted = miss.p.allocate & ~miss.p.blank
        m.d.sync += [
            free.eq(miss.valid & (stored | ~miss.p.evict) & ~ending),
            ending.eq(free & (asked | ~wanted) & arriving.ready & ~ending),
        ]
        with m.If(self._send(m, self.reads, miss.p.line, free & wanted & ~asked)):
            m.d.sync += asked.eq(1)
        with m.If(ending):
            m.d.sync += asked.eq(0)
        m.d.comb += [
            miss.ready.eq(ending),
            arriving.valid.eq(ending & miss.p.allocate),
            *copy_fields(arriving.p, miss.p, "set", "line", "blank", "awaited"),
        ]

    def _write(self, m: Module, arriving: Wire, writer: Wire) -> None:
        """Puts stores and arriving lines into the RAM."""
        m.submodules.arrived = arrived = Skid(arriving.p.shape())
        join(m, arrived.o, self.arrived)
        index, filling, store = Signal(range(LINE_WORDS)), Signal(), self.stores
        free = arriving.valid & arrived.i.ready & ~store.valid
        m.d.comb += [
            self.beats.ready.eq(free & ~arriving.p.blank),
            filling.eq(free & (arriving.p.blank | self.beats.valid)),
            arriving.ready.eq(filling & index.all()),
            arrived.i.valid.eq(arriving.ready),
            arrived.i.p.eq(arriving.p),
        ]
        with m.If(filling):
            m.d.sync += index.eq(index + 1)
        word = Mux(store.valid, store.p.data, Mux(arriving.p.blank, 0, self.beats.p.data))
        m.d.sync += writer.en.eq(Mux(store.valid, store.p.strobe, filling.replicate(4)))
        m.d.comb += [
            writer.addr.eq(
                delay(m, Mux(store.valid, store.p.address, Cat(index, arriving.p.set)), name="at")
            ),
            writer.data.eq(delay(m, Cat(Cat(byte, store.valid) for byte in split(word, 8)), name="lanes")),
        ]

    def _send(self, m: Module, bursts: Wire, line: Wire, wanted: Wire) -> Wire:
        """Offers a line's bursts while `wanted`. The result is high as the last is taken."""
        burst_bytes, offset = self._bus.burst_bytes, Signal(OFFSET_BITS)
        last = offset == LINE_BYTES - burst_bytes
        m.d.comb += [
            bursts.valid.eq(wanted),
            bursts.p.address.eq(Cat(offset, line)),
            bursts.p.extra.eq(burst_bytes - 1),
            bursts.p.last.eq(last),
        ]
        with m.If(fire(bursts)):
            m.d.sync += offset.eq(offset + burst_bytes)
        return fire(bursts) & last
