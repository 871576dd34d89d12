"""The types of elements, the activation functions, and rounding a result to its type."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from ..arguments import typed_array
from ..errors import InvalidError, NotSupportedError
from ..memory import Buffer, Memory

INT8, INT16, INT32, INT64, FLOAT16, FLOAT32 = map(np.dtype, ("i1", "i2", "i4", "i8", "f2", "f4"))
OPERAND_TYPES = (INT8, INT16, FLOAT16, FLOAT32)

Function = Literal["relu", "sigmoid", "tanh"]
FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
}
# The gradient at a function's input, from its output y and the gradient there.
GRADIENTS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "relu": lambda y, dy: np.where(y <= 0, 0, dy),
    "sigmoid": lambda y, dy: y * (1 - y) * dy,
    "tanh": lambda y, dy: (1 - y * y) * dy,
}


def element_type(name: str, value: DTypeLike, allowed: tuple[np.dtype, ...] | None) -> np.dtype:
    """One of the `allowed` types, or without a list any type of number."""
    try:
        dtype = np.dtype(value)
    except TypeError, ValueError, SyntaxError:
        dtype = None
    if value is None or dtype is None or dtype.kind not in "biufc":
        raise InvalidError(f"{name} is {value!r}; it must be a type of number, such as 'float32'")
    if allowed and dtype not in allowed:
        raise NotSupportedError(f"{name} is {dtype}; it must be one of {', '.join(map(str, allowed))}")
    return dtype


def operand_type(
    memory: Memory,
    dtype: DTypeLike | None,
    operands: Mapping[str, Any],
    allowed: tuple[np.dtype, ...] = OPERAND_TYPES,
) -> np.dtype:
    """The one type of all operands: `dtype`, or that of an array among them, or int8."""
    arrays = {name: value for name, value in operands.items() if not isinstance(value, Buffer)}
    if dtype is not None:
        found = element_type("dtype", dtype, allowed)
    elif arrays:
        name, first = next(iter(arrays.items()))
        found = typed_array(name, first, *allowed).dtype
    else:
        found = INT8
    for name, value in operands.items():
        if name in arrays:
            typed_array(name, value, found)
        elif dtype is None:
            check_filling(memory, name, value, found, "give dtype")
    return found


def check_filling(memory: Memory, name: str, buffer: Buffer, dtype: np.dtype, remedy: str) -> None:
    """Refuses a buffer that is known to hold elements of another size or sort."""
    held = memory.noted_type(buffer)
    if held is not None and (held.itemsize, held.kind in "iu") != (dtype.itemsize, dtype.kind == "i"):
        raise InvalidError(f"{name} was filled with {held}, but would be read as {dtype}; {remedy}")


def rounded(values: np.ndarray) -> np.ndarray:
    """To the nearest whole number, ties away from zero as on the device."""
    return np.trunc(values + np.copysign(np.nextafter(0.5, 0), values))


def stored(values: np.ndarray, dtype: np.dtype, zero_point: int = 0) -> np.ndarray:
    """Floats round as IEEE 754 says. Integers, of up to 32 bits, round and saturate."""
    if dtype.kind == "f":
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    return (rounded(values) + zero_point).clip(limits.min, limits.max).astype(dtype)
