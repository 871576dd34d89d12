"""Matrix products, convolution and pooling."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .. import layers
from ..arguments import typed_array, whole, wholes
from ..context_base import ContextBase
from ..errors import InvalidError, NotSupportedError
from ..graph import Window
from ..layer_runner import Operand, run_layer
from ..memory import Buffer

Sizes = int | tuple[int, ...]


class WindowCalls(ContextBase):
    def gemm(
        self,
        a: Buffer,
        b: Buffer,
        c: Buffer,
        *,
        m: int,
        n: int,
        k: int,
        bias: Buffer | ArrayLike | None = None,
        activation: layers.Activation = None,
        slope: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        zero_point: int = 0,
    ) -> None:
        """C = activation(A @ B + bias), for row-major int8 matrices A (m, k) and B (k, n).

        C is int32, or with `scale` int8: multiplied by it, rounded, moved by `zero_point` and saturated.
        `bias` (int32), `scale` and the `slope` of "leaky_relu" are one number or n.
        """
        m, n, k = whole("m", m, 1), whole("n", n, 1), whole("k", k, 1)
        self._memory.locate("a", a, m * k)
        self._memory.locate("b", b, k * n)
        self._memory.locate("c", c, m * n * (4 if scale is None else 1))
        requant = layers.requant(n, scale, zero_point, activation, slope)
        graph = layers.convolution((m, 1, k), n, Window(), self._on_host(bias, n), requant)
        run_layer(*self._open(), graph, (), {"x": a, "w": b}, c, activation)

    def matmul(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The exact int32 product of two int8 matrices."""
        a, b = typed_array("a", a, "int8"), typed_array("b", b, "int8")
        if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
            raise InvalidError(f"the shapes are {a.shape} and {b.shape}; they must be (m, k) and (k, n)")
        (m, k), n = a.shape, b.shape[1]
        if 0 in (m, n, k):
            return np.zeros((m, n), np.int32)
        if k <= layers.LONGEST_SUM:
            return self.conv(a[:, None], b[None, None]).reshape(m, n)
        parts = (slice(start, start + layers.LONGEST_SUM) for start in range(0, k, layers.LONGEST_SUM))
        total = sum((self.matmul(a[:, part], b[part]) for part in parts), np.zeros((m, n), np.int64))
        if not np.array_equal(result := total.astype(np.int32), total):
            raise InvalidError(f"a sum reaches {np.abs(total).max():,} in magnitude, which overflows int32")
        return result

    def conv(
        self,
        x: Operand,
        filters: Operand,
        out: Buffer | None = None,
        *,
        shape: tuple[int, ...] | None = None,
        filter_shape: tuple[int, ...] | None = None,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        groups: int = 1,
        input_zero_point: int = 0,
        bias: Buffer | ArrayLike | None = None,
        activation: layers.Activation = None,
        slope: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        zero_point: int = 0,
    ) -> Any:
        """Convolve int8 `x`, HWC or NHWC, with int8 `filters` (height, width, inputs / groups, outputs).

        Operands in buffers need `shape` and `filter_shape`. The result is that of `gemm`; it goes to
        `out`, or without one is returned as an array. `groups` is 1, or the channel count for depthwise.
        """
        *frames, height, width, depth = self._shape("x", x, "shape", shape, (3, 4))
        filter_shape = self._shape("filters", filters, "filter_shape", filter_shape, (4,))
        *kernel, inputs, channels = filter_shape
        if inputs * whole("groups", groups, 1) != depth:
            raise InvalidError(f"x has {depth} channels, but the filters take {inputs} with groups={groups}")
        depthwise = None
        if groups > 1:
            if not groups == depth == channels:
                raise NotSupportedError(
                    f"groups is {groups}; it must be 1, or both channel counts (depthwise)"
                )
            if isinstance(filters, Buffer):
                filters = self._memory.read("filters", filters, filter_shape, "int8")
            depthwise = filters[:, :, 0].copy()
        graph = layers.convolution(
            (height, width, depth),
            channels,
            layers.window(kernel, stride, dilation, padding),
            self._on_host(bias, channels),
            layers.requant(channels, scale, zero_point, activation, slope),
            input_zero_point,
            depthwise,
        )
        return run_layer(*self._open(), graph, tuple(frames), {"x": x, "w": filters}, out, activation)

    def pool(
        self,
        x: Operand,
        out: Buffer | None = None,
        *,
        mode: Literal["max", "average"],
        kernel: Sizes | Literal["global"],
        stride: Sizes | None = None,
        padding: Sizes = 0,
        shape: tuple[int, ...] | None = None,
    ) -> Any:
        """Pool int8 `x`, HWC or NHWC, to int8; `shape` and `out` are as in `conv`.

        `stride` defaults to the kernel. An average leaves padding out and rounds ties away from zero.
        """
        *frames, height, width, channels = self._shape("x", x, "shape", shape, (3, 4))
        size = (height, width) if isinstance(kernel, str) and kernel == "global" else kernel
        window = layers.window(size, size if stride is None else stride, 1, padding)
        return run_layer(
            *self._open(),
            layers.pooling((height, width, channels), mode, window),
            tuple(frames),
            {"x": x},
            out,
        )

    def _on_host(self, bias: Buffer | ArrayLike | None, channels: int) -> ArrayLike | None:
        return self._memory.read("bias", bias, (channels,), "int32") if isinstance(bias, Buffer) else bias

    def _shape(
        self, name: str, operand: Operand, option: str, given: Any, ranks: tuple[int, ...]
    ) -> tuple[int, ...]:
        if isinstance(operand, Buffer):
            if given is None:
                raise InvalidError(f"{name} is a buffer, which has no shape of its own; give {option}")
            shape = wholes(option, given, 1, ranks)
            self._memory.locate(name, operand, math.prod(shape))
            return shape
        shape = wholes(f"the shape of {name}", typed_array(name, operand, "int8").shape, 1, ranks)
        if given is not None and wholes(option, given, 1, ranks) != shape:
            raise InvalidError(f"{option} is {given}, but {name} has shape {shape}")
        return shape
