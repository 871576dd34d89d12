"""What the CPU does to a tensor on its way to or from the device, in NumPy alone.

Programs store these classes field by field, so a field's name and meaning are part of the file format.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .arguments import FLOAT32_MAX
from .errors import InvalidError
from .limits import TENSOR_AXES

FLOATS = ("float16", "float32", "float64")


class Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: str

    @classmethod
    def of(cls, x: np.ndarray) -> Form:
        return cls(x.shape, x.dtype.name)

    def __str__(self) -> str:
        return f"{self.dtype} {self.shape}"


@dataclass(frozen=True, eq=False)
class Step:
    def __call__(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def form(self, x: Form) -> Form | None:
        """That of its result, or None if it cannot take such a tensor."""
        return None


@dataclass(frozen=True, eq=False)
class Transpose(Step):
    axes: tuple[int, ...]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.axes)

    def form(self, x: Form) -> Form | None:
        fits = sorted(self.axes) == list(range(len(x.shape)))
        return Form(tuple(x.shape[axis] for axis in self.axes), x.dtype) if fits else None


@dataclass(frozen=True, eq=False)
class Reshape(Step):
    shape: tuple[int, ...]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.shape)

    def form(self, x: Form) -> Form | None:
        sound = len(self.shape) <= TENSOR_AXES and min(self.shape, default=0) >= 0
        return Form(self.shape, x.dtype) if sound and math.prod(self.shape) == math.prod(x.shape) else None


@dataclass(frozen=True, eq=False)
class Quantize(Step):
    """float32 to int8. ONNX rounds ties to even, TFLite away from zero."""

    scale: float
    zero_point: int
    ties_away: bool = False

    def __call__(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            levels = np.asarray(x, np.float32) / np.float32(self.scale)
        if self.ties_away:
            levels = np.trunc(levels + np.copysign(0.5, levels, dtype=np.float64))
        return np.clip(np.rint(levels) + self.zero_point, -128, 127).astype(np.int8)

    def form(self, x: Form) -> Form | None:
        return (
            Form(x.shape, "int8") if 0 < self.scale <= FLOAT32_MAX and abs(self.zero_point) <= 128 else None
        )


@dataclass(frozen=True, eq=False)
class Dequantize(Step):
    """Integers to float32. `scale` has one value, or one for each entry of the last axis."""

    scale: np.ndarray
    zero_point: int

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return (x.astype(np.float32) - self.zero_point) * self.scale.astype(np.float32)

    def form(self, x: Form) -> Form | None:
        sizes, shape = self.scale.shape, (1,) * (self.scale.ndim - len(x.shape)) + x.shape
        fits = all(own in (1, size) for own, size in zip(sizes[::-1], shape[::-1], strict=False))
        return Form(shape, "float32") if fits else None


@dataclass(frozen=True, eq=False)
class FlipSign(Step):
    """uint8 to int8 by subtracting 128, or int8 to uint8 by adding it."""

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return (x.view(np.uint8) ^ 0x80).view(np.int8 if x.dtype == np.uint8 else np.uint8)

    def form(self, x: Form) -> Form | None:
        flipped = {"int8": "uint8", "uint8": "int8"}.get(x.dtype)
        return Form(x.shape, flipped) if flipped else None


@dataclass(frozen=True, eq=False)
class Softmax(Step):
    axis: int

    def __call__(self, x: np.ndarray) -> np.ndarray:
        powers = np.exp(x - x.max(self.axis, keepdims=True))
        return powers / powers.sum(self.axis, keepdims=True)

    def form(self, x: Form) -> Form | None:
        fits = -len(x.shape) <= self.axis < len(x.shape) and x.shape[self.axis] and x.dtype in FLOATS
        return x if fits else None


def form_after(steps: Iterable[Step], x: Form) -> Form:
    for step in steps:
        if (result := step.form(x)) is None:
            raise InvalidError(f"a step {type(step).__name__} does not fit its tensor, which is {x}")
        x = result
    return x


def apply(steps: Iterable[Step], x: np.ndarray) -> np.ndarray:
    for step in steps:
        x = step(x)
    return x
