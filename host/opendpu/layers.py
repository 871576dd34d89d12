"""The one-operator graphs behind `gemm`, `conv` and `pool`, built from a caller's arguments.

Their tensors are named "x", "w" and "y".
"""

from typing import Any

import numpy as np

from . import graph as g
from .arguments import wholes
from .errors import InvalidError

INT32_MAX = 2**31 - 1
# The most int8 products whose sum always fits in int32.
LONGEST_SUM = INT32_MAX // (128 * 128)


def window(kernel: Any, stride: Any, dilation: Any, padding: Any) -> g.Window:
    """Each is one number or (vertical, horizontal); `padding` may also be (top, left, bottom, right)."""

    def pair(name: str, value: Any) -> tuple[int, int]:
        entries = wholes(name, value, 1, (1, 2))
        return entries[0], entries[-1]

    top, left, bottom, right = (wholes("padding", padding, 0, (1, 2, 4)) * 4)[:4]
    return g.Window(
        pair("kernel", kernel), pair("stride", stride), pair("dilation", dilation), (top, left, bottom, right)
    )


def convolution(
    shape: g.Shape,
    channels: int,
    sliding: g.Window,
    bias: np.ndarray | None,
    requantization: g.Requant | None,
    input_zero_point: int = 0,
    depthwise_filters: np.ndarray | None = None,
) -> g.Graph:
    """A convolution to `channels` channels whose filters are the input "w", or else a depthwise one."""
    biases = np.zeros(channels, np.int32) if bias is None else bias
    taps = sliding.kernel[0] * sliding.kernel[1]
    terms = taps * (shape[2] if depthwise_filters is None else 1)
    largest_product = 128 * max(128 + int(input_zero_point), 127 - int(input_zero_point))
    largest_bias = max(int(biases.max()), -int(biases.min()))
    if terms * largest_product + largest_bias > INT32_MAX:
        raise InvalidError(
            f"a sum of {terms:,} products and a bias of magnitude {largest_bias:,} could overflow int32, "
            f"which has room for {max(INT32_MAX - largest_bias, 0) // largest_product:,} products beside "
            "that bias; split the sum, as `gemm` does"
        )
    fields: dict[str, Any] = {
        "output": "y",
        "window": sliding,
        "bias": biases.astype(np.int32),
        "requant": requantization,
        "input_zero_point": int(input_zero_point),
    }
    result = g.Tensor(result_shape(shape, channels, sliding), "int32" if requantization is None else "int8")
    if depthwise_filters is not None:
        op = g.Depthwise(name="depthwise", inputs=("x",), weights=depthwise_filters.copy(), **fields)
        return _graph(op, x=g.Tensor(shape), y=result)
    conv = g.Conv(name="conv", inputs=("x", "w"), weights=None, **fields)
    return _graph(conv, x=g.Tensor(shape), w=g.Tensor((taps, shape[2], channels)), y=result)


def pooling(shape: g.Shape, mode: str, sliding: g.Window) -> g.Graph:
    if mode not in ("max", "average"):
        raise InvalidError(f"mode is {mode!r}; it must be 'max' or 'average'")
    if any(padding >= sliding.kernel[side % 2] for side, padding in enumerate(sliding.padding)):
        raise InvalidError(
            f"padding is {sliding.padding}; it must be smaller than the kernel, {sliding.kernel}"
        )
    kind = g.MaxPool if mode == "max" else g.AveragePool
    op = kind(name=f"{mode} pool", inputs=("x",), output="y", window=sliding)
    return _graph(op, x=g.Tensor(shape), y=g.Tensor(result_shape(shape, shape[2], sliding)))


def result_shape(shape: g.Shape, channels: int, sliding: g.Window) -> g.Shape:
    height, width = sliding.outputs(0, shape[0]), sliding.outputs(1, shape[1])
    if min(height, width) < 1:
        raise InvalidError(
            f"the window spans {sliding.extent(0)}x{sliding.extent(1)}, more than the "
            f"{shape[0]}x{shape[1]} input with its padding of {sliding.padding}"
        )
    return height, width, channels


def _graph(op: g.Op, **tensors: g.Tensor) -> g.Graph:
    return g.Graph(tensors, (op,), op.inputs, (op.output,))
