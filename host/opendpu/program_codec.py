"""Dataclasses to JSON and back, with their arrays in a separate run of bytes.

Decoding is led by the type annotations, so a file can make nothing but the classes they name.
"""

import dataclasses
import functools
import math
import types
import typing
from typing import Any

import numpy as np

from . import limits

DTYPES = ("int8", "uint8", "int16", "int32", "int64", "float32", "float64")
ALIGNMENT_BYTES = 8


class MalformedError(ValueError):
    """The JSON does not describe what its place calls for."""


class UnknownError(ValueError):
    """The JSON names a class or a field that this release does not have."""


def encode(value: Any, data: bytearray) -> Any:
    """`value` as JSON's types. Arrays and bytes are appended to `data`."""
    match value:
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case tuple() | list():
            return [encode(item, data) for item in value]
        case dict():
            return {key: encode(item, data) for key, item in value.items()}
        case bytes():
            return encode(np.frombuffer(value, np.uint8), data)
        case np.ndarray() if value.dtype.name in DTYPES:
            data += bytes(-len(data) % ALIGNMENT_BYTES)
            offset = len(data)
            data += value.astype(value.dtype.newbyteorder("<")).tobytes()
            return {"dtype": value.dtype.name, "shape": list(value.shape), "offset": offset}
    fields = {field.name: encode(getattr(value, field.name), data) for field in dataclasses.fields(value)}
    return {"class": type(value).__name__, **fields}


class Decoder:
    """Makes values whose arrays are views of `data`. Together they are no larger than it."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._unclaimed = data, len(data)

    def decode(self, hint: Any, node: Any) -> Any:
        """The value of type `hint` that `node` describes."""
        if hint in (str, int, float, bool):
            return _scalar(hint, node)
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if origin is typing.Union:
            (kind,) = set(arguments) - {types.NoneType}
            return None if node is None and types.NoneType in arguments else self.decode(kind, node)
        if origin is tuple:
            hints = arguments[:1] * len(_expect(node, list)) if arguments[-1] is ... else arguments
            if len(hints) != len(_expect(node, list)):
                raise MalformedError(f"a list has {len(node)} entries in place of {len(hints)}")
            return tuple(map(self.decode, hints, node, strict=True))
        if origin is dict:
            return {_scalar(str, k): self.decode(arguments[1], v) for k, v in _expect(node, dict).items()}
        if hint is bytes:
            return self._array(node).tobytes()
        return self._array(node) if hint is np.ndarray else self._instance(hint, node)

    def _array(self, node: Any) -> np.ndarray:
        if _expect(node, dict).get("dtype") not in DTYPES:
            raise MalformedError(f"an array's type is not one of {', '.join(DTYPES)}")
        dtype = np.dtype(node["dtype"]).newbyteorder("<")
        shape, offset = self.decode(tuple[int, ...], node.get("shape")), _scalar(int, node.get("offset"))
        if len(shape) > limits.TENSOR_AXES:
            raise MalformedError(f"an array has {len(shape):,} axes")
        nbytes = math.prod(shape) * dtype.itemsize
        if min((offset, *shape)) < 0 or offset + nbytes > len(self._data):
            raise MalformedError(f"an array of shape {shape} lies outside the file")
        self._unclaimed -= nbytes
        if self._unclaimed < 0:
            raise MalformedError("its arrays overlap")
        if not nbytes:
            limits.check_shape("an empty array", shape)
        return np.frombuffer(self._data[offset : offset + nbytes], dtype).reshape(shape)

    def _instance(self, base: Any, node: Any) -> Any:
        fields = dict(_expect(node, dict))
        name = _expect(fields.pop("class", None), str)
        if (kind := _family(base).get(name)) is None:
            raise UnknownError(name)
        hints = _hints(kind)
        if unknown := sorted(fields.keys() - hints.keys()):
            raise UnknownError(f"{name}.{unknown[0]}")
        values = {key: self.decode(hints[key], item) for key, item in fields.items()}
        try:
            return kind(**values)
        except TypeError as error:
            raise MalformedError(str(error)) from error


def _expect(node: Any, *kinds: type) -> Any:
    if type(node) not in kinds:
        raise MalformedError(f"it has {type(node).__name__} where {kinds[-1].__name__} belongs")
    return node


def _scalar(kind: type, node: Any) -> Any:
    """JSON has integers of any length and halves of surrogate pairs, and Python's adds NaN."""
    _expect(node, *((int, float) if kind is float else (kind,)))
    if kind is str:
        node.encode()
    elif not (math.isfinite(node) if type(node) is float else abs(node) < 2**63):
        raise MalformedError("one of its numbers is too large, or is NaN")
    return node


def _family(base: type) -> dict[str, Any]:
    family = {base.__name__: base}
    children: list[type] = base.__subclasses__()
    for child in children:
        family |= _family(child)
    return family


@functools.cache
def _hints(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)
