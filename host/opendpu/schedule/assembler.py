"""Collects instructions and constants into a program, and works out every instruction's waits."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from opendpu_hdl import isa
from opendpu_hdl.config import Config
from opendpu_hdl.isa import Opcode, Target

from ..errors import NotSupportedError
from ..executable import ALIGNMENT_BYTES, IMAGE_REGION
from ..graph import Tensor
from .constant_ram import ConstantRam
from .costs import Cost, bus_cycles, taps
from .geometry import Box, Home, View, round_up
from .hazards import Access, Hazards
from .layer import Job, Layer, Panel, Task
from .timeline import Timeline

# A program of more would take gigabytes to schedule.
MAX_INSTRUCTIONS = 1 << 21


class Work(NamedTuple):
    """Instructions of one queue that go into the program together, and all that they touch."""

    queue: Opcode
    items: Sequence[Job | isa.Load | isa.Store]
    accesses: Sequence[Access]
    result: str = ""


def computation(layer: Layer, task: Task, sources: Sequence[View], result: View) -> Work:
    accesses = [
        Access(Target.ACTIVATIONS.name, extent, False)
        for index, view in enumerate(sources)
        if (box := layer.reads(index, task)).size
        for extent in view.extents(box.rows)
    ]
    if task.last:
        accesses += [
            Access(Target.ACTIVATIONS.name, extent, True) for extent in result.extents(task.box.rows)
        ]
    return Work(layer.queue, list(layer.jobs(task, sources, result)), accesses, layer.output)


def transfer(
    kind: type[isa.Load] | type[isa.Store], tensor: Tensor, home: Home, box: Box, view: View
) -> Work:
    """Moves a box of a tensor between its home and a view."""
    items = [
        item
        for rows in view.unwrapped(box.rows)
        for item in _copies(kind, tensor, home, box._replace(rows=rows), view)
    ]
    first, last = (home.offset + box.rows[end] * tensor.row_bytes for end in (0, -1))
    accesses = [
        Access(Target.ACTIVATIONS.name, extent, kind is isa.Load) for extent in view.extents(box.rows)
    ]
    return Work(
        kind.opcode,
        items,
        [*accesses, Access(home.region, range(first, last + tensor.row_bytes), kind is isa.Store)],
    )


def _copies(
    kind: type[isa.Load] | type[isa.Store], tensor: Tensor, home: Home, box: Box, view: View
) -> Iterator[isa.Load | isa.Store]:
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


class Pool:
    """The constants that follow the instructions in the image. Equal blocks are stored once."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._offsets: dict[bytes, int] = {}

    def add(self, block: bytes) -> Home:
        if block not in self._offsets:
            self._offsets[block] = len(self.data)
            self.data += block + bytes(-len(block) % ALIGNMENT_BYTES)
        return Home(IMAGE_REGION, self._offsets[block])

    def span(self, block: bytes) -> isa.Span:
        return isa.Span(base=IMAGE_REGION, offset=self.add(block).offset, run_bytes=len(block))


class Assembler:
    """Takes work in an order in which it would be right to run it one piece at a time."""

    def __init__(self, config: Config, pool: Pool, homes: Mapping[str, Home], *, table_rows: int) -> None:
        self.homes, self.timeline = homes, Timeline(config)
        self.estimate = Timeline(config, one_output=True)
        self._config, self._pool, self._hazards = config, pool, Hazards()
        self._constants = ConstantRam(config.constant_rows, table_rows=table_rows)
        self._instructions: list[isa.Instruction] = []
        self.computations: list[tuple[Opcode, str, int]] = []

    def start(self, work: Work) -> int:
        """When the work would start if it were added now."""
        return self.timeline.start(work.queue, self._hazards.waits(work.queue, work.accesses))

    def add(self, work: Work) -> None:
        waits = self._hazards.waits(work.queue, work.accesses)
        for item in work.items:
            if isinstance(item, Job):
                self.computations.append((work.queue, work.result, taps(item.body, self._config)))
            if not isinstance(item, Job):
                self._append(item, waits, self._transfer_cost(item.span))
            elif isinstance(item.body, isa.Vector):
                self._add_vector(item, item.body, waits)
            else:
                self._append(item.body, waits, item.cost)
                self._instructions += (
                    isa.Instruction(isa.Weights(span=self._weights(piece))) for piece in item.stream
                )
        self._hazards.record(work.queue, self.timeline.count(work.queue), work.accesses)

    def link(self) -> tuple[bytes, int]:
        """The image, and the length of its instructions."""
        length = isa.WORD_BYTES * sum(
            isa.words(body.__class__, self._config) for body, _ in self._instructions
        )
        start, image = round_up(length, self._config.burst_bytes), bytearray()
        if start + len(self._pool.data) > 1 << 32:
            raise NotSupportedError(
                f"the program has {start + len(self._pool.data):,} bytes; the limit is 4 GiB"
            )
        for body, waits in self._instructions:
            if isinstance(body, isa.Load | isa.Weights) and body.span.base == IMAGE_REGION:
                body = dataclasses.replace(
                    body, span=dataclasses.replace(body.span, offset=start + body.span.offset)
                )
            image += isa.encode(isa.Instruction(body, waits), self._config)
        return b"".join((image, bytes(start - length), self._pool.data)), length

    def _add_vector(self, job: Job, body: isa.Vector, waits: Mapping[Opcode, int]) -> None:
        config, reads, rows = self._config, [], {}
        for field, block, target, row_bytes in (
            ("table_row", job.tables, Target.TABLE, config.beat_bytes),
            ("constant_row", job.rows, Target.CONSTANTS, config.constant_row_bytes),
        ):
            if not block:
                continue
            place, missing = self._constants.place(
                block, len(block) // row_bytes, table=target == Target.TABLE
            )
            if missing:
                load = isa.Load(span=self._pool.span(block), local=place.start * row_bytes, target=target)
                self.add(Work(Opcode.LOAD, [load], [Access(Target.CONSTANTS.name, place, True)]))
            reads.append(Access(Target.CONSTANTS.name, place, False))
            rows[field] = place.start
        loads = self._hazards.waits(Opcode.VECTOR, reads).get(Opcode.LOAD, 0)
        waits = {**waits, Opcode.LOAD: max(loads, waits.get(Opcode.LOAD, 0))}
        self._append(dataclasses.replace(body, **rows), waits, job.cost)  # type: ignore[arg-type]
        self._hazards.record(Opcode.VECTOR, self.timeline.count(Opcode.VECTOR), reads)

    def _weights(self, piece: bytes | Panel) -> isa.Span:
        if isinstance(piece, bytes):
            return self._pool.span(piece)
        region, offset = self.homes[piece.tensor]
        sizes = {"run_bytes": piece.run_bytes, "runs": piece.runs, "stride_bytes": piece.stride_bytes}
        return isa.Span(base=region, offset=offset + piece.offset, **sizes)

    def _transfer_cost(self, span: isa.Span) -> Cost:
        return Cost(bus=bus_cycles(self._config, span.run_bytes, span.runs))

    def _append(self, body: isa.Body, waits: Mapping[Opcode, int], cost: Cost) -> None:
        if len(self._instructions) >= MAX_INSTRUCTIONS:
            raise NotSupportedError(
                f"the work takes more than {MAX_INSTRUCTIONS:,} instructions; use larger buffers"
            )
        for timeline in (self.timeline, self.estimate):
            timeline.add(body.opcode, waits, cost)
        self._instructions.append(isa.Instruction(body, tuple(waits.get(queue, 0) for queue in isa.WAITED)))
