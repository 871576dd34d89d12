"""Turns a layer's task, or the move of a box, into instructions and the bytes that they touch."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opendpu_hdl import isa
from opendpu_hdl.isa import WAITED, Target

from ..graph import Tensor
from .geometry import Box, Home, View
from .hazards import EVERY_CHANNEL, Access
from .layer import Job, Layer, Task

ON_CHIP = Target.ACTIVATIONS.name
Copy = type[isa.Load] | type[isa.Store]


class Work(NamedTuple):
    """Instructions of one queue that go into the program together, and all that they touch."""

    queue: int
    items: Sequence[Job | isa.Load | isa.Store]
    accesses: Sequence[Access]
    result: str = ""


def computation(layer: Layer, task: Task, sources: Sequence[View], result: View) -> Work:
    accesses = [
        access
        for index, view in enumerate(sources)
        if (box := layer.reads(index, task)).size
        for access in _accesses(view, box, writes=False)
    ]
    if task.last:
        accesses += _accesses(result, task.box, writes=True)
    return Work(WAITED.index(layer.queue), list(layer.jobs(task, sources, result)), accesses, layer.output)


def transfer(kind: Copy, tensor: Tensor, home: Home, box: Box, view: View) -> Work:
    """Moves a box of a tensor between its home and a view."""
    items = [
        item
        for rows in view.unwrapped(box.rows)
        for item in _copies(kind, tensor, home, box._replace(rows=rows), view)
    ]
    outside = range(*(home.offset + row * tensor.row_bytes for row in (box.rows.start, box.rows.stop)))
    accesses = [
        *_accesses(view, box, writes=kind is isa.Load),
        Access(home.region, outside, kind is isa.Store),
    ]
    return Work(WAITED.index(kind.opcode), items, accesses)


def _accesses(view: View, box: Box, *, writes: bool) -> list[Access]:
    channels = EVERY_CHANNEL if box.channels == view.box.channels else box.channels
    return [Access(ON_CHIP, extent, writes, view.name, channels) for extent in view.extents(box.rows)]


def _copies(kind: Copy, tensor: Tensor, home: Home, box: Box, view: View) -> Iterator[isa.Load | isa.Store]:
    run_bytes = len(box.channels) * view.item_bytes
    loops: list[tuple[int, int, int]] = []  # count, stride outside, stride on chip; innermost first
    for count, outside, inside in (
        (len(box.columns), tensor.pixel_bytes, view.pixel_bytes),
        (len(box.rows), tensor.row_bytes, view.row_bytes),
    ):
        if not loops and outside == inside == run_bytes:
            run_bytes *= count
        elif loops and (outside, inside) == (loops[0][0] * loops[0][1], loops[0][0] * loops[0][2]):
            loops[0] = (loops[0][0] * count, *loops[0][1:])
        elif count > 1:
            loops.append((count, outside, inside))
    (runs, stride, local_stride), (repeats, outside, inside) = [*loops, (1, 0, 0), (1, 0, 0)][:2]
    offset = home.offset + box.rows.start * tensor.row_bytes + box.columns.start * tensor.pixel_bytes
    offset += box.channels.start * view.item_bytes
    for n in range(repeats):
        span = isa.Span(
            base=home.region, offset=offset + n * outside, run_bytes=run_bytes, runs=runs, stride_bytes=stride
        )
        yield kind(span=span, local=view.corner(box) + n * inside, local_stride=local_stride)
