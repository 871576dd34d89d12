"""Convolution and pooling of NHWC arrays whose elements are wider than the device's."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..graph import Window
from .call import Call
from .elements import stored
from .gemm import product

# Elements of the patches and their sums that make one product. Slices and sums take 4 to 5 bytes of each.
BAND = 1 << 21


def convolve(
    call: Call, x: np.ndarray, filters: np.ndarray, window: Window, slices: int | None
) -> np.ndarray:
    """The sums, as products of patches. Each patch is a row, and so has a scale of its own."""
    patches = _patches(x, window)
    frames, height, width = patches.shape[:3]
    weights = filters.reshape(-1, filters.shape[3])
    rows = max(BAND // (width * sum(weights.shape)), 1)
    bands = []
    for start in range(0, frames * height, rows):
        band = patches[np.divmod(np.arange(start, min(start + rows, frames * height)), height)]
        bands.append(product(call, band.reshape(-1, len(weights)), weights, slices))
    return np.concatenate(bands).reshape(frames, height, width, -1)


@np.errstate(all="ignore")
def convolve_depthwise(x: np.ndarray, filters: np.ndarray, window: Window) -> np.ndarray:
    wide = np.float64 if x.dtype.kind == "f" else np.int64
    return np.einsum("fhwijc,ijc->fhwc", _patches(x.astype(wide), window), filters.astype(wide))


@np.errstate(all="ignore")
def pool(x: np.ndarray, mode: str, window: Window) -> np.ndarray:
    # NumPy has no arithmetic of its own in float16.
    values = x.astype(np.float32, copy=False) if x.dtype.kind == "f" else x
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    for axis in (0, 1):
        padding = [(0, 0)] * 4
        padding[axis + 1] = window.padding[axis], window.padding[axis + 2]
        if any(padding[axis + 1]):
            values = np.pad(values, padding, constant_values=lowest if mode == "max" else 0)
        cells = np.moveaxis(sliding_window_view(values, window.kernel[axis], axis + 1), -1, 0)
        cells = cells[(slice(None),) * (axis + 2) + (slice(None, None, window.stride[axis]),)]
        values = cells.max(0) if mode == "max" else cells.sum(0, np.float64)
    if mode == "max":
        return values.astype(x.dtype)
    rows, columns = (window.cells_inside(axis, x.shape[axis + 1]) for axis in (0, 1))
    return stored(values / np.outer(rows, columns)[..., None], x.dtype)


def _patches(x: np.ndarray, window: Window) -> np.ndarray:
    """A view (frames, rows, columns, kernel rows, kernel columns, channels)."""
    padded = np.pad(x, ((0, 0), window.padding[0::2], window.padding[1::2], (0, 0)))
    view = sliding_window_view(padded, (window.extent(0), window.extent(1)), (1, 2))
    (down, across), (rows, columns) = window.stride, window.dilation
    return np.moveaxis(view[:, ::down, ::across, :, ::rows, ::columns], 3, 5)
