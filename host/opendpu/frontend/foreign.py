"""Shapes for the operators of other domains, which only onnxruntime or a reference knows."""

import numpy as np
from onnx import helper

from ..errors import NotSupportedError
from ..onnx_runner import on_onnxruntime
from . import inference, references
from .network import Network, Node


def infer(network: Network, node: Node) -> None:
    """Declare a node's results, from one run of it."""
    feeds = {
        name: network.constants.get(name, np.ones(network.shapes[name], network.dtypes[name]))
        for name in filter(None, node.inputs)
    }
    if references.applies(network, node):
        with np.errstate(all="ignore"):
            value = references.ReferenceStage(network, node).run(feeds)[node.output]
        inference.declare(network, node.output, value.shape, value.dtype)
        return
    outputs = [name for name in node.proto.output if name]
    graph = helper.make_graph(
        [node.proto],
        "node",
        [helper.make_value_info(name, inference.type_of(network, name)) for name in feeds],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", network.opset)])
    model.opset_import.add(domain=node.proto.domain, version=network.domains[node.proto.domain])
    try:
        results = on_onnxruntime(model.SerializeToString())(outputs, feeds)
    except NotSupportedError as error:
        raise node.refusal(
            f"it belongs to {node.proto.domain}, has no reference (--reference, for an operator with a C "
            f"kernel), and onnxruntime cannot run it: {error.__cause__}"
        ) from error
    for name, value in zip(outputs, results, strict=True):
        if not isinstance(value, np.ndarray) or value.dtype.kind == "O":
            raise node.refusal("its result is not a tensor of numbers")
        inference.declare(network, name, value.shape, value.dtype)
