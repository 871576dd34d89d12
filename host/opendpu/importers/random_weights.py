"""Seeded weights that keep a network's activations near a mean square of 1.

He's rule assumes one ReLU before each layer, and so explodes over a chain of residual sums. Here each
tensor carries an estimate of its mean and deviation, and a kernel is scaled for the tensor that it reads.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

import numpy as np

_NEGATIVE_SLOPES = {"Relu": 0.0, "Clip": 0.0, "LeakyRelu": 0.1, "Mish": 0.1, "PRelu": 0.25, "Elu": 0.5}
_LIMIT = 1e3


@dataclass(frozen=True)
class Moments:
    """A tensor's values, taken for normally distributed."""

    mean: float = 0.0
    deviation: float = 1.0

    @property
    def power(self) -> float:
        """The mean square."""
        return self.mean**2 + self.deviation**2

    def rectified(self, slope: float) -> Moments:
        unit, z = NormalDist(), self.mean / self.deviation
        mean = self.mean * unit.cdf(z) + self.deviation * unit.pdf(z)
        power = self.power * unit.cdf(z) + self.mean * self.deviation * unit.pdf(z)
        mean, power = mean + slope * (self.mean - mean), power + slope**2 * (self.power - power)
        return Moments(mean, math.sqrt(max(power - mean**2, 0)))


def moments_after(op: str, operands: Sequence[Moments]) -> Moments:
    """The estimate for an operator's result, from those of its operands that are not constants."""
    if op in ("Conv", "ConvTranspose", "Gemm", "Pow", "Div") or not operands:
        return Moments()
    x = result = operands[0]
    if op in _NEGATIVE_SLOPES:
        result = x.rectified(_NEGATIVE_SLOPES[op])
    elif op == "Add":
        result = Moments(
            sum(each.mean for each in operands), math.hypot(*(each.deviation for each in operands))
        )
    elif op == "Mul" and len(operands) > 1:
        result = Moments(0, math.sqrt(x.power * operands[1].power))
    elif op == "Concat":
        result = Moments(fmean(each.mean for each in operands), fmean(each.deviation for each in operands))
    elif op == "Sigmoid":
        result = Moments(0.5, 0.3)
    elif op == "MaxPool":
        # Neighbours are alike, so a window's maximum is not far above its mean.
        result = Moments(x.mean + x.deviation / 2, x.deviation)
    elif op == "MaxUnpool":
        result = Moments(0, math.sqrt(x.power) / 2)
    return Moments(min(result.mean, _LIMIT), min(max(result.deviation, 1 / _LIMIT), _LIMIT))


@dataclass(frozen=True)
class Weights:
    """An array that a layer needs, and the distribution to draw it from when there is no file."""

    shape: tuple[int, ...]
    mean: float
    deviation: float

    @classmethod
    def kernel(cls, shape: Sequence[int], fan_in: float, x: Moments) -> Weights:
        return cls(tuple(shape), 0.0, 1 / math.sqrt(fan_in * x.power))

    @classmethod
    def offsets(cls, *shape: int) -> Weights:
        return cls(shape, 0.0, 0.05)

    @classmethod
    def gains(cls, *shape: int, mean: float = 1.0) -> Weights:
        return cls(shape, mean, 0.05 * mean)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def draw(self, seed: int) -> np.ndarray:
        values = np.random.default_rng(seed).random(self.size, np.float32)
        width = self.deviation * math.sqrt(12)
        values *= width
        values += self.mean - width / 2
        return values
