"""The distribution of a tensor's values, and the scale that suits it."""

import numpy as np

from ..frontend.network import Quantization

STEPS = 255
# Values are counted by the top 16 bits of their float32 form. Those bins are under 1% wide at any
# magnitude, so one pass is enough and no range need be known beforehand.
BIN_SHIFT = 16
BINS = 1 << BIN_SHIFT
BIN_CENTRES = ((np.arange(BINS, dtype=np.uint32) << BIN_SHIFT) | (BINS // 2)).view(np.float32)
WIDER = np.geomspace(2, 1, 13)
NARROWER = np.geomspace(1, 1 / 16, 49)[1:]
# Rounding errors average out in later layers. Clipping takes away the strongest features, all with one sign.
# So an error from clipping counts for this many from rounding. No one weight suits every network.
WIDE, TIGHT = 20, 2
TAIL_FRAMES = 6


def spanning(low: float, high: float) -> Quantization:
    """The finest scale that covers an interval and has a level for zero, which padding needs."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = float(np.float32((high - low) / STEPS))
    if scale < np.finfo(np.float32).tiny:
        return Quantization(1.0, 0)
    return Quantization(scale, round(-low / scale) - 128)


class Histogram:
    def __init__(self) -> None:
        # Only the bins in use: all of them would take half a megabyte for each of a network's tensors.
        self._used, self._counts = np.zeros(0, np.intp), np.zeros(0, np.int64)
        # The farthest that any frames reach below zero and above it, farthest first.
        self._peaks = np.zeros((2, 0))

    @property
    def seen(self) -> tuple[float, float]:
        return -float(self._peaks[0, 0]), float(self._peaks[1, 0])

    def add(self, values: np.ndarray) -> None:
        peaks = np.maximum([[-values.min()], [values.max()]], 0)
        self._peaks = -np.sort(-np.hstack([self._peaks, peaks]))[:, :TAIL_FRAMES]
        counts = np.bincount(values.ravel().view(np.uint32) >> BIN_SHIFT, minlength=BINS)
        counts[self._used] += self._counts
        self._used = np.flatnonzero(counts > 0)
        self._counts = counts[self._used]

    def least_error(self, clipping_weight: float = WIDE, may_clip: bool = True) -> Quantization:
        """The range with the least squared error, from rounding inside it and clipping outside."""
        used, counts = self._used, self._counts
        values = BIN_CENTRES[used].astype(np.float64).clip(*self.seen)
        factors = np.concatenate([WIDER, NARROWER]) if may_clip else WIDER
        below, above = self._peaks[:, :1] * factors
        clipped_below = _clipping(-values, counts, self._peaks[0], below)
        clipped_above = _clipping(values, counts, self._peaks[1], above)
        inexact = counts[used % (BINS // 2) != 0].sum()  # zeros have a level of their own
        # mypy's time grows exponentially with the depth of an expression of arrays.
        steps = (below[:, None] + above) / STEPS
        squares = steps**2
        rounding = inexact * squares / 12
        clipped = clipped_below[:, None] + clipped_above
        errors = rounding + clipping_weight * clipped
        low, high = np.unravel_index(errors.argmin(), errors.shape)
        return spanning(-float(below[low]), float(above[high]))


def _clipping(values: np.ndarray, counts: np.ndarray, peaks: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The squared error at each end: of the values seen, and of one still to come beyond them all.

    That one lies in an exponential tail, whose length shows in how far the frames' peaks are apart.
    """
    excess = np.maximum(values - ends[:, None], 0)
    seen = excess**2 @ counts
    if len(peaks) < 2 or not (tail := np.mean(peaks[:-1] - peaks[-1])):
        return seen
    short, spare = np.maximum(peaks[0] - ends, 0), np.maximum(ends - peaks[0], 0)
    return seen + (short + tail) ** 2 * np.exp(-spare / tail) + tail**2 * np.exp(-spare / tail)
