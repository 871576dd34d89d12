"""Checks on the arguments of public calls, each giving the value in one form."""

from typing import Any

import numpy as np

from .errors import InvalidError

FLOAT32_MAX = float(np.finfo(np.float32).max)


def whole(name: str, value: Any, least: int, most: int | None = None) -> int:
    integral = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not integral or value < least or (most is not None and value > most):
        span = f"of {least} or more" if most is None else f"from {least} to {most}"
        raise InvalidError(f"{name} is {value!r}; it must be a whole number {span}")
    return int(value)


def wholes(name: str, values: Any, least: int, lengths: tuple[int, ...]) -> tuple[int, ...]:
    """A sequence of whole numbers that has one of `lengths`. A lone number counts as one entry."""
    entries = values if isinstance(values, tuple | list) or np.ndim(values) else [values]
    if len(entries) not in lengths:
        raise InvalidError(f"{name} is {values!r}; it must have {' or '.join(map(str, lengths))} entries")
    return tuple(whole(f"an entry of {name}", entry, least) for entry in entries)


def real(name: str, value: Any) -> float:
    number = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    if not number or not abs(value if isinstance(value, int) else float(value)) <= FLOAT32_MAX:
        raise InvalidError(f"{name} is {value!r}; it must be a finite number within the range of float32")
    return float(value)


def flag(name: str, value: Any) -> bool:
    return bool(choice(name, value, (False, True)))


def choice[T](name: str, value: T, options: tuple[Any, ...]) -> T:
    if isinstance(value, np.ndarray) or value not in options:
        raise InvalidError(f"{name} is {value!r}; it must be one of {', '.join(map(repr, options))}")
    return value


def per_channel(name: str, values: Any, channels: int, *, integers: bool = False) -> np.ndarray:
    """One number for each channel, from that many or from one."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise InvalidError(f"{name} is ragged; it must be one number or {channels}") from None
    if array.dtype.kind not in ("iu" if integers else "iuf"):
        raise InvalidError(
            f"{name} has type {array.dtype}; it must hold {'integers' if integers else 'numbers'}"
        )
    if array.shape not in ((), (channels,)):
        raise InvalidError(f"{name} has shape {array.shape}; it must be one number or {channels}")
    return np.broadcast_to(array, (channels,))


def typed_array(name: str, value: Any, *dtypes: str | np.dtype) -> np.ndarray:
    """The array itself. It is never converted, as a cast could wrap."""
    if not isinstance(value, np.ndarray) or value.dtype not in dtypes:
        found = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"
        raise InvalidError(f"{name} is {found}; it must be a NumPy array of {' or '.join(map(str, dtypes))}")
    return value
