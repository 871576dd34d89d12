"""Convolutions whose weights come at run time, and are read where they lie."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from opendpu_hdl import isa

from ..graph import Shape
from . import arrangement, packing
from .array_layer import ArrayLayer
from .costs import Cost, bus_cycles
from .geometry import Box, View, ceil_div, chunks
from .layer import Job, Made, Panel, Task

# What the array loses when it waits for a whole instruction's weights.
GATHER_CYCLES = 16


class PanelLayer(ArrayLayer):
    """The weights are a row-major matrix, so a group's part of each row is a short burst. Where the
    pixels are too few to hide that, several groups come interleaved, in instructions of a few rows."""

    def jobs(self, task: Task, sources: Sequence[View], result: View) -> Iterator[Job]:
        dense = len(sources[0].box.channels) == len(task.part.channels)
        for piece, interleaved in self._instructions(task):
            make = functools.partial(self._make_in_place, piece, sources[0], result, dense, interleaved)
            yield Job(
                make, self._piece_cost(piece.box.shape, piece.part.shape, dense, piece.last, interleaved)
            )

    def _drained_cost(self, shape: Shape, part: Shape) -> Cost:
        total, price = Cost(), functools.cache(self._piece_cost)
        for piece, interleaved in self._instructions(Task(Box.whole(shape), Box.whole(part))):
            total = total.then(price(piece.box.shape, piece.part.shape, True, piece.last, interleaved))
        return total

    def _measures(self, part: Shape) -> bool:
        return True

    def _instructions(self, task: Task) -> Iterator[tuple[Task, bool]]:
        box, part = task.box, task.part
        way = arrangement.plain(self.config, self._filter(len(box.channels), part.shape, True))
        for rows, columns in self._pieces(box.rows, box.columns, way):
            piece = task._replace(box=Box(rows, columns, box.channels))
            groups, depth = self._interleaving(piece)
            if not groups:
                yield piece, False
                continue
            for channels in chunks(box.channels, groups * self.config.columns):
                for inputs in chunks(part.channels, depth):
                    first, last = inputs.start == part.channels.start, inputs.stop == part.channels.stop
                    ends = (task.first and first, task.last and last)
                    yield Task(Box(rows, columns, channels), part._replace(channels=inputs), *ends), True

    def _interleaving(self, task: Task) -> tuple[int, int]:
        """The groups and the rows of weights for each instruction, or zeros if it does not pay."""
        config, (rows, columns, channels) = self.config, task.box.shape
        needed, ring_words = ceil_div(channels, config.columns), config.weight_bytes // config.columns // 3
        groups = min(needed, isa.MAX_INTERLEAVE, config.accumulator_depth // (rows * columns))
        groups = min(groups, ring_words // (self._planes + 2 * config.rows))
        # Sums that are held for another task must all belong to one instruction.
        if groups < 2 or task.part.shape[:2] != (1, 1) or (task.part != self.kernel and groups < needed):
            return 0, 0
        cost = self._piece_cost(task.box.shape, task.part.shape, True, True, False)
        moved = rows * columns * (channels * self.result.item_bytes + task.part.shape[2])
        if cost.bus + bus_cycles(config, moved) <= max(cost.engine, cost.output):
            return 0, 0
        return groups, (ring_words // groups - self._planes) // config.rows * config.rows

    def _piece_cost(self, shape: Shape, part: Shape, dense: bool, last: bool, interleaved: bool) -> Cost:
        config, filters = self.config, self._filter(shape[2], part, dense)
        (cut,) = arrangement.plain(config, filters).cuts
        cost, words = (
            self._priced(cut, filters.runs, shape[0] * shape[1], True, last),
            part[0] * part[1] * part[2],
        )
        width, panels = (shape[2], 1) if interleaved else (min(shape[2], config.columns), cost.groups)
        words += self._planes * last
        runs = self._runs(width, words)
        # The instructions come over the same bus.
        fetched = isa.words(isa.Array, config) + (1 + last) * panels * isa.words(isa.Weights, config)
        bus = panels * bus_cycles(config, *runs) + bus_cycles(config, isa.WORD_BYTES * fetched)
        # They take turns with a load's long bursts.
        share = min(runs[0], config.burst_bytes) / (min(runs[0], config.burst_bytes) + config.burst_bytes)
        return cost._replace(
            bus=bus, bus_share=share, engine=cost.engine + GATHER_CYCLES * interleaved, gathers=interleaved
        )

    def _runs(self, width: int, rows: int) -> tuple[int, int, int]:
        """A panel's run bytes, runs and stride. Whole rows of whole words are one run, in long bursts."""
        count = self.result.shape[2]
        end_to_end = width == count and width % self.config.columns == 0
        return (width * rows, 1, 0) if end_to_end else (width, rows, count)

    def _make_in_place(self, task: Task, source: View, result: View, dense: bool, interleaved: bool) -> Made:
        op, columns, channels = self._op, self.config.columns, task.box.channels
        filters = self._filter(len(channels), task.part.shape, dense)
        body = self._body(task, source, result, filters, 1, arrangement.plain(self.config, filters).cuts[0])
        panels = chunks(channels, columns)
        if interleaved:
            words = len(panels) * (body.output.planes + body.run_bytes)
            body, panels = dataclasses.replace(body, interleave=len(panels), stream_words=words), [channels]

        stream, count, spans = [], self.result.shape[2], self._matrix_rows(task.part)
        for own in panels:
            parts: list[tuple[str | bytes, range]] = [(self._plane_matrix, range(self._planes))] * task.last
            for matrix, span in [*parts, *((op.inputs[1], span) for span in spans)]:
                stream.append(Panel(matrix, span.start * count + own.start, *self._runs(len(own), len(span))))
        return body, stream

    @functools.cached_property
    def _plane_matrix(self) -> bytes:
        return packing.plane_matrix(self._op)

    def _matrix_rows(self, part: Box) -> list[range]:
        _, width, depth = self.kernel.shape
        spans: list[range] = []
        for row in part.rows:
            for column in part.columns:
                first = (row * width + column) * depth + part.channels.start
                start = spans.pop().start if spans and spans[-1].stop == first else first
                spans.append(range(start, first + len(part.channels)))
        return spans
