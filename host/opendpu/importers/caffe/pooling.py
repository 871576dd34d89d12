"""Pooling with Caffe's rounding, and upsampling."""

from dataclasses import dataclass, field
from typing import Any

from ...errors import InvalidError, NotSupportedError
from .. import common_layers as common
from ..onnx_builder import Value
from ..padding import Fit
from .layer import Converter, Layer, pair
from .messages import choice


@dataclass(eq=False, kw_only=True)
class Mask(Value):
    """A max pooling's second top, the places of its maxima.

    The unpooling that reads it finds them again from `source`, which leaves the pooling itself a plain one
    that the device runs.
    """

    source: Value
    window: dict[str, Any] = field(default_factory=dict)


def _pooling(layer: Layer) -> list[Value]:
    builder, settings, x = layer.builder, layer.proto.pooling_param, layer.x
    method, with_mask = choice(settings, "pool"), len(layer.proto.top) == 2
    if method == "STOCHASTIC" or (with_mask and method != "MAX"):
        raise NotSupportedError(f"pool: {method} is not supported{' with a mask' * with_mask}")
    sizes = common.image_shape(x)[2:]
    kernel, strides = pair(settings, "kernel_size", "kernel", 0), pair(settings, "stride", "stride", 1)
    pads = pair(settings, "pad", "pad", 0)
    if settings.global_pooling:
        if any(kernel) or any(pads) or strides != [1, 1]:
            raise InvalidError("global_pooling takes no kernel, pad or stride")
        if not with_mask:
            return [builder.node("GlobalMaxPool" if method == "MAX" else "GlobalAveragePool", x)]
        kernel = list(sizes)
    common.require_positive(kernel_size=min(kernel), stride=min(strides))
    round_up = settings.ceil_mode and choice(settings, "round_mode") == "CEIL"
    axes = zip(sizes, kernel, strides, pads, strict=True)
    after = [_padding_after(*axis, round_up=round_up, padded=any(pads)) for axis in axes]
    window: dict[str, Any] = {"kernel_shape": kernel, "strides": strides, "pads": pads + after}
    window["doc_string"] = str(Fit("up" if round_up else "down", pads * 2))
    if method == "MAX":
        y = builder.node("MaxPool", x, **window)
        return [y, Mask(y.shape, source=x, window=window)] if with_mask else [y]
    # The divisor counts the layer's own padding, but not the cells that rounding up adds beyond it.
    beyond = [max(0, cells - pad) for cells, pad in zip(after, pads, strict=True)]
    if any(pads) and any(beyond):
        x = builder.node("Pad", x, builder.integers([0, 0, *pads] * 2))
        window["pads"] = [0, 0, *beyond]
    return [builder.node("AveragePool", x, count_include_pad=int(any(pads) and not any(beyond)), **window)]


def _padding_after(size: int, kernel: int, stride: int, pad: int, *, round_up: bool, padded: bool) -> int:
    """How far the last window reaches past the input."""
    if pad >= kernel:
        raise InvalidError(f"its pad of {pad} must be less than its kernel of {kernel}")
    start = (size + 2 * pad - kernel + (stride - 1) * round_up) // stride * stride - pad
    if padded and start >= size:
        start -= stride
    if not -pad <= start < size:
        raise InvalidError(
            f"a kernel of {kernel} with a stride of {stride} has a window that misses its input of {size}"
        )
    return max(0, start + kernel - size)


def _upsample(layer: Layer) -> Value:
    if len(layer.bottoms) == 2:
        return _unpool(layer)
    settings = layer.proto.upsample_param
    # The forks that have this layer disagree on the default.
    if [each.name for each, _ in settings.ListFields()] != ["scale"] or not settings.scale.is_integer():
        raise NotSupportedError("with one bottom it needs a whole number as scale, and no other field")
    common.require_positive(scale=settings.scale)
    return common.upsample(layer.builder, layer.x, int(settings.scale))


def _unpool(layer: Layer) -> Value:
    """SegNet's Upsample: each value returns to where its maximum was, among zeros."""
    settings, (x, mask) = layer.proto.upsample_param, layer.bottoms
    if not isinstance(mask, Mask) or mask.shape != x.shape:
        raise InvalidError(f"its second bottom must be the mask of a max pooling, of shape {x.shape}")
    sizes: tuple[float, ...] = (settings.upsample_h, settings.upsample_w)
    if not all(sizes):
        scales, trims = pair(settings, "scale", "scale", 2), (settings.pad_out_h, settings.pad_out_w)
        sizes = tuple(
            size * scale - trim for size, scale, trim in zip(x.shape[2:], scales, trims, strict=True)
        )
    height, width = mask.source.shape[2:]
    if sizes != (height, width):
        raise InvalidError(
            f"it makes {sizes[0]:g}x{sizes[1]:g}, but its mask is of a {height}x{width} input; "
            f"set upsample_h: {height} and upsample_w: {width}"
        )
    _, places = layer.builder.node_with_outputs("MaxPool", 2, mask.source, **mask.window)
    # The kernel only sets the result's size. Runtimes disagree on what the output_shape input means.
    kernel = [height - x.shape[2] + 1, width - x.shape[3] + 1]
    if min(kernel) < 1:
        raise NotSupportedError("its pooling made the tensor larger")
    return layer.builder.node("MaxUnpool", x, places, kernel_shape=kernel, strides=[1, 1])


CONVERTERS = {
    "pooling": Converter(_pooling, tops=(1, 2)),
    "upsample": Converter(_upsample, bottoms=(1, 2)),
}
