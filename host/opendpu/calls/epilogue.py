"""From the sums of a product or a convolution to its result."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..arguments import choice, per_channel, real, whole
from ..errors import InvalidError, NotSupportedError
from ..fixedpoint import to_scale
from ..graph import Requant
from ..memory import Buffer, Memory
from . import elements
from .elements import FUNCTIONS, INT8, INT16, INT32, INT64, OPERAND_TYPES, Function

Activation = Function | Literal["leaky_relu"] | None
SUM_TYPES = {INT8: INT32, INT16: INT64}
# `to_scale` refuses factors from here on.
LARGEST_SCALE = 2.0**29


class Epilogue:
    """`activation(alpha * sums + beta * C + bias)`, as `dtype`, for operands of type `operands`."""

    def __init__(
        self,
        memory: Memory,
        operands: np.dtype,
        channels: int,
        *,
        out_dtype: DTypeLike | None = None,
        alpha: float = 1,
        beta: float = 0,
        bias: Buffer | ArrayLike | None = None,
        activation: Activation = None,
        slope: ArrayLike | None = None,
        scale: ArrayLike | None = None,
        zero_point: int = 0,
    ) -> None:
        self._operands, self._alpha, self.beta = operands, real("alpha", alpha), real("beta", beta)
        # A float would round whole numbers above 2**53.
        self._whole_factors = int(alpha), int(beta)
        self._activation = choice("activation", activation, (None, *FUNCTIONS, "leaky_relu"))
        if (activation == "leaky_relu") != (slope is not None):
            raise InvalidError("activation='leaky_relu' and slope go together; give both or neither")
        self._slope = None if slope is None else per_channel("slope", slope, channels).astype(np.float64)
        self._scale = None if scale is None else per_channel("scale", scale, channels).astype(np.float64)
        if self._scale is not None and not np.all((self._scale > 0) & (self._scale < np.inf)):
            raise InvalidError(f"scale is {scale!r}; it must be finite and above zero")
        if self._slope is not None and not np.isfinite(self._slope).all():
            raise InvalidError(f"slope is {slope!r}; it must be finite")

        sums = SUM_TYPES.get(operands, operands)
        self.dtype = self._result_type(out_dtype, sums if scale is None else operands)
        self._exact = self.dtype.kind == "i" and scale is None
        if scale is None and whole("zero_point", zero_point, -(1 << 31)):
            raise InvalidError("zero_point applies to a scaled integer result; give a scale as well")
        most = (1 << 8 * self.dtype.itemsize - 1) - 1
        self._zero_point = whole("zero_point", zero_point, -most - 1, most)
        if self._exact and activation not in (None, "relu"):
            raise InvalidError(f"{activation!r} gives fractions; give a scale, or out_dtype='float32'")

        if isinstance(bias, Buffer):
            wanted = self.dtype if scale is None else sums
            elements.check_filling(memory, "bias", bias, wanted, "convert it, or give it as an array")
            bias = memory.read("bias", bias, (channels,), wanted)
        self._biased = bias is not None
        self.bias = per_channel("bias", bias if self._biased else 0, channels, integers=self._exact)
        if self.dtype.kind == "i" and not np.isfinite(self.bias).all():
            raise InvalidError("bias is not finite, and the result is an integer")

    @property
    def on_device(self) -> bool:
        """Whether the output stage can do it all, with `bias` and `requant()`."""
        if self._operands != INT8 or self.beta or self.bias.dtype.kind == "f":
            return False
        if self._scale is None:
            return self.dtype == INT32 and self._alpha == 1 and self._activation is None
        # The stage adds the bias before it scales, so alpha can join the scale only without one.
        scalable = self._alpha == 1 or (self._alpha > 0 and not self._biased)
        steepest = 1.0 if self._slope is None else max(float(np.abs(self._slope).max()), 1.0)
        scalable &= float(self._scale.max()) * self._alpha * steepest < LARGEST_SCALE
        return self.dtype == INT8 and scalable and self._activation not in ("sigmoid", "tanh")

    @property
    def by_channel(self) -> bool:
        """Whether columns are treated differently, so that rows cannot stand in for them."""
        terms = (self.bias, self._scale, self._slope)
        return any(term is not None and (term != term[0]).any() for term in terms)

    def requant(self, channels: int) -> Requant | None:
        if self._scale is None:
            return None
        scale = np.resize(self._scale * self._alpha, channels)
        return Requant(
            to_scale(scale),
            self._zero_point,
            minimum=self._zero_point if self._activation == "relu" else -128,
            negative_scale=None
            if self._slope is None
            else to_scale(scale * np.resize(self._slope, channels)),
        )

    @np.errstate(all="ignore")
    def finish(self, sums: np.ndarray, previous: np.ndarray | None = None) -> np.ndarray:
        """On the host. `previous` is C, needed unless beta is 0. `sums` may be overwritten."""
        if self._exact and self._alpha.is_integer() and self.beta.is_integer():
            return self._fitted(self._whole_sums(sums, previous))
        values = sums.astype(np.float64, copy=False)
        if self._alpha != 1:
            values *= self._alpha
        if previous is not None:
            factor = self.beta if self._scale is None else self.beta / self._scale
            values += np.subtract(previous, self._zero_point, dtype=np.float64) * factor
        if self._biased:
            values += self.bias
        if self._slope is not None:
            values = np.where(values < 0, values * self._slope, values)
        elif self._activation:
            values = FUNCTIONS[self._activation](values)
        if self._exact:
            return self._fitted(elements.rounded(values))
        scaled = values if self._scale is None else values * self._scale
        return elements.stored(scaled, self.dtype, self._zero_point)

    def _result_type(self, asked: DTypeLike | None, default: np.dtype) -> np.dtype:
        allowed = (*OPERAND_TYPES, INT32, INT64)
        dtype = default if asked is None else elements.element_type("out_dtype", asked, allowed)
        if self._operands.kind == "f" and dtype.kind != "f":
            raise NotSupportedError(f"out_dtype is {dtype}; {self._operands} operands give floats only")
        if self._scale is not None and (dtype.kind == "f" or dtype == INT64):
            raise InvalidError(f"scale applies to a result of int8, int16 or int32, and this one is {dtype}")
        return dtype

    def _whole_sums(self, sums: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
        alpha, beta = self._whole_factors
        terms = [(alpha, sums)]
        terms += [(1, self.bias)] if self._biased else []
        terms += [] if previous is None else [(beta, previous)]
        if len(terms) > 1 or self._alpha != 1:
            reach = sum(abs(factor) * max(largest(term), 1) for factor, term in terms)
            # Python's own integers are slow, and needed only at the very edge of int64.
            wide = INT64 if reach < 1 << 63 else object
            sums = np.asarray(sum(factor * term.astype(wide) for factor, term in terms))
        return np.maximum(sums, 0) if self._activation else sums

    def _fitted(self, values: np.ndarray) -> np.ndarray:
        limits = np.iinfo(self.dtype)
        if (
            values.dtype != self.dtype
            and not limits.min <= int(values.min()) <= int(values.max()) <= limits.max
        ):
            raise InvalidError(
                f"a sum reaches {largest(values):,} in magnitude, which overflows {self.dtype}; "
                "give a wider out_dtype, or a scale"
            )
        return values.astype(self.dtype, copy=False)


def largest(values: np.ndarray) -> int:
    return max(int(values.max()), -int(values.min()))
