"""Builds the ONNX model for a Caffe network."""

from pathlib import Path
from typing import Any

import onnx

from ...errors import InvalidError, NotSupportedError
from ...input_shapes import InputShapes, shapes_by_name
from .. import metadata
from ..onnx_builder import Builder, Value
from . import arithmetic, normalization, pooling, rcnn, rearranging, ssd, weighted
from . import prototxt as prototxt_file
from .caffemodel import Caffemodel
from .layer import MANY, Layer

CONVERTERS = {
    kind: converter
    for module in (weighted, pooling, normalization, arithmetic, rearranging, ssd, rcnn)
    for kind, converter in module.CONVERTERS.items()
}


def convert(prototxt: Path, weights: Path | None, input_shapes: InputShapes | None = None) -> onnx.ModelProto:
    """Without `weights`, they are random and the same each time."""
    net = prototxt_file.read(prototxt, CONVERTERS)
    builder, caffemodel = Builder(), Caffemodel(weights)
    with builder.layer("", str(prototxt)):
        blobs = {
            name: builder.input(name, shape) for name, shape in _shapes(net.inputs, input_shapes).items()
        }
    unread: dict[str, Value] = {}
    exposed: dict[str, Value] = {}
    heads = []
    for proto in net.layers:
        with builder.layer(proto.name, prototxt_file.place(prototxt, proto)):
            layer = Layer(builder, proto, _bottoms(proto, blobs), caffemodel)
            tops = _convert(layer)
            _check_tops(proto, blobs)
        for name in proto.bottom:
            unread.pop(name, None)
        blobs |= tops
        unread |= {name: top for name, top in tops.items() if not isinstance(top, pooling.Mask)}
        exposed |= {name: tops[name] for name in layer.exposed}
        if layer.head:
            heads.append(layer.head | {"output": proto.top[0]})
    if not unread:
        raise InvalidError(f"{prototxt} has no output: every top is read by another layer")
    caffemodel.read(prototxt)
    heads = [head for head in heads if head["output"] in unread]
    return builder.finish(unread | exposed, {metadata.HEADS: heads})


def _shapes(declared: dict[str, tuple[int, ...]], given: InputShapes | None) -> dict[str, tuple[int, ...]]:
    """The file's shapes with a batch of 1, but for those that are given."""
    overrides, shapes = shapes_by_name(given, list(declared)), {}
    batch = next(iter(declared.values()))[:1]
    for name, shape in declared.items():
        if name in overrides:
            shapes[name] = tuple(overrides[name])
            if shape and len(shapes[name]) != len(shape):
                raise InvalidError(f"{name} has the shape {shape}, which {shapes[name]} does not fit")
        elif not shape:
            raise InvalidError(f"the input {name} has no shape; give it with --input-shape")
        else:
            # The first axis of another input may count something else, such as Fast R-CNN's regions.
            shapes[name] = (1, *shape[1:]) if shape[:1] == batch else shape
    return shapes


def _bottoms(proto: Any, blobs: dict[str, Value]) -> list[Value]:
    kind = prototxt_file.kind(proto)
    for index, name in enumerate(proto.bottom):
        if name not in blobs:
            raise InvalidError(f"no input or earlier layer makes its bottom {name!r}")
        if isinstance(blobs[name], pooling.Mask) and (kind, index) != ("upsample", 1) and kind != "silence":
            raise NotSupportedError(f"{name!r} is a pooling mask, which only an Upsample layer can read")
    return [blobs[name] for name in proto.bottom]


def _check_tops(proto: Any, blobs: dict[str, Value]) -> None:
    """A top may take an earlier name only in place: from the bottom in the same position."""
    for index, name in enumerate(proto.top):
        if not name or (name in blobs and proto.bottom[index : index + 1] != [name]):
            raise InvalidError(f"its top {name!r} is empty, or is already made by another layer")
    if len(set(proto.top)) != len(proto.top):
        raise InvalidError("two of its tops have one name")


def _convert(layer: Layer) -> dict[str, Value]:
    proto, converter = layer.proto, CONVERTERS[prototxt_file.kind(layer.proto)]
    for what, names, (least, most) in (
        ("bottoms", proto.bottom, converter.bottoms),
        ("tops", proto.top, converter.tops),
    ):
        if not least <= len(names) <= most:
            allowed = f"{least}" if least == most else f"{least} or {'more' if most == MANY else most}"
            raise InvalidError(f"it has {len(names)} {what}, and takes {allowed}")
    results = converter.convert(layer)
    return dict(zip(proto.top, [results] if isinstance(results, Value) else results, strict=True))
