"""The usual rearrangements, each as an output shape and the pieces of a `graph.Arrange`."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .fixedpoint import to_scale
from .graph import Conv, Piece, Requant, Shape, Window

Arrangement = tuple[Shape, tuple[Piece, ...]]


def concat(shapes: Sequence[Shape], axis: int) -> Arrangement:
    *starts, total = itertools.accumulate((shape[axis] for shape in shapes), initial=0)
    pieces = (
        Piece(shape=shape, input=index, target=_with((0, 0, 0), axis, start))
        for index, (shape, start) in enumerate(zip(shapes, starts, strict=True))
    )
    return _with(shapes[0], axis, total), tuple(pieces)


def crop(start: Shape, shape: Shape, step: tuple[int, int] = (1, 1)) -> Arrangement:
    """A slice of `shape` from `start`: also one part of a split."""
    return shape, (Piece(shape=shape, source=start, source_step=step),)


def pad(shape: Shape, before: Shape, after: Shape, value: int) -> Arrangement:
    pieces, corner = [Piece(shape=shape, target=before)], before
    for axis in (2, 1, 0):
        sides = ((0, before[axis]), (before[axis] + shape[axis], after[axis]))
        pieces += (
            Piece(shape=_with(shape, axis, size), input=None, target=_with(corner, axis, start), fill=value)
            for start, size in sides
            if size
        )
        shape, corner = _with(shape, axis, before[axis] + shape[axis] + after[axis]), _with(corner, axis, 0)
    return shape, tuple(pieces)


def upsample(shape: Shape, factor: tuple[int, int]) -> Arrangement:
    """Each pixel becomes a block of `factor` copies."""
    pieces = (Piece(shape=shape, target=(y, x, 0), target_step=factor) for y, x in _cells(factor))
    return (shape[0] * factor[0], shape[1] * factor[1], shape[2]), tuple(pieces)


def depth_to_space(shape: Shape, block: tuple[int, int]) -> Arrangement:
    """The channels are (block row, block column, channel), as in TFLite and ONNX's DCR mode."""
    part = _with(shape, 2, shape[2] // (block[0] * block[1]))
    pieces = (
        Piece(shape=part, source=(0, 0, n * part[2]), target=(y, x, 0), target_step=block)
        for n, (y, x) in enumerate(_cells(block))
    )
    return (shape[0] * block[0], shape[1] * block[1], part[2]), tuple(pieces)


def space_to_depth(shape: Shape, block: tuple[int, int]) -> Arrangement:
    """The inverse of `depth_to_space`."""
    part = (shape[0] // block[0], shape[1] // block[1], shape[2])
    pieces = (
        Piece(shape=part, source=(y, x, 0), source_step=block, target=(0, 0, n * shape[2]))
        for n, (y, x) in enumerate(_cells(block))
    )
    return _with(part, 2, shape[2] * block[0] * block[1]), tuple(pieces)


def picking(depth: int, channels: Sequence[int] | np.ndarray) -> dict[str, Any]:
    """The fields of a 1x1 `Conv` that takes these channels. It is quicker than many copies of a few."""
    weights = np.equal.outer(np.arange(depth), channels).astype(np.int8)[np.newaxis, np.newaxis]
    count = len(channels)
    return {"weights": weights, "bias": np.zeros(count, np.int32), "requant": Requant(to_scale(1, count))}


def picked_channels(op: Conv) -> np.ndarray | None:
    """The channels, if the convolution is one that `picking` gives."""
    plain = (op.window, op.groups, op.input_zero_point, op.weight_zero_point) == (Window(), 1, 0, 0)
    if not plain or op.weights is None or (own := op.requant) is None or own.negative_scale or op.bias.any():
        return None
    channels = op.weights[0, 0].argmax(0)
    wanted = picking(op.weights.shape[2], channels)
    one = wanted["requant"].scale
    pairs = (
        (op.weights, wanted["weights"]),
        (own.scale.multiplier, one.multiplier),
        (own.scale.shift, one.shift),
    )
    unclamped = (own.zero_point, own.minimum, own.maximum) == (0, -128, 127)
    return channels if unclamped and all(itertools.starmap(np.array_equal, pairs)) else None


def _cells(block: tuple[int, int]) -> list[tuple[int, int]]:
    return list(itertools.product(range(block[0]), range(block[1])))


def _with(values: Shape, axis: int, value: int) -> Shape:
    rows, columns, channels = (value if n == axis else old for n, old in enumerate(values))
    return rows, columns, channels
