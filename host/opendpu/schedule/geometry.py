"""Parts of tensors, and where they lie on chip."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..graph import Shape

# Of every buffer in activation memory.
BUFFER_ALIGNMENT = 16


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, unit: int) -> int:
    return ceil_div(value, unit) * unit


def chunks(whole: range, size: int) -> list[range]:
    return [whole[at : at + size] for at in range(0, len(whole), size)]


def even_chunks(whole: range, most: int) -> list[range]:
    """The fewest pieces of at most `most`, as like in size as they can be."""
    count = ceil_div(len(whole), most)
    return [whole[n * len(whole) // count : (n + 1) * len(whole) // count] for n in range(count)]


def gaps(taken: Iterable[range], end: int) -> Iterator[range]:
    start = 0
    for block in sorted(taken, key=lambda block: block.start):
        yield range(start, block.start)
        start = max(start, block.stop)
    yield range(start, end)


class Box(NamedTuple):
    """A part of a tensor, or of a kernel with its input channels."""

    rows: range
    columns: range
    channels: range

    @classmethod
    def whole(cls, shape: Shape) -> Box:
        return cls(*map(range, shape))

    @property
    def shape(self) -> Shape:
        return len(self.rows), len(self.columns), len(self.channels)

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.columns) * len(self.channels)


@dataclass(frozen=True)
class View:
    """A box of a tensor in activation memory, dense, in a ring that keeps its latest `ring_rows` rows."""

    address: int
    box: Box
    ring_rows: int
    item_bytes: int = 1
    name: str | None = None  # of a tensor that is worked on a few channels at a time

    @functools.cached_property
    def pixel_bytes(self) -> int:
        return len(self.box.channels) * self.item_bytes

    @functools.cached_property
    def row_bytes(self) -> int:
        return len(self.box.columns) * self.pixel_bytes

    @functools.cached_property
    def nbytes(self) -> int:
        return self.ring_rows * self.row_bytes

    def row_address(self, row: int) -> int:
        return self.address + (row - self.box.rows.start) % self.ring_rows * self.row_bytes

    def offset(self, column: int, channel: int) -> int:
        """Bytes from the start of a row."""
        within = (channel - self.box.channels.start) * self.item_bytes
        return (column - self.box.columns.start) * self.pixel_bytes + within

    def corner(self, box: Box) -> int:
        return self.row_address(box.rows.start) + self.offset(box.columns.start, box.channels.start)

    def unwrapped(self, rows: range) -> Iterator[range]:
        """`rows`, cut where the ring wraps."""
        first = self.ring_rows - (rows.start - self.box.rows.start) % self.ring_rows
        return filter(None, (rows[:first], rows[first:]))

    def extents(self, rows: range) -> list[range]:
        """The addresses that these rows take."""
        starts = ((self.row_address(piece.start), len(piece)) for piece in self.unwrapped(rows))
        return [range(start, start + count * self.row_bytes) for start, count in starts]


class Home(NamedTuple):
    """Where a whole tensor lies in external memory."""

    region: int
    offset: int
