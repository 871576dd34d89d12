"""The layers that Caffe and Darknet have in common, as ONNX nodes."""

import functools
import math
from collections.abc import Sequence

from ..errors import InvalidError, NotSupportedError
from .onnx_builder import Builder, Value
from .random_weights import Weights


def require_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not value > 0:
            raise InvalidError(f"{name} is {value}; it must be above 0")


def image_shape(x: Value) -> tuple[int, ...]:
    if len(x.shape) != 4:
        raise NotSupportedError(f"its input has the shape {x.shape}; it needs four axes, NCHW")
    return x.shape


def reshape(builder: Builder, x: Value, shape: Sequence[int]) -> Value:
    if math.prod(shape) != x.size:
        raise InvalidError(f"it cannot make the shape {tuple(shape)} from {x.shape}; check the input's size")
    return x if tuple(shape) == x.shape else builder.node("Reshape", x, builder.integers(shape))


def window(builder: Builder, x: Value, ranges: dict[int, range], always: bool = False) -> Value:
    """The part of `x` that lies in a range on each of some axes."""
    cut = {axis: part for axis, part in ranges.items() if always or len(part) != x.shape[axis]}
    if not cut:
        return x
    columns = zip(*((part.start, part.stop, axis, part.step) for axis, part in cut.items()), strict=True)
    return builder.node("Slice", x, *map(builder.integers, columns))


def combine(builder: Builder, op: str, operands: Sequence[Value]) -> Value:
    """An element-wise operator over any number of tensors of one shape."""
    if len({x.shape for x in operands}) > 1:
        raise InvalidError(f"its inputs differ in shape: {', '.join(str(x.shape) for x in operands)}")
    return functools.reduce(functools.partial(builder.node, op), operands)


def concat(builder: Builder, operands: Sequence[Value], axis: int) -> Value:
    if len({(len(x.shape), x.shape[:axis], x.shape[axis + 1 :]) for x in operands}) > 1:
        shapes = ", ".join(str(x.shape) for x in operands)
        raise InvalidError(f"it cannot join the shapes {shapes} along axis {axis}; check the input's size")
    return operands[0] if len(operands) == 1 else builder.node("Concat", *operands, axis=axis)


def affine(builder: Builder, x: Value, scale: float, shift: float = 0.0) -> Value:
    x = x if scale == 1 else builder.node("Mul", x, builder.floats(scale))
    return x if shift == 0 else builder.node("Add", x, builder.floats(shift))


def clip(builder: Builder, x: Value, low: float, high: float) -> Value:
    return builder.node("Clip", x, builder.floats(low), builder.floats(high))


def swish(builder: Builder, x: Value, beta: float = 1.0) -> Value:
    return builder.node("Mul", x, builder.node("Sigmoid", affine(builder, x, beta)))


def check_groups(x: Value, filters: int, groups: int) -> None:
    if x.shape[1] % groups or filters % groups:
        raise InvalidError(f"{groups} groups do not divide its {x.shape[1]} inputs and {filters} outputs")


def conv_kernel(x: Value, filters: int, groups: int, size: Sequence[int]) -> Weights:
    check_groups(x, filters, groups)
    shape = (filters, x.shape[1] // groups, *size)
    return Weights.kernel(shape, math.prod(shape[1:]), x.moments)


def conv(
    builder: Builder,
    x: Value,
    kernel: Value,
    bias: Value | None,
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    """`pads` has one entry an axis, which goes on both sides."""
    size = kernel.shape[2:]
    for length, taps, pad, gap in zip(x.shape[2:], size, pads, dilations, strict=True):
        if (taps - 1) * gap >= length + 2 * pad:
            raise InvalidError(f"its kernel of {size} is larger than its input of {x.shape[2:]}")
    return builder.node(
        "Conv",
        *filter(None, (x, kernel, bias)),
        kernel_shape=size,
        strides=strides,
        pads=[*pads, *pads],
        dilations=dilations,
        group=x.shape[1] // kernel.shape[1],
    )


def upsample(builder: Builder, x: Value, factor: int) -> Value:
    image_shape(x)
    scales = builder.floats([1, 1, factor, factor])
    return builder.node(
        "Resize",
        x,
        None,
        scales,
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


def space_to_depth(builder: Builder, x: Value, block: int) -> Value:
    _check_blocks(x, block)
    return builder.node("SpaceToDepth", x, blocksize=block)


def reorg(builder: Builder, x: Value, stride: int, reverse: bool) -> Value:
    """YOLOv2's reorg, which is not a plain space-to-depth.

    Its loop takes the input's own sizes for those of the deep side, so it reads the input's memory as if
    it had fewer channels and larger planes. Trained weights depend on that order.
    """
    batch, channels, height, width = image_shape(x)
    if channels % stride**2:
        raise InvalidError(f"its {channels} channels are no multiple of its stride squared, {stride**2}")
    if reverse:
        return builder.node("DepthToSpace", x, blocksize=stride, mode="DCR")
    _check_blocks(x, stride)
    wide = reshape(builder, x, (batch, channels // stride**2, height * stride, width * stride))
    deep = space_to_depth(builder, wide, stride)
    return reshape(builder, deep, (batch, channels * stride**2, height // stride, width // stride))


def _check_blocks(x: Value, block: int) -> None:
    if any(length % block for length in image_shape(x)[2:]):
        raise InvalidError(f"its input of {x.shape[2:]} does not divide into blocks of {block}")
