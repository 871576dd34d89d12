"""The queue of weights between the DMA and the array."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..isa import MAX_INTERLEAVE
from . import activations, byte_ram
from .bursts import beat_layout, burst_layout
from .byte_ram import ByteRam
from .plumbing import copy_fields, delay, fire, flow, log2, register, select, split

# As late as the array's loader can use a word, since an address is cheaper to delay.
LATENCY = activations.ARRAY_LATENCY


def signature(config: Config) -> wiring.Signature:
    """The reader's side. A word leaves when `take` meets `available`, and is in `word` `LATENCY` cycles
    later. `level` is the words that have landed and not left, up to 2 cycles ago.

    The next word lies `step` further on. After `rewind` it is the one behind the first word since the
    last `rewind` or `release`. `release` returns to the order of the stream, and frees all words that
    have left. All three may come with a word or without.
    """
    return wiring.Signature(
        {
            "available": In(1),
            "level": In(log2(config.weight_bytes // config.columns) + 1),
            "take": Out(1),
            "step": Out(MAX_INTERLEAVE.bit_length()),
            "rewind": Out(1),
            "release": Out(1),
            "word": In(8 * config.columns),
        }
    )


class WeightBuffer(wiring.Component):
    """A ring of words with one byte for each column. It runs as far ahead of the array as it has room.

    A burst passes from `wanted` to `granted` once its room is reserved, and gets its place in the ring;
    so `beats` never stall. `starving` says that little is buffered or under way.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "wanted": In(stream.Signature(burst_layout(config))),
                "granted": Out(stream.Signature(burst_layout(config))),
                "starving": Out(1),
                "beats": In(flow(beat_layout(config))),
                "o": In(signature(config)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        row_bytes, word_bits = config.weight_row_bytes, log2(config.columns)
        m.submodules.ram = cells = ByteRam(
            row_bytes=row_bytes, rows=config.weight_bytes // row_bytes, write_bytes=config.beat_bytes
        )
        # Pointers have one bit more than addresses, which tells a full ring from an empty one.
        pointer_bits = log2(config.weight_bytes) + 1
        reserved = Signal(pointer_bits)
        landed, read = Signal(pointer_bits - word_bits), Signal(pointer_bits - word_bits)
        released, port = Signal.like(read), self.o

        # `roomy` is up to two bursts behind, the one in `granted` and the one before.
        level = delay(m, (reserved[word_bits:] - released)[: len(read)], reset=True, name="level")
        most = (config.weight_bytes - 2 * config.weight_burst_bytes) // config.columns - 3
        roomy = delay(m, level <= most, reset=True, name="roomy")
        m.d.sync += self.starving.eq(level <= config.weight_bytes // config.columns // 16)

        burst = register(self.granted.p.shape(), "burst")
        m.d.comb += [self.wanted.ready.eq(roomy & ~self.granted.valid), self.granted.p.eq(burst)]
        with m.If(fire(self.wanted)):
            final = (reserved + self.wanted.p.extra) | Mux(self.wanted.p.ends_run, config.columns - 1, 0)
            m.d.sync += [burst.eq(self.wanted.p), burst.local.eq(reserved), reserved.eq(final + 1)]
            m.d.sync += self.granted.valid.eq(1)
        with m.Elif(self.granted.ready):
            m.d.sync += self.granted.valid.eq(0)

        beat = self.beats.p
        m.d.comb += [
            cells.write.valid.eq(self.beats.valid),
            *copy_fields(cells.write.p, beat, "address", "data", "keep"),
        ]
        final = delay(m, (beat.address + beat.final_byte)[:pointer_bits], name="final")
        complete = delay(m, beat.ends_run) | final[:word_bits].all()
        with m.If(delay(m, self.beats.valid, reset=True)):
            m.d.sync += landed.eq(final[word_bits:] + complete)

        following = Signal.like(read, init=1)
        taken = port.take & port.available
        with m.If(taken):
            m.d.sync += [read.eq(following), following.eq(following + 1)]
        m.d.sync += port.available.eq(Mux(taken, landed != following, landed != read))
        m.d.sync += port.level.eq(landed - read)

        # `position` is that of the word which left a cycle ago, if one did.
        position, origin = Signal(len(read) - 1), Signal(len(read) - 1)
        release, rewind, left = (delay(m, event, reset=True) for event in (port.release, port.rewind, taken))
        step = delay(m, port.step, name="step")
        with m.If(release):
            m.d.sync += [each.eq(read) for each in (position, origin, released)]
        with m.Elif(rewind):
            m.d.sync += [each.eq(origin + 1) for each in (position, origin)]
        with m.Elif(left):
            m.d.sync += position.eq(position + step)

        part_bits = log2(row_bytes // config.columns)
        address = delay(m, position, LATENCY - byte_ram.READ_LATENCY - 1, name="address")
        m.d.comb += [row.eq(address[part_bits:]) for row in cells.read_rows[0]]
        part = delay(m, address[: max(part_bits, 1)], byte_ram.READ_LATENCY, name="part")
        m.d.comb += port.word.eq(select(part, split(Cat(cells.read_data[0]), len(port.word))))
        return m
