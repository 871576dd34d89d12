"""How busy each engine and the bus are over a frame, in a fixed number of columns."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opendpu_hdl.isa import Opcode

from ..bench.accounting import Intervals
from ..graph import Graph
from ..profiling import Profile

COLUMNS = 1000
ENGINES = {"array": (Opcode.ARRAY, "array_cycles"), "vector engine": (Opcode.VECTOR, "vector_cycles")}
BUS = {"bus, reading": "read_bytes", "bus, writing": "write_bytes"}


@dataclass(frozen=True)
class Run:
    """Columns from `start` on, each from 0 to 1 high. `layer` counts through all graphs; the bus has none."""

    layer: int | None
    start: int
    heights: list[float]


@dataclass(frozen=True)
class Track:
    name: str
    busy: float
    runs: list[Run]


def tracks(graphs: Sequence[Graph], profiles: Sequence[Profile]) -> list[Track]:
    """The jobs follow each other with no gap: the CPU's time between them is not in cycles."""
    jobs = [Intervals(profile) for profile in profiles]
    first_layers = np.cumsum([0, *(len(graph.ops) for graph in graphs[:-1])])

    def running_total(counter: str) -> np.ndarray:
        return np.concatenate([[0], *(job.counted[counter] for job in jobs)]).cumsum()

    times = running_total("cycles")
    edges = np.linspace(0, times[-1], COLUMNS + 1)

    result = []
    for name, (engine, counter) in ENGINES.items():
        taps = running_total(counter)
        at_edges = np.interp(edges, times, taps)
        heights = np.diff(at_edges) / edges[1]
        layers = np.concatenate(
            [job.activity(engine).op + n for job, n in zip(jobs, first_layers, strict=True)]
        )
        # A column goes to the layer of its middle tap.
        owners = layers[np.searchsorted(taps[1:], (at_edges[:-1] + at_edges[1:]) / 2)]
        runs = []
        for layer, group in itertools.groupby(range(COLUMNS), np.where(heights > 0, owners, -1).item):
            if layer >= 0:
                columns = list(group)
                runs.append(Run(layer, columns[0], heights[columns].tolist()))
        result.append(Track(name, heights.mean(), runs))
    for name, counter in BUS.items():
        beats = running_total(counter) / profiles[0].executable.config.beat_bytes
        heights = np.diff(np.interp(edges, times, beats)) / edges[1]
        result.append(Track(name, heights.mean(), [Run(None, 0, heights.tolist())]))
    return result
