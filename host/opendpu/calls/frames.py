"""Running a one-operator graph on operands, and handing a result to the caller."""

import math
from collections.abc import Mapping

import numpy as np

from ..graph import Graph
from ..memory import Buffer
from ..schedule_cache import cached_schedule
from .call import Call, Operand
from .matrices import Matrix, move


def run_frames(
    call: Call, graph: Graph, frames: tuple[int, ...], operands: Mapping[str, Operand], out: Buffer | None
) -> np.ndarray | None:
    """One job for each frame. The result goes to `out`, or without one is returned.

    `frames` is the leading shape of "x" and of the result "y". The caller has checked the buffers' sizes.
    """
    source, result, count = graph.tensors["x"], graph.tensors["y"], math.prod(frames)
    nbytes, executable = count * result.nbytes, cached_schedule(graph, call.config)
    buffers = {name: call.place(operands[name]) for name in graph.inputs}
    apart = out is not None and not any(out.view(0, nbytes).overlaps(each) for each in buffers.values())
    target = out if out is not None and apart else call.temporary(nbytes)
    for frame in range(count):
        views = {"x": buffers["x"].view(frame * source.nbytes), "y": target.view(frame * result.nbytes)}
        call.run(executable, buffers | views)
    if out is None:
        return call.memory.read("out", target, frames + result.shape, result.dtype)
    if not apart:
        dtype = np.dtype(result.dtype)
        move(call, *(Matrix.dense(side, (1, nbytes // dtype.itemsize), dtype) for side in (out, target)))
    call.memory.note_type(out.view(0, nbytes), result.dtype)
    return None


def deliver(call: Call, values: np.ndarray, out: Buffer | None) -> np.ndarray | None:
    if out is None:
        return values
    call.memory.copy(out, values)
    return None
