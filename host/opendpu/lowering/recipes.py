"""TFLite's integer recipes, as its micro interpreter computes them.

Where a scale is worked out in float32 here, it is there too: the last bit of a multiplier can move a
result by one step.
"""

import math

import numpy as np

from ..fixedpoint import divided, requantize, rescale, to_scale
from ..frontend.network import Quantization
from ..graph import Requant, Scale
from ..steps import Quantize

LEVELS = np.arange(-128, 128)
ADD_SHIFT = 20
LONGEST_MOVED_SHIFT = 11
Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)


def clamp(output: Quantization, bounds: Bounds) -> tuple[int, int]:
    """The levels of an activation's real bounds."""
    low, high = Quantize(output.scale, output.zero_point, ties_away=True)(np.array(bounds))
    return int(low), int(high)


def requant(
    scale: Scale, output: Quantization, bounds: Bounds = UNBOUNDED, negative: Scale | None = None
) -> Requant:
    return Requant(scale, output.zero_point, *clamp(output, bounds), negative)


def rounding_once(real: np.ndarray) -> Scale:
    """As ONNX defines a quantized layer. TFLite's second rounding moves one result in 2**(1 - shift).

    A short shift goes into the multiplier instead, which has bits to spare for it.
    """
    scale = to_scale(real)
    moved = np.where(scale.shift >= -LONGEST_MOVED_SHIFT, np.minimum(scale.shift, 0), 0).astype(np.int8)
    return Scale(np.rint(np.ldexp(scale.multiplier, moved)).astype(np.int32), scale.shift - moved)


def add(a: Quantization, b: Quantization, output: Quantization, channels: int) -> tuple[np.ndarray, Scale]:
    """The tables that bring both operands to one scale, and the scale from there to the output."""
    common = 2 * max(a.scale, b.scale)
    tables = [
        rescale((LEVELS - each.zero_point) << ADD_SHIFT, to_scale(each.scale / common)) for each in (a, b)
    ]
    return np.array(tables, np.int32), to_scale(common / (2**ADD_SHIFT * output.scale), channels)


def mean(source: Quantization, output: Quantization, count: int, channels: int) -> Scale:
    return divided(to_scale(source.scale / output.scale, channels), count)


def conversion_table(source: Quantization, output: Quantization) -> np.ndarray:
    return requantize(LEVELS - source.zero_point, requant(to_scale(source.scale / output.scale), output))


def relu_table(source: Quantization, output: Quantization, bounds: Bounds) -> np.ndarray:
    scale = to_scale(np.float32(source.scale) / np.float32(output.scale))
    return requantize(LEVELS - source.zero_point, requant(scale, output, bounds))


def leaky_relu_table(source: Quantization, output: Quantization, slope: float) -> np.ndarray:
    before, after = np.float32(source.scale), np.float32(output.scale)
    scaling = requant(to_scale(before / after), output, negative=to_scale(before * np.float32(slope) / after))
    return requantize(LEVELS - source.zero_point, scaling)
