"""The graphs of element-wise calls on int8: from "x", and "z" if there is a second operand, to "y"."""

import math
from collections.abc import Callable

import numpy as np

from .. import graph as g
from ..fixedpoint import to_scale
from .elements import INT8, stored

BYTES = np.arange(-128.0, 128)
# Up to this factor, a sum's tables keep 13 bits behind the point.
LARGEST_FACTOR = 256
Formula = Callable[[np.ndarray], np.ndarray]


def unary(size: int, formula: Formula) -> g.Graph:
    return _graph(size, ("x",), _lookup("x", "y", formula(BYTES)))


def binary(size: int, operation: str, alpha0: float, alpha1: float) -> g.Graph | None:
    """None where the factors are too large for the device's fixed point."""
    if (factor := max(abs(alpha0), abs(alpha1))) > LARGEST_FACTOR:
        return None
    if operation == "multiply":
        return _graph(size, ("x", "z"), _product("x", "z", alpha0 * alpha1))
    if operation in ("add", "subtract"):
        bits = min(22 - math.frexp(factor)[1], 30)
        terms = np.outer((alpha0, alpha1 if operation == "add" else -alpha1), BYTES)
        # With even entries, the first of the output stage's two roundings changes nothing.
        tables = 2 * np.rint(np.ldexp(terms, bits - 1)).astype(np.int32)
        requant = g.Requant(to_scale(2.0**-bits))
        return _graph(
            size, ("x", "z"), g.Add(name="y", inputs=("x", "z"), output="y", tables=tables, requant=requant)
        )
    # Rounding and saturating keep the order of two numbers, so they may come first.
    scaled = {
        name: _lookup(name, f"scaled {name}", alpha * BYTES)
        for name, alpha in (("x", alpha0), ("z", alpha1))
        if alpha != 1
    }
    first, second = (scaled[name].output if name in scaled else name for name in ("x", "z"))
    extreme = g.Minimum if operation == "min" else g.Maximum
    return _graph(size, ("x", "z"), *scaled.values(), extreme(name="y", inputs=(first, second), output="y"))


def masked(size: int, condition: Formula, alpha: float) -> g.Graph:
    """alpha * z where x meets the condition, and 0 elsewhere."""
    mask, scaled = _lookup("x", "mask", condition(BYTES) * 1.0), _lookup("z", "scaled", alpha * BYTES)
    if alpha == 1:
        return _graph(size, ("x", "z"), mask, _product("mask", "z", 1))
    return _graph(size, ("x", "z"), mask, scaled, _product("mask", "scaled", 1))


def _lookup(source: str, result: str, values: np.ndarray) -> g.Lookup:
    return g.Lookup(name=result, inputs=(source,), output=result, table=stored(values, INT8))


def _product(first: str, second: str, factor: float) -> g.Multiply:
    requant = g.Requant(to_scale(factor))
    return g.Multiply(name="y", inputs=(first, second), output="y", zero_points=(0, 0), requant=requant)


def _graph(size: int, inputs: tuple[str, ...], *ops: g.Op) -> g.Graph:
    # In one row of one channel, the lanes span neighbouring elements, however many there are.
    tensors = dict.fromkeys((*inputs, *(op.output for op in ops)), g.Tensor((1, size, 1)))
    return g.Graph(tensors, ops, inputs, ("y",))
