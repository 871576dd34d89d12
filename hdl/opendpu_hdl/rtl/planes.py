"""One lane's biases and scales in the output stage."""

from amaranth import Cat, Module
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from ..isa import BIAS_PLANES, SCALE_PLANES
from .plumbing import Wire, delay, replica


class Planes(wiring.Component):
    """Adds its slot's bias to each `sum` and finds its scale, or stores the low byte of `sum` as a plane.

    The number in a port's name is the cycles by which it follows `sum`. `slopes3` tells that a write is of
    the second slope, and that negative values take that one.
    Latency: 4 cycles to `biased`, and 5 to `value`, its copy, and `scale`. It never stalls.
    """

    def __init__(self, slot_bits: int) -> None:
        super().__init__(
            {
                "sum": In(32),
                "slot1": In(slot_bits),
                "bias_writes1": In(BIAS_PLANES),
                "slot3": In(slot_bits),
                "scale_writes3": In(SCALE_PLANES),
                "slopes3": In(2),
                "biased": Out(32),
                "value": Out(32),
                "scale": Out(8 * SCALE_PLANES),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        total2 = delay(m, self.sum, 2, name="sum")
        slot = replica(m, self.slot1)
        bias = _plane_ram(m, "biases", replica(m, self.bias_writes1), total2[:8], slot, slot)
        total3 = delay(m, total2, name="sum")
        biased = delay(m, (total3 + delay(m, bias, name="bias"))[:32], name="biased")

        slot = replica(m, self.slot3)
        second_slope, two_slopes = replica(m, self.slopes3)
        slots = Cat(slot, second_slope), Cat(slot, biased[-1] & two_slopes)
        byte = delay(m, total3[:8], name="plane")
        scale = _plane_ram(m, "scales", replica(m, self.scale_writes3), byte, *slots)
        m.d.comb += [
            self.biased.eq(biased),
            self.value.eq(delay(m, biased, name="value")),
            self.scale.eq(delay(m, scale, name="scale")),
        ]
        return m


def _plane_ram(m: Module, name: str, writes: Wire, byte: Wire, write_slot: Wire, read_slot: Wire) -> Wire:
    """A small RAM written one byte at a time, and read whole in the same cycle."""
    m.submodules[name] = cells = memory.Memory(shape=8 * len(writes), depth=1 << len(read_slot), init=[])
    writer, reader = cells.write_port(granularity=8), cells.read_port(domain="comb")
    m.d.comb += [
        writer.en.eq(writes),
        writer.addr.eq(write_slot),
        writer.data.eq(byte.replicate(len(writes))),
        reader.addr.eq(read_slot),
    ]
    return reader.data
