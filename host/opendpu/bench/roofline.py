"""The work that a graph is defined by, and the fewest cycles in which a configuration could do it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from opendpu_hdl.config import Config

from ..arrange import picked_channels
from ..graph import Conv, Depthwise, Graph, Op, Weighted
from ..memory_timing import memory_of


@dataclass(frozen=True)
class Roofline:
    """Cycles that each resource needs if it is never idle and does nothing twice."""

    array: int
    depthwise: int
    output: int
    memory: int

    @property
    def cycles(self) -> int:
        return max(vars(self).values())

    @property
    def limit(self) -> str:
        return max(vars(self), key=vars(self).__getitem__)


def roofline(graph: Graph, config: Config) -> Roofline:
    """Pooling, element-wise operators and rearranging count as free, since they could be fused."""
    ops = [op for op in graph.ops if isinstance(op, Weighted) and useful_macs(graph, op)]
    depthwise_macs = sum(graph.op_macs(op) for op in ops if isinstance(op, Depthwise))
    array_macs = sum(map(graph.op_macs, ops)) - depthwise_macs
    results = sum(math.prod(graph.tensors[op.output].shape) for op in ops)
    moved_bytes = sum(
        graph.tensors[name].nbytes for name in (*graph.inputs, *graph.outputs, *graph.constants)
    )
    moved_bytes += sum(map(_parameter_bytes, ops))
    return Roofline(
        array=math.ceil(array_macs / config.macs),
        depthwise=math.ceil(depthwise_macs / config.vector_lanes),
        output=math.ceil(results / config.output_lanes),
        memory=math.ceil(moved_bytes / config.beat_bytes * memory_of(config).beat_cycles),
    )


def joint_roofline(graphs: Sequence[Graph], config: Config) -> tuple[int, str]:
    """The cycles of graphs that run one after another, and what limits the longest of them."""
    bounds = [roofline(graph, config) for graph in graphs]
    return sum(bound.cycles for bound in bounds), max(bounds, key=lambda bound: bound.cycles).limit


def useful_macs(graph: Graph, op: Op) -> int:
    """The operator's MACs, or none for a convolution by which the compiler only selects channels."""
    return 0 if isinstance(op, Conv) and picked_channels(op) is not None else graph.op_macs(op)


def _parameter_bytes(op: Weighted) -> int:
    weights = op.weights if isinstance(op, Conv | Depthwise) else None
    return (0 if weights is None else weights.nbytes) + op.bias.nbytes * bool(op.bias.any())
