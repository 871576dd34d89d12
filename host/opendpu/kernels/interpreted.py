"""One node's kernel on the host, in the `model` device's interpreter."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from opendpu_hdl.registers import PAGE_BYTES

from ..devices.model_cluster import ModelCluster
from ..driver import KernelEnding, KernelStart
from ..errors import KernelError
from ..graph import KernelCode, KernelOp
from .image import DATA_BASE
from .network_image import (
    KEPT,
    MOST_KEPT_BYTES,
    TENSORS_BASE,
    Kind,
    NetworkImage,
    check_reach,
    place_of,
    region_sizes,
)
from .running import SIMULATED_CYCLES, conclude

GUARD_BYTES = 64


class Result(NamedTuple):
    content: np.ndarray
    text: str
    instructions: int


def prepare(code: KernelCode, op: KernelOp) -> Result:
    """Its content is what the kernel keeps."""
    result = _execute(code, op, Kind.PREPARE, {}, np.zeros(KEPT.size + MOST_KEPT_BYTES, np.int8), 1)
    (nbytes,) = KEPT.unpack_from(result.content.data)
    return result._replace(content=result.content[KEPT.size :][:nbytes])


def run(code: KernelCode, op: KernelOp, inputs: Sequence[np.ndarray], workers: int = 1) -> Result:
    """Its content is the output's levels, in the order of their bytes.

    One that the kernel leaves unwritten is `workers`, so that two runs can show that.
    """
    given = dict(zip(op.inputs, inputs, strict=True))
    sizes = (*(each.size for each in given.values()), op.result.size)
    *starts, end = _starts([nbytes + GUARD_BYTES for nbytes in sizes])
    offsets = dict(zip((*given, op.output), starts, strict=True))
    before = np.full(check_reach("tensors", end), workers, np.int8)
    for name, levels in given.items():
        before[offsets[name] :][: levels.size] = levels.ravel()
    result, output = (
        _execute(code, op, Kind.RUN, offsets, before, workers),
        slice(starts[-1], starts[-1] + sizes[-1]),
    )
    before[output] = result.content[output]
    if not np.array_equal(before, result.content):
        raise KernelError("the kernel failed: it wrote to an input, or beside its output", result.text)
    return result._replace(content=before[output].copy())


def _execute(
    code: KernelCode, op: KernelOp, kind: Kind, offsets: Mapping[str, int], tensors: np.ndarray, workers: int
) -> Result:
    """Its content is what became of `tensors`."""
    steps = NetworkImage(code, offsets)
    steps.add_node(op, kind)
    image, start = steps.finish(), KernelStart(workers, SIMULATED_CYCLES + op.timeout_cycles)
    *bases, end = _starts(region_sizes(image, workers, tensors.size, 0))
    memory = np.zeros(end, np.int8)
    memory[: len(image.code)] = np.frombuffer(image.code, np.int8)
    region = memory[bases[TENSORS_BASE] :][: tensors.size]
    region[:] = tensors
    stop = ModelCluster(memory, 0, bases, lambda *_: None).run(*start)
    ending = KernelEnding(stop.fault, stop.processor, stop.address, "") if stop.fault else None
    data = memory[bases[DATA_BASE] :]
    place = functools.partial(place_of, code.lines)
    text = conclude(lambda at, nbytes: data[at:][:nbytes].tobytes(), image, start, ending, place)
    return Result(region, text, stop.clock)


def _starts(sizes: Sequence[int]) -> list[int]:
    return [0, *itertools.accumulate(nbytes + -nbytes % PAGE_BYTES for nbytes in sizes)]
