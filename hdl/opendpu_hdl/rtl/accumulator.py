"""The array's int32 sums, one row for each pixel of a tile."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from .plumbing import delay, flow, ram, register, split
from .systolic import sum_shape
from .walker import Step

# A step comes this many cycles before its sums.
LEAD = 1
# The fewest cycles between two steps of one pixel.
TURNAROUND = 4


class Accumulator(wiring.Component):
    """Adds each pass's sums to those of earlier passes, wrapping at 32 bits.

    A prelude's sums are subtracted from all that follow, until the next prelude or instruction.
    `coming` is a cycle ahead of the `totals` that it announces. An array of two tiers has two pixels in
    each row of the RAM, but for steps that are `wide` and use all its sums.
    Latency: 3 cycles from the step. Throughput: 1 pixel a cycle. It never stalls.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "step": In(flow(Step)),
                "sums": In(sum_shape(config.reach_bytes)).array(config.sum_columns),
                **({"wide": In(1)} if config.tiers > 1 else {}),
                "coming": Out(1),
                "totals": Out(32 * config.sum_columns),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        m.submodules.ram = cells = ram(32 * config.sum_columns, config.accumulator_depth // config.tiers)
        writer, reader = cells.write_port(granularity=32 * config.columns), cells.read_port()

        address, group = (Signal(range(config.accumulator_depth), name=name) for name in ("address", "group"))
        step = self.step.p
        with m.If(self.step.valid & ~step.prelude):
            with m.If(step.last):
                m.d.sync += [address.eq(0), group.eq(0)]
            with m.Elif(step.last_pixel & ~step.last_tap):
                m.d.sync += address.eq(group)
            with m.Else():
                m.d.sync += address.eq(address + 1)
                with m.If(step.last_pixel):
                    m.d.sync += group.eq(address + 1)

        # Offsets are cleared in reset too, so the first instruction finds none.
        ending = Signal(init=1)
        m.d.sync += ending.eq(self.step.valid & step.last)
        measuring, restart = (delay(m, flag, LEAD) for flag in (self.step.valid & step.prelude, step.restart))
        sums, row, halves, totals = list(self.sums), address, Const(1), []
        if config.tiers > 1:
            lower, upper, wide = sums[: config.columns], sums[config.columns :], delay(m, self.wide, LEAD)
            sums = lower + [Mux(wide, high, low) for low, high in zip(lower, upper, strict=True)]
            row, halves = Mux(self.wide, address, address[1:]), Mux(self.wide, 3, Mux(address[0], 2, 1))
        for column, earlier in zip(sums, split(reader.data, 32), strict=True):
            offset = register(column.shape(), "offset")
            with m.If(ending):
                m.d.sync += offset.eq(0)
            with m.Elif(measuring):
                m.d.sync += offset.eq(column)
            new, old, total = register(column.shape(), "new"), register(32, "old"), register(32, "total")
            m.d.sync += [new.eq(column - offset), old.eq(Mux(restart, 0, earlier)), total.eq(old + new)]
            totals.append(total)

        summing = self.step.valid & ~step.prelude
        writing = delay(m, Mux(summing, halves, 0), 3, reset=True, name="writing")
        m.d.comb += [
            reader.addr.eq(row),
            writer.en.eq(writing),
            writer.addr.eq(delay(m, row, 3, name="write_address")),
            writer.data.eq(Cat(totals)),
            self.coming.eq(delay(m, summing & step.emit, 2, reset=True)),
            self.totals.eq(Cat(totals)),
        ]
        if config.tiers > 1:
            with m.If(~writing[0]):
                m.d.comb += self.totals[: 32 * config.columns].eq(Cat(totals[config.columns :]))
        return m
