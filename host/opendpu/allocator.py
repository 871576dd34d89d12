"""Hands out ranges of device addresses."""

import bisect
from collections.abc import Callable, Iterable

from opendpu_hdl.registers import PAGE_BYTES

from .errors import DeviceError
from .executable import ALIGNMENT_BYTES


class Allocator:
    """Best fit, with neighbouring holes merged.

    A block is aligned to its size rounded up to a power of two, at most a page. Bursts end at such
    boundaries, so a job takes the same cycles wherever its buffers land.
    """

    def __init__(self, start: int, nbytes: int) -> None:
        self._start, self._nbytes = start, nbytes
        self._block_ends: dict[int, int] = {}
        self._find_holes()

    def allocate(self, nbytes: int) -> int:
        size, alignment = _block(nbytes)
        for index in range(bisect.bisect(self._holes, (size,)), len(self._holes)):
            start = self._holes[index][1]
            address, end = _round_up(start, alignment), self._hole_ends[start]
            if address + size <= end:
                self._change(self._take, start, address, size)
                return address
        largest = self._holes[-1][0] if self._holes else 0
        raise DeviceError(
            f"out of device memory: {nbytes:,} bytes were asked for, {self.used_bytes:,} of "
            f"{self._nbytes:,} are in use, and the largest free block has {largest:,}"
        )

    def release(self, address: int) -> None:
        self._change(self._give_back, address)

    def _change(self, steps: Callable[..., None], *arguments: int) -> None:
        """Ctrl-C may come between any two steps. Only the blocks change in one, and all else follows them."""
        try:
            steps(*arguments)
        except BaseException:
            self._find_holes()
            raise

    def _find_holes(self) -> None:
        self._holes: list[tuple[int, int]] = []  # (size, start), sorted
        self._hole_ends: dict[int, int] = {}  # by start
        self._hole_starts: dict[int, int] = {}  # by end
        starts, ends = sorted(self._block_ends), sorted(self._block_ends.values())
        for start, end in zip([self._start, *ends], [*starts, self._start + self._nbytes], strict=True):
            self._add_hole(start, end)
        self.used_bytes = sum(ends) - sum(starts)

    def _take(self, hole: int, address: int, size: int) -> None:
        end = self._remove_hole(hole)
        self._add_hole(hole, address)
        self._add_hole(address + size, end)
        self._block_ends[address] = address + size
        self.used_bytes += size

    def _give_back(self, address: int) -> None:
        start, end = address, self._block_ends.pop(address)
        self.used_bytes -= end - start
        if end in self._hole_ends:
            end = self._remove_hole(end)
        if start in self._hole_starts:
            start = self._hole_starts[start]
            self._remove_hole(start)
        self._add_hole(start, end)

    def _add_hole(self, start: int, end: int) -> None:
        if start < end:
            bisect.insort(self._holes, (end - start, start))
            self._hole_ends[start], self._hole_starts[end] = end, start

    def _remove_hole(self, start: int) -> int:
        """Gives the hole's end."""
        end = self._hole_ends.pop(start)
        del self._hole_starts[end], self._holes[bisect.bisect_left(self._holes, (end - start, start))]
        return end


def footprint(sizes: Iterable[int]) -> int:
    """The most memory that blocks of these sizes take, allocated in this order from one hole."""
    end = 0
    for size, alignment in map(_block, sizes):
        end = _round_up(end, alignment) + size
    return end


def _block(nbytes: int) -> tuple[int, int]:
    alignment = min(max(1 << (nbytes - 1).bit_length(), ALIGNMENT_BYTES), PAGE_BYTES)
    return _round_up(max(nbytes, 1), alignment), alignment


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
