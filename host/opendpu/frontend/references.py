"""The float meaning of a custom operator that has a kernel: a NumPy function, or the model's own."""

import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..errors import InvalidError
from ..kernels.operators import Reference
from ..onnx_runner import Runner, on_onnxruntime
from ..pipeline import Tensors
from . import opsets
from .network import Evaluator, Network, Node

# Each operator that has a kernel, with its reference if the user gave one.
References = Mapping[str, Reference | None]


def set_aside(model: onnx.ModelProto, references: References) -> dict[str, Evaluator]:
    """Takes these operators' functions out of the model, so that their nodes stay whole."""
    evaluators: dict[str, Evaluator] = {}
    if taken := [each for each in model.functions if each.name in references]:
        library = onnx.ModelProto(
            ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions
        )
        for function in taken:
            model.functions.remove(function)
            evaluators[function.name] = _Functions(library).evaluate
            _fill_defaults(model, function)
    for operator, reference in references.items():
        if reference is not None:
            evaluators[operator] = functools.partial(_on_numpy, reference)
    return evaluators


def _fill_defaults(model: onnx.ModelProto, function: onnx.FunctionProto) -> None:
    for node in (*model.graph.node, *(node for each in model.functions for node in each.node)):
        if (node.domain, node.op_type) == (function.domain, function.name):
            given = {each.name for each in node.attribute}
            node.attribute.extend(each for each in function.attribute_proto if each.name not in given)


def applies(network: Network, node: Node) -> bool:
    return bool(node.proto.domain) and node.op in network.references


def attributes(node: Node) -> dict[str, Any]:
    return {
        name: numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
        for name, value in node.attributes.items()
    }


@dataclass(frozen=True)
class ReferenceStage:
    """No `Stage`, because no program stores it."""

    network: Network
    node: Node

    def run(self, values: Tensors) -> Tensors:
        node, constants = self.node, self.network.constants
        if len(node.outputs) != 1:
            raise node.refusal("a kernel gives one result")
        operands = [constants[name] if name in constants else values.get(name) for name in node.inputs]
        return {node.output: self.network.references[node.op](node, operands)}


def _on_numpy(reference: Reference, node: Node, operands: Sequence[np.ndarray | None]) -> np.ndarray:
    try:
        result = reference(*map(copy.copy, operands), **attributes(node))
    except Exception as error:
        raise InvalidError(f"the reference of {node} failed with {type(error).__name__}: {error}") from error
    if not isinstance(result, np.ndarray | np.generic) or result.dtype.kind not in "biuf":
        raise InvalidError(f"the reference of {node} must give one array of numbers")
    return np.asarray(result, np.float32)


class _Functions:
    def __init__(self, library: onnx.ModelProto) -> None:
        self._library = library
        self._runners: dict[bytes, Runner] = {}

    def evaluate(self, node: Node, operands: Sequence[np.ndarray | None]) -> np.ndarray:
        feeds = {name: x for name, x in zip(node.inputs, operands, strict=True) if x is not None}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        graph = helper.make_graph([node.proto], "node", inputs, [onnx.ValueInfoProto(name=node.output)])
        if (key := graph.SerializeToString()) not in self._runners:
            model = copy.deepcopy(self._library)
            model.graph.CopyFrom(graph)
            model, _ = opsets.standardized(model)
            self._runners[key] = on_onnxruntime(model.SerializeToString())
        return np.asarray(self._runners[key]([node.output], feeds)[0])
