"""Matrices that lie in buffers with any leading dimension, and moving them.

Beside its memory the host rearranges bytes faster than the device does. Over a link the device does it.
"""

import dataclasses
from typing import NamedTuple, Self

import numpy as np

from ..memory import Buffer, row_major
from .call import Call, Operand
from .dma import Loop, mover

# Fewer bytes than this cross a link faster than the job that would spare them the trip.
JOB_BYTES = 1024
# The host makes a call to the device for each run. More short runs than this take longer than a job.
JOB_RUNS = 256


class Lines(NamedTuple):
    """The bytes of a matrix, as they lie."""

    runs: int
    run_bytes: int
    stride: int

    @property
    def span(self) -> int:
        return (self.runs - 1) * self.stride + self.run_bytes

    @property
    def gap_bytes(self) -> int:
        return self.span - self.runs * self.run_bytes


@dataclasses.dataclass(frozen=True)
class Matrix:
    """Rows lie `stride` bytes apart, from the buffer's start; with `by_columns`, columns do."""

    buffer: Buffer
    shape: tuple[int, int]
    dtype: np.dtype
    stride: int
    by_columns: bool = False

    @classmethod
    def dense(cls, buffer: Buffer, shape: tuple[int, int], dtype: np.dtype) -> Self:
        return cls(buffer, shape, dtype, shape[1] * dtype.itemsize)

    @property
    def T(self) -> Matrix:
        return Matrix(self.buffer, self.shape[::-1], self.dtype, self.stride, not self.by_columns)

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.dtype.itemsize

    @property
    def steps(self) -> tuple[int, int]:
        item = self.dtype.itemsize
        return (item, self.stride) if self.by_columns else (self.stride, item)

    @property
    def lines(self) -> Lines:
        runs, length = self.shape[::-1] if self.by_columns else self.shape
        return Lines(runs, length * self.dtype.itemsize, self.stride)

    @property
    def is_dense(self) -> bool:
        """Whether the bytes are those of a row-major array."""
        return not self.lines.gap_bytes and (not self.by_columns or 1 in self.shape)

    def rows(self, start: int, stop: int) -> Matrix:
        shape = (min(stop, self.shape[0]) - start, self.shape[1])
        return dataclasses.replace(self, buffer=self.buffer.view(start * self.steps[0]), shape=shape)

    def overlaps(self, other: Matrix) -> bool:
        distance = other.buffer.address - self.buffer.address
        return -other.lines.span < distance < self.lines.span


def scratch(call: Call, shape: tuple[int, int], dtype: np.dtype) -> Matrix:
    return Matrix.dense(call.temporary(shape[0] * shape[1] * dtype.itemsize), shape, dtype)


def on_host(call: Call, matrix: Matrix | np.ndarray) -> np.ndarray:
    if isinstance(matrix, np.ndarray):
        return matrix
    if matrix.by_columns:
        return on_host(call, matrix.T).T
    if call.over_link and matrix.lines.gap_bytes > JOB_BYTES:
        move(call, packed := scratch(call, matrix.shape, matrix.dtype), matrix)
        values = on_host(call, packed)
        call.release(packed.buffer)
        return values
    return call.memory.gather(matrix.buffer, *matrix.lines).view(matrix.dtype)


def on_device(call: Call, matrix: Matrix | np.ndarray) -> Buffer:
    """A buffer that holds the matrix densely, by rows: its own, if that does."""
    if isinstance(matrix, np.ndarray):
        return call.place(matrix)
    if matrix.is_dense:
        return matrix.buffer
    move(call, packed := scratch(call, matrix.shape, matrix.dtype), matrix)
    return packed.buffer


def write(call: Call, target: Matrix, values: np.ndarray) -> None:
    if target.by_columns:
        target, values = target.T, values.T
    lines = target.lines
    if not lines.gap_bytes:
        call.memory.copy(target.buffer, values)
    elif call.over_link or (lines.runs > JOB_RUNS and lines.run_bytes < JOB_BYTES and not call.simulated):
        _move_on_device(call, target, Matrix.dense(staged := call.place(values), target.shape, target.dtype))
        call.release(staged)
    else:
        call.memory.scatter(target.buffer, row_major(values).view(np.uint8), target.stride)


def move(call: Call, target: Matrix, source: Matrix) -> None:
    """Where the two overlap, the target gets the source's old bytes."""
    if not call.over_link or source.lines.span + target.lines.span <= JOB_BYTES:
        write(call, target, on_host(call, source))
    elif target.overlaps(source):
        _move_on_device(call, staged := scratch(call, source.shape, source.dtype), source)
        _move_on_device(call, target, staged)
    else:
        _move_on_device(call, target, source)


def _move_on_device(call: Call, target: Matrix, source: Matrix) -> None:
    run_bytes, loops = source.dtype.itemsize, []
    for loop in sorted(
        map(Loop, source.shape, source.steps, target.steps, strict=True), key=lambda loop: loop[2]
    ):
        if loop.length == 1 or loop.source_step == loop.target_step == run_bytes:
            run_bytes *= loop.length
            loop = Loop()
        loops.append(loop)
    with target.buffer.writing:
        call.run(mover(call.config, run_bytes, *loops), {"x": source.buffer, "y": target.buffer})
    if not target.lines.gap_bytes:
        call.memory.note_type(target.buffer.view(0, target.nbytes), target.dtype)


def values_of(call: Call, name: str, operand: Operand, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if isinstance(operand, Buffer):
        return call.memory.read(name, operand, shape, dtype)
    return np.asarray(operand)  # a subclass, such as a masked array, has arithmetic of its own
