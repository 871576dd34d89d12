"""Puts work into a program, with the constants that it needs and the waits that keep it right."""

import copy
from collections.abc import Iterator
from typing import NamedTuple

from opendpu_hdl import isa
from opendpu_hdl.config import ACTIVATION_BANKS, Config
from opendpu_hdl.isa import Target

from ..errors import NotSupportedError
from .constant_ram import ConstantRam
from .costs import Cost, bus_cycles
from .hazards import Access, Hazards
from .homes import Homes
from .layer import Job
from .timeline import LOAD, VECTOR, Step, Timeline
from .work import ON_CHIP, Work

# A program of more would take gigabytes to schedule.
MAX_INSTRUCTIONS = 1 << 21


class ConstantLoad(NamedTuple):
    block: bytes
    local: int
    target: Target


class Entry(NamedTuple):
    """An instruction, but for the place of its constants in the image. `rows` are a VECTOR's on chip."""

    item: Job | isa.Load | isa.Store | ConstantLoad
    step: Step
    result: str = ""
    rows: dict[str, int] | None = None


class Assembler:
    """Takes work in an order in which it would be right to run it one piece at a time."""

    def __init__(self, config: Config, homes: Homes, *, table_rows: int) -> None:
        self.homes, self.timeline = homes, Timeline(config)
        self._config, self._hazards = config, Hazards()
        self._constants = ConstantRam(config.constant_rows, table_rows=table_rows)
        self._entries: list[Entry] = []
        self._earlier: tuple = ()  # the entries of the assemblers that this one was forked from, as a chain

    def fork(self) -> Assembler:
        """One that goes on from here by itself. This one must take no more work."""
        other = copy.copy(self)
        other.timeline, other._hazards = self.timeline.fork(), self._hazards.fork()
        other._constants, other._entries = self._constants.fork(), []
        other._earlier = (self._entries, self._earlier)
        return other

    def entries(self) -> list[Entry]:
        parts, chain = [self._entries], self._earlier
        while chain:
            part, chain = chain
            parts.append(part)
        return [entry for part in reversed(parts) for entry in part]

    def waits(self, work: Work) -> tuple[int, ...]:
        return self._hazards.waits(work.queue, work.accesses)

    def prefetch(self, work: Work) -> None:
        """Load the first constants of work that will come soon, so that they pass no later load."""
        if work.queue == VECTOR and isinstance(job := work.items[0], Job):
            list(self._place(job))

    def add(self, work: Work, waits: tuple[int, ...] | None = None) -> None:
        queue, waits, banks = work.queue, waits or self.waits(work), self._banks(work)
        for item in work.items:
            if not isinstance(item, Job):
                span = item.span
                bus = bus_cycles(self._config, span.run_bytes, span.runs, span.stride_bytes)
                self._append(Entry(item, Step(queue, waits, Cost(bus=bus), *banks)))
            elif queue == VECTOR:
                places = dict(self._place(item))
                reads = [Access(Target.CONSTANTS.name, place, False) for place in places.values()]
                both = tuple(map(max, waits, self._hazards.waits(queue, reads), strict=True))
                rows = {field: place.start for field, place in places.items()}
                self._append(Entry(item, Step(queue, both, item.cost, *banks), work.result, rows))
                self._hazards.record(queue, self.timeline.given[queue], reads)
            else:
                self._append(Entry(item, Step(queue, waits, item.cost, *banks), work.result))
        self._hazards.record(queue, self.timeline.given[queue], work.accesses)

    def _place(self, job: Job) -> Iterator[tuple[str, range]]:
        """The rows of the constant RAM that hold a job's blocks, loaded if they were not there."""
        config = self._config
        for field, block, target, row_bytes in (
            ("table_row", job.tables, Target.TABLE, config.beat_bytes),
            ("constant_row", job.rows, Target.CONSTANTS, config.constant_row_bytes),
        ):
            if not block:
                continue
            rows, missing = self._constants.place(
                block, len(block) // row_bytes, table=target == Target.TABLE
            )
            if missing:
                write = [Access(Target.CONSTANTS.name, rows, True)]
                step = Step(LOAD, self._hazards.waits(LOAD, write), Cost(bus=bus_cycles(config, len(block))))
                self._append(Entry(ConstantLoad(block, rows.start * row_bytes, target), step))
                self._hazards.record(LOAD, self.timeline.given[LOAD], write)
            yield field, rows

    def _banks(self, work: Work) -> list[tuple[float, ...]]:
        """Each bank's share of the work's reads, and of its writes."""
        size = self._config.activation_bytes // ACTIVATION_BANKS
        counts = [0] * ACTIVATION_BANKS, [0] * ACTIVATION_BANKS
        for memory, addresses, writes, _, _ in work.accesses:
            if memory == ON_CHIP:
                start, stop = addresses.start, addresses.stop
                for bank in range(start // size, (stop - 1) // size + 1):
                    counts[writes][bank] += min(stop, bank * size + size) - max(start, bank * size)
        return [tuple([count / total for count in each]) if (total := sum(each)) else () for each in counts]

    def _append(self, entry: Entry) -> None:
        if sum(self.timeline.given) >= MAX_INSTRUCTIONS:
            raise NotSupportedError(
                f"the work takes more than {MAX_INSTRUCTIONS:,} instructions; use larger buffers"
            )
        self.timeline.add(entry.step)
        self._entries.append(entry)
