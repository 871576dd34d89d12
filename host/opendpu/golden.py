"""The golden model: each operator of the integer graph, straight from its definition."""

from collections.abc import Iterator, Mapping

import numpy as np

from . import graph as g
from .fixedpoint import requantize


def run(graph: g.Graph, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The graph's outputs for one frame."""
    values = trace(graph, inputs)
    return {name: values[name] for name in graph.outputs}


def trace(graph: g.Graph, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Every tensor of the graph for one frame."""
    values = {**graph.constants, **inputs}
    for op in graph.ops:
        operands = [values[name] for name in op.inputs]
        if isinstance(op, g.KernelOp) and isinstance(graph, g.KernelGraph):
            from .kernels import interpreted

            levels = interpreted.run(graph.code, op, operands).content
            values[op.output] = levels.reshape(graph.tensors[op.output].shape)
        else:
            values[op.output] = evaluate(op, *operands)
    return values


def evaluate(op: g.Op, *operands: np.ndarray) -> np.ndarray:
    x, other = operands[0].astype(np.int64), operands[-1].astype(np.int64)
    match op:
        case g.Conv():
            weights = other if op.weights is None else op.weights
            # float64 holds these sums exactly, and has a fast matrix product.
            filters = weights.reshape(-1, *weights.shape[-2:]) - np.float64(op.weight_zero_point)
            taps = _taps(x - np.float64(op.input_zero_point), op.window)
            return _finish(op, sum(_product(tap, w, op.groups) for tap, w in zip(taps, filters, strict=True)))
        case g.Depthwise():
            filters = op.weights.reshape(-1, x.shape[2]).astype(np.int64) - op.weight_zero_point
            taps = _taps(x - op.input_zero_point, op.window)
            return _finish(op, sum(tap * w for tap, w in zip(taps, filters, strict=True)))
        case g.SumPool():
            return requantize(_windows(x - op.input_zero_point, op.window).sum((3, 4)), op.requant)
        case g.AveragePool():
            total = _windows(x, op.window).sum((3, 4))
            count = _windows(np.ones_like(x[..., :1]), op.window).sum((3, 4))
            mean = np.sign(total) * ((np.abs(total) + count // 2) // count)
            return np.clip(mean, op.minimum, op.maximum).astype(np.int8)
        case g.MaxPool():
            largest = _windows(x + 128, op.window).max((3, 4)) - 128
            return np.clip(largest, op.minimum, op.maximum).astype(np.int8)
        case g.Lookup():
            return op.table[x + 128]
        case g.Add():
            return requantize(op.tables[0][x + 128] + op.tables[1][other + 128], op.requant)
        case g.Multiply():
            return requantize((x - op.zero_points[0]) * (other - op.zero_points[1]), op.requant)
        case g.Maximum():
            return np.maximum(x, other).astype(np.int8)
        case g.Minimum():
            return np.minimum(x, other).astype(np.int8)
        case g.Arrange():
            return _arrange(op, operands)
    raise TypeError(f"{type(op).__name__} is not an operator of the integer graph")


def _windows(x: np.ndarray, window: g.Window) -> np.ndarray:
    """A view (height, width, channels, kernel height, kernel width) of `x` padded with zeros."""
    top, left, bottom, right = window.padding
    padded = np.pad(x, ((top, bottom), (left, right), (0, 0)))
    views = np.lib.stride_tricks.sliding_window_view(padded, (window.extent(0), window.extent(1)), (0, 1))  # type: ignore[call-overload]
    return views[:: window.stride[0], :: window.stride[1], :, :: window.dilation[0], :: window.dilation[1]]


def _taps(x: np.ndarray, window: g.Window) -> Iterator[np.ndarray]:
    windows = _windows(x, window)
    return (windows[..., row, column] for row, column in np.ndindex(window.kernel))


def _finish(op: g.Weighted, sums: np.ndarray | int) -> np.ndarray:
    total = (np.asarray(sums).astype(np.int64) + op.bias).astype(np.int32)
    return total if op.requant is None else requantize(total, op.requant)


def _product(tap: np.ndarray, weights: np.ndarray, groups: int) -> np.ndarray:
    parts = zip(np.split(tap, groups, 2), np.split(weights, groups, 1), strict=True)
    return np.concatenate([np.tensordot(x, w, 1) for x, w in parts], 2)


def _arrange(op: g.Arrange, operands: tuple[np.ndarray, ...]) -> np.ndarray:
    shape = [max(piece.target_ranges[axis][-1] for piece in op.pieces) + 1 for axis in range(3)]
    result = np.empty(shape, np.int8)
    for piece in op.pieces:
        source, target = np.ix_(*piece.source_ranges), np.ix_(*piece.target_ranges)
        result[target] = piece.fill if piece.input is None else operands[piece.input][source]
    return result
