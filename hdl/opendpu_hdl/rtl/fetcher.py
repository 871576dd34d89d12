"""Reads the program from external memory, word by word."""

from amaranth import Cat, Const, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from .buffers import Fifo, Skid, credit_counter
from .bursts import Splitter, beat_layout, burst_layout
from .plumbing import copy_fields, delay, fire, flow, join, log2, select, split

BURST_BEATS = 16
OPEN_BURSTS = 2


class Fetcher(wiring.Component):
    """From the end of its reset, gives the `program_words` words at `base`, which is beat-aligned.

    It asks only for what its buffer has room for, so `beats` never stall. `ended` follows the last word,
    and `empty` says that it holds none.
    Throughput: 1 word a cycle.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "base": In(config.axi_address_bits),
                "program_words": In(30),
                "bursts": Out(stream.Signature(burst_layout(config))),
                "beats": In(flow(beat_layout(config))),
                "words": Out(stream.Signature(32)),
                "ended": Out(1),
                "empty": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        word_bits = max(1, log2(config.beat_bytes // 4))
        entry = data.StructLayout(
            {"data": config.axi_data_bits, "final_word": word_bits, "ends_burst": 1, "last": 1}
        )
        m.submodules.splitter = splitter = Splitter(
            config, min(config.burst_bytes, BURST_BEATS * config.beat_bytes)
        )
        m.submodules.buffer = buffer = Fifo(entry, BURST_BEATS * OPEN_BURSTS)
        m.submodules.out = out = Skid(32)
        join(m, out.o, self.words)

        begun, drained = Signal(), Signal()
        m.d.sync += [begun.eq(1), self.ended.eq(drained & ~out.o.valid)]
        m.d.sync += self.empty.eq(buffer.empty & ~out.o.valid)
        with m.If(~begun):
            m.d.sync += [splitter.i.valid.eq(self.program_words != 0), drained.eq(self.program_words == 0)]
        with m.Else():
            m.d.sync += splitter.i.valid.eq(0)

        freed = delay(m, fire(buffer.o) & buffer.o.p.ends_burst, reset=True)
        room = credit_counter(m, OPEN_BURSTS, start=OPEN_BURSTS, take=fire(self.bursts), give=freed)
        beat = self.beats.p
        m.d.comb += [
            splitter.bases[0].eq(self.base),
            splitter.i.p.span.run_bytes.eq(Cat(Const(0, 2), self.program_words)),
            splitter.i.p.span.runs.eq(1),
            self.bursts.valid.eq(splitter.o.valid & room),
            self.bursts.p.eq(splitter.o.p),
            splitter.o.ready.eq(self.bursts.ready & room),
            buffer.i.valid.eq(self.beats.valid),
            *copy_fields(buffer.i.p, beat, "data", "ends_burst", "last"),
            buffer.i.p.final_word.eq(beat.final_byte >> 2),
        ]

        index = Signal(word_bits)
        final = index == buffer.o.p.final_word
        m.d.comb += [
            out.i.valid.eq(buffer.o.valid),
            out.i.p.eq(select(index, split(buffer.o.p.data, 32))),
            buffer.o.ready.eq(out.i.ready & final),
        ]
        with m.If(fire(out.i)):
            m.d.sync += index.eq(index + 1)
            with m.If(final):
                m.d.sync += [index.eq(0), drained.eq(buffer.o.p.last)]
        return m
