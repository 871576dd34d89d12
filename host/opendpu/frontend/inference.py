"""Shapes, types and constant values for one node at a time, from ONNX's own inference and evaluator."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference
from onnx.reference import ReferenceEvaluator

from .. import limits
from ..errors import InvalidError, NotSupportedError
from ..onnx_runner import NUMPY_FAILURES
from .network import VIEWS, Network, Node

# Shapes depend only on short constants, and inference needs them as protobuf.
SHAPE_DATA_ELEMENTS = 1024


class OpenShapeError(NotSupportedError):
    """A result's shape depends on the data, or it is no tensor."""


def declare(network: Network, name: str, shape: Sequence[int], dtype: Any) -> None:
    limits.check_shape(name, shape)
    network.shapes[name], network.dtypes[name] = tuple(shape), np.dtype(dtype)


def define(network: Network, name: str, value: np.ndarray) -> None:
    declare(network, name, value.shape, value.dtype)
    network.constants[name] = value


def declare_results(network: Network, node: Node, types: dict[str, onnx.TypeProto]) -> None:
    tensors = {name: types.get(name, onnx.TypeProto()).tensor_type for name in node.outputs}
    for tensor in tensors.values():
        if not tensor.HasField("shape") or not all(dim.HasField("dim_value") for dim in tensor.shape.dim):
            raise OpenShapeError(f"cannot compile {node}: its result has no shape before it runs")
    for name, tensor in tensors.items():
        shape = [dim.dim_value for dim in tensor.shape.dim]
        declare(network, name, shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type))


def infer(network: Network, node: Node) -> None:
    """Declare the results of a standard operator."""
    operands = [name for name in node.inputs if name]
    types = {name: type_of(network, name) for name in operands}
    data = {
        name: numpy_helper.from_array(network.constants[name], name)
        for name in operands
        if name in network.constants and network.constants[name].size <= SHAPE_DATA_ELEMENTS
    }
    schema, opsets = onnx.defs.get_schema(node.op, node.opset), [helper.make_opsetid("", node.opset)]
    try:
        results = shape_inference.infer_node_outputs(schema, node.proto, types, data, opset_imports=opsets)
        if not results:
            results = _infer_through_function(node, types, data, opsets)
    except (shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        shapes = ", ".join(str(network.shapes[name]) for name in operands)
        raise InvalidError(f"{node} does not fit its inputs of shape {shapes}: {error}") from error
    declare_results(network, node, results)
    before, after = network.shapes.get(node.input(0), ()), network.shapes.get(node.output, ())
    if (node.op in VIEWS and math.prod(before) != math.prod(after)) or min(after, default=0) < 0:
        raise InvalidError(f"{node} cannot make the shape {after} from {before}; check the input's shape")
    _check_window(node, before)


def _check_window(node: Node, shape: tuple[int, ...]) -> None:
    """A small result can still come from a huge window over huge padding."""
    options = {each.name: each for each in node.proto.attribute}
    pads, strides, dilations = (
        list(options[key].ints) if key in options else [] for key in ("pads", "strides", "dilations")
    )
    if node.op == "LRN":
        shape, pads = (*shape[2:], *shape[:2]), [options["size"].i, 0]
    if pads or strides or dilations:
        limits.check_window(str(node), shape, pads, strides + dilations)


def _infer_through_function(
    node: Node,
    types: dict[str, onnx.TypeProto],
    data: dict[str, onnx.TensorProto],
    opsets: list[onnx.OperatorSetIdProto],
) -> dict[str, onnx.TypeProto]:
    """Some operators are defined only as a function of others, which inference follows only in a model."""
    inputs = [helper.make_value_info(name, kind) for name, kind in types.items()]
    graph = helper.make_graph([node.proto], "node", inputs, [], list(data.values()))
    model = shape_inference.infer_shapes(helper.make_model(graph, opset_imports=opsets), strict_mode=True)
    return {value.name: value.type for value in model.graph.value_info}


def type_of(network: Network, name: str) -> onnx.TypeProto:
    kind = helper.np_dtype_to_tensor_dtype(network.dtypes[name])
    return helper.make_tensor_type_proto(kind, network.shapes[name])


def fold(network: Network, node: Node) -> None:
    """Define the results of a node that reads only constants, or only its input's shape."""
    operands = {
        name: network.constants.get(name, np.broadcast_to(np.float32(0), network.shapes[name]))
        for name in node.inputs
        if name
    }
    graph = helper.make_graph(
        [node.proto],
        "node",
        [helper.make_value_info(name, type_of(network, name)) for name in operands],
        [helper.make_empty_tensor_value_info(name) for name in node.proto.output if name],
    )
    try:
        results = ReferenceEvaluator(graph, opsets={"": node.opset}).run(None, operands)
    except NUMPY_FAILURES as error:
        raise InvalidError(f"{node} fails on its constant inputs: {error}") from error
    for result, value in zip(graph.output, results, strict=True):
        define(network, result.name, np.asarray(value, network.dtypes.get(result.name)))
