"""Convolution and pooling."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import layers
from ..arguments import whole, wholes
from ..errors import InvalidError, NotSupportedError
from ..memory import Buffer
from . import wide_windows
from .call import Calls, Operand
from .elements import INT8, operand_type
from .epilogue import Activation, Epilogue
from .frames import deliver, run_frames
from .gemm import checked_slices
from .matrices import values_of

Sizes = int | tuple[int, ...]


class WindowCalls(Calls):
    def conv(
        self,
        x: Operand,
        filters: Operand,
        out: Buffer | None = None,
        *,
        shape: tuple[int, ...] | None = None,
        filter_shape: tuple[int, ...] | None = None,
        dtype: DTypeLike | None = None,
        out_dtype: DTypeLike | None = None,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        groups: int = 1,
        input_zero_point: int = 0,
        bias: Buffer | ArrayLike | None = None,
        activation: Activation = None,
        slope: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        zero_point: int = 0,
        slices: int | None = None,
    ) -> Any:
        """Convolve `x`, HWC or NHWC, with `filters` (height, width, inputs / groups, outputs).

        Operands in buffers need `shape` and `filter_shape`. Types and the result are those of `gemm`; it goes
        to `out`, or without one is returned as an array. `groups` is 1, or the channel count for depthwise.
        """
        kind = operand_type(self._memory, dtype, {"x": x, "filters": filters})
        shape = self._shape("x", x, kind, "shape", shape, (3, 4))
        filter_shape = self._shape("filters", filters, kind, "filter_shape", filter_shape, (4,))
        (*frames, height, width, depth), (*kernel, inputs, channels) = shape, filter_shape
        if inputs * whole("groups", groups, 1) != depth:
            raise InvalidError(f"x has {depth} channels, but the filters take {inputs} with groups={groups}")
        if groups > 1 and not groups == depth == channels:
            raise NotSupportedError(f"groups is {groups}; it must be 1, or both channel counts (depthwise)")
        if whole("input_zero_point", input_zero_point, -128, 127) and kind != INT8:
            raise NotSupportedError(f"input_zero_point applies to int8, and x is {kind}")
        window, slices = layers.window(kernel, stride, dilation, padding), checked_slices(slices, kind)
        epilogue = Epilogue(
            self._memory,
            kind,
            channels,
            out_dtype=out_dtype,
            bias=bias,
            activation=activation,
            slope=slope,
            scale=scale,
            zero_point=zero_point,
        )
        result = (*frames, *layers.result_shape((height, width, depth), channels, window))
        self._check_out(out, math.prod(result) * epilogue.dtype.itemsize)
        with self._call() as call:
            depthwise = (
                values_of(call, "filters", filters, filter_shape, kind)[:, :, 0] if groups > 1 else None
            )
            if kind == INT8:
                biases = epilogue.bias if epilogue.on_device else None
                requant = epilogue.requant(channels) if epilogue.on_device else None
                graph = layers.convolution(
                    (height, width, depth), channels, window, biases, requant, input_zero_point, depthwise
                )
                target = out if epilogue.on_device else None
                sums = run_frames(call, graph, tuple(frames), {"x": x, "w": filters}, target)
                if sums is None or epilogue.on_device:
                    return sums
            else:
                batch = values_of(call, "x", x, shape, kind).reshape(-1, height, width, depth)
                if depthwise is not None:
                    sums = wide_windows.convolve_depthwise(batch, depthwise, window)
                else:
                    weights = values_of(call, "filters", filters, filter_shape, kind)
                    sums = wide_windows.convolve(call, batch, weights, window, slices)
            return deliver(call, epilogue.finish(sums.reshape(result)), out)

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
        dtype: DTypeLike | None = None,
    ) -> Any:
        """Pool `x`, HWC or NHWC, to its own type; `shape` and `out` are as in `conv`.

        `stride` defaults to the kernel. An average leaves padding out; integers round ties away from zero.
        """
        kind = operand_type(self._memory, dtype, {"x": x})
        shape = self._shape("x", x, kind, "shape", shape, (3, 4))
        *frames, height, width, channels = shape
        size = (height, width) if isinstance(kernel, str) and kernel == "global" else kernel
        window = layers.window(size, size if stride is None else stride, 1, padding)
        graph = layers.pooling((height, width, channels), mode, window)
        result = (*frames, *graph.tensors["y"].shape)
        self._check_out(out, math.prod(result) * kind.itemsize)
        with self._call() as call:
            if kind == INT8:
                return run_frames(call, graph, tuple(frames), {"x": x}, out)
            batch = values_of(call, "x", x, shape, kind).reshape(-1, height, width, channels)
            return deliver(call, wide_windows.pool(batch, mode, window).reshape(result), out)

    def _check_out(self, out: Buffer | None, nbytes: int) -> None:
        if out is not None:
            self._memory.locate("out", out, nbytes)

    def _shape(
        self, name: str, operand: Operand, dtype: np.dtype, option: str, given: Any, ranks: tuple[int, ...]
    ) -> tuple[int, ...]:
        if isinstance(operand, Buffer):
            if given is None:
                raise InvalidError(f"{name} is a buffer, which has no shape of its own; give {option}")
            shape = wholes(option, given, 1, ranks)
            self._memory.locate(name, operand, math.prod(shape) * dtype.itemsize)
            return shape
        shape = wholes(f"the shape of {name}", operand.shape, 1, ranks)
        if given is not None and wholes(option, given, 1, ranks) != shape:
            raise InvalidError(f"{option} is {given}, but {name} has shape {shape}")
        return shape
