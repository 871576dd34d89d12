"""TFLite's fixed-point arithmetic, which every requantization in a graph follows."""

import numpy as np
from numpy.typing import ArrayLike

from .errors import InvalidError
from .graph import Requant, Scale


def to_scale(real: ArrayLike, channels: int | None = None) -> Scale:
    """The nearest Q31 multipliers and shifts. With `channels`, one value serves that many."""
    values = np.atleast_1d(np.asarray(real, np.float64))
    if channels is not None:
        values = np.broadcast_to(values, (channels,))
    if not np.all(np.abs(values) < 2.0**29):
        raise InvalidError(f"a scale is {np.abs(values).max()}; it must be finite and below 2**29")
    fraction, shift = np.frexp(np.abs(values))
    multiplier = np.floor(fraction * 2.0**31 + 0.5).astype(np.int64)
    carried = multiplier == 1 << 31
    multiplier, shift = multiplier >> carried, shift + carried
    kept = shift >= -31
    return Scale((np.sign(values) * multiplier * kept).astype(np.int32), (shift * kept).astype(np.int8))


def divided(scale: Scale, count: int) -> Scale:
    """As TFLite's mean has it: the division truncates the multiplier, which is not normalized again."""
    shift = min(count.bit_length() - 1, 31 + int(scale.shift[0]))
    multiplier = (scale.multiplier.astype(np.int64) << shift) // count
    return Scale(multiplier.astype(np.int32), scale.shift - np.int8(shift))


def rescale(values: ArrayLike, scale: Scale) -> np.ndarray:
    """Scale int32 values along their last axis, giving int64.

    First the high half of the product is rounded, ties upward; then the right shift, ties away
    from zero. A left shift does not overflow.
    """
    shift = scale.shift.astype(np.int64)
    high_bits, right = 31 - np.maximum(shift, 0), np.maximum(-shift, 0)
    high = (np.asarray(values, np.int64) * scale.multiplier + (1 << high_bits - 1)) >> high_bits
    return np.sign(high) * ((np.abs(high) + (1 << right >> 1)) >> right)


def requantize(sums: np.ndarray, requant: Requant) -> np.ndarray:
    scaled = rescale(sums, requant.scale)
    if requant.negative_scale is not None:
        scaled = np.where(sums < 0, rescale(sums, requant.negative_scale), scaled)
    return np.clip(scaled + requant.zero_point, requant.minimum, requant.maximum).astype(np.int8)
