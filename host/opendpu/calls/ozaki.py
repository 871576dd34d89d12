"""Products of float matrices from exact products of int8 slices: the Ozaki scheme.

Each row of A and each column of B is scaled by a power of two and written in signed base-256 digits. A
matrix of digits is a slice. Level l, the products of slices i and l - i, weighs 256**-l. Levels are added
until, for every entry, a bound on all that is left out is small beside a lower bound on |A| @ |B|.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from .call import Call
from .elements import INT8
from .slice_products import Slice, SliceProducts, parts

ROUNDOFF = 2.0**-24
# Rounding down after adding this leaves a rest whose next digit is again from -128 to 127.
DIGIT_OFFSET = 128 / 255
# The first digit would reach 128 from 128 - DIGIT_OFFSET on.
LARGEST_SCALED = 127.25
# Elements to a step of the slicing, so that its temporaries stay in the processor's cache.
BLOCK = 1 << 15
# A further level costs several passes for all entries. So the host sums the last few in doubt itself:
# at most one in this many, and never more work than cutting one slice of each operand.
HOST_SHARE = 64


def tolerance(terms: np.ndarray) -> np.ndarray:
    """What may be left out of a sum with so many terms other than zero, as a share of |A| @ |B|.

    The promise is (k + 3) roundoffs, of which rounding the result takes one. A long float32 sum stays far
    below that, as its errors partly cancel, and the root keeps this one as close. With less than half a
    roundoff for a lone term, a product that float32 can hold comes out exactly.
    """
    return np.minimum(0.49 * terms, 4 * np.sqrt(terms)) * ROUNDOFF


class Slices:
    """The digits of a matrix whose rows each have a scale: row = 2**exponent * sum(digits[i] * 256**-i).

    `digit_norms[i]` and `rest_norms[i]` are, by row, the 2-norms of slice i and of all from it on.
    """

    def __init__(self, values: np.ndarray, exponents: np.ndarray) -> None:
        self.exponents = exponents
        self._rest = np.multiply(values, np.ldexp(1.0, -exponents)[:, None], dtype=np.float64)
        self.magnitudes = np.abs(self._rest.astype(INT8))  # rounded down
        self.digits: list[Slice] = []
        self.digit_norms: list[np.ndarray] = []
        self.rest_norms = [np.sqrt(_squares(self._rest))]

    def cut(self) -> None:
        digits, squares = np.zeros_like(self._rest, INT8), np.zeros((2, len(self._rest)))
        for rows, columns in _blocks(self._rest) if self.rest_norms[-1].any() else ():
            rest = self._rest[rows, columns]
            digit = rest + DIGIT_OFFSET
            digits[rows, columns] = np.floor(digit, out=digit)
            rest -= digit
            rest *= 256
            squares[:, rows] += _squares(digit), _squares(rest)
        self.digits.append(digits if squares[0].any() else None)
        self.digit_norms.append(np.sqrt(squares[0]))
        self.rest_norms.append(np.sqrt(squares[1]))


@np.errstate(all="ignore")
def float_product(call: Call, a: np.ndarray, b: np.ndarray, slices: int | None) -> np.ndarray:
    """a @ b in float64: to within `tolerance`, or from the first `slices` levels."""
    a, b = a.astype(np.float32, copy=False), b.astype(np.float32, copy=False)
    finite_a, finite_b = np.isfinite(a), np.isfinite(b)
    rows, columns = ~finite_a.all(1), ~finite_b.all(0)
    x = np.where(rows[:, None], 0, a) if rows.any() else a
    w = np.where(columns, 0, b) if columns.any() else b
    first, *others = (_finite_product(call, x[:, i:j], w[i:j].T, slices) for i, j in parts(len(b)))
    total = sum(others, first)
    if rows.any() or columns.any():
        # Every entry of such a row or column is NaN or infinite, whatever its finite terms add up to.
        terms = ~(finite_a.all(0) & finite_b.all(1))
        x, w = a[:, terms].astype(np.float64), b[terms].astype(np.float64)
        total[rows], total[:, columns] = x[rows] @ w, x @ w[:, columns]
    return total


def _finite_product(call: Call, a: np.ndarray, bt: np.ndarray, slices: int | None) -> np.ndarray:
    (m, k), n = a.shape, len(bt)
    x, w = _sliced(a, bt)
    products, total = SliceProducts(call, m, k, n), np.zeros((m, n))
    judge, doubtful = _Judge(products, x, w, a, bt), None
    for level in itertools.count():
        x.cut()
        w.cut()
        for sums in products.level(level, x.digits, [None if each is None else each.T for each in w.digits]):
            total += sums * 256.0**-level
        left, right = _left_out(x, w)
        if level + 1 == slices or not (left.any(0) & right.any(1)).any():
            break
        if slices is None and (doubtful := judge.doubtful(total, left, right)) is not None:
            break
    products.close()
    total *= np.ldexp(1.0, x.exponents)[:, None]
    total *= np.ldexp(1.0, w.exponents)
    if doubtful is not None:
        rows, columns = np.divmod(doubtful, n)
        total[rows, columns] = np.einsum("ek,ek->e", a[rows], bt[columns], dtype=np.float64)
    return total


class _Judge:
    """Says when the levels so far are enough. Each of its two passes on the device is made only if needed."""

    def __init__(self, products: SliceProducts, x: Slices, w: Slices, a: np.ndarray, bt: np.ndarray) -> None:
        self._products, self._x, self._w = products, x, w
        self._few = min(len(a) * len(bt) // HOST_SHARE, len(a) + len(bt))
        self._patterns = (a != 0).view(INT8), (bt != 0).view(INT8)
        self._tolerances = [tolerance(np.maximum(each.sum(1, np.int32), 1)) for each in self._patterns]
        self._magnitudes: np.ndarray | None = None
        self._has_terms: np.ndarray | None = None

    def doubtful(self, total: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray | None:
        """The flat indices of the entries that may still be too far off, or None if they are many."""
        x, w, (by_row, by_column) = self._x, self._w, self._tolerances
        # |A| @ |B| is at most the product of the norms, so this spares the early levels a look at each entry.
        if left.sum(0) @ right.sum(1) > (by_row @ x.rest_norms[0]) * w.rest_norms[0].sum():
            return None
        # |A| @ |B| is at least the exact entry's magnitude, which is at least the total's less the error.
        needed = np.maximum.outer(1 + 1 / by_row, 1 + 1 / by_column)
        needed *= left @ right
        doubt = np.abs(total) < needed
        if self._has_terms is not None:
            doubt &= self._has_terms
        if self._many(doubt):
            if self._magnitudes is None:
                self._magnitudes = self._products.product(x.magnitudes, w.magnitudes.T)
            doubt &= self._magnitudes < needed
        # Only the last level would show that an entry has no terms at all, as in triangular matrices.
        a, bt = self._patterns
        if self._has_terms is None and not (a.all() or bt.all()) and self._many(doubt & (total == 0)):
            self._has_terms = self._products.product(a, bt.T) > 0
            doubt &= self._has_terms
        return None if self._many(doubt) else np.flatnonzero(doubt)

    def _many(self, entries: np.ndarray) -> bool:
        return int(np.count_nonzero(entries)) > self._few


def _left_out(x: Slices, w: Slices) -> tuple[np.ndarray, np.ndarray]:
    """Two thin matrices whose product bounds the error of the levels so far, by Cauchy and Schwarz.

    With l levels, slice i of A has not met B's slices from l - i on, and A's from l on have met none.
    """
    left = np.array([*x.digit_norms, x.rest_norms[-1]]).T
    return left, np.array(w.rest_norms[::-1]) * 256.0 ** -len(x.digits)


def _sliced(a: np.ndarray, bt: np.ndarray) -> tuple[Slices, Slices]:
    (x_exponents, x_peaks), (w_exponents, w_peaks) = _scales(a), _scales(bt)
    # Where the large columns of A meet the small rows of B, all that matters lies in late slices. A power
    # of two moved from one to the other changes no product, and brings it to the front.
    if (x_peaks * w_peaks).max() < 64 * 64 / 4:
        shifts = (np.frexp(w_peaks)[1] - np.frexp(x_peaks)[1]) // 2
        used = (x_peaks > 0) & (w_peaks > 0)
        a, bt = a * np.ldexp(used * 1.0, shifts), bt * np.ldexp(used * 1.0, -shifts)
        x_exponents, w_exponents = _scales(a)[0], _scales(bt)[0]
    return Slices(a, x_exponents), Slices(bt, w_exponents)


def _scales(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The exponent of each row, and the largest magnitude of each column once the rows are scaled."""
    magnitudes = np.abs(values)
    exponents = np.frexp(magnitudes.max(1).astype(np.float64) / LARGEST_SCALED)[1]
    factors, peaks = np.ldexp(1.0, -exponents)[:, None], np.zeros(values.shape[1])
    for rows, columns in _blocks(values):
        peaks[columns] = np.maximum(peaks[columns], (magnitudes[rows, columns] * factors[rows]).max(0))
    return exponents, peaks


def _blocks(matrix: np.ndarray) -> Iterator[tuple[slice, slice]]:
    """Runs of whole rows, or of whole columns if those are what lies together."""
    axis = int(matrix.strides[0] < matrix.strides[1])
    step, whole = max(BLOCK // matrix.shape[1 - axis], 1), slice(None)
    for start in range(0, matrix.shape[axis], step):
        yield (whole, slice(start, start + step)) if axis else (slice(start, start + step), whole)


def _squares(matrix: np.ndarray) -> np.ndarray:
    return np.einsum("rk,rk->r", matrix, matrix)
