"""The output stage that both engines share: bias, requantization and the write to activation memory."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..isa import BIAS_PLANES, SCALE_PLANES
from . import drain, requantizer
from .byte_ram import write_layout
from .planes import Planes
from .plumbing import (
    Wire,
    copy_fields,
    delay,
    delay_flow,
    flow,
    long_delay,
    replica,
    select,
    split,
)

LATENCY = 5 + requantizer.LATENCY + 1


class OutputStage(wiring.Component):
    """Keeps each engine's planes, which arrive in order with the sums that they apply to.

    `array_done` and `vector_done` pulse with the last write of an instruction.
    Latency: `LATENCY` from a beat. Throughput: 1 beat a cycle. Stalls: the vector engine, whose buffer
    is the smaller, goes first.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "array": In(drain.signature(config)),
                "vector": In(drain.signature(config)),
                "write": Out(flow(write_layout(config.address_bits, config.output_lanes))),
                "array_done": Out(1),
                "vector_done": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        m.d.comb += self.vector.grant.eq(1)
        m.d.sync += self.array.grant.eq(~self.vector.sent)
        array, vector = self.array.beat, self.vector.beat
        merged = Signal(array.p.control.shape())
        m.d.comb += merged.eq(Mux(vector.valid, vector.p.control, array.p.control))

        # Numbers in names count cycles from the beat.
        valid1, control1 = delay_flow(m, array.valid | vector.valid, merged)
        from_vector1 = delay(m, vector.valid, name="from_vector")
        valid3, control3 = delay_flow(m, valid1, control1, 2)
        from_vector3 = delay(m, from_vector1, 2, name="from_vector")

        def writes(valid: Wire, control: Wire, planes: list[Wire]) -> Wire:
            return Cat(valid & control.is_plane & control.plane.matches(*numbers) for numbers in planes)

        bias_writes1 = writes(valid1, control1, [(n,) for n in range(BIAS_PLANES)])
        scale_planes = [(BIAS_PLANES + n, BIAS_PLANES + SCALE_PLANES + n) for n in range(SCALE_PLANES)]
        scale_writes3 = delay(m, writes(valid1, control1, scale_planes), 2, name="scale_writes")
        slopes3 = delay(
            m, Cat(control1.plane >= BIAS_PLANES + SCALE_PLANES, control1.two_slopes), 2, name="slopes"
        )
        limits = Cat(control3.zero_point, control3.minimum, control3.maximum)
        limits = long_delay(m, limits, 1 + requantizer.RANGE_LAG)

        slot1, slot3 = Cat(control1.slice, from_vector1), Cat(control3.slice, from_vector3)
        biased_sums, results = [], []
        for lane, beats in enumerate(zip(split(array.p.sums, 32), split(vector.p.sums, 32), strict=True)):
            m.submodules[f"planes{lane}"] = planes = Planes(len(slot1))
            m.submodules[f"lane{lane}"] = unit = requantizer.Requantizer(soft=config.soft_multipliers)
            m.d.comb += [
                planes.sum.eq(beats[0] | beats[1]),
                *(planes.slot1.eq(slot1), planes.bias_writes1.eq(bias_writes1)),
                *(planes.slot3.eq(slot3), planes.scale_writes3.eq(scale_writes3), planes.slopes3.eq(slopes3)),
                unit.value.eq(planes.value),
                Cat(unit.multiplier, unit.shift).eq(planes.scale),
                unit.range.eq(replica(m, limits)),
            ]
            biased_sums.append(planes.biased)
            results.append(unit.result)

        cycles = 2 + requantizer.LATENCY
        raw = select(delay(m, control3.quarter), split(Cat(biased_sums), 8 * len(results)))
        raw = long_delay(m, delay(m, raw, name="raw"), cycles - 2)
        ending = data.StructLayout(
            {
                "address": config.address_bits,
                "keep": config.output_lanes,
                "raw": 1,
                "last": 1,
                "from_vector": 1,
            }
        )
        kept = Signal(ending)
        m.d.comb += [
            *copy_fields(kept, control3, "address", "keep", "raw", "last"),
            kept.from_vector.eq(from_vector3),
        ]
        valid, control = delay_flow(m, valid3, kept, cycles)
        m.d.sync += [
            self.write.valid.eq(valid & control.keep[0]),
            self.array_done.eq(valid & control.last & ~control.from_vector),
            self.vector_done.eq(valid & control.last & control.from_vector),
        ]
        m.d.comb += [
            *copy_fields(self.write.p, delay(m, control), "address", "keep"),
            self.write.p.data.eq(delay(m, Mux(control.raw, raw, Cat(results)), name="data")),
        ]
        return m
