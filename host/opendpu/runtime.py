"""Runs programs: on a device through a Context, or on the golden model."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

import numpy as np

from . import golden
from .errors import InvalidError
from .pipeline import OPEN, Pipeline, Port, Tensors
from .program import Program
from .samples import Samples, Sources

if TYPE_CHECKING:
    from .context_base import ContextBase


@dataclasses.dataclass(frozen=True)
class Usage:
    """Totals over the frames of a run. `cycles` is None on a device that does not count them."""

    frames: int = 0
    cycles: int | None = 0
    dram_bytes: int = 0


class LoadedProgram:
    """A program in a device's memory. `usage` describes the latest run."""

    def __init__(self, context: "ContextBase", program: Program) -> None:
        self.program = program
        self.usage = Usage()
        with contextlib.ExitStack() as stack:
            self._jobs = [stack.enter_context(context.prepare(each)) for each in program.executables]
            self._closing = stack.pop_all()

    def run(self, inputs: Sources) -> Tensors:
        """The source model's outputs, under their names and in its order, layout and dtype.

        `inputs` is a picture (a path or a PIL image), a folder of them, the model's own tensor (an
        array or an .npy file, samples along the first axis) or a list of these; for a model with
        several inputs, a mapping from their names.
        """
        return self.run_frames(Samples(self.program.pipeline.inputs, inputs))

    def run_frames(self, frames: Iterable[Tensors]) -> Tensors:
        self.usage = Usage()
        return _outputs(self.program.pipeline, map(self.trace, frames))

    def trace(self, frame: Tensors) -> Tensors:
        """Run one frame, add it to `usage`, and give every tensor that passed between stages."""
        values = self.program.pipeline.trace(frame, [job.run for job in self._jobs])
        self._count_frame()
        return values

    def close(self) -> None:
        self._closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _count_frame(self) -> None:
        cycles, dram_bytes = self.usage.cycles, self.usage.dram_bytes
        for counters in (job.counters for job in self._jobs):
            cycles = None if cycles is None or counters["cycles"] is None else cycles + counters["cycles"]
            dram_bytes += (counters["read_bytes"] or 0) + (counters["write_bytes"] or 0)
        self.usage = Usage(self.usage.frames + 1, cycles, dram_bytes)


def run_golden(pipeline: Pipeline, inputs: Sources) -> Tensors:
    """What `LoadedProgram.run` must give on every device, computed by the golden model."""
    return _outputs(pipeline, (trace_golden(pipeline, frame) for frame in Samples(pipeline.inputs, inputs)))


def trace_golden(pipeline: Pipeline, frame: Tensors) -> Tensors:
    return pipeline.trace(frame, [functools.partial(golden.run, graph) for graph in pipeline.graphs])


def _outputs(pipeline: Pipeline, traces: Iterable[Tensors]) -> Tensors:
    results: dict[str, list[np.ndarray]] = {port.name: [] for port in pipeline.outputs}
    for values in traces:
        for name, earlier in results.items():
            earlier.append(values[name])
    return {port.name: _joined(port, results[port.name]) for port in pipeline.outputs}


def _joined(port: Port, parts: list[np.ndarray]) -> np.ndarray:
    if len(parts) == 1:
        return np.array(parts[0])
    if len({part.shape[1:] for part in parts}) > 1:
        raise InvalidError(f"the shape of {port.name} differs from frame to frame; run one frame at a time")
    rows = port.batched or (OPEN in port.shape and parts[0].ndim)
    return np.concatenate(parts) if rows else np.stack(parts)
