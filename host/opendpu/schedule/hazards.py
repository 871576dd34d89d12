"""Finds the earlier instructions that a new one has to wait for."""

import bisect
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from opendpu_hdl.isa import WAITED

EVERY_CHANNEL = range(1 << 62)


class Access(NamedTuple):
    """Accesses of the same `tensor` touch only their `channels` of the bytes. One queue writes them all."""

    memory: Hashable
    addresses: range
    writes: bool
    tensor: Hashable = None
    channels: range = EVERY_CHANNEL


class _Use(NamedTuple):
    """An access, which is over once its queue has finished `count` instructions."""

    queue: int
    count: int  # type: ignore[assignment]
    writes: bool
    tensor: Hashable
    first: int
    end: int


class Hazards:
    """Remembers the last writers and readers of every byte, in runs of bytes with the same history."""

    def __init__(self) -> None:
        self._memories: dict[Hashable, tuple[list[int], list[tuple[_Use, ...]]]] = {}

    def fork(self) -> Hazards:
        other = Hazards()
        other._memories = {key: (at.copy(), uses.copy()) for key, (at, uses) in self._memories.items()}
        return other

    def waits(self, queue: int, accesses: Iterable[Access]) -> tuple[int, ...]:
        waits = [0] * len(WAITED)
        for memory, addresses, writes, tensor, channels in accesses:
            starts, runs = self._memories.get(memory, ((), ()))
            first = bisect.bisect_right(starts, addresses.start) - 1
            for uses in runs[first : bisect.bisect_left(starts, addresses.stop)]:
                for use in uses:
                    # A queue's writes follow its earlier reads and writes; its reads may overtake them.
                    if (
                        (use.queue != queue if writes else use.writes)
                        and use.count > waits[use.queue]
                        and (use.tensor != tensor or (use.first < channels.stop and channels.start < use.end))
                    ):
                        waits[use.queue] = use.count
        return tuple(waits)

    def record(self, queue: int, count: int, accesses: Iterable[Access]) -> None:
        """Note the accesses of the instruction that brings its queue to `count`."""
        for memory, addresses, writes, tensor, channels in accesses:
            starts, runs = self._memories.setdefault(memory, ([0], [()]))
            first, end = _cut(starts, runs, addresses.start), _cut(starts, runs, addresses.stop)
            new = _Use(queue, count, writes, tensor, channels.start, channels.stop)
            if writes and channels is EVERY_CHANNEL:
                starts[first:end], runs[first:end] = [addresses.start], [(new,)]
            else:
                runs[first:end] = [
                    (*(use for use in uses if _outlasts(use, new)), new) for uses in runs[first:end]
                ]


def _outlasts(old: _Use, new: _Use) -> bool:
    """Whether a later access that waits for `new` as it must may still have to wait for `old`."""
    if old.tensor != new.tensor:
        return not new.writes
    covered = new.first <= old.first and old.end <= new.end
    return not (covered and (new.writes or (old.queue == new.queue and not old.writes)))


def _cut(starts: list[int], runs: list[tuple[_Use, ...]], address: int) -> int:
    at = bisect.bisect_left(starts, address)
    if at == len(starts) or starts[at] != address:
        starts.insert(at, address)
        runs.insert(at, runs[at - 1])
    return at
