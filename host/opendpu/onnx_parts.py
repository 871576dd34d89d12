"""Finds every node and tensor of an ONNX model, wherever it is nested. It does without the onnx package."""

import functools
from collections.abc import Iterator
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from . import limits
from .errors import InvalidError

# From onnx.proto: the number and the type of each field that leads to a tensor.
CHILDREN: dict[str, dict[str, tuple[int, str]]] = {
    "ModelProto": {
        "graph": (7, "GraphProto"),
        "training_info": (20, "TrainingInfoProto"),
        "functions": (25, "FunctionProto"),
    },
    "TrainingInfoProto": {"initialization": (1, "GraphProto"), "algorithm": (2, "GraphProto")},
    "FunctionProto": {"node": (7, "NodeProto"), "attribute_proto": (11, "AttributeProto")},
    "GraphProto": {
        "node": (1, "NodeProto"),
        "initializer": (5, "TensorProto"),
        "sparse_initializer": (15, "SparseTensorProto"),
    },
    "NodeProto": {"attribute": (5, "AttributeProto")},
    "AttributeProto": {
        "t": (5, "TensorProto"),
        "g": (6, "GraphProto"),
        "tensors": (10, "TensorProto"),
        "graphs": (11, "GraphProto"),
        "sparse_tensor": (22, "SparseTensorProto"),
        "sparse_tensors": (23, "SparseTensorProto"),
    },
    "SparseTensorProto": {"values": (1, "TensorProto"), "indices": (2, "TensorProto")},
    "TensorProto": {},
}
DATA_LOCATION = 14


def parts(message: Any) -> Iterator[tuple[str, Any]]:
    """The message and all below it, each with its type's name. Stops at the limit on nodes."""
    waiting, nodes = [(message.DESCRIPTOR.name, message)], 0
    while waiting:
        yield (part := waiting.pop())
        kind, parent = part
        for field, (_, child) in CHILDREN[kind].items():
            value = getattr(parent, field)
            found = ([value] if parent.HasField(field) else []) if hasattr(value, "DESCRIPTOR") else value
            if child == "NodeProto":
                limits.check_operators(nodes := nodes + len(found), limits.ONNX_NODES)
            waiting += ((child, each) for each in found)


def check_self_contained(model: bytes) -> None:
    """For a model that comes as bytes, onnx and onnxruntime seek external data in the working folder."""
    try:
        outline = _outline().FromString(model)
    except DecodeError as error:
        raise InvalidError("the program's layers for the CPU are not ONNX; compile it again") from error
    if any(kind == "TensorProto" and part.data_location for kind, part in parts(outline)):
        raise InvalidError("the program's layers for the CPU name a file outside it; compile it again")


@functools.cache
def _outline() -> Any:
    """Every field is repeated here, so nothing is hidden by one that comes twice."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="outline", syntax="proto2")
    for kind, children in CHILDREN.items():
        fields = file.message_type.add(name=kind).field
        for name, (number, child) in children.items():
            fields.add(name=name, number=number, label=field.LABEL_REPEATED, type_name=child)
        if kind == "TensorProto":
            fields.add(
                name="data_location", number=DATA_LOCATION, type=field.TYPE_INT32, label=field.LABEL_OPTIONAL
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("ModelProto"))
