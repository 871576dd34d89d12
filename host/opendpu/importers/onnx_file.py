"""Reads and checks an ONNX file, with its external data."""

import copy
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from .. import limits
from ..errors import InvalidError, NotSupportedError
from ..onnx_parts import parts


def read(path: Path) -> onnx.ModelProto:
    unknown = InvalidError(
        f"{path} is not a model that opendpu reads (ONNX, TFLite, a Caffe .prototxt or a Darknet .cfg), "
        "or it is cut short"
    )
    try:
        model = onnx.load_from_string(limits.read_file(path, limits.MODEL_BYTES))
    except DecodeError as error:
        raise unknown from error
    if not model.HasField("graph"):
        raise unknown
    try:
        _load_external_data(path, _survey(model, str(path)))
    except InvalidError:
        raise
    except (onnx.checker.ValidationError, OSError, RuntimeError, ValueError) as error:
        raise InvalidError(f"{path} has external data that cannot be read: {error}") from error
    return _valid(model, str(path))


def checked(model: onnx.ModelProto, origin: str) -> onnx.ModelProto:
    """A copy of a model in memory."""
    if external := _survey(model, origin):
        raise InvalidError(
            f"{origin} keeps {external[0].name!r} in a file, and has no folder to find that in; "
            "pass the model's path, or load it with its external data"
        )
    return _valid(copy.deepcopy(model), origin)


def parsed(content: bytes, origin: str) -> onnx.ModelProto:
    """The layers that a program keeps for the CPU, to look at."""
    try:
        model = onnx.load_from_string(content)
    except DecodeError as error:
        raise InvalidError(f"{origin} has layers for the CPU that are not ONNX; compile it again") from error
    _survey(model, origin)
    return model


def _valid(model: onnx.ModelProto, origin: str) -> onnx.ModelProto:
    """Graph editors leave two faults that change nothing, and that onnxruntime lets pass too."""
    _check_inlined_size(model)
    if model.ir_version == 3:  # whose constants should also be listed as inputs
        model.ir_version = 4
    shapeless = [
        value.type.tensor_type
        for value in model.graph.output
        if value.type.HasField("tensor_type") and not value.type.tensor_type.HasField("shape")
    ]
    for tensor in shapeless:
        tensor.shape.SetInParent()
    try:
        onnx.checker.check_model(model)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        raise InvalidError(f"{origin} is not valid ONNX: {error}") from error
    for tensor in shapeless:
        tensor.ClearField("shape")
    return model


def _survey(model: onnx.ModelProto, origin: str) -> list[onnx.TensorProto]:
    """Gives the tensors that lie in other files. onnx's own search misses sparse ones, among others."""
    external = []
    for kind, part in parts(model):
        # Protobuf gives bytes for text that is not UTF-8.
        if any(isinstance(name, bytes) for name in _names(kind, part)):
            raise InvalidError(f"{origin} has a name that is not UTF-8; export the model again")
        if kind == "TensorProto":
            limits.check_shape(f"the constant {part.name!r} of {origin}", part.dims)
            external += [part] * external_data_helper.uses_external_data(part)
    return external


def _names(kind: str, part: Any) -> Sequence[str | bytes]:
    if kind == "NodeProto":
        return (part.name, part.op_type, part.domain, *part.input, *part.output)
    if kind == "GraphProto":
        return [value.name for value in (*part.input, *part.output)]
    if kind == "TensorProto":
        return (part.name, *(entry.value for entry in part.external_data))
    return [each.domain for each in part.opset_import] if kind == "ModelProto" else []


def _load_external_data(path: Path, tensors: list[onnx.TensorProto]) -> None:
    folder, nbytes = path.parent.resolve(), path.stat().st_size
    for tensor in tensors:
        place = external_data_helper.ExternalDataInfo(tensor)
        # Older releases of onnx follow links.
        if not (file := (folder / str(place.location)).resolve()).is_relative_to(folder):
            raise ValueError(f"{place.location!r} is outside its own folder; copy it there")
        nbytes += max(file.stat().st_size - (place.offset or 0), 0) if place.length is None else place.length
    limits.check_bytes(f"{path} with its external data", nbytes, limits.MODEL_BYTES)
    for tensor in tensors:
        external_data_helper.load_external_data_for_tensor(tensor, str(folder))
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")


def _check_inlined_size(model: onnx.ModelProto) -> None:
    """Functions that call each other twice double the graph at each level."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}

    @functools.cache
    def call(key: tuple[str, str, str], depth: int) -> tuple[int, int]:
        nodes, nbytes = size(functions[key].node, depth + 1)
        return nodes, nbytes + functions[key].ByteSize()

    def size(nodes: Iterable[onnx.NodeProto], depth: int) -> tuple[int, int]:
        """The count of nodes, and the bytes that the calls among them add."""
        if depth > limits.NESTING:
            raise NotSupportedError(
                f"subgraphs and functions nest more than {limits.NESTING} deep, which is the limit"
            )
        found = [(0, 0)]
        for node in nodes:
            key = (node.domain, node.op_type, node.overload)
            found.append(call(key, depth) if key in functions else (1, 0))
            for attribute in node.attribute:
                found += (
                    size(graph.node, depth + 1) for graph in (attribute.g, *attribute.graphs) if graph.node
                )
        return sum(count for count, _ in found), sum(nbytes for _, nbytes in found)

    count, nbytes = size(model.graph.node, 0)
    limits.check_operators(count, limits.ONNX_NODES)
    limits.check_bytes("the model with its functions written out", nbytes, limits.MODEL_BYTES)
