"""Divides a job's cycles among its layers, by cause. docs/performance.md has the rules."""

import math
from dataclasses import dataclass

import numpy as np

from opendpu_hdl.isa import Opcode

from ..graph import Arrange, Conv, Graph, Op, Windowed
from ..profiling import Profile
from .roofline import useful_macs

CAUSES = ("useful", "padding", "weights", "activations", "output")
_ARRAY_STALLS = {"weights": "weight_stalls", "activations": "bank_stalls", "output": "output_stalls"}


@dataclass(frozen=True)
class Layer:
    """`causes` has the cycles of each of `CAUSES`. Every cycle of a job goes to one layer and one cause.

    `overlapped` are further cycles of the vector engine, which passed in the array's time. `dram_bytes` is
    what crossed the bus in the layer's cycles, so it includes what was fetched ahead for the next.
    """

    name: str
    operator: str
    shape: tuple[int, ...]
    macs: int
    cycles: int
    causes: dict[str, int]
    overlapped: int
    dram_bytes: int


@dataclass(frozen=True, eq=False)
class Activity:
    """An engine in each interval: the operator that it runs now or next, and that instruction's start."""

    op: np.ndarray
    start: np.ndarray
    running: np.ndarray


class Intervals:
    """A job, cut at every instruction's first and last tap. `counted[counter]` is its gain in each piece."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        samples = {
            name: np.concatenate([profile.first[name], profile.last[name], [total]])
            for name, total in profile.totals.items()
        }
        self.ends, order = np.unique(samples["cycles"], return_index=True)
        self.counted = {name: np.diff(values[order], prepend=0) for name, values in samples.items()}

    def activity(self, engine: Opcode, afterwards: int = -1) -> Activity:
        """Past the engine's last instruction, the operator is `afterwards`."""
        opcodes, ops, _ = self._profile.executable.computations.reshape(-1, 3).T
        own = opcodes == engine
        current = np.searchsorted(self._profile.last["cycles"][own], self.ends)
        start = np.append(self._profile.first["cycles"][own], np.inf)[current]
        return Activity(np.append(ops[own], afterwards).astype(int)[current], start, start < self.ends)


def account(graph: Graph, profile: Profile) -> list[Layer]:
    """A layer for each of the graph's operators."""
    intervals, config, count = Intervals(profile), profile.executable.config, len(graph.ops)
    counted = intervals.counted
    array, vector = (intervals.activity(engine, count - 1) for engine in (Opcode.ARRAY, Opcode.VECTOR))

    def by_op(ops: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(ops, values, count)

    # The array has the first claim on a cycle, then the vector engine. In the rest, neither works.
    claimed = counted["array_cycles"] + sum(counted[name] for name in _ARRAY_STALLS.values())
    exposed = np.minimum(counted["vector_cycles"], counted["cycles"] - claimed)
    rest = counted["cycles"] - claimed - exposed
    to_array = array.running | (array.start <= vector.start)
    waiting = np.where(to_array, array.op, vector.op)
    draining = (vector.running & ~array.running) | (np.isinf(array.start) & np.isinf(vector.start))

    causes = {cause: by_op(array.op, counted[name]) for cause, name in _ARRAY_STALLS.items()}
    causes["output"] += by_op(waiting, rest * draining)
    causes["activations"] += by_op(waiting, rest * ~draining)

    macs = np.array([useful_macs(graph, op) for op in graph.ops])
    values = np.array([_values_read(graph, op) for op in graph.ops])
    array_taps, vector_taps = (
        by_op(array.op, counted["array_cycles"]),
        by_op(vector.op, counted["vector_cycles"]),
    )
    exposed_taps = by_op(vector.op, exposed)
    lanes_used = np.minimum(values / config.vector_lanes / np.maximum(vector_taps, 1), 1)
    causes["useful"] = np.rint(np.minimum(macs / config.macs, array_taps) + exposed_taps * lanes_used)
    causes["padding"] = array_taps + exposed_taps - causes["useful"]

    rate = (counted["read_bytes"] + counted["write_bytes"]) / counted["cycles"]
    traffic = by_op(array.op, rate * claimed) + by_op(vector.op, rate * exposed) + by_op(waiting, rate * rest)
    return [
        Layer(
            op.name,
            type(op).__name__,
            graph.tensors[op.output].shape,
            int(macs[n]),
            int(sum(cycles[n] for cycles in causes.values())),
            {cause: int(causes[cause][n]) for cause in CAUSES},
            int(vector_taps[n] - exposed_taps[n]),
            round(traffic[n]),
        )
        for n, op in enumerate(graph.ops)
    ]


def _values_read(graph: Graph, op: Op) -> int:
    """By the operator's definition, were each a lane's work for one cycle. Moving data is no work."""
    if isinstance(op, Arrange | Conv):
        return 0
    results = math.prod(graph.tensors[op.output].shape)
    return results * (math.prod(op.window.kernel) if isinstance(op, Windowed) else len(op.inputs))
