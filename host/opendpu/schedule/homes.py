"""Lays out external memory: the graph's inputs and outputs, and scratch for what lies between."""

import dataclasses
from collections.abc import Iterable, Mapping

from opendpu_hdl.registers import BASES

from ..errors import NotSupportedError
from ..executable import ALIGNMENT_BYTES, REGION_BYTES, SCRATCH_REGION
from ..graph import Graph
from .geometry import Home, gaps, round_up


@dataclasses.dataclass(frozen=True)
class Homes:
    """Where tensors lie at one point of a program, and how large each region has to be so far."""

    graph: Graph
    last_read: Mapping[str, int]
    fixed: Mapping[str, Home]
    region_bytes: tuple[int, ...]
    scratch: Mapping[str, range]

    @classmethod
    def at_start(
        cls, graph: Graph, constants: Mapping[str, Home], offsets: Mapping[str, int] | None = None
    ) -> Homes:
        homes, sizes = dict(constants), [0, 0]
        for name in (*graph.inputs, *graph.outputs):
            if len(sizes) < (SCRATCH_REGION + 2 if offsets else BASES):
                sizes.append(0)
            offset = offsets[name] if offsets else round_up(sizes[-1], ALIGNMENT_BYTES)
            homes[name] = Home(len(sizes) - 1, offset)
            sizes[-1] = max(sizes[-1], offset + graph.tensors[name].nbytes)
        return cls(graph, graph.last_reads(), homes, tuple(sizes), {})

    def __post_init__(self) -> None:
        if (largest := max(self.region_bytes)) > REGION_BYTES:
            raise NotSupportedError(
                f"the graph needs {largest:,} bytes in one region; the limit is {REGION_BYTES:,}"
            )

    def __getitem__(self, name: str) -> Home:
        return self.fixed.get(name) or Home(SCRATCH_REGION, self.scratch[name].start)

    def storing(self, names: Iterable[str], position: int) -> Homes:
        """With room for these tensors, where others lay that no operator reads from `position` on."""
        live = {
            name: block for name, block in self.scratch.items() if self.last_read.get(name, 0) >= position
        }
        sizes = list(self.region_bytes)
        for name in names:
            if name not in self.fixed:
                size = round_up(self.graph.tensors[name].nbytes, ALIGNMENT_BYTES)
                start = next(gap.start for gap in gaps(live.values(), 1 << 62) if len(gap) >= size)
                live[name] = range(start, start + size)
                sizes[SCRATCH_REGION] = max(sizes[SCRATCH_REGION], start + size)
        return dataclasses.replace(self, region_bytes=tuple(sizes), scratch=live)
