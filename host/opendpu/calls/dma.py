"""Programs that only move bytes within device memory, so that they need not cross a slow link."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opendpu_hdl import isa
from opendpu_hdl.config import Config

from ..executable import Binding, Executable
from ..graph import Tensor
from ..memory_timing import without_memory

SOURCE_REGION, TARGET_REGION = 2, 3


class Loop(NamedTuple):
    length: int = 1
    source_step: int = 0
    target_step: int = 0


@functools.lru_cache(32)
def mover(config: Config, run_bytes: int, first: Loop, second: Loop) -> Executable:
    """Copies runs from "x" to "y", in two nested loops. The two may not overlap."""
    # The DMA runs the inner loop, and the outer one takes instructions.
    outer, inner = sorted((first, second))
    half = config.activation_bytes // 2
    instructions = []
    for number, (load, store) in enumerate(_pieces(run_bytes, inner, outer, half)):
        # One half of the on-chip memory fills while the other empties.
        place = {"local": number % 2 * half, "local_stride": load.run_bytes}
        instructions += [
            isa.Instruction(isa.Load(span=load, **place), _after(isa.Opcode.STORE, max(number - 1, 0))),
            isa.Instruction(isa.Store(span=store, **place), _after(isa.Opcode.LOAD, number + 1)),
        ]
    image = b"".join(isa.encode(instruction, config) for instruction in instructions)
    source, target = (
        run_bytes + sum((loop.length - 1) * loop[side] for loop in (inner, outer)) for side in (1, 2)
    )
    return Executable(
        config=without_memory(config),
        image=image,
        instruction_bytes=len(image),
        region_bytes=(len(image), 0, source, target),
        inputs={"x": Binding(SOURCE_REGION, 0, Tensor((1, 1, source)))},
        outputs={"y": Binding(TARGET_REGION, 0, Tensor((1, 1, target)))},
        macs=0,
        estimated_cycles=0,
        computations=np.zeros((0, 3), int),
    )


def _pieces(run_bytes: int, inner: Loop, outer: Loop, room: int) -> Iterator[tuple[isa.Span, isa.Span]]:
    runs = max(room // run_bytes, 1)
    for line in range(outer.length):
        for run in range(0, inner.length, runs):
            for byte in range(0, run_bytes, room):
                load, store = (
                    isa.Span(
                        base=region,
                        offset=line * outer[side] + run * inner[side] + byte,
                        run_bytes=min(room, run_bytes - byte),
                        runs=min(runs, inner.length - run),
                        stride_bytes=inner[side],
                    )
                    for side, region in ((1, SOURCE_REGION), (2, TARGET_REGION))
                )
                yield load, store


def _after(queue: isa.Opcode, count: int) -> tuple[int, ...]:
    return tuple(count * (waited == queue) for waited in isa.WAITED)
