"""Builds an ONNX model with static shapes, for the formats that keep layers and weights in two files."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from .. import host_ops, limits
from ..errors import InvalidError, OpenDpuError
from ..naming import unique_name
from . import FIXED_SHAPES
from .random_weights import Moments, moments_after

OPSET = 21

Loader = Callable[[], np.ndarray]


@dataclass(eq=False)
class Value:
    """A tensor. A constant has `load`; `moments` is the estimate that random weights are scaled by."""

    shape: tuple[int, ...]
    kind: int = onnx.TensorProto.FLOAT
    moments: Moments = field(default_factory=Moments)
    load: Loader | None = None

    def __post_init__(self) -> None:
        if min(self.shape, default=1) < 1:
            raise InvalidError(f"a tensor would have the shape {self.shape}; check the input's size")
        limits.check_shape("a tensor", self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> onnx.TypeProto:
        return helper.make_tensor_type_proto(self.kind, self.shape)


@dataclass(eq=False)
class _Node:
    layer: str
    proto: onnx.NodeProto
    inputs: Sequence[Value | None]
    outputs: Sequence[Value]


class Builder:
    """Constants are loaded only by `finish`, so a network that is refused has allocated nothing."""

    def __init__(self) -> None:
        self._inputs: dict[Value, str] = {}
        self._constants: dict[Value, str] = {}
        self._nodes: list[_Node] = []
        self._layer = ""
        self._weight_count = 0

    @contextlib.contextmanager
    def layer(self, name: str, place: str) -> Iterator[None]:
        """Nodes added inside take `name`, and errors raised inside begin with `place`."""
        self._layer = name
        try:
            yield
        except OpenDpuError as error:
            raise type(error)(f"{place}: {error}") from error

    def input(self, name: str, shape: Sequence[int]) -> Value:
        value = Value(tuple(map(int, shape)))
        self._inputs[value] = name
        return value

    def deferred(self, shape: Sequence[int], load: Loader, kind: int = onnx.TensorProto.FLOAT) -> Value:
        """A constant, whose elements `load` gives in any shape."""
        value = Value(tuple(shape), kind, load=load)
        self._weight_count += value.size
        limits.check_weights(self._weight_count)
        self._constants[value] = self._layer
        return value

    def floats(self, values: float | Sequence[float]) -> Value:
        with np.errstate(over="ignore"):
            array = np.array(values, np.float32)
        return self.deferred(array.shape, lambda: array)

    def integers(self, values: Sequence[int]) -> Value:
        return self.deferred([len(values)], lambda: np.array(values, np.int64), onnx.TensorProto.INT64)

    def node(self, op: str, *inputs: Value | None, **attributes: Any) -> Value:
        return self.node_with_outputs(op, 1, *inputs, **attributes)[0]

    def node_with_outputs(self, op: str, count: int, *inputs: Value | None, **attributes: Any) -> list[Value]:
        operands = {f"x{index}": value for index, value in enumerate(inputs) if value}
        names = [f"x{index}" if value else "" for index, value in enumerate(inputs)]
        proto = helper.make_node(op, names, [f"y{index}" for index in range(count)], **attributes)
        types = {name: value.type for name, value in operands.items()}
        # Only integer constants, and the scales of a Resize, bear on shapes.
        data = {
            name: numpy_helper.from_array(value.load(), name)
            for name, value in operands.items()
            if value.load and (value.kind == onnx.TensorProto.INT64 or (op, name) == ("Resize", "x2"))
        }
        try:
            results = shape_inference.infer_node_outputs(onnx.defs.get_schema(op, OPSET), proto, types, data)
        except (shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            shapes = ", ".join(str(value.shape) for value in operands.values())
            raise InvalidError(f"it does not fit inputs of shape {shapes}: {error}") from error
        moments = moments_after(op, [value.moments for value in operands.values() if not value.load])
        outputs = [
            Value(tuple(dim.dim_value for dim in tensor.shape.dim), tensor.elem_type, moments)
            for tensor in (results[name].tensor_type for name in proto.output)
        ]
        return self._add(proto, inputs, outputs)

    def host_node(
        self, op: str, shapes: Sequence[Sequence[int]], *inputs: Value, **attributes: Any
    ) -> list[Value]:
        """One of `host_ops.OPERATORS`, with results of the given shapes."""
        proto = helper.make_node(op, [], [], domain=host_ops.DOMAIN, **attributes)
        return self._add(proto, inputs, [Value(tuple(shape), moments=inputs[0].moments) for shape in shapes])

    def finish(self, outputs: Mapping[str, Value], metadata: Mapping[str, Any]) -> onnx.ModelProto:
        """The model, with each entry of `metadata` as JSON."""
        names = self._name_ports(outputs)
        model = helper.make_model_gen_version(
            helper.make_graph([], "network", [], []), opset_imports=[helper.make_opsetid("", OPSET)]
        )
        if any(node.proto.domain for node in self._nodes):
            model.opset_import.append(helper.make_opsetid(host_ops.DOMAIN, 1))
        helper.set_model_props(model, {FIXED_SHAPES: "1"} | {k: json.dumps(v) for k, v in metadata.items()})
        graph, ports = model.graph, dict(names)
        for value, name in ports.items():
            group = graph.input if value in self._inputs else graph.output
            group.append(helper.make_value_info(name, value.type))
        self._name_the_rest(names)
        for node in self._nodes:
            node.proto.input[:] = [names[value] if value else "" for value in node.inputs]
            node.proto.output[:] = [names[value] for value in node.outputs]
            graph.node.append(node.proto)
            inner = [value for value in node.outputs if value not in ports]
            graph.value_info.extend(helper.make_value_info(names[value], value.type) for value in inner)
        for value, layer in self._constants.items():
            assert value.load
            array = value.load().reshape(value.shape)
            if not np.isfinite(array).all():
                raise InvalidError(f"the layer {layer} has weights or settings that are NaN or infinite")
            graph.initializer.add(
                name=names[value], dims=value.shape, data_type=value.kind
            ).raw_data = array.astype(
                helper.tensor_dtype_to_np_dtype(value.kind).newbyteorder("<"), copy=False
            ).tobytes()
        return model

    def _add(
        self, proto: onnx.NodeProto, inputs: Sequence[Value | None], outputs: list[Value]
    ) -> list[Value]:
        if not all(math.isfinite(attribute.f) for attribute in proto.attribute):
            raise InvalidError("one of its settings is NaN or infinite")
        self._nodes.append(_Node(self._layer, proto, inputs, outputs))
        return outputs

    def _name_ports(self, outputs: Mapping[str, Value]) -> dict[Value, str]:
        names, taken = dict(self._inputs), set(self._inputs.values())
        for name, value in outputs.items():
            if value in names or value.load:
                self._layer = name
                value = self.node("Identity", value)
            names[value] = unique_name(name, taken)
            taken.add(names[value])
        return names

    def _name_the_rest(self, names: dict[Value, str]) -> None:
        node_names: set[str] = set()
        tensor_names = set(names.values())

        def claim(taken: set[str], name: str, suffix: str) -> str:
            name = unique_name(f"{name}/{suffix}", taken) if name in taken or not name else name
            taken.add(name)
            return name

        # A layer's own name goes to the node that does its work, not to a reshape in front of it.
        for index, node in sorted(
            enumerate(self._nodes), key=lambda item: item[1].proto.op_type == "Reshape"
        ):
            node.proto.name = claim(node_names, node.layer, f"{node.proto.op_type}.{index}")
            for value in node.outputs:
                if value not in names:
                    names[value] = claim(tensor_names, node.proto.name, str(len(names)))
        for value, layer in self._constants.items():
            names[value] = claim(tensor_names, f"{layer}/constant", str(len(names)))
