"""Constants in the order that the engines read them."""

import numpy as np

from opendpu_hdl.config import Config
from opendpu_hdl.isa import BIAS_PLANES, MAX_LEFT_SHIFT, SCALE_PLANES

from ..graph import Conv, Requant


def plane_count(requant: Requant | None) -> int:
    return BIAS_PLANES + (0 if requant is None else SCALE_PLANES * (1 + (requant.negative_scale is not None)))


def planes(bias: np.ndarray, requant: Requant | None, channels: np.ndarray) -> np.ndarray:
    """int8 (planes, len(channels)). `bias` has an entry for each of `channels`, and wraps at 32 bits."""
    parts = [_bytes(bias)]
    for scale in filter(None, (requant.scale, requant.negative_scale) if requant else ()):
        # A larger left shift moves into the multiplier. Where that overflows, every result saturates anyway.
        shift = np.minimum(scale.shift[channels], MAX_LEFT_SHIFT)
        multiplier = scale.multiplier[channels].astype(np.int64) << scale.shift[channels] - shift
        parts += [_bytes(multiplier.clip(1 - 2**31, 2**31 - 1)), (MAX_LEFT_SHIFT - shift)[None]]
    return np.concatenate(parts)


def plane_matrix(op: Conv) -> bytes:
    """All that the image holds of a convolution whose weights come at run time."""
    return planes(op.bias, op.requant, np.arange(len(op.bias))).tobytes()


def grouped(rows: np.ndarray, lanes: int, word_bytes: int) -> np.ndarray:
    """Cut (rows, channels) into (groups, rows, word_bytes), with `lanes` channels to a group."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % lanes)))
    groups = padded.reshape(len(rows), -1, lanes).swapaxes(0, 1)
    return np.pad(groups, ((0, 0), (0, 0), (0, word_bytes - lanes)))


def tables(entries: np.ndarray, config: Config) -> bytes:
    """Tables (count, 256), indexed from -128, as beats that each repeat one entry, indexed by the byte."""
    by_byte = np.roll(entries, 128, axis=1).astype("<i4")
    return np.repeat(by_byte, config.beat_bytes // 4).tobytes()


def _bytes(values: np.ndarray) -> np.ndarray:
    return values.astype("<i4").view(np.int8).reshape(-1, 4).T
