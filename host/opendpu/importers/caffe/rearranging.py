"""Layers that only move values."""

import itertools
import math
from typing import Any

from ... import limits
from ...errors import InvalidError, NotSupportedError
from .. import common_layers as common
from ..onnx_builder import Value
from .layer import MANY, Converter, Layer


def _axis(layer: Layer, settings: Any, old_name: str) -> int:
    if settings.HasField(old_name) and settings.HasField("axis"):
        raise InvalidError(f"it has both axis and {old_name}; give one")
    return layer.axis(getattr(settings, old_name if settings.HasField(old_name) else "axis"))


def _concat(layer: Layer) -> Value:
    return common.concat(layer.builder, layer.bottoms, _axis(layer, layer.proto.concat_param, "concat_dim"))


def _slice(layer: Layer) -> list[Value]:
    settings, count = layer.proto.slice_param, len(layer.proto.top)
    axis = _axis(layer, settings, "slice_dim")
    length = layer.x.shape[axis]
    points = list(settings.slice_point) or [length // count * index for index in range(1, count)]
    sizes = [end - start for start, end in itertools.pairwise([0, *points, length])]
    if len(sizes) != count or min(sizes) < 1 or (not settings.slice_point and length % count):
        raise InvalidError(
            f"it cannot cut {length} into {count} tops at {list(settings.slice_point) or 'equal steps'}"
        )
    return layer.builder.node_with_outputs("Split", count, layer.x, layer.builder.integers(sizes), axis=axis)


def _flatten(layer: Layer) -> Value:
    settings, shape = layer.proto.flatten_param, layer.x.shape
    start, end = layer.axis(settings.axis), layer.axis(settings.end_axis) + 1
    if end <= start:
        raise InvalidError("its end_axis is before its axis")
    return common.reshape(layer.builder, layer.x, (*shape[:start], math.prod(shape[start:end]), *shape[end:]))


def _reshape(layer: Layer) -> Value:
    """A size of 0 copies the input's, and one of -1 takes what is left."""
    settings, old = layer.proto.reshape_param, layer.x.shape
    start = settings.axis if settings.axis >= 0 else len(old) + 1 + settings.axis
    end = len(old) if settings.num_axes == -1 else start + settings.num_axes
    sizes = list(settings.shape.dim)
    if (
        not 0 <= start <= end <= len(old)
        or not 0 < len(sizes) + len(old) - (end - start) <= limits.TENSOR_AXES
        or min(sizes, default=0) < -1
        or sizes.count(-1) > 1
        or 0 in sizes[len(old) - start :]
    ):
        raise InvalidError(f"the shape {sizes} from axis {settings.axis} does not fit its input of {old}")
    new = [*old[:start], *(size or old[start + index] for index, size in enumerate(sizes)), *old[end:]]
    rest = layer.x.size // abs(math.prod(new))
    return common.reshape(layer.builder, layer.x, [rest if size == -1 else size for size in new])


def _permute(layer: Layer) -> Value:
    """Axes that the order leaves out follow it as they were."""
    order = [layer.axis(axis) for axis in layer.proto.permute_param.order]
    if len(set(order)) != len(order):
        raise InvalidError(f"its order {order} repeats an axis")
    order += [axis for axis in range(len(layer.x.shape)) if axis not in order]
    return layer.x if order == sorted(order) else layer.builder.node("Transpose", layer.x, perm=order)


def _crop(layer: Layer) -> Value:
    settings, (x, like) = layer.proto.crop_param, layer.bottoms
    axes = range(layer.axis(settings.axis), len(x.shape))
    offsets = list(settings.offset) or [0]
    offsets *= len(axes) if len(offsets) == 1 else 1
    misfit = InvalidError(f"it cannot cut {like.shape} out of {x.shape} at the offsets {offsets}")
    if len(offsets) != len(axes) or len(like.shape) != len(x.shape):
        raise misfit
    ranges = {axis: range(start, start + like.shape[axis]) for axis, start in zip(axes, offsets, strict=True)}
    if any(part.stop > x.shape[axis] for axis, part in ranges.items()):
        raise misfit
    # Even a crop that cuts nothing at this size stays, so that the program is not given another size.
    return common.window(layer.builder, x, ranges, always=True)


def _tile(layer: Layer) -> Value:
    settings = layer.proto.tile_param
    common.require_positive(tiles=settings.tiles)
    repeats = [1] * len(layer.x.shape)
    repeats[layer.axis(settings.axis)] = settings.tiles
    return layer.builder.node("Tile", layer.x, layer.builder.integers(repeats))


def _shuffle_channel(layer: Layer) -> Value:
    builder, groups = layer.builder, layer.proto.shuffle_channel_param.group
    batch, channels, height, width = common.image_shape(layer.x)
    common.require_positive(group=groups)
    common.check_groups(layer.x, channels, groups)
    grouped = common.reshape(builder, layer.x, (batch, groups, channels // groups, height, width))
    return common.reshape(builder, builder.node("Transpose", grouped, perm=(0, 2, 1, 3, 4)), layer.x.shape)


def _reorg(layer: Layer) -> Value:
    settings = layer.proto.reorg_param
    common.require_positive(stride=settings.stride)
    return common.reorg(layer.builder, layer.x, settings.stride, settings.reverse)


def _pass_through(layer: Layer) -> Value:
    settings = layer.proto.pass_through_param
    common.require_positive(block_height=settings.block_height)
    if settings.block_width != settings.block_height:
        raise NotSupportedError("block_height and block_width differ")
    y = common.space_to_depth(layer.builder, layer.x, settings.block_height)
    if settings.num_output not in (0, y.shape[1]):
        raise InvalidError(f"num_output is {settings.num_output}, but its blocks make {y.shape[1]} channels")
    return y


CONVERTERS = {
    "concat": Converter(_concat, bottoms=(1, MANY)),
    "slice": Converter(_slice, tops=(1, MANY)),
    "split": Converter(lambda layer: [layer.x] * len(layer.proto.top), tops=(1, MANY)),
    "silence": Converter(lambda layer: [], bottoms=(1, MANY), tops=(0, 0)),
    "flatten": Converter(_flatten),
    "reshape": Converter(_reshape),
    "permute": Converter(_permute),
    "crop": Converter(_crop, bottoms=(2, 2)),
    "tile": Converter(_tile),
    "shufflechannel": Converter(_shuffle_channel),
    "reorg": Converter(_reorg),
    "passthrough": Converter(_pass_through),
}
