"""Depthwise convolutions, pools, tables and element-wise operators as VECTOR instructions."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opendpu_hdl import isa
from opendpu_hdl.config import TABLE_ROWS, Config
from opendpu_hdl.isa import Mode

from .. import graph as g
from ..fixedpoint import to_scale
from . import packing
from .costs import Cost, vector_cost
from .geometry import Box, View, chunks
from .layer import Job, Layer, Made, Task, folded, output_fields, usable_lanes

# An average sums its cells times this, which leaves room for both roundings to be exact.
AVERAGE_WEIGHT = 4


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How the lanes and the output stage compute an operator."""

    mode: Mode
    requant: g.Requant | None
    pad: int = 0
    weight_zero_point: int = -1
    tables: np.ndarray | None = None


def recipe(op: g.Op, channels: int) -> Recipe:
    same = g.Requant(to_scale(1, channels))
    match op:
        case g.Depthwise():
            return Recipe(Mode.DEPTHWISE, op.requant, op.input_zero_point, op.weight_zero_point)
        case g.SumPool():
            return Recipe(Mode.SUM, op.requant, op.input_zero_point)
        case g.AveragePool():
            return Recipe(Mode.SUM, g.Requant(same.scale, 0, op.minimum, op.maximum), 0, -AVERAGE_WEIGHT)
        case g.MaxPool():
            return Recipe(Mode.MAXIMUM, g.Requant(same.scale, -128, op.minimum, op.maximum), -128)
        case g.Lookup():
            return Recipe(Mode.LOOKUP, same, tables=op.table[None])
        case g.Add():
            return Recipe(Mode.LOOKUP, op.requant, tables=op.tables)
        case g.Multiply():
            return Recipe(Mode.PRODUCT, op.requant, op.zero_points[1], op.zero_points[0])
        case g.Maximum():
            return Recipe(Mode.MAXIMUM, same)
        case g.Minimum():
            return Recipe(Mode.MINIMUM, same)
    raise TypeError(f"the vector engine has no recipe for {type(op).__name__}")


class VectorLayer(Layer):
    """Where channels do not fill the lanes, `fold` pixels are taken as one: at stride 1, or at stride 2
    if the engine can skip such pixels."""

    queue = isa.Opcode.VECTOR

    def __init__(self, graph: g.Graph, op: g.Op, config: Config) -> None:
        super().__init__(graph, op, config)
        self._op, self._recipe = op, recipe(op, self.result.shape[2])
        self._broadcast = self.sources[-1].shape != self.sources[0].shape
        self.elementwise = isinstance(op, g.Lookup | g.Binary) and not self._broadcast
        self._tables = b"" if self._recipe.tables is None else packing.tables(self._recipe.tables, config)
        self.channel_unit = self._lanes(self.result.shape[2])
        skips = {2 << skip: skip for skip in isa.skips(config) if self.window.stride[1] == 2}
        self._skip = skips.get(self.result.shape[2], 0)
        self._fold, self._packed = functools.cache(self._best_fold), functools.cache(self._pack)
        # With the same planes for every channel, only an instruction's first group needs them.
        values = packing.planes(
            np.zeros(self.result.shape[2]), self._recipe.requant, np.arange(self.result.shape[2])
        )
        self._uniform = not isinstance(op, g.Depthwise) and bool((values == values[:, :1]).all())

    def reads(self, index: int, task: Task) -> Box:
        if index and self._broadcast:
            return Box(range(1), range(1), task.box.channels)
        return super().reads(index, task)

    def rows_read(self, index: int, done: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, read = super().rows_read(index, done)
        return first * (not (index and self._broadcast)), read

    def accepts(self, shape: g.Shape, part: g.Shape) -> bool:
        if self._recipe.mode == Mode.DEPTHWISE and part[0] * part[1] > 2 * TABLE_ROWS:
            return False
        return part == self.kernel.shape or (shape[:2] == (1, 1) and shape[2] <= self._lanes(shape[2]))

    def jobs(self, task: Task, sources: Sequence[View], result: View) -> Iterator[Job]:
        for box, cells in self._regions(task.box, sources):
            for columns, fold in folded(box.columns, self._fold(box.shape, task.part.shape)):
                yield from self._jobs(
                    task._replace(box=box._replace(columns=columns)), sources, result, fold, cells
                )

    def _regions(self, box: Box, sources: Sequence[View]) -> Iterator[tuple[Box, int]]:
        """Boxes that one instruction can do, each with the count of cells that an average divides by."""
        if isinstance(self._op, g.AveragePool):
            bands = [_bands(self._cells[axis], box[axis]) for axis in (0, 1)]
            for (rows, height), (columns, width) in itertools.product(*bands):
                yield Box(rows, columns, box.channels), height * width
            return
        pieces = [box.rows]
        if isinstance(self._op, g.Binary):
            # The second tap lies a fixed distance from the first only while neither ring wraps.
            for source in sources[: 1 if self._broadcast else 2]:
                pieces = [piece for rows in pieces for piece in source.unwrapped(rows)]
        yield from ((box._replace(rows=rows), 0) for rows in pieces)

    @functools.cached_property
    def _cells(self) -> list[np.ndarray]:
        return [self.window.cells_inside(axis, self.sources[0].shape[axis]) for axis in (0, 1)]

    def _jobs(
        self, task: Task, sources: Sequence[View], result: View, fold: int, cells: int
    ) -> Iterator[Job]:
        how, box = self._recipe, task.box
        lanes = self._lanes(sources[0].pixel_bytes)
        for span, with_planes in self._spans(fold * len(box.channels), lanes, task.part.shape):
            planes = packing.plane_count(how.requant) * (with_planes and task.first)
            pixels = len(box.rows) * len(box.columns) // fold
            yield Job(
                functools.partial(self._make, task, sources, result, fold, span, planes),
                self._span_cost(pixels, len(span), lanes, task.part.shape, planes),
                self._packed(box.channels, span, task.part, lanes, bool(planes), cells),
                self._tables,
            )

    def _make(
        self, task: Task, sources: Sequence[View], result: View, fold: int, span: range, planes: int
    ) -> Made:
        how, window = self._recipe, self._window(task, sources, fold)
        output = output_fields(task, result, how.requant, fold=fold)
        shifted = {"address": output["address"] + span.start * result.item_bytes, "channels": len(span)}
        body = isa.Vector(
            window=isa.Window(**window | {"left": window.get("left", 0) + span.start}),
            output=isa.Output(**output | shifted, planes=planes),
            mode=how.mode,
            lanes=self._lanes(sources[0].pixel_bytes),
            weight_zero_point=how.weight_zero_point,
            broadcast=self._broadcast,
            skip=self._skip * (fold > 1),
        )
        return body, ()

    def _window(self, task: Task, sources: Sequence[View], fold: int) -> dict[str, Any]:
        if not isinstance(self._op, g.Binary):
            return self._taps(task, sources[0], fold=fold, pad=self._recipe.pad)
        first, second = (view.corner(self.reads(index, task)) for index, view in enumerate(sources))
        return {
            "address": first,
            "row_step": sources[0].row_bytes,
            "row_tap": (second - first) % (2 * self.config.activation_bytes),
            "x_step": fold * sources[0].pixel_bytes,
            "row_bytes": sources[0].row_bytes,
            "kernel_rows": 2,
            "pad": self._recipe.pad,
        }

    def _lanes(self, pixel_bytes: int) -> int:
        config = self.config
        lanes = config.table_lanes if self._recipe.mode == Mode.LOOKUP else config.vector_lanes
        return usable_lanes(config, lanes, pixel_bytes)

    def _spans(self, channels: int, lanes: int, part: g.Shape) -> list[tuple[range, bool]]:
        """The channels of each instruction, and whether it has planes. Its constants are few enough
        that the next one's can load meanwhile."""
        everything = range(channels)
        if self._uniform:
            return [(span, not span.start) for span in (everything[:lanes], everything[lanes:]) if span]
        rows = packing.plane_count(self._recipe.requant) + part[0] * part[1] * (
            self._recipe.mode == Mode.DEPTHWISE
        )
        groups = max(1, (self.config.constant_rows - 2 * TABLE_ROWS) // 3 // rows)
        return [(span, True) for span in chunks(everything, groups * lanes)]

    def _best_fold(self, shape: g.Shape, part: g.Shape) -> int:
        if self._broadcast or shape[2] != self.result.shape[2]:
            return 1
        lanes = self._lanes(shape[2])
        if self.window.stride[1] > 1:
            return min(lanes // 2 // shape[2], shape[1]) if self._skip else 1
        exact = lanes // math.gcd(lanes, shape[2])
        folds = {
            1,
            exact,
            max(1, lanes // shape[2]),
            *(fold for fold in (2, 3, 4, 8, shape[1]) if fold < exact),
        }
        costs = {fold: self._folded_cost(shape, part, fold) for fold in sorted(folds) if fold <= shape[1]}
        return min(costs, key=lambda fold: costs[fold].cycles)

    def _cost(self, shape: g.Shape, part: g.Shape) -> Cost:
        return self._folded_cost(shape, part, self._fold(shape, part))

    def _folded_cost(self, shape: g.Shape, part: g.Shape, fold: int) -> Cost:
        total, lanes = Cost(), self._lanes(shape[2])
        for columns, factor in folded(range(shape[1]), fold):
            for span, with_planes in self._spans(factor * shape[2], lanes, part):
                planes = packing.plane_count(self._recipe.requant) * with_planes
                total = total.then(
                    self._span_cost(shape[0] * len(columns) // factor, len(span), lanes, part, planes)
                )
        return total

    def _span_cost(self, pixels: int, channels: int, lanes: int, part: g.Shape, planes: int) -> Cost:
        taps, item_bytes = part[0] * part[1] * len(self.inputs), self.result.item_bytes
        return vector_cost(
            self.config,
            pixels=pixels,
            channels=channels,
            lanes=lanes,
            taps=taps,
            planes=planes,
            item_bytes=item_bytes,
        )

    def _pack(
        self, channels: range, span: range, part: Box, lanes: int, with_planes: bool, cells: int
    ) -> bytes:
        op, requant = self._op, self._recipe.requant
        numbers = channels.start + np.array(span) % len(channels)
        if cells and requant:
            requant = dataclasses.replace(
                requant, scale=to_scale(1 / (AVERAGE_WEIGHT * cells), channels.stop)
            )
        rows = np.empty((0, len(span)), np.int8)
        if with_planes:
            bias = op.bias[numbers] if isinstance(op, g.Depthwise) else np.zeros(len(span))
            rows = packing.planes(bias, requant, numbers)
        if isinstance(op, g.Depthwise):
            weights = op.weights[
                part.rows.start : part.rows.stop, part.columns.start : part.columns.stop, numbers
            ]
            rows = np.concatenate([rows, weights.reshape(-1, len(span))])
        return packing.grouped(rows, lanes, self.config.constant_row_bytes).tobytes() if len(rows) else b""


def _bands(counts: np.ndarray, positions: range) -> list[tuple[range, int]]:
    """Runs of positions with one count."""
    runs = ((count, list(run)) for count, run in itertools.groupby(positions, counts.__getitem__))
    return [(range(run[0], run[-1] + 1), int(count)) for count, run in runs]
