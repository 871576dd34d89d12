"""Runs one layer from external memory to external memory, in boxes. Any layer fits this way."""

import bisect
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from opendpu_hdl import isa

from ..errors import NotSupportedError
from ..graph import Shape, Tensor
from .assembler import Assembler
from .costs import COMPUTE_LATENCY, INSTRUCTION_GAP, TRANSFER_LATENCY, bus_cycles
from .geometry import Box, View, ceil_div, chunks, round_up
from .layer import Layer, Task
from .work import Work, computation, transfer

SLOT_ALIGNMENT = 16
# How many ever finer cuts of the kernel are tried after the first that fits.
FINER_PARTS = 4


@dataclass(frozen=True)
class Tiling:
    """Output boxes of `shape`, each summed in kernel parts of `part`. Every tensor has two slots on chip."""

    layer: Layer
    shape: Shape
    part: Shape
    cycles: float

    @property
    def layers(self) -> list[Layer]:
        return [self.layer]

    @property
    def stored(self) -> list[str]:
        return [self.layer.output]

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
        layer, item_bytes = self.layer, self.layer.result.item_bytes
        *sizes, result_size = _slot_bytes(layer, self.shape, self.part)
        # Inputs lie at the bottom and results at the top, so that stores leave the array its banks.
        bottoms, top = itertools.accumulate(sizes, initial=0), layer.config.activation_bytes
        slots = [itertools.cycle((2 * at, 2 * at + size)) for at, size in zip(bottoms, sizes, strict=False)]
        result_slots = itertools.cycle((top - 2 * result_size, top - result_size))
        parts = list(_boxes(layer.kernel, self.part))
        views: dict[int, View] = {}

        for box in _boxes(Box.whole(layer.result.shape), self.shape):
            result = View(next(result_slots), box, len(box.rows), item_bytes)
            for part in parts:
                task, loads = Task(box, part, part is parts[0], part is parts[-1]), []
                for index, name in enumerate(layer.inputs):
                    wanted = layer.reads(index, task)
                    if not wanted.size:
                        views.setdefault(index, View(0, Box(range(0), range(0), wanted.channels), 1))
                    elif index not in views or views[index].box != wanted:
                        views[index] = View(next(slots[index]), wanted, len(wanted.rows))
                        loads.append(
                            transfer(
                                isa.Load, layer.sources[index], assembler.homes[name], wanted, views[index]
                            )
                        )
                rest = [computation(layer, task, list(views.values()), result)]
                if task.last:
                    rest.append(transfer(isa.Store, layer.result, assembler.homes[layer.output], box, result))
                yield loads, rest


def best_tiling(layer: Layer) -> Tiling:
    found: list[Tiling] = []
    tries = FINER_PARTS
    for part in _parts(layer.kernel.shape):
        found += (Tiling(layer, shape, part, _cycles(layer, shape, part)) for shape in _shapes(layer, part))
        tries -= bool(found)
        if tries < 0:
            break
    if not found:
        raise NotSupportedError(
            f"layer {layer.name!r}: one pixel exceeds the {layer.config.activation_bytes:,} bytes on chip"
        )
    return min(found, key=lambda tiling: tiling.cycles)


def _boxes(whole: Box, shape: Shape) -> Iterator[Box]:
    return itertools.starmap(Box, itertools.product(*map(chunks, whole, shape)))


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


def _shapes(layer: Layer, part: Shape) -> Iterator[Shape]:
    height, width, depth = layer.result.shape
    unit, room = layer.channel_unit, layer.config.activation_bytes
    depths = dict.fromkeys([*_halves(depth, unit), *_halves(min(depth, unit))])
    for channels, columns in itertools.product(depths, _halves(width)):

        def too_large(rows: int, rest: tuple[int, int] = (columns, channels)) -> bool:
            shape = (rows, *rest)
            fits = 2 * sum(_slot_bytes(layer, shape, part)) <= room
            return not (fits and layer.accepts(shape, part) and layer.in_range(shape, part))

        if not too_large(1):
            fewest = ceil_div(height, bisect.bisect_left(range(1, height + 1), True, key=too_large))
            heights = {ceil_div(height, count) for count in (fewest, fewest + 1, 2 * fewest, 4 * fewest)}
            yield from ((rows, columns, channels) for rows in sorted(heights))


def _slot_bytes(layer: Layer, shape: Shape, part: Shape) -> list[int]:
    sizes = [math.prod(layer.read_shape(index, shape, part)) for index in range(len(layer.inputs))]
    return [round_up(size, SLOT_ALIGNMENT) for size in (*sizes, math.prod(shape) * layer.result.item_bytes)]


def _box_cycles(layer: Layer, tensor: Tensor, shape: Shape) -> int:
    rows, columns, channels = shape
    runs = (channels * tensor.item_bytes, rows * columns, tensor.pixel_bytes)
    if channels == tensor.shape[2]:
        row_bytes = columns * tensor.pixel_bytes
        runs = (rows * row_bytes, 1, 0) if columns == tensor.shape[1] else (row_bytes, rows, tensor.row_bytes)
    return bus_cycles(layer.config, *runs) + INSTRUCTION_GAP


def _cycles(layer: Layer, shape: Shape, part: Shape) -> float:
    counts = [ceil_div(whole, size) for whole, size in zip(layer.result.shape, shape, strict=True)]
    parts = math.prod(map(ceil_div, layer.kernel.shape, part))
    boxes, cost = math.prod(counts), layer.cost(shape, part)
    reads = [
        (layer.sources[index], layer.read_shape(index, shape, part)) for index in range(len(layer.inputs))
    ]
    load, store = sum(_box_cycles(layer, *read) for read in reads), _box_cycles(layer, layer.result, shape)
    # An input that serves all output channels stays for them.
    reused = parts == 1 and reads[0][1] == layer.read_shape(0, (*shape[:2], layer.result.shape[2]), part)
    loads = boxes // counts[2] if reused else boxes * parts
    bus = loads * load + boxes * (store + parts * cost.bus)
    # With two slots, a task and the transfers on either side of it take two turns at the least.
    turn = max(cost.cycles, (cost.cycles + COMPUTE_LATENCY + 2 * TRANSFER_LATENCY) / 2)
    # Near its limit the bus holds the engine up, so of equal plans the one that uses it less is better.
    return max(boxes * parts * turn, bus) + load + cost.tail + store + bus / 16
