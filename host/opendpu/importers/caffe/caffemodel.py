"""Reads a caffemodel: the arrays, or blobs, of each layer by its name."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ... import limits
from ...errors import InvalidError
from ..onnx_builder import Loader
from ..random_weights import Weights
from .messages import Double, Int64, Numbered, message_class

_OLD_AXES = ("num", "channels", "height", "width")
_BLOB = {
    **{name: Numbered(number, 0) for number, name in enumerate(_OLD_AXES, 1)},
    "data": Numbered(5, [0.0]),
    "shape": Numbered(7, {"dim": Numbered(1, [Int64()])}),
    "double_data": Numbered(8, [Double()]),
}


def _layer(name: int, blobs: int) -> dict[str, Any]:
    return {"name": Numbered(name, ""), "blobs": Numbered(blobs, [_BLOB])}


# Three generations of layer. Their settings are not read: as in Caffe, the prototxt's hold.
NET = {
    "layer": Numbered(100, [_layer(name=1, blobs=7)]),
    "layers": Numbered(2, [_layer(name=4, blobs=6) | {"layer": Numbered(1, _layer(name=1, blobs=50))}]),
}


class Caffemodel:
    """Notes what each layer needs. `read` then checks the file against that, and the loaders work.

    Where there is no file, the arrays are random.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._needed: dict[str, list[Weights]] = {}
        self._blobs: dict[str, Any] = {}

    def take(self, layer: str, *arrays: Weights) -> list[Loader]:
        """All of a layer's blobs, in order."""
        if layer in self._needed:
            raise InvalidError("another layer with weights has its name, and weights are found by name")
        self._needed[layer] = list(arrays)
        seed = len(self._needed) << 8

        def loader(index: int) -> Loader:
            if self._path is None:
                return lambda: arrays[index].draw(seed + index)
            return lambda: np.array(_values(self._blobs[layer][index]), np.float32)

        return [loader(index) for index in range(len(arrays))]

    def read(self, prototxt: Path) -> None:
        if self._path is None:
            return
        size = self._path.stat().st_size
        needed = 4 * sum(array.size for arrays in self._needed.values() for array in arrays)
        sizes = f"it has {size} bytes, and the weights of {prototxt} take {needed}"
        try:
            net = message_class("Net", NET).FromString(limits.read_file(self._path, limits.MODEL_BYTES))
        except DecodeError as error:
            raise InvalidError(f"{self._path} is cut short or is not a caffemodel: {sizes}") from error
        layers = (*(old.layer if old.HasField("layer") else old for old in net.layers), *net.layer)
        self._blobs = {layer.name: layer.blobs for layer in layers if layer.blobs}
        for name, arrays in self._needed.items():
            if problem := _mismatch(self._blobs.get(name, []), arrays):
                raise InvalidError(f"{self._path} does not fit the layer {name!r}: {problem}. In all {sizes}")


def _values(blob: Any) -> Any:
    return blob.double_data or blob.data


def _shape(blob: Any) -> tuple[int, ...]:
    if any(map(blob.HasField, _OLD_AXES)):
        return tuple(getattr(blob, axis) for axis in _OLD_AXES)
    return tuple(blob.shape.dim)


def _mismatch(blobs: Any, arrays: list[Weights]) -> str:
    def padded(shapes: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
        """Old files give every blob four axes, with ones in front."""
        return [(1,) * (len(_OLD_AXES) - len(shape)) + shape for shape in shapes]

    found, needed = [_shape(blob) for blob in blobs], [array.shape for array in arrays]
    if padded(found) != padded(needed):
        return f"the layer needs blobs of {needed}, and the file has {found or 'none'} for it"
    for blob, shape in zip(blobs, found, strict=True):
        if len(_values(blob)) != math.prod(shape):
            return f"a blob of {shape} holds {len(_values(blob))} values, not {math.prod(shape)}"
    return ""
