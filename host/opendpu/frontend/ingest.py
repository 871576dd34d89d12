"""Reads an ONNX model into a Network: one opset, static shapes, constants folded, dead nodes gone."""

import contextlib
import json
from collections.abc import Iterator, Sequence

import onnx
from onnx import helper, numpy_helper

from .. import host_ops
from ..errors import InvalidError, NotSupportedError
from ..importers import FIXED_SHAPES, TIES_AWAY, metadata
from ..importers.padding import Fit, same_padding
from ..input_shapes import InputShapes, shapes_by_name
from ..naming import unique_name
from ..pipeline import Port
from . import float_widths, foreign, inference, open_shapes, opsets, qoperators, references
from .folding import READ_ONLY_SHAPES, Folder
from .network import Network, Node

# What these take from a shape is found again, or refused, for another input size.
SHAPED = ("Reshape", "Slice", "Split")
WINDOWED = ("Conv", "MaxPool", "AveragePool", "LpPool")
PADDING_ATTRIBUTES = ("auto_pad", "pads", "ceil_mode")


def ingest(
    model: onnx.ModelProto,
    input_shapes: InputShapes | None = None,
    custom: references.References | None = None,
) -> Network:
    evaluators = references.set_aside(model, custom or {})
    model, opset = opsets.standardized(model)
    marks = {entry.key: entry.value for entry in model.metadata_props}
    network = Network(opset, ties_away=TIES_AWAY in marks, metadata=marks, references=evaluators)
    reader = _Reader(network, model)
    graph = float_widths.to_float32(model, reader.fresh).graph
    for tensor in graph.initializer:
        reader.define(tensor.name, tensor)
    inputs = [value for value in graph.input if value.name not in network.constants]
    outputs = list(dict.fromkeys(value.name for value in graph.output))
    if not inputs or not outputs:
        raise InvalidError("the model lacks inputs or outputs")
    shapes = shapes_by_name(input_shapes, [value.name for value in inputs])
    for value in inputs:
        _declare_input(network, value, shapes.get(value.name))
    for node in _needed([Node(proto, opset) for proto in graph.node], outputs):
        reader.add(node.proto)
    reader.finish(outputs)
    # Folding a shape can leave the nodes that made the tensor with no reader.
    network.nodes = _needed(network.nodes, outputs)
    for name in outputs:
        if name in network.constants:  # such as a detector's anchors; an output has a node that makes it
            stored = network.add_constant(name, network.constants.pop(name))
            network.nodes = [node.renamed({name: stored}) for node in network.nodes]
            network.nodes.append(network.make_node("Identity", [stored], name, name))
    network.inputs = [_port(network, value.name) for value in inputs]
    network.outputs = [_port(network, name) for name in outputs]
    return network


class _Reader:
    def __init__(self, network: Network, model: onnx.ModelProto) -> None:
        self._network, graph = network, model.graph
        self._taken = set(_own_names(graph))
        self._declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        self._versions = {entry.domain: entry.version for entry in model.opset_import}
        self._open_nodes: list[Node] = []
        self._open: set[str] = set()
        self._from_shapes: set[str] = set()
        self._folder = Folder(network)

    def fresh(self, stem: str) -> str:
        name = unique_name(stem, self._taken)
        self._taken.add(name)
        return name

    def define(self, name: str, tensor: onnx.TensorProto) -> None:
        try:
            value = numpy_helper.to_array(tensor)
        except ValueError as error:
            raise InvalidError(f"the constant {name} is damaged: {error}") from error
        inference.define(self._network, name, value)
        self._folder.note_stored(value.size)

    def add(self, proto: onnx.NodeProto) -> None:
        node = Node(proto, self._network.opset)
        if self._open.isdisjoint(open_shapes.reads(proto)):
            with contextlib.suppress(inference.OpenShapeError):
                return self._add(
                    _own_copy(self._network, node) if proto.domain in opsets.ONNX_DOMAINS else node
                )
        self._open_nodes.append(node)
        self._open.update(node.outputs)

    def finish(self, outputs: list[str]) -> None:
        self._folder.finish()
        if results := {name: self._declared[name] for name in outputs if name in self._open}:
            others = {key: value for key, value in self._versions.items() if key not in opsets.ONNX_DOMAINS}
            nodes = _needed(self._open_nodes, outputs)
            self._network.nodes.append(open_shapes.packed(self._network, nodes, results, others))

    def _add(self, node: Node) -> None:
        network, proto = self._network, node.proto
        if not node.output:  # an LSTM's first result is optional, but nodes are known by theirs
            proto.output[0] = self.fresh(f"{node.outputs[0]}/unused")
        if proto.domain or (node.op != "Cast" and node.op in qoperators.EXPANSIONS[""]):
            self._folder.provide(node.inputs)
        if any(attribute.HasField("g") for attribute in proto.attribute):
            self._add_branch(node)
        elif expansion := qoperators.expand(network, node, self.fresh):
            for name, value in expansion.constants.items():
                inference.define(network, name, value)
            for each in expansion.protos:
                self.add(each)
        elif proto.domain:
            self._add_foreign(node)
        else:
            inference.infer(network, node)
            sized = not self._from_shapes.isdisjoint(node.inputs)
            if self._folder.take(node):
                if sized or node.op in READ_ONLY_SHAPES:
                    self._from_shapes.update(node.outputs)
            else:
                network.nodes.append(node)
                if sized and node.op not in SHAPED:
                    network.fixed_size = f"{node} has an operand that was worked out from a shape"

    def _add_foreign(self, node: Node) -> None:
        domain = node.proto.domain
        self._network.domains[domain] = self._versions[domain]
        if domain == host_ops.DOMAIN and node.op in host_ops.OPERATORS:
            inference.declare_results(self._network, node, self._declared)
        else:
            foreign.infer(self._network, node)
        self._network.nodes.append(node)

    def _add_branch(self, node: Node) -> None:
        """Exporters leave an If where the source tested a shape."""
        condition = self._network.constants.get(node.input(0))
        if node.op != "If" or condition is None:
            raise inference.OpenShapeError(str(node))
        branch = node.attributes["then_branch" if condition.all() else "else_branch"]
        # Two branches may use one name.
        names = {name: self.fresh(name) for name in _own_names(branch)}
        branch = _renamed(branch, names)
        for tensor in branch.initializer:
            self.define(tensor.name, tensor)
        for proto in branch.node:
            self.add(proto)
        for value, name in zip(branch.output, node.proto.output, strict=True):
            self.add(helper.make_node("Identity", [value.name], [name], node.name))


def _own_copy(network: Network, node: Node) -> Node:
    """A standard node that later passes may change. SAME padding is spelled out, since onnxruntime
    refuses it with dilation, and crops a pool's input where its window is smaller than its stride."""
    proto = helper.make_node(node.op, node.inputs, node.proto.output, node.proto.name)
    proto.attribute.extend(node.proto.attribute)
    noted = node.proto.doc_string if FIXED_SHAPES in network.metadata else ""
    fit = _noted_fit(node, noted) if noted else None
    if node.op in WINDOWED and (mode := node.attributes["auto_pad"]).startswith("SAME"):
        inference.infer(network, node)  # reports attributes that do not fit the input
        sizes, options = network.shapes[node.inputs[0]][2:], node.attributes
        kernel = options.get("kernel_shape") or network.shapes[node.inputs[1]][2:]
        strides, dilations = (options.get(key, [1] * len(sizes)) for key in ("strides", "dilations"))
        less, more = same_padding(sizes, kernel, strides, dilations)
        del proto.attribute[:]
        proto.attribute.extend(a for a in node.proto.attribute if a.name not in PADDING_ATTRIBUTES)
        proto.attribute.append(
            helper.make_attribute("pads", less + more if mode == "SAME_UPPER" else more + less)
        )
        fit = Fit(mode.lower())
    return Node(proto, node.opset, fit=fit)


def _noted_fit(node: Node, noted: str) -> Fit:
    with metadata.reading(f"the doc string of {node}"):
        return Fit(*metadata.typed(tuple[str, tuple[int, int, int, int]], json.loads(noted)))


def _own_names(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (value.name for value in (*graph.input, *graph.initializer))
    yield from (name for node in graph.node for name in node.output if name)


def _renamed(graph: onnx.GraphProto, names: dict[str, str]) -> onnx.GraphProto:
    result = onnx.GraphProto()
    result.CopyFrom(graph)
    for value in (*result.initializer, *result.output):
        value.name = names.get(value.name, value.name)
    for node in result.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                attribute.g.CopyFrom(_renamed(attribute.g, names))
    return result


def _needed(nodes: Sequence[Node], outputs: list[str]) -> list[Node]:
    wanted, needed = set(outputs), []
    for node in reversed(nodes):
        if wanted.intersection(node.outputs):
            wanted.update(open_shapes.reads(node.proto))
            needed.append(node)
    return needed[::-1]


def _declare_input(network: Network, value: onnx.ValueInfoProto, given: Sequence[int] | None) -> None:
    if not value.type.HasField("tensor_type"):
        raise NotSupportedError(f"the input {value.name} is not a tensor")
    shape = _input_shape(value, given)
    if FIXED_SHAPES in network.metadata and shape != (own := _input_shape(value, None)):
        raise NotSupportedError(f"this format fixes {value.name} at {own}; export the model at {shape}")
    dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    if dtype.kind == "O":
        raise NotSupportedError(f"the input {value.name} is text")
    inference.declare(network, value.name, shape, dtype)


def _input_shape(value: onnx.ValueInfoProto, given: Sequence[int] | None) -> tuple[int, ...]:
    dims = value.type.tensor_type.shape.dim
    declared = ",".join(str(dim.dim_value) if dim.dim_value > 0 else dim.dim_param or "?" for dim in dims)
    if given is not None:
        if len(given) != len(dims) or min(given, default=1) < 1:
            raise InvalidError(f"{value.name} has the shape {declared}, which {tuple(given)} does not fit")
        return tuple(given)
    if any(dim.dim_value < 1 for dim in dims[1:]):
        raise InvalidError(f"{value.name} has the open shape {declared}; fix it with --input-shape")
    return tuple(max(dim.dim_value, 1) for dim in dims)


def _port(network: Network, name: str) -> Port:
    return Port(name, network.shapes[name], network.dtypes[name].name)
