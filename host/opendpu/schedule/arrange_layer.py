"""Concatenation, slicing, padding and the like, as strided copies through the vector engine."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from opendpu_hdl import isa
from opendpu_hdl.config import Config

from ..fixedpoint import to_scale
from ..graph import Arrange, Graph, Piece, Requant, Shape
from . import packing
from .costs import Cost, vector_cost
from .geometry import Box, View, ceil_div
from .layer import Job, Layer, Task, output_fields, ring_fields, usable_lanes


class ArrangeLayer(Layer):
    """Each piece is one instruction with one tap. A task's first also loads planes that scale by 1."""

    queue = isa.Opcode.VECTOR
    chunk_cycles = 100

    def __init__(self, graph: Graph, op: Arrange, config: Config) -> None:
        super().__init__(graph, op, config)
        self._pieces, self.channel_unit = op.pieces, min(config.vector_lanes, config.columns)
        self._from = [
            [piece for piece in op.pieces if piece.input == index] for index in range(len(op.inputs))
        ]
        self._spreads = [
            _spreads(pieces, source.shape) for pieces, source in zip(self._from, self.sources, strict=True)
        ]
        self._pixel_reads = functools.cache(self._read_for_a_pixel)
        lanes = np.arange(config.vector_lanes)
        self._same = Requant(to_scale(1, len(lanes)))
        planes = packing.planes(np.zeros(len(lanes)), self._same, lanes)
        self._planes = packing.grouped(planes, len(lanes), config.constant_row_bytes).tobytes()

    def accepts(self, shape: Shape, part: Shape) -> bool:
        return True

    def in_range(self, shape: Shape, part: Shape) -> bool:
        return True

    def reads(self, index: int, task: Task) -> Box:
        boxes = [source for piece in self._from[index] if (source := _clip(piece, task.box)[0]).size]
        if not boxes:
            return Box(range(0), range(0), range(0))
        return Box(
            *(
                range(min(span[0] for span in spans), max(span[-1] for span in spans) + 1)
                for spans in zip(*boxes, strict=True)
            )
        )

    def read_shape(self, index: int, shape: Shape, part: Shape) -> Shape:
        bound = _bound(self._spreads[index], shape, self.sources[index].shape)
        # Each input takes two slots, and half of the chip is left to the result.
        crowded = 4 * len(self.sources) * math.prod(bound) > self.config.activation_bytes
        return self._pixel_reads(index, shape[2]) if crowded and shape[:2] == (1, 1) else bound

    def _read_for_a_pixel(self, index: int, channels: int) -> Shape:
        """A closer bound, from only those pieces that can meet in so many channels of one pixel."""
        pieces, size = self._from[index], self.sources[index].shape
        groups = {tuple(other for other in pieces if _meet(piece, other, channels)) for piece in pieces}
        bounds = (_bound(_spreads(group, size), (1, 1, channels), size) for group in groups)
        rows, columns, depth = map(max, zip(*bounds, strict=True))
        return rows, columns, depth

    def rows_read(self, index: int, done: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, read = np.full_like(done, self.sources[index].shape[0]), np.zeros_like(done)
        for piece in self._from[index]:
            source, target = piece.source_ranges[0], piece.target_ranges[0]
            copied = np.clip(-((target.start - done) // target.step), 0, len(target))
            following = source.start + copied * source.step
            first = np.where(copied < len(target), np.minimum(first, following), first)
            read = np.where(copied > 0, np.maximum(read, following - source.step + 1), read)
        return first, read

    def _cost(self, shape: Shape, part: Shape) -> Cost:
        share = shape[0] * shape[1] * shape[2] / self.result.nbytes
        lanes, planes = self.config.vector_lanes, packing.plane_count(self._same)
        costs = (
            vector_cost(
                self.config,
                pixels=math.ceil(share * piece.shape[0] * piece.shape[1]),
                channels=piece.shape[2],
                lanes=lanes,
            )
            for piece in self._pieces
        )
        return functools.reduce(
            Cost.then, costs, vector_cost(self.config, pixels=1, channels=lanes, lanes=lanes, planes=planes)
        )

    def jobs(self, task: Task, sources: Sequence[View], result: View) -> Iterator[Job]:
        config, clipped = self.config, [(piece, *_clip(piece, task.box)) for piece in self._pieces]
        first = True
        for piece, source, target in clipped:
            if not target.size:
                continue
            rows, columns, channels = target.shape
            output = output_fields(Task(target, task.part), result, self._same, fold=1)
            output |= {
                "row_step": _step(target.rows) * result.row_bytes,
                "pixel_step": _step(target.columns) * result.pixel_bytes,
            }
            if piece.input is None:
                window, lanes = isa.Window(address=0, rows=0, row_bytes=0), config.vector_lanes
                output["zero_point"] = piece.fill
            else:
                view = sources[piece.input]
                window = isa.Window(
                    **ring_fields(view),
                    address=view.row_address(source.rows.start),
                    row_step=_step(source.rows) * view.row_bytes,
                    left=view.offset(source.columns.start, source.channels.start),
                    x_step=_step(source.columns) * view.pixel_bytes,
                    row_bytes=view.row_bytes,
                )
                lanes = usable_lanes(config, config.vector_lanes, math.gcd(view.pixel_bytes, window.left))
            copy = functools.partial(isa.Vector, mode=isa.Mode.SUM, weight_zero_point=-1)
            if first:
                # Planes load only for the lanes in use, so they come with a dry run of all lanes.
                planes, every = packing.plane_count(self._same), config.vector_lanes
                nothing = isa.Output(address=0, channels=every, planes=planes, hold=1)
                body = copy(window=isa.Window(address=0, rows=0, row_bytes=0), output=nothing, lanes=every)
                cost = vector_cost(config, pixels=1, channels=every, lanes=every, planes=planes)
                yield _job(body, cost, self._planes)
                first = False
            cost = vector_cost(config, pixels=rows * columns, channels=channels, lanes=lanes)
            yield _job(copy(window=window, output=isa.Output(**output), lanes=lanes), cost)


def _job(body: isa.Vector, cost: Cost, rows: bytes = b"") -> Job:
    return Job(lambda: (body, ()), cost, rows)


def _meet(a: Piece, b: Piece, channels: int) -> bool:
    """Whether both may land in one run of so many channels of a pixel."""
    if a.target[2] - b.target[2] not in range(2 - channels - a.shape[2], channels + b.shape[2] - 1):
        return False
    return all(_overlap(*spans) for spans in zip(a.target_ranges[:2], b.target_ranges[:2], strict=True))


def _overlap(a: range, b: range) -> bool:
    return a.start <= b[-1] and b.start <= a[-1] and (a.start - b.start) % math.gcd(a.step, b.step) == 0


def _bound(spreads: Sequence[tuple[float, float]], shape: Shape, source: Shape) -> Shape:
    rows, columns, channels = (
        min(math.ceil(spread + slope * (wanted - 1)) + 1, size)
        for (spread, slope), wanted, size in zip(spreads, shape, source, strict=True)
    )
    return rows, columns, channels


def _spreads(pieces: Sequence[Piece], source: Shape) -> list[tuple[float, float]]:
    return [_spread(pieces, axis, size) for axis, size in enumerate(source)]


def _spread(pieces: Sequence[Piece], axis: int, size: int) -> tuple[float, float]:
    """A piece reads source position offset + slope * target position. Gives how far apart the offsets
    lie, and the slope; unlike slopes may reach all over the source's `size`."""
    spans = [(piece.source_ranges[axis], piece.target_ranges[axis]) for piece in pieces]
    slope, *others = {source.step / target.step for source, target in spans}
    offsets = [source.start - slope * target.start for source, target in spans]
    return (size, 0) if others else (max(offsets) - min(offsets), slope)


def _clip(piece: Piece, box: Box) -> tuple[Box, Box]:
    """The source and the target of the part of a piece that lands in `box`."""
    sources, targets = [], []
    for source, target, wanted in zip(piece.source_ranges, piece.target_ranges, box, strict=True):
        first, end = (
            max(0, ceil_div(edge - target.start, target.step)) for edge in (wanted.start, wanted.stop)
        )
        sources.append(source[first:end])
        targets.append(target[first:end])
    return Box(*sources), Box(*targets)


def _step(span: range) -> int:
    # A step that is never taken may be too large for its field.
    return span.step * (len(span) > 1)
