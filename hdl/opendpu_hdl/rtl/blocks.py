"""An array of several blocks, which take its shape from each instruction."""

from amaranth import Cat, Const, Module, Mux
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from .. import isa
from ..config import Config
from . import systolic
from .plumbing import copy_fields, delay, layout, log2, long_delay, register, split

SLICE_LATENCY = 2


def latency(config: Config) -> int:
    """Of `BlockArray`, or of the one block that takes its place."""
    around = SLICE_LATENCY + log2(config.array_blocks) if config.array_blocks > 1 else 0
    return systolic.latency(config) + around


def arrangement_layout(config: Config) -> data.StructLayout:
    fields = layout(isa.Array, config)
    return data.StructLayout({name: fields[name].shape for name in ("split", "offsets")})


class Slicer(wiring.Component):
    """A block's rows, from `offset` in `x`. Latency: `SLICE_LATENCY`. It never stalls."""

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "x": In(8 * config.reach_bytes),
                "offset": In(isa.offset_bits(config)),
                "rows": Out(8 * config.block_rows),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, width = Module(), len(self.rows)
        words = delay(m, (self.x >> Cat(Const(0, 5), self.offset[2:]))[: width + 24], name="words")
        byte = delay(m, self.offset[:2], name="byte")
        m.d.comb += self.rows.eq(delay(m, (words >> Cat(Const(0, 3), byte))[:width], name="rows"))
        return m


class BlockArray(wiring.Component):
    """Blocks that each take their own part of `x`, and adders that join them as `arrangement` says.

    `load` and `swap` are those of one array of rows by columns. With few channels the blocks work on
    different pixels or on different parts of a long run; see `isa.Array`.

    Latency: `latency(config)`. Throughput: 1 `x` a cycle. It never stalls.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "x": In(8 * config.reach_bytes),
                "arrangement": In(arrangement_layout(config)),
                "swap": In(1),
                "load": In(systolic.WeightRow(config.rows, config.columns)),
                "sums": Out(systolic.sum_shape(config.reach_bytes)).array(config.sum_columns),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        swap, load = (delay(m, port, SLICE_LATENCY) for port in (self.swap, self.load))
        sums = []
        for index, offset in enumerate(split(self.arrangement.offsets, isa.offset_bits(config))):
            tier, place = divmod(index, config.array_blocks // config.tiers)
            m.submodules[f"slicer{index}"] = slicer = Slicer(config)
            m.submodules[f"block{index}"] = block = systolic.SystolicArray(config)
            m.d.comb += [
                slicer.x.eq(self.x),
                slicer.offset.eq(offset),
                block.x.eq(slicer.rows),
                block.swap.eq(swap),
                block.load.rows.eq(split(load.rows, config.block_rows)[tier]),
                block.load.data.eq(split(load.data, 8 * config.block_columns)[place]),
                *copy_fields(block.load, load, "zero_point", "zero"),
            ]
            sums += block.sums

        joined = long_delay(m, self.arrangement.split, SLICE_LATENCY + systolic.latency(config))
        for level in range(log2(config.array_blocks)):
            half, adding = len(sums) >> level + 1, joined > level
            later = [register(port.shape(), "sum") for port in self.sums]
            for column, (result, own) in enumerate(zip(later, sums, strict=True)):
                m.d.sync += result.eq(own + Mux(adding, sums[column + half], 0) if column < half else own)
            sums, joined = later, delay(m, joined, name="joined")
        m.d.comb += [port.eq(total) for port, total in zip(self.sums, sums, strict=True)]
        return m
