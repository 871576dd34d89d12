"""Runs one layer from external memory to external memory, in boxes. Any layer fits this way."""

import bisect
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opendpu_hdl import isa

from ..graph import Shape, Tensor
from .assembler import Assembler
from .costs import COMPUTE_LATENCY, INSTRUCTION_GAP, TRANSFER_LATENCY, Cost, bus_cycles
from .geometry import BUFFER_ALIGNMENT, Box, View, ceil_div, chunks, round_up
from .layer import Layer, Task
from .work import Work, computation, transfer

# How many ever finer cuts of the kernel are tried after the first that fits.
FINER_PARTS = 4


@dataclass(frozen=True)
class Tiling:
    """Output boxes of `shape`, each summed in kernel parts of `part`, with slots on chip that take turns.

    Layers after the first are element-wise, and work on each box before it is stored.
    """

    layers: Sequence[Layer]
    shape: Shape
    part: Shape
    cycles: float

    @property
    def stored(self) -> list[str]:
        return [self.layers[-1].output]

    def emit(self, assembler: Assembler) -> None:
        pending: list[Work] = []
        for loads, rest in self._steps(assembler):
            # A task's inputs load during the task before.
            for work in (*loads, *pending):
                assembler.add(work)
            pending = rest
        for work in pending:
            assembler.add(work)
        assembler.timeline.catch_up(pending[0].queue)

    def _steps(self, assembler: Assembler) -> Iterator[tuple[list[Work], list[Work]]]:
        layer, *followers = self.layers
        *sizes, box_bytes = _slot_bytes(layer, self.shape, self.part)
        # Inputs lie at the bottom and all else at the top, which leaves the array its banks.
        turns = _input_slots(layer, self.shape, self.part)
        bottoms = itertools.accumulate(sizes, initial=0)
        slots = [
            itertools.cycle(range(turns * at, turns * (at + size), size))
            for at, size in zip(bottoms, sizes, strict=False)
        ]
        top = layer.config.activation_bytes
        box_slots = itertools.cycle(range(top - 2 * _box_slots(self.layers) * box_bytes, top, box_bytes))
        parts = list(_boxes(layer.kernel, self.part))
        views: dict[int, View] = {}

        def load(name: str, tensor: Tensor, view: View) -> Work:
            return transfer(isa.Load, tensor, assembler.homes[name], view.box, view)

        for box in _boxes(Box.whole(layer.result.shape), self.shape):
            boxes = (View(at, box, len(box.rows), layer.result.item_bytes) for at in box_slots)
            made = {layer.output: next(boxes)}
            for part in parts:
                task, loads = Task(box, part, part is parts[0], part is parts[-1]), []
                for index, name in enumerate(layer.inputs):
                    wanted = layer.reads(index, task)
                    if not wanted.size:
                        views.setdefault(index, View(0, Box(range(0), range(0), wanted.channels), 1))
                    elif index not in views or views[index].box != wanted:
                        if turns == 1 and index in views:
                            yield [], []  # the task before still has to read the only slot
                        views[index] = View(next(slots[index]), wanted, len(wanted.rows))
                        loads.append(load(name, layer.sources[index], views[index]))
                rest = [computation(layer, task, list(views.values()), made[layer.output])]
                if not task.last:
                    yield loads, rest
            for follower in followers:
                for name in follower.inputs:
                    if name not in made:
                        made[name] = next(boxes)
                        loads.append(load(name, layer.result, made[name]))
                made[follower.output] = next(boxes)
                sources = [made[name] for name in follower.inputs]
                rest.append(computation(follower, Task(box, follower.kernel), sources, made[follower.output]))
            (name,) = self.stored
            yield loads, [*rest, transfer(isa.Store, layer.result, assembler.homes[name], box, made[name])]


def tilings(layers: Sequence[Layer]) -> list[Tiling]:
    found: list[Tiling] = []
    tries = FINER_PARTS
    for part in _parts(layers[0].kernel.shape):
        found += (
            Tiling(layers, shape, part, _cycles(layers, shape, part)) for shape in _shapes(layers, part)
        )
        tries -= bool(found)
        if tries < 0:
            break
    return found


def _box_slots(layers: Sequence[Layer]) -> int:
    """The tensors that pass through the chip in the output's boxes."""
    return len({layers[0].output, *(name for each in layers[1:] for name in (*each.inputs, each.output))})


def _reused(layer: Layer, shape: Shape, part: Shape) -> bool:
    """Whether all output channels read as large a box as some do. Mostly it is the same box, and stays."""
    deep = (*shape[:2], layer.result.shape[2])
    return part == layer.kernel.shape and layer.read_shape(0, shape, part) == layer.read_shape(0, deep, part)


def _input_slots(layer: Layer, shape: Shape, part: Shape) -> int:
    return 1 if shape[:2] == layer.result.shape[:2] and _reused(layer, shape, part) else 2


def _boxes(whole: Box, shape: Shape) -> Iterator[Box]:
    return itertools.starmap(Box, itertools.product(*map(chunks, whole, shape, strict=True)))


def _halves(size: int, unit: int = 1) -> Iterator[int]:
    """`size`, and its halves in whole units, down to one unit."""
    yield size
    while size > unit:
        size = ceil_div(ceil_div(size, unit), 2) * unit
        yield size


def _parts(kernel: Shape) -> Iterator[Shape]:
    rows, columns, depth = kernel
    # Channels are cut before taps until a run would no longer fill an array.
    least = 32
    yield from ((rows, columns, size) for size in _halves(depth, least))
    depth = min(depth, least)
    yield from ((size, columns, depth) for size in _halves(rows) if size < rows)
    yield from ((1, size, depth) for size in _halves(columns) if size < columns)


def _shapes(layers: Sequence[Layer], part: Shape) -> Iterator[Shape]:
    layer = layers[0]
    height, width, depth = layer.result.shape
    unit, room = layer.channel_unit, layer.config.activation_bytes
    depths = dict.fromkeys([*_halves(depth, unit), *_halves(min(depth, unit))])
    for channels, columns in itertools.product(depths, _halves(width)):

        def too_large(rows: int, rest: tuple[int, int] = (columns, channels)) -> bool:
            shape = (rows, *rest)
            *inputs, box_bytes = _slot_bytes(layer, shape, part)
            fits = _input_slots(layer, shape, part) * sum(inputs) + 2 * _box_slots(layers) * box_bytes <= room
            return not (fits and layer.accepts(shape, part) and layer.in_range(shape, part))

        if not too_large(height):
            yield height, columns, channels
        if not too_large(1):
            fewest = ceil_div(height, bisect.bisect_left(range(1, height), True, key=too_large) or 1)
            heights = {ceil_div(height, count) for count in (fewest, fewest + 1, 2 * fewest, 4 * fewest)}
            yield from ((rows, columns, channels) for rows in sorted(heights))


def _slot_bytes(layer: Layer, shape: Shape, part: Shape) -> list[int]:
    sizes = [math.prod(layer.read_shape(index, shape, part)) for index in range(len(layer.inputs))]
    return [round_up(size, BUFFER_ALIGNMENT) for size in (*sizes, math.prod(shape) * layer.result.item_bytes)]


def _box_cycles(layer: Layer, tensor: Tensor, shape: Shape) -> int:
    rows, columns, channels = shape
    runs = (channels * tensor.item_bytes, rows * columns, tensor.pixel_bytes)
    if channels == tensor.shape[2]:
        row_bytes = columns * tensor.pixel_bytes
        runs = (rows * row_bytes, 1, 0) if columns == tensor.shape[1] else (row_bytes, rows, tensor.row_bytes)
    return bus_cycles(layer.config, *runs) + INSTRUCTION_GAP


def _cycles(layers: Sequence[Layer], shape: Shape, part: Shape) -> float:
    layer = layers[0]
    counts = [ceil_div(whole, size) for whole, size in zip(layer.result.shape, shape, strict=True)]
    parts = math.prod(map(ceil_div, layer.kernel.shape, part, strict=True))
    boxes, cost = math.prod(counts), layer.cost(shape, part)
    load = sum(
        _box_cycles(layer, source, layer.read_shape(index, shape, part))
        for index, source in enumerate(layer.sources[: len(layer.inputs)])
    )
    moves = (_box_slots(layers) - len(layers) + 1) * _box_cycles(layer, layer.result, shape)
    following = functools.reduce(
        Cost.then, (each.cost(shape, each.kernel.shape) for each in layers[1:]), Cost()
    )
    loads = boxes // counts[2] if _reused(layer, shape, part) else boxes * parts
    bus = loads * load + boxes * (moves + parts * cost.bus)
    # With two slots, a task and the transfers on either side of it take two turns at the least.
    turn = max(cost.cycles, (cost.cycles + COMPUTE_LATENCY + 2 * TRANSFER_LATENCY) / 2)
    box = max(parts * turn, following.engine, parts * cost.output + following.output)
    # Near its limit the bus holds the engine up, so of equal plans the one that uses it less is better.
    return max(boxes * box + load, bus) + cost.tail + following.engine + moves + bus / 64
