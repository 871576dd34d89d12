"""Gives each operator its engine."""

from collections.abc import Sequence
from typing import Any

from opendpu_hdl.config import Config
from opendpu_hdl.isa import Opcode

from ..graph import Arrange, Conv, Depthwise, Graph, Op
from .arrange_layer import ArrangeLayer
from .array_layer import ArrayLayer
from .layer import Layer
from .panel_layer import PanelLayer
from .vector_layer import VectorLayer

# So many layers on either side of one may run together with it.
NEIGHBOURS = 5
# A depthwise layer moves if that takes this share off the time of the busier engine.
LEAST_RELIEF = 0.05


def layer_of(graph: Graph, op: Op, config: Config) -> Layer:
    match op:
        case Conv():
            return (PanelLayer if op.weights is None else ArrayLayer)(graph, op, config)
        case Arrange():
            return ArrangeLayer(graph, op, config)
    return VectorLayer(graph, op, config)


def balanced(graph: Graph, layers: Sequence[Layer]) -> list[Layer]:
    """The layers, with depthwise ones on the array where it would idle. It is slower at them."""
    result = list(layers)

    def busiest(some: Sequence[Layer]) -> int:
        engines = (
            sum(each.whole.engine for each in some if each.queue == queue)
            for queue in (Opcode.ARRAY, Opcode.VECTOR)
        )
        return max(*engines, sum(each.whole.output for each in some))

    for position, op in enumerate(graph.ops):
        if isinstance(op, Depthwise):
            fields: dict[str, Any] = vars(op) | {"weights": op.weights[:, :, None]}
            grouped = Conv(**fields, groups=op.weights.shape[2])
            moved = ArrayLayer(graph, grouped, layers[position].config)
            others = [
                *result[max(0, position - NEIGHBOURS) : position],
                *result[position + 1 : position + 1 + NEIGHBOURS],
            ]
            if busiest([*others, moved]) < (1 - LEAST_RELIEF) * busiest([*others, result[position]]):
                result[position] = moved
    return result
