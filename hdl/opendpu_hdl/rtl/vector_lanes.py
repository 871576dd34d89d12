"""The vector engine's arithmetic."""

from amaranth import Cat, Module, Mux, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from . import multiply
from .plumbing import Wire, delay, flow, register, replica, split

# `control` comes a cycle before its `x` and its weights. Table entries come this long after those.
ENTRY_LAG = multiply.LATENCY
# From `control` to `totals`. `coming` is a cycle ahead of them.
LATENCY = multiply.LATENCY + 3


class LaneControl(data.Struct):
    x_zero: signed(8)
    w_zero: signed(8)
    # The weight is the constant byte; else this tap's x; else the last weight; else zero.
    from_constants: 1
    from_x: 1
    from_earlier: 1
    lookup: 1  # the term is the lane's whole constant word, and not a product
    restart: 1  # the term replaces the sum
    # If either is set, the term counts only if it is the larger, or the smaller.
    only_larger: 1
    only_smaller: 1
    emit: 1


class Cluster(wiring.Component):
    """The lanes that feed one lane of the output stage. They lie together, and share a copy of the control.

    `sources`, `zeros` and `late` are the parts of `LaneControl`, each a cycle before the stage that uses it.
    """

    def __init__(self, lanes: int, table_lanes: int, *, soft: bool) -> None:
        self._soft = soft
        super().__init__(
            {
                "sources": In(3),
                "zeros": In(16),
                "late": In(4),
                "x": In(signed(8)).array(lanes),
                "constants": In(8).array(lanes),
                "entries": In(signed(32)).array(table_lanes),
                "totals": Out(32).array(lanes),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        loading, from_constants, from_x = replica(m, self.sources)
        x_zero, w_zero = (byte.as_signed() for byte in split(replica(m, self.zeros), 8))
        skip_smaller, skip_larger, restart, lookup = replica(m, self.late)
        for lane, x in enumerate(self.x):
            weight = register(signed(8), "weight")
            with m.If(loading):
                m.d.sync += weight.eq(
                    Mux(from_constants, self.constants[lane], Mux(from_x, x.as_unsigned(), 0))
                )
            factor = delay(m, x, name="x") - x_zero
            term = product = multiply.multiply(m, factor, weight, b_zero=w_zero, soft=self._soft)
            if lane < len(self.entries):
                term = Mux(lookup, delay(m, self.entries[lane], name="entry"), product)

            # Extremes are of differences of two bytes.
            total = register(signed(32), "total")
            larger = product[:9].as_signed() > total[:9].as_signed()
            with m.If(~Mux(larger, skip_larger, skip_smaller)):
                m.d.sync += total.eq(Mux(restart, 0, total) + term)
            m.d.comb += self.totals[lane].eq(total)
        return m


class VectorLanes(wiring.Component):
    """Each lane sums, or takes the extreme of, (x - x_zero) * (w - w_zero), in 32 bits.

    The first `table_lanes` lanes can sum 32-bit constants instead.
    Latency: `LATENCY`. Throughput: 1 tap a cycle. It never stalls.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "control": In(flow(LaneControl)),
                "x": In(8 * config.vector_lanes),
                "constants": In(8 * config.vector_lanes),
                "coming": Out(1),
                "totals": Out(32 * config.vector_lanes),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config, first = Module(), self._config, self.control.p
        zeros = delay(m, Cat(first.x_zero, first.w_zero), name="zeros")
        sources = Cat(self.control.valid & ~first.from_earlier, first.from_constants, first.from_x)
        skips = (~self.control.valid | flag for flag in (first.only_larger, first.only_smaller))
        late = delay(m, Cat(*skips, first.restart, first.lookup), multiply.LATENCY + 1, name="late")
        xs, constants, entries = split(self.x, 8), split(self.constants, 8), split(self.constants, 32)

        totals: dict[int, Wire] = {}
        for n in range(config.output_lanes):
            lanes = range(n, config.vector_lanes, config.output_lanes)
            tables = [entries[lane] for lane in lanes if lane < config.table_lanes]
            m.submodules[f"cluster{n}"] = cluster = Cluster(
                len(lanes), len(tables), soft=config.soft_multipliers
            )
            m.d.comb += [
                *(cluster.sources.eq(sources), cluster.zeros.eq(zeros), cluster.late.eq(late)),
                Cat(cluster.x).eq(Cat(xs[lane] for lane in lanes)),
                Cat(cluster.constants).eq(Cat(constants[lane] for lane in lanes)),
                Cat(cluster.entries).eq(Cat(tables)),
            ]
            totals.update(zip(lanes, cluster.totals, strict=True))

        m.d.comb += [
            self.coming.eq(delay(m, self.control.valid & first.emit, LATENCY - 1, reset=True)),
            self.totals.eq(Cat(totals[lane] for lane in sorted(totals))),
        ]
        return m
