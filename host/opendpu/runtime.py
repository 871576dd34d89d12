"""Runs programs: on the cores of one or more devices, or on the golden model."""

import collections
import contextlib
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Self

import numpy as np

from . import golden
from .driver import Driver, Outcome
from .errors import InvalidError
from .frame_queue import Frame, FrameQueue
from .job import Job
from .other_config import check_program
from .pipeline import OPEN, Pipeline, Port, Tensors
from .program import Program
from .samples import Samples, Sources
from .turns import Ticket, Turns
from .usage import Tally, Usage

Reader = Callable[[], Tensors]


class LoadedProgram:
    """A program in the memory of one or more devices. Any number of threads may use it at once.

    A program that is all on the CPU needs no `drivers`.
    """

    def __init__(self, program: Program, drivers: Sequence[Driver]) -> None:
        for driver in drivers:
            check_program(program, driver)
        self.program = program
        self._tally = Tally()
        with contextlib.ExitStack() as stack:
            self._jobs = [
                [stack.enter_context(Job(driver, driver.memory, each)) for each in program.executables]
                for driver in drivers
            ] or [[]]
            self._closing = stack.pop_all()
        self._queue = FrameQueue(
            [driver.turns for driver in drivers] or [Turns(1, simulated=False)], len(program.executables)
        )
        # At exit this comes before the devices' own finalizers, so that no thread or DMA outlives them.
        weakref.finalize(self, self._queue.close, abandon=True)

    @property
    def usage(self) -> Usage:
        """Of the latest `run` or `run_frames`, and of all other frames since it began."""
        return self._tally.usage

    def run(self, inputs: Sources) -> Tensors:
        """The source model's outputs, under their names and in its order, layout and dtype.

        `inputs` is a picture (a path or a PIL image), a folder of them, the model's own tensor (an
        array or an .npy file, samples along the first axis) or a list of these; for a model with
        several inputs, a mapping from their names.
        """
        samples = Samples(self.program.pipeline.inputs, inputs)
        return self._run(functools.partial(samples.__getitem__, n) for n in range(len(samples)))

    def run_frames(self, frames: Iterable[Tensors]) -> Tensors:
        return self._run(frame.copy for frame in map(_snapshot, frames))

    def submit(self, inputs: Sources) -> Future[Tensors]:
        """Queues one frame, and returns at once. The future's result is that of `run`.

        Arrays and images are copied, so the caller may change them. Files are read in the frame's turn.
        """
        read, tally = self._reader(inputs), self._tally

        def work(device: int, ticket: Ticket) -> Tensors:
            return _outputs(self.program.pipeline, [self._trace(read, tally, device, ticket)])

        return self._queue.put(work).future

    def stream(self, inputs: Iterable[Sources]) -> Iterator[Tensors]:
        """`run` of each frame, in order. It takes only as many ahead as keep all cores busy."""
        with contextlib.closing(self._stream(map(self._reader, inputs), self._tally)) as traces:
            yield from (_outputs(self.program.pipeline, [values]) for values in traces)

    def trace(self, frame: Tensors) -> Tensors:
        """Run one frame, add it to `usage`, and give every tensor that passed between stages."""
        return self._one(lambda: frame, self._tally)

    def close(self, *, abandon: bool = False) -> None:
        """Finishes the frames that are queued, or with `abandon` cancels them, and frees its memory."""
        with self._closing:
            self._queue.close(abandon=abandon)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self.close(abandon=failure is not None)

    def _reader(self, inputs: Sources) -> Reader:
        samples = Samples(self.program.pipeline.inputs, _snapshot(inputs))
        if len(samples) > 1:
            raise InvalidError(
                f"this call takes one frame at a time, not {len(samples)}; `run` takes a batch"
            )
        return lambda: samples[0]

    def _run(self, readers: Iterator[Reader]) -> Tensors:
        self._tally = tally = Tally()
        first = list(itertools.islice(readers, 2))
        if len(first) == 1:
            return _outputs(self.program.pipeline, [self._one(first[0], tally)])
        with contextlib.closing(self._stream(itertools.chain(first, readers), tally)) as traces:
            return _outputs(self.program.pipeline, traces)

    def _one(self, read: Reader, tally: Tally) -> Tensors:
        if len(self._jobs) == 1:
            return self._trace(read, tally, 0, None)  # a thread would only add to its latency
        (values,) = self._stream([read], tally)
        return values

    def _stream(self, readers: Iterable[Reader], tally: Tally) -> Generator[Tensors]:
        ahead: collections.deque[Frame] = collections.deque()

        def oldest() -> Tensors:
            ahead[0].future.result()
            return ahead.popleft().future.result()

        try:
            for read in readers:
                ahead.append(self._queue.put(functools.partial(self._trace, read, tally)))
                # To await a frame now would let a simulated clock run on without those still to come.
                self._queue.wait_for_room()
                while ahead and ahead[0].ended:
                    yield oldest()
            while ahead:
                yield oldest()
        finally:
            self._queue.abandon(ahead)

    def _trace(self, read: Reader, tally: Tally, device: int, ticket: Ticket | None) -> Tensors:
        outcomes: list[Outcome] = []

        def run(job: Job, inputs: Tensors) -> Tensors:
            outputs, outcome = job.run_in_turn(inputs, ticket)
            outcomes.append(outcome)
            return outputs

        values = self.program.pipeline.trace(
            read(), [functools.partial(run, job) for job in self._jobs[device]]
        )
        tally.add_frame(device, outcomes)
        return values


def _snapshot(source: Any) -> Any:
    """With copies of its arrays and images, which a camera, say, fills anew while the frame still waits."""
    if isinstance(source, Mapping):
        return {name: _snapshot(each) for name, each in source.items()}
    if isinstance(source, list | tuple):
        return [_snapshot(each) for each in source]
    return source.copy() if hasattr(source, "copy") and not isinstance(source, os.PathLike) else source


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
