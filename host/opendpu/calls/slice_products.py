"""Exact products of integer matrices on the int8 array."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from .. import layers
from ..executable import Executable
from ..graph import Window
from ..memory import Buffer
from ..schedule_cache import cached_schedule
from .call import Call
from .elements import INT8, INT32
from .matrices import Matrix, on_device

# The most pairs of slices that one job sums. Four take a float32 product to 32 bits.
JOB_PAIRS = 4
# An int8 matrix, or None for one of zeros.
Slice = np.ndarray | None


class SliceProducts:
    """Sums of products of int8 slices of A (m, k) and B (k, n), with k up to `layers.LONGEST_SUM`.

    Level l is the sum of a[i] @ b[l - i]. That is one convolution, of A's slices stacked as rows with
    B's stacked the other way round as the kernel, so the device adds a level up and each slice is sent once.
    """

    def __init__(self, call: Call, m: int, k: int, n: int, job_pairs: int = JOB_PAIRS) -> None:
        self._call, self._shape = call, (m, n)
        counts = range(1, min(job_pairs, layers.LONGEST_SUM // k) + 1)
        # All of them at once, so that other data never has to wait for the scheduler.
        self._jobs = [_product(call, m, k, n, pairs) for pairs in counts]
        self._a, self._b = _Stack(call, m * k, job_pairs, 1), _Stack(call, k * n, job_pairs, -1)
        self._sums = call.temporary(m * n * INT32.itemsize)

    def level(self, level: int, a: Sequence[Slice], b: Sequence[Slice]) -> Iterator[np.ndarray]:
        """int32 matrices that add up to a level. The lists may only grow from call to call."""
        pairs = range(max(level + 1 - len(b), 0), min(level + 1, len(a)))
        for wanted, group in itertools.groupby(
            pairs, lambda i: a[i] is not None and b[level - i] is not None
        ):
            numbers = list(group) if wanted else []
            for start in range(0, len(numbers), len(self._jobs)):
                run = numbers[start : start + len(self._jobs)]
                x, w = self._a.holding(a, run), self._b.holding(b, [level - i for i in run])
                yield self._run(len(run), x, w)

    def product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """That of two other int8 matrices of the same shapes."""
        self._call.memory.upload(x := self._call.temporary(a.size), a.tobytes())
        self._call.memory.upload(w := self._call.temporary(b.size), b.tobytes())
        sums = self._run(1, x, w)
        self._call.release(x)
        self._call.release(w)
        return sums

    def close(self) -> None:
        for buffer in (self._a.buffer, self._b.buffer, self._sums):
            self._call.release(buffer)

    def _run(self, pairs: int, x: Buffer, w: Buffer) -> np.ndarray:
        self._call.run(self._jobs[pairs - 1], {"x": x, "w": w, "y": self._sums})
        return self._call.memory.read("the sums", self._sums, self._shape, INT32)


class _Stack:
    """Slices side by side on the device, in rising or in falling order, each sent when first needed."""

    def __init__(self, call: Call, slice_bytes: int, room: int, direction: int) -> None:
        self._call, self._slice_bytes = call, slice_bytes
        self._places = range(room)[::direction]
        self._sent: set[int] = set()
        self.buffer = call.temporary(room * slice_bytes)

    def holding(self, slices: Sequence[Slice], numbers: Sequence[int]) -> Buffer:
        """Memory that starts with these slices."""
        if max(numbers) >= len(self._places):
            self._places, self._sent = range(2 * max(numbers))[:: self._places.step], set()
            self._call.release(self.buffer)
            self.buffer = self._call.temporary(len(self._places) * self._slice_bytes)
        for number in set(numbers) - self._sent:
            self._call.memory.upload(self._view(number), np.asarray(slices[number]).tobytes())
            self._sent.add(number)
        return self._view(numbers[0])

    def _view(self, number: int) -> Buffer:
        return self.buffer.view(self._places[number] * self._slice_bytes)


def parts(k: int) -> Iterator[tuple[int, int]]:
    """Ranges of a sum's terms, each short enough never to leave int32."""
    return ((start, min(start + layers.LONGEST_SUM, k)) for start in range(0, k, layers.LONGEST_SUM))


def int8_product(call: Call, a: Matrix | np.ndarray, b: Matrix | np.ndarray) -> np.ndarray:
    """int32 if no sum of that length could leave it, and int64 otherwise."""
    (m, k), n = a.shape, b.shape[1]
    y, total = call.temporary(m * n * INT32.itemsize), None
    for start, stop in parts(k):
        x, w = on_device(call, _rows(a.T, start, stop).T), on_device(call, _rows(b, start, stop))
        call.run(_product(call, m, stop - start, n, 1), {"x": x, "w": w, "y": y})
        sums = call.memory.read("the sums", y, (m, n), INT32)
        total = sums if total is None else np.add(total, sums, dtype=np.int64)
        call.release(x)
        call.release(w)
    return np.asarray(total)


def int16_product(call: Call, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """int64, from two slices of each operand, or from one where its values fit a byte."""
    (m, k), n = a.shape, b.shape[1]
    total = np.zeros((m, n), np.int64)
    for start, stop in parts(k):
        x, w = a[:, start:stop], b[start:stop]
        (x_slices, x_offset), (w_slices, w_offset) = _bytes(x), _bytes(w)
        products = SliceProducts(call, m, stop - start, n, job_pairs=2)
        for level in range(3):
            for sums in products.level(level, x_slices, w_slices):
                total += np.left_shift(sums, 8 * (2 - level), dtype=np.int64)
        products.close()
        if x_offset or w_offset:
            total += x_offset * (w.sum(0, np.int64) - w_offset * len(w))
            total += w_offset * x.sum(1, np.int64, keepdims=True)
    return total


def _bytes(values: np.ndarray) -> tuple[list[Slice], int]:
    """Signed bytes and an offset, with values = 256 * high + low + offset."""
    # Two signed bytes reach from -32,896 to 32,639.
    offset = 128 * (int(values.max()) > 32639)
    low = values.astype(INT8) ^ INT8.type(-offset)
    high = ((values >> 8) + (low < 0) * (not offset)).astype(INT8)
    return [part if part.any() else None for part in (high, low)], offset


def _rows(matrix: Matrix | np.ndarray, start: int, stop: int) -> Matrix | np.ndarray:
    return matrix[start:stop] if isinstance(matrix, np.ndarray) else matrix.rows(start, stop)


def _product(call: Call, m: int, k: int, n: int, pairs: int) -> Executable:
    shape = (m, 1, k) if pairs == 1 else (pairs, m, k)
    return cached_schedule(layers.convolution(shape, n, Window((pairs, 1)), None, None), call.config)
