"""Lays instructions and their constants out as an image."""

import dataclasses
from collections.abc import Iterator, Sequence

from opendpu_hdl import isa
from opendpu_hdl.config import Config

from ..errors import NotSupportedError
from ..executable import ALIGNMENT_BYTES, IMAGE_REGION, REGION_BYTES
from .assembler import ConstantLoad, Entry
from .geometry import Home, round_up
from .homes import Homes
from .layer import Job, Panel


class Pool:
    """The constants that follow the instructions in the image. Equal blocks are stored once."""

    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self.nbytes = 0
        self._offsets: dict[bytes, int] = {}

    def add(self, block: bytes) -> Home:
        if block not in self._offsets:
            self._offsets[block] = self.nbytes
            self.parts += (block, bytes(-len(block) % ALIGNMENT_BYTES))
            self.nbytes += round_up(len(block), ALIGNMENT_BYTES)
        return Home(IMAGE_REGION, self._offsets[block])

    def places(self, start: int) -> dict[bytes, int]:
        return {block: start + offset for block, offset in self._offsets.items()}

    def span(self, block: bytes) -> isa.Span:
        return isa.Span(base=IMAGE_REGION, offset=self.add(block).offset, run_bytes=len(block))


def link(
    entries: Sequence[Entry], pool: Pool, homes: Homes, config: Config
) -> tuple[bytes, int, dict[bytes, int]]:
    """The image, the length of its instructions, and where each block of constants lies in it."""
    instructions = [each for entry in entries for each in _instructions(entry, pool, homes)]
    length = isa.WORD_BYTES * sum(isa.words(body.__class__, config) for body, _ in instructions)
    start, words = round_up(length, config.burst_bytes), []
    if start + pool.nbytes > REGION_BYTES:
        raise NotSupportedError(f"the program has {start + pool.nbytes:,} bytes; the limit is 4 GiB")
    for body, waits in instructions:
        if isinstance(body, isa.Load | isa.Weights) and body.span.base == IMAGE_REGION:
            span = dataclasses.replace(body.span, offset=start + body.span.offset)
            body = dataclasses.replace(body, span=span)
        words.append(isa.encode(isa.Instruction(body, waits), config))
    return b"".join((*words, bytes(start - length), *pool.parts)), length, pool.places(start)


def _instructions(entry: Entry, pool: Pool, homes: Homes) -> Iterator[isa.Instruction]:
    item, waits = entry.item, entry.step.waits
    if isinstance(item, ConstantLoad):
        yield isa.Instruction(
            isa.Load(span=pool.span(item.block), local=item.local, target=item.target), waits
        )
    elif isinstance(item, Job):
        body, stream = item.make()
        yield isa.Instruction(dataclasses.replace(body, **entry.rows) if entry.rows else body, waits)  # type: ignore[arg-type]
        for piece in stream:
            span = _in_place(piece, pool, homes) if isinstance(piece, Panel) else pool.span(piece)
            yield isa.Instruction(isa.Weights(span=span))
    else:
        yield isa.Instruction(item, waits)


def _in_place(panel: Panel, pool: Pool, homes: Homes) -> isa.Span:
    home = homes[panel.source] if isinstance(panel.source, str) else pool.add(panel.source)
    sizes = {"run_bytes": panel.run_bytes, "runs": panel.runs, "stride_bytes": panel.stride_bytes}
    return isa.Span(base=home.region, offset=home.offset + panel.offset, **sizes)
