"""Holds instructions to `isa.rules` as their words go by."""

from amaranth import Cat, Module, Shape
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from .. import isa
from ..config import Config
from ..isa import WAITED, Opcode
from .plumbing import Wire, delay, flow, layout, register

LATENCY = 2


def longest_words(config: Config) -> int:
    return max(isa.words(kind, config) for kind in isa.BODIES.values())


class FieldChecker(wiring.Component):
    """`refused` rises `LATENCY` cycles after the word that ends the fields of a broken rule, and stays.

    With each word, `target` has a bit set for its opcode, and `left` counts the instruction's words
    after it. Throughput: 1 word a cycle. It never stalls.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "words": In(flow(32)),
                "target": In(len(Opcode)),
                "left": In(range(longest_words(config))),
                "refused": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        recent, broken = [self.words.p], []
        kinds: list[type] = [isa.BODIES[op] for op in Opcode]
        for chosen, kind in zip(self.target, kinds, strict=True):
            for names, holds, _ in isa.rules(kind, config):
                places = [_place(layout(kind, config), name) for name in names]
                first = min(offset for offset, _ in places) // 32
                last = max(offset + shape.width - 1 for offset, shape in places) // 32
                while len(recent) <= last - first:
                    recent.append(register(32, "earlier"))
                    with m.If(self.words.valid):
                        m.d.sync += recent[-1].eq(recent[-2])
                bits = Cat(recent[last - first :: -1])
                values = [_field(bits, offset - 32 * first, shape) for offset, shape in places]
                left = isa.words(kind, config) - len(WAITED) - 1 - last
                due = delay(m, self.words.valid & chosen & (self.left == left), reset=True, name="due")
                broken.append(due & ~delay(m, holds(*values), name="holds"))
        m.d.sync += self.refused.eq(Cat(self.refused, *broken).any())
        return m


def _place(group: Wire, name: str) -> tuple[int, Shape]:
    """The first bit and the shape of a field such as `span.runs`."""
    offset = 0
    for part in name.split("."):
        offset, group = offset + group[part].offset, group[part].shape
    return offset, group


def _field(bits: Wire, offset: int, shape: Shape) -> Wire:
    value = bits[offset : offset + shape.width]
    return value.as_signed() if shape.signed else value
