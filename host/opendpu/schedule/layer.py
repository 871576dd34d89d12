"""An operator as the planners see it: what a part of it reads, costs, and turns into."""

import abc
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from opendpu_hdl import isa
from opendpu_hdl.config import LANE_BYTES, Config

from ..graph import Graph, Op, Requant, Shape, Window, Windowed
from .costs import Cost
from .geometry import Box, View, ceil_div, chunks, round_up

MOST_CHUNKS = 8
LEAST_CHUNK_CYCLES = 250


class Task(NamedTuple):
    """A box of a layer's output, summed over `part` of its kernel. Parts of one box run back to back."""

    box: Box
    part: Box
    first: bool = True
    last: bool = True


class Panel(NamedTuple):
    """Weights read in place: `runs` runs from `offset` in an input of the graph, or in a block."""

    source: str | bytes
    offset: int
    run_bytes: int
    runs: int
    stride_bytes: int


# An instruction, and for the array its stream of weights.
Made = tuple[isa.Array | isa.Vector, Sequence[bytes | Panel]]


class Job(NamedTuple):
    """One instruction, made only if its plan is chosen. `rows` and `tables` are the vector engine's."""

    make: Callable[[], Made]
    cost: Cost
    rows: bytes = b""
    tables: bytes = b""


class Layer(abc.ABC):
    queue: isa.Opcode
    # Tiles are cut at multiples of this many output channels.
    channel_unit: int
    # Each element of the result comes from the same element of each input.
    elementwise = False
    # The cycles that it is worth to hand a run of channels to the next layer sooner.
    chunk_cycles = 12

    def __init__(self, graph: Graph, op: Op, config: Config) -> None:
        self.config, self.name, self.output = config, op.name, op.output
        self.result = graph.tensors[op.output]
        self.window = op.window if isinstance(op, Windowed) else Window()
        # The inputs that pass through activation memory.
        self.inputs = op.inputs
        self.sources = [graph.tensors[name] for name in op.inputs]
        # All that an output sums over.
        self.kernel = Box.whole((*self.window.kernel, 1))
        self.cost, self.chunks = functools.cache(self._cost), functools.cache(self._chunks)

    @abc.abstractmethod
    def _cost(self, shape: Shape, part: Shape) -> Cost:
        """The cost of a task of these sizes."""

    @abc.abstractmethod
    def jobs(self, task: Task, sources: Sequence[View], result: View) -> Iterator[Job]: ...

    @abc.abstractmethod
    def accepts(self, shape: Shape, part: Shape) -> bool:
        """Whether the engine can do a task of these sizes, given room for its inputs and output."""

    @property
    def whole(self) -> Cost:
        return self.cost(self.result.shape, self.kernel.shape)

    def reads(self, index: int, task: Task) -> Box:
        """The box of input `index` that a task needs; it is empty if all is padding."""
        sizes = self.sources[index].shape
        rows, columns = (
            range(max(span.start, 0), max(min(span.stop, size), 0))
            for span, size in zip(self._reach(task), sizes, strict=False)
        )
        return Box(rows, columns, task.box.channels)

    def read_shape(self, index: int, shape: Shape, part: Shape) -> Shape:
        """The largest box of input `index` that a task of these sizes needs."""
        rows, columns = self._reach(Task(Box.whole(shape), Box.whole(part)))
        height, width, _ = self.sources[index].shape
        return min(len(rows), height), min(len(columns), width), shape[2]

    def rows_read(self, index: int, done: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For counts of finished output rows: the first input row still needed, and the rows read so far."""
        window, height = self.window, self.sources[index].shape[0]
        following = done * window.stride[0] - window.padding[0]
        read = np.where(done > 0, following - window.stride[0] + window.extent(0), 0)
        return np.clip(following, 0, height), np.clip(read, 0, height)

    def in_range(self, shape: Shape, part: Shape) -> bool:
        """Whether the positions of such a task's taps, padding included, fit the instruction's fields."""
        rows, columns = self._reach(Task(Box.whole(shape), Box.whole(part)))
        pixel_bytes = self.read_shape(0, shape, part)[2]
        return max(len(rows), len(columns) * pixel_bytes) <= self.config.activation_bytes

    def _chunks(self, rows: int) -> list[range]:
        """The channels of a stripe, in as many runs as cost next to nothing."""
        _, width, depth = self.result.shape
        cost = self.cost((rows, width, depth), self.kernel.shape)
        # While the array waits for its weights, more instructions only take the bus from them.
        whole = cost.cycles * (cost.bus < 1.5 * cost.engine)
        for count in range(min(MOST_CHUNKS, whole // LEAST_CHUNK_CYCLES), 1, -1):
            runs = chunks(range(depth), round_up(ceil_div(depth, count), self.channel_unit))
            cycles = sum(self.cost((rows, width, len(run)), self.kernel.shape).cycles for run in runs)
            if cycles <= 1.01 * whole + self.chunk_cycles * len(runs):
                return runs
        return [range(depth)]

    def _reach(self, task: Task) -> tuple[range, range]:
        """The input rows and columns under a task's taps, padding included."""
        window, spans = self.window, []
        for axis in (0, 1):
            pixels, taps = task.box[axis], task.part[axis]
            first, last = (
                pixels[end] * window.stride[axis] + taps[end] * window.dilation[axis] - window.padding[axis]
                for end in (0, -1)
            )
            spans.append(range(first, last + 1))
        return spans[0], spans[1]

    def _taps(self, task: Task, source: View, *, fold: int, pad: int) -> dict[str, Any]:
        """The fields of the `isa.Window` for a task, with `fold` pixels of a row taken as one."""
        read, (rows, columns) = self.reads(0, task), self._reach(task)
        fields = {"kernel_rows": len(task.part.rows), "kernel_columns": len(task.part.columns), "pad": pad}
        if not read.size:
            return {**fields, "address": 0, "rows": 0, "row_bytes": 0}
        # A step that is never taken may be too large for its field.
        y_step, x_step = (self.window.stride[axis] * (len(task.box[axis]) > 1) for axis in (0, 1))
        y_tap, x_tap = (self.window.dilation[axis] * (len(task.part[axis]) > 1) for axis in (0, 1))
        top, modulus = rows.start - read.rows.start, 2 * self.config.activation_bytes
        return {
            **fields,
            **ring_fields(source),
            "address": (source.row_address(read.rows.start) + top * source.row_bytes) % modulus,
            "row_step": y_step * source.row_bytes % modulus,
            "row_tap": y_tap * source.row_bytes % modulus,
            "top": top,
            "y_step": y_step,
            "y_tap": y_tap,
            "rows": len(read.rows),
            "left": source.offset(columns.start, read.channels.start),
            "x_step": fold * x_step * source.pixel_bytes % modulus,
            "x_tap": x_tap * source.pixel_bytes,
            "row_bytes": source.row_bytes,
        }


def output_fields(task: Task, result: View, requant: Requant | None, *, fold: int) -> dict[str, Any]:
    """The fields of the `isa.Output` for a task, but for its planes."""
    rows, columns, channels = task.box.shape
    fields = {
        **ring_fields(result),
        "address": result.corner(task.box),
        "row_step": result.row_bytes,
        "pixel_step": fold * result.pixel_bytes,
        "rows": rows,
        "columns": columns // fold,
        "channels": fold * channels,
        "hold": not task.last,
        "resume": not task.first,
    }
    if requant is None:
        return {**fields, "raw": 1}
    limits = {"zero_point": requant.zero_point, "minimum": requant.minimum, "maximum": requant.maximum}
    return {**fields, **limits, "two_slopes": requant.negative_scale is not None}


def folded(columns: range, fold: int) -> list[tuple[range, int]]:
    """Columns that are taken `fold` at a time, and the rest, each with the most that it can be folded."""
    whole, rest = divmod(len(columns), fold)
    return [each for each in ((columns[: whole * fold], fold), (columns[whole * fold :], rest)) if each[0]]


def usable_lanes(config: Config, lanes: int, alignment_bytes: int) -> int:
    """At most `lanes`, for reads whose addresses are multiples of `alignment_bytes`."""
    return min(lanes, config.activation_row_bytes - LANE_BYTES * bool(alignment_bytes % LANE_BYTES))


def ring_fields(view: View) -> dict[str, int]:
    return {"ring_end": view.address + view.nbytes, "ring_bytes": view.nbytes}
