"""Convolutions as ARRAY instructions."""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from opendpu_hdl import isa
from opendpu_hdl.config import Config

from ..graph import Conv, Graph, Shape
from . import arrangement, packing
from .arrangement import Arrangement, Cut, Filter
from .costs import Cost
from .geometry import Box, View, ceil_div, chunks, even_chunks
from .layer import Job, Layer, Made, Task, folded, output_fields

# How many of a filter's best arrangements are tried on each size of task.
SHORTLIST = 4


class ArrayLayer(Layer):
    """A convolution whose weights the compiler knows."""

    queue = isa.Opcode.ARRAY

    def __init__(self, graph: Graph, op: Conv, config: Config) -> None:
        super().__init__(graph, op, config)
        self._op = op = _widen_groups(op, config)
        self.inputs, self._group_outputs = op.inputs[:1], self.result.shape[2] // op.groups
        self.channel_unit = config.columns if op.groups == 1 else self._group_outputs
        self.kernel = Box.whole((*self.window.kernel, self.sources[0].shape[2] // op.groups))
        self._planes = packing.plane_count(op.requant)
        self._ways, self._way = functools.cache(self._best_ways), functools.cache(self._best_way)
        self._priced, self._packed = functools.cache(self._cut_cost), functools.cache(self._pack)

    def reads(self, index: int, task: Task) -> Box:
        first, last = (
            task.box.channels[end] // self._group_outputs * self.kernel.shape[2] for end in (0, -1)
        )
        channels = range(first + task.part.channels.start, last + task.part.channels.stop)
        return super().reads(index, task)._replace(channels=channels)

    def read_shape(self, index: int, shape: Shape, part: Shape) -> Shape:
        return *super().read_shape(index, shape, part)[:2], part[2] * ceil_div(shape[2], self._group_outputs)

    def accepts(self, shape: Shape, part: Shape) -> bool:
        within_group = self._op.groups == 1 or self._group_outputs % shape[2] == 0
        if part == self.kernel.shape:
            return within_group or shape[2] % self._group_outputs == 0
        held = shape[0] * shape[1] * ceil_div(shape[2], self.config.columns)
        return within_group and held <= self.config.accumulator_depth

    def jobs(self, task: Task, sources: Sequence[View], result: View) -> Iterator[Job]:
        part, dense = task.part.shape, len(sources[0].box.channels) == len(task.part.channels)
        for channels in chunks(task.box.channels, self._group_outputs):
            shape = self._filter(len(channels), part, dense)
            for columns, way in self._folds(task.box.shape[:2], task.box.columns, shape, part):
                for rows, starts in self._pieces(task.box.rows, columns, way):
                    box = Box(rows, range(starts[0], starts[-1] + way.fold), channels)
                    piece, pixels = task._replace(box=box), len(rows) * len(starts)
                    for cut in way.cuts:
                        make = functools.partial(self._make, piece, sources[0], result, shape, way.fold, cut)
                        yield Job(
                            make, self._priced(cut, shape.runs, pixels, self._measures(part), task.last)
                        )

    def _cost(self, shape: Shape, part: Shape) -> Cost:
        """The parts of a kernel share one draining of their sums."""
        total = self._drained_cost(shape, part)
        return total._replace(output=total.output // (self.kernel.size // math.prod(part)))

    def _drained_cost(self, shape: Shape, part: Shape) -> Cost:
        total, channels = Cost(), min(shape[2], self._group_outputs)
        filters = self._filter(channels, part, self._op.groups == 1)
        for columns, way in self._folds(shape[:2], range(shape[1]), filters, part):
            total = total.then(
                self._way_cost(shape[0], len(columns), filters, part, way), shape[2] // channels
            )
        return total

    def _measures(self, part: Shape) -> bool:
        """Whether the array finds the weight term itself, as the compiler does not for this task."""
        return part != self.kernel.shape

    def _filter(self, channels: int, part: Shape, dense: bool) -> Filter:
        """Undilated taps lie side by side, if the view is `dense`: it has no channels but theirs."""
        rows, columns, depth = part
        step_bytes = self.window.stride[1] * depth
        if columns > 1 and (self.window.dilation[1] > 1 or not dense):
            return Filter(rows * columns, depth, channels, step_bytes)
        return Filter(rows, columns * depth, channels, step_bytes)

    def _folds(
        self, size: tuple[int, int], columns: range, shape: Filter, part: Shape
    ) -> list[tuple[range, Arrangement]]:
        """The columns that are folded, and the rest, each with its arrangement."""
        way = self._way(*size, shape, part, True)
        return [
            (piece, way if fold == way.fold else self._way(size[0], len(piece), shape, part, False))
            for piece, fold in folded(columns, way.fold)
        ]

    def _pieces(self, rows: range, columns: range, way: Arrangement) -> Iterator[tuple[range, range]]:
        """Rows and first columns of the pixels that share the accumulators."""
        depth = min(arrangement.most_pixels(self.config, cut) for cut in way.cuts)
        for starts in even_chunks(columns[:: way.fold], depth):
            yield from zip(even_chunks(rows, depth // len(starts)), itertools.repeat(starts))

    def _best_ways(self, shape: Filter, part: Shape) -> tuple[list[Arrangement], list[Arrangement]]:
        """The arrangements worth trying: those of one pixel at a time, and the folded ones."""
        config = self.config

        def best(ways: Iterator[Arrangement]) -> list[Arrangement]:
            costs = {
                way: self._way_cost(1, way.fold * config.accumulator_depth, shape, part, way) for way in ways
            }
            return sorted(costs, key=lambda way: _price(costs[way]) / way.fold)[:SHORTLIST]

        single = [arrangement.plain(config, shape), *best(arrangement.unfolded(config, shape))]
        whole = shape.channels == self.result.shape[2] and shape.runs == part[0] and self._op.groups == 1
        return single, best(arrangement.folded(config, shape)) if whole else []

    def _best_way(self, rows: int, columns: int, shape: Filter, part: Shape, may_fold: bool) -> Arrangement:
        if self._measures(part):
            # Every part of a sum must find its pixels in the same accumulators.
            return arrangement.plain(self.config, shape)
        single, folds = self._ways(shape, part)

        def price(way: Arrangement) -> float:
            cost = self._way_cost(rows, columns - columns % way.fold, shape, part, way)
            if rest := columns % way.fold:
                cost = cost.then(
                    self._way_cost(rows, rest, shape, part, self._way(rows, rest, shape, part, False))
                )
            return _price(cost)

        return min([*single, *(way for way in folds if may_fold and way.fold <= columns)], key=price)

    def _way_cost(self, rows: int, columns: int, shape: Filter, part: Shape, way: Arrangement) -> Cost:
        pieces, total = self._pieces(range(rows), range(columns), way), Cost()
        for pixels, count in collections.Counter(len(ys) * len(xs) for ys, xs in pieces).items():
            for cut in way.cuts:
                total = total.then(self._priced(cut, shape.runs, pixels, self._measures(part), True), count)
        return total

    def _cut_cost(self, cut: Cut, runs: int, pixels: int, measure: bool, last: bool) -> Cost:
        results = {"planes": self._planes * last, "item_bytes": self.result.item_bytes * last}
        return arrangement.cost(self.config, cut, runs=runs, pixels=pixels, measure=measure, **results)

    def _body(self, task: Task, source: View, result: View, shape: Filter, fold: int, cut: Cut) -> isa.Array:
        op = self._op
        window = self._taps(task, source, fold=fold, pad=op.input_zero_point)
        window |= {
            "kernel_columns": shape.runs // len(task.part.rows),
            "left": window.get("left", 0) + cut.left,
        }
        output = output_fields(task, result, op.requant, fold=fold)
        output["address"] += cut.channels.start * result.item_bytes
        return isa.Array(
            window=isa.Window(**window),
            output=isa.Output(**output | {"channels": len(cut.channels)}, planes=self._planes * task.last),
            weight_zero_point=op.weight_zero_point,
            measure=self._measures(task.part.shape),
            **arrangement.fields(self.config, cut),
        )

    def _make(self, task: Task, source: View, result: View, shape: Filter, fold: int, cut: Cut) -> Made:
        body = self._body(task, source, result, shape, fold, cut)
        return body, [self._packed(task.box.channels, task.part, shape, cut, task.last)]

    def _pack(self, channels: range, part: Box, shape: Filter, cut: Cut, with_planes: bool) -> bytes:
        op, zero = self._op, self._op.weight_zero_point
        assert op.weights is not None
        filters = op.weights[tuple(slice(span.start, span.stop) for span in (*part, channels))]
        filters = filters.reshape(shape.runs, shape.run_bytes, shape.channels)
        weights = arrangement.spread_weights(filters, cut, shape, self.config, zero)
        numbers = channels.start + np.array(cut.channels) % len(channels)

        bias = op.bias[numbers]
        if not self._measures(part.shape):
            runs = weights.astype(np.int16) - np.int16(zero)
            pairs = np.multiply(runs[:, : runs.shape[1] - 1 : 2], runs[:, 1::2], dtype=np.int32)
            bias = bias - op.input_zero_point * runs.sum((0, 1), np.int32) - pairs.sum((0, 1), np.int32)
        planes = packing.planes(bias, op.requant, numbers)
        return arrangement.stream(planes if with_planes else planes[:0], weights, cut, self.config)


def _price(cost: Cost) -> float:
    # A fold multiplies the weights, so it has to gain more than they take of the bus. The output stage
    # is shared, and catches up while the array works on other layers.
    return cost.engine + max(cost.bus - cost.engine, 0) + cost.bus / 8 + cost.output / 4


def _widen_groups(op: Conv, config: Config) -> Conv:
    """The same convolution with narrow groups joined, by block-diagonal weights, to fill the array."""
    if op.weights is None or op.groups == 1:
        return op
    rows, columns, depth, count = op.weights.shape
    outputs = count // op.groups

    def passes(joined: int) -> float:
        return ceil_div(joined * depth, config.rows) * ceil_div(joined * outputs, config.columns) / joined

    joined = min((n for n in range(1, min(op.groups, config.columns) + 1) if op.groups % n == 0), key=passes)
    wide = np.full((rows, columns, joined, depth, count), op.weight_zero_point, np.int8)
    for n in range(joined):
        own = np.arange(count) // outputs % joined == n
        wide[:, :, n][..., own] = op.weights[..., own]
    return dataclasses.replace(op, weights=wide.reshape(rows, columns, -1, count), groups=op.groups // joined)
