"""Element-wise operations, and activations forward and backward."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from ..arguments import choice, real, whole
from ..errors import InvalidError
from ..graph import Graph
from ..memory import Buffer
from . import pointwise_graphs as graphs
from .call import Calls, Operand
from .elements import FUNCTIONS, GRADIENTS, INT8, INT32, OPERAND_TYPES, Function, operand_type, stored
from .frames import deliver, run_frames
from .matrices import values_of

Operation = Literal["add", "subtract", "multiply", "min", "max"]
OPERATIONS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}
# Elements to a step on the host, so that its float64 temporaries stay in the processor's cache.
BLOCK = 1 << 14


class PointwiseCalls(Calls):
    """Operands are arrays of one shape, or buffers of `count` elements of `dtype`. The result has their type.

    It goes to `out`, which may be an operand, or without one is returned. With beta = 0, `out` is not read.
    """

    def elementwise(
        self,
        operation: Operation,
        a: Operand,
        b: Operand,
        out: Buffer | None = None,
        *,
        count: int | None = None,
        dtype: DTypeLike | None = None,
        alpha0: float = 1,
        alpha1: float = 1,
        beta: float = 0,
    ) -> Any:
        """out = operation(alpha0 * a, alpha1 * b) + beta * out. Integers round and saturate."""
        apply = OPERATIONS[choice("operation", operation, tuple(OPERATIONS))]
        alpha0, alpha1 = real("alpha0", alpha0), real("alpha1", alpha1)
        return self._pointwise(
            {"a": a, "b": b},
            out,
            count,
            dtype,
            beta,
            lambda a, b: apply(alpha0 * a, alpha1 * b),
            lambda size: graphs.binary(size, operation, alpha0, alpha1),
        )

    def activation(
        self,
        function: Function,
        x: Operand,
        out: Buffer | None = None,
        *,
        count: int | None = None,
        dtype: DTypeLike | None = None,
        alpha: float = 1,
        beta: float = 0,
        x_scale: float = 1,
    ) -> Any:
        """out = alpha * function(x_scale * x) + beta * out. Integers round and saturate."""
        apply = FUNCTIONS[choice("function", function, tuple(FUNCTIONS))]
        alpha, x_scale = real("alpha", alpha), real("x_scale", x_scale)

        def formula(x: np.ndarray) -> np.ndarray:
            return alpha * apply(x_scale * x)

        return self._pointwise(
            {"x": x}, out, count, dtype, beta, formula, lambda size: graphs.unary(size, formula)
        )

    def activation_backward(
        self,
        function: Function,
        y: Operand,
        dy: Operand,
        out: Buffer | None = None,
        *,
        count: int | None = None,
        dtype: DTypeLike | None = None,
        alpha: float = 1,
        beta: float = 0,
        y_scale: float = 1,
    ) -> Any:
        """out = alpha * dx + beta * out: the input's gradient, from the output y_scale * y and from dy."""
        gradient = GRADIENTS[choice("function", function, tuple(GRADIENTS))]
        alpha, y_scale = real("alpha", alpha), real("y_scale", y_scale)
        return self._pointwise(
            {"y": y, "dy": dy},
            out,
            count,
            dtype,
            beta,
            lambda y, dy: alpha * gradient(y_scale * y, dy),
            # The other derivatives would lose all but 8 bits in a table.
            lambda size: (
                graphs.masked(size, lambda y: y_scale * y > 0, alpha) if function == "relu" else None
            ),
        )

    @np.errstate(all="ignore")
    def _pointwise(
        self,
        operands: Mapping[str, Operand],
        out: Buffer | None,
        count: int | None,
        dtype: DTypeLike | None,
        beta: float,
        formula: Callable[..., np.ndarray],
        int8_graph: Callable[[int], Graph | None],
    ) -> np.ndarray | None:
        kind = operand_type(self._memory, dtype, operands, (*OPERAND_TYPES, INT32))
        shape, beta = _common_shape(operands, count), real("beta", beta)
        size = math.prod(shape)
        buffers = {name: each for name, each in operands.items() if isinstance(each, Buffer)}
        for name, buffer in (buffers if out is None else buffers | {"out": out}).items():
            self._memory.locate(name, buffer, size * kind.itemsize)
        if beta and out is None:
            raise InvalidError(f"beta is {beta:g}, which scales what out holds; give out")
        with self._call() as call:
            if kind == INT8 and size and not beta and (graph := int8_graph(size)):
                values = run_frames(
                    call, graph, (), dict(zip(graph.inputs, operands.values(), strict=True)), out
                )
                return None if values is None else values.reshape(shape)
            inputs = [values_of(call, name, each, shape, kind).reshape(-1) for name, each in operands.items()]
            result = values_of(call, "out", out, (size,), kind) if out and beta else np.empty(size, kind)
            for start in range(0, size, BLOCK):
                block = slice(start, start + BLOCK)
                exact = formula(*(each[block].astype(np.float64) for each in inputs))
                result[block] = stored(
                    exact + beta * result[block].astype(np.float64) if beta else exact, kind
                )
            return deliver(call, result.reshape(shape), out)


def _common_shape(operands: Mapping[str, Operand], count: int | None) -> tuple[int, ...]:
    shapes = [each.shape for each in operands.values() if isinstance(each, np.ndarray)]
    if len(set(shapes)) > 1:
        raise InvalidError(f"the shapes are {shapes[0]} and {shapes[1]}; they must be the same")
    if not shapes:
        if count is None:
            raise InvalidError("a buffer has no length of its own; give count")
        return (whole("count", count, 0),)
    if count is not None and whole("count", count, 0) != math.prod(shapes[0]):
        raise InvalidError(f"count is {count}, but the array has shape {shapes[0]}")
    return shapes[0]
