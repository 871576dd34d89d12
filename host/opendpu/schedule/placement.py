"""Gives a cascade's rings their addresses in activation memory."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from opendpu_hdl.config import ACTIVATION_BANKS, Config
from opendpu_hdl.isa import Opcode

from ..graph import Graph
from .cascade import Cascade
from .geometry import BUFFER_ALIGNMENT, Box, View, gaps, round_up
from .stripes import Links

# What a cascade's first layer is taken to lose if it must wait for the memory of the one before.
REUSE_CYCLES = 300
# In one step, only neighbouring layers run together.
DISTANT_SHARE = 0.05
# Rings grow by the first of these that leaves them in this share of the memory. The rest keeps banks apart.
RING_FACTORS = (4, 2, 1.5)
WIDENED_SHARE = 0.6


class _Use(NamedTuple):
    """A reader of a buffer: its place in the cascade, and for how long it needs which port."""

    position: int
    array: bool
    cycles: int


class Placer:
    """Puts each buffer where the two read ports, and the two write ports, meet least."""

    def __init__(
        self, graph: Graph, plan: Cascade, earlier: Mapping[str, View], links: Links, config: Config
    ) -> None:
        self._graph, self._plan, self._config = graph, plan, config
        self._earlier = {
            name: range(view.address, view.address + view.nbytes) for name, view in earlier.items()
        }
        names = sorted(plan.kept | plan.streams.keys())
        self._rows = {
            name: graph.tensors[name].shape[0] if name in plan.kept else plan.streams[name].ring_rows
            for name in names
        }
        self._widen_rings()
        self._output_share = {layer.output: layer.whole.output / plan.cycles for layer in plan.layers}
        self._uses = {name: self._readers(name, links) for name in names}

    def views(self) -> dict[str, View]:
        """Empty if the tensors that stay on chip leave too scattered a space."""
        blocks = self._arrange(freely=True) or self._arrange(freely=False)
        tensors = {name: self._graph.tensors[name] for name in blocks}
        return {
            name: View(blocks[name].start, Box.whole(tensor.shape), self._rows[name], tensor.item_bytes, name)
            for name, tensor in tensors.items()
        }

    def _widen_rings(self) -> None:
        """Spare memory lets stages run further ahead of each other."""
        tensors = {name: self._graph.tensors[name] for name in self._rows}
        for factor in RING_FACTORS:
            rows = {
                name: min(int(factor * self._rows[name]), each.shape[0]) for name, each in tensors.items()
            }
            nbytes = sum(rows[name] * each.row_bytes for name, each in tensors.items())
            if nbytes <= self._config.activation_bytes * WIDENED_SHARE:
                self._rows = rows
                return

    def _readers(self, name: str, links: Links) -> list[_Use]:
        plan = self._plan
        readers = [(position, layer) for position, layer in enumerate(plan.layers) if name in layer.inputs]
        if name in plan.kept and name not in self._earlier:
            readers += ((len(plan.layers), layer) for layer in links.readers[name][len(readers) :])
        uses = [
            _Use(position, layer.queue == Opcode.ARRAY, layer.whole.taps // len(layer.inputs))
            for position, layer in readers
        ]
        if name in plan.stored:
            cycles = 2 * self._graph.tensors[name].nbytes // self._config.activation_row_bytes
            uses.append(_Use(len(plan.layers), False, cycles))
        return uses

    def _meeting(self, name: str, other: str) -> float:
        """The cycles that would be lost if both lay in one bank."""
        cycles = self._writing(name, other) + self._writing(other, name)
        for a, b in itertools.product(self._uses[name], self._uses[other]):
            distant = self._plan.steps == 1 and abs(a.position - b.position) > 1
            cycles += (a.array != b.array) * min(a.cycles, b.cycles) * (DISTANT_SHARE if distant else 1)
        return cycles

    def _writing(self, loaded: str, made: str) -> float:
        """The cycles for which a load would hold the bus while it waits for the output stage."""
        if loaded not in self._plan.loaded or made not in self._output_share:
            return 0
        return self._graph.tensors[loaded].nbytes / self._config.beat_bytes * self._output_share[made]

    def _arrange(self, *, freely: bool) -> dict[str, range]:
        """Unless `freely`, buffers go only to the ends of gaps."""
        plan, end = self._plan, self._config.activation_bytes
        bank_bytes = end // ACTIVATION_BANKS
        banks = [range(at, at + bank_bytes) for at in range(0, end, bank_bytes)]
        sizes = {
            name: round_up(rows * self._graph.tensors[name].row_bytes, BUFFER_ALIGNMENT)
            for name, rows in self._rows.items()
        }
        made = [layer.output for layer in plan.layers]
        blocks = {
            name: range(at := self._earlier[name].start, at + sizes[name])
            for name in sorted(plan.kept - {*made})
        }
        stale = [block for name, block in self._earlier.items() if name not in blocks]
        edges = {
            *(bank.start for bank in banks),
            *(round_up(at, BUFFER_ALIGNMENT) for old in stale for at in (old.start, old.stop)),
        }

        for name in sorted(
            sizes.keys() - blocks.keys(), key=lambda name: (name not in plan.kept, -sizes[name], name)
        ):
            size, options = sizes[name], list[range]()
            for gap in gaps(blocks.values(), end):
                for edge in (gap.start, gap.stop, *(edges if freely and name not in plan.kept else ())):
                    options += (
                        range(at, at + size)
                        for at in (edge, edge - size)
                        if gap.start <= at <= gap.stop - size
                    )
            if not options:
                return {}
            meetings = [
                (self._meeting(name, other) / size / len(block), block) for other, block in blocks.items()
            ]
            prices = [sum(cycles * _overlap(block, bank) for cycles, block in meetings) for bank in banks]
            # Work can start early only in memory that the cascade before does not use.
            reuse = (
                1 / self._config.beat_bytes / 2
                if name in plan.loaded
                else REUSE_CYCLES / size * (name in made[:1])
            )
            low = sum(use.cycles if use.array else -use.cycles for use in self._uses[name]) >= 0
            blocks[name] = min(
                options,
                key=lambda block: (
                    sum(price * _overlap(block, bank) for price, bank in zip(prices, banks, strict=True))
                    + (reuse and reuse * sum(_overlap(block, old) for old in stale)),
                    block.start if low else -block.start,
                ),
            )
        return blocks


def _overlap(a: range, b: range) -> int:
    return max(0, min(a.stop, b.stop) - max(a.start, b.start))
