"""Makes a frame from the elements of others, on the device and without changing a byte."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import graph as g
from ..arrange import picking
from ..frontend import layout
from ..frontend.network import Node
from . import pieces
from .builder import Builder, Frame, Place

# Rough costs on the default configuration, enough to choose between plans.
COPIED_BYTES_PER_CYCLE = 8
ARRAY_SIDE = 16
CYCLES_PER_PIECE = 20
TOO_SCATTERED = f"it moves data in more than {pieces.MAX_PIECES} strided blocks"


@dataclass(frozen=True, eq=False)
class Plan:
    """First `channels` are picked from the only source, unless it is None; then `pieces` are copied.

    A plan to follow `then` has that result as its only source.
    """

    shape: g.Shape
    pieces: list[g.Piece]
    channels: np.ndarray | None
    cycles: int
    then: Plan | None = None


def plan(index: np.ndarray, shapes: Sequence[g.Shape], fill: int = 0) -> Plan | None:
    """For a frame of positions in sources of these shapes, as `pieces.cover` takes it."""
    if np.all(index == pieces.FILL):
        return None
    plans = [_plan(index, shapes, fill)]
    if len(shapes) == 1:
        # Copies of a few channels are slow, as in a shuffle; the array can sort the channels first.
        (height, width, depth), copied = shapes[0], index[index != pieces.FILL]
        used, first_use = np.unique(copied % depth, return_index=True)
        channels = used[np.argsort(first_use)]
        if np.any(np.diff(channels) != 1):
            places = np.zeros(depth, index.dtype)
            places[channels] = np.arange(len(channels))
            moved = np.where(index == pieces.FILL, index, index // depth * len(used) + places[index % depth])
            cycles = height * width * math.ceil(depth / ARRAY_SIDE) * math.ceil(len(used) / ARRAY_SIDE)
            plans.append(_plan(moved, [(height, width, len(used))], fill, channels, cycles))
        if not any(plans):
            plans.append(_columns_then_rows(index, shapes[0], fill))
    return min(filter(None, plans), key=lambda each: each.cycles, default=None)


def _columns_then_rows(index: np.ndarray, shape: g.Shape, fill: int) -> Plan | None:
    """Upsampling by n takes n * n pieces at once, but 2 * n along one axis after the other."""
    rows, within = np.divmod(index, shape[1] * shape[2])
    if np.any(index == pieces.FILL) or np.any(rows != rows[:, :1, :1]) or np.any(within != within[:1]):
        return None
    widened = (shape[0], index.shape[1], index.shape[2])
    first = _plan(layout.positions((), shape)[:, :1, :1] + within[:1], [shape], fill)
    second = _plan(layout.positions((), widened)[rows[:, 0, 0]], [widened], fill)
    return first and second and dataclasses.replace(first, cycles=first.cycles + second.cycles, then=second)


def _plan(
    index: np.ndarray,
    shapes: Sequence[g.Shape],
    fill: int,
    channels: np.ndarray | None = None,
    cycles: int = 0,
) -> Plan | None:
    if (found := pieces.cover(index, shapes, fill)) is None:
        return None
    height, width, depth = index.shape
    if found == [g.Piece(shape=shapes[0])]:
        found = []
    for rows, columns, run in (piece.shape for piece in found):
        cycles += CYCLES_PER_PIECE + rows * columns * math.ceil(run / COPIED_BYTES_PER_CYCLE)
    return Plan((height, width, depth), found, channels, cycles)


def emit(builder: Builder, node: Node, sources: Sequence[str], chosen: Plan) -> str:
    if chosen.channels is not None:
        sources = [pick_channels(builder, node, sources[0], chosen.channels)]
    if chosen.pieces:
        tensor = g.Tensor(chosen.shape)
        sources = [builder.emit(g.Arrange, node, tuple(sources), tensor, pieces=tuple(chosen.pieces))]
    return emit(builder, node, sources, chosen.then) if chosen.then else sources[0]


def pick_channels(builder: Builder, node: Node, source: str, channels: np.ndarray) -> str:
    """A 1x1 convolution whose weights are 0 and 1."""
    height, width, depth = builder.tensors[source].shape
    return builder.emit(
        g.Conv, node, (source,), g.Tensor((height, width, len(channels))), **picking(depth, channels)
    )


def arranged(builder: Builder, name: str, steps: layout.Steps) -> Frame:
    """The frame that is a tensor after `steps`. What the device cannot move goes by way of the CPU."""
    frame = builder.frame(name, steps)
    if builder.views[name].place is not Place.DEVICE:
        return frame
    index = layout.positions(frame.steps + steps, frame.shape)
    if np.array_equal(index, layout.positions((), frame.shape)):
        return frame
    key = (frame.name, index.shape, index.tobytes())
    if key not in builder.copies:
        mover = builder.last_mover(name)
        if chosen := plan(index, [frame.shape]):
            builder.copies[key] = emit(builder, mover, [frame.name], chosen)
        else:
            builder.copies[key] = builder.feed(name, steps)
            builder.note_on_cpu(mover, TOO_SCATTERED, builder.copies[key])
    undo = layout.inverse(steps, builder.network.shapes[name])
    return Frame(builder.copies[key], builder.tensors[builder.copies[key]].shape, undo, frame.quantization)
