"""Collects the ONNX nodes that stand for TFLite operators.

A file's shapes hold only for the input size that it was saved with, so nodes rely on them for ranks and
channel counts alone. Sizes are worked out by ONNX nodes, which are folded once the input's is known.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .. import host_ops, limits
from ..errors import InvalidError, NotSupportedError
from ..naming import unique_name
from .tflite_file import Model, Operator, Tensor

OPSET = 21
TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
# As the end of a Slice, past any axis.
FAR = 2**62
# STRIDED_SLICE, which takes the most, stays below this.
NODES_PER_OPERATOR = 24


class Builder:
    """An operator reads real values, computes in float, and its result is quantized as it is written.

    Integers with no scale (shapes, indices) are int64 on the way.
    """

    def __init__(self, source: Model) -> None:
        self._inputs, self._outputs = inputs, outputs = source.inputs, source.outputs
        self._file_bytes, self._weights = source.file_bytes, 0
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[tuple[str, np.ndarray]] = []
        self._declared: list[onnx.ValueInfoProto] = []
        self._taken: set[str] = set()
        self._names = {tensor: self._fresh(tensor.name) for tensor in dict.fromkeys((*inputs, *outputs))}
        self._written = set(inputs)
        self._unnamed = 0

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.node_with_outputs(op, 1, *inputs, **attributes)[0]

    def node_with_outputs(self, op: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        if len(self._nodes) > NODES_PER_OPERATOR * limits.OPERATORS:
            raise NotSupportedError(f"the model's operators take more than {len(self._nodes) - 1:,} steps")
        outputs = [self._fresh(f"{op}:{len(self._nodes)}") for _ in range(count)]
        self._nodes.append(helper.make_node(op, inputs, outputs, **attributes))
        return outputs

    def host_node(
        self, op: str, shapes: Sequence[Sequence[int]], *inputs: str, **attributes: Any
    ) -> list[str]:
        """One of `host_ops.OPERATORS`, with results of the given shapes."""
        outputs = self.node_with_outputs(op, len(shapes), *inputs, domain=host_ops.DOMAIN, **attributes)
        for name, shape in zip(outputs, shapes, strict=True):
            self._declared.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return outputs

    def constant(self, value: Any, dtype: Any = None) -> str:
        name = self._fresh(f"constant:{len(self._constants)}")
        # Each reader of a constant gets a copy of its own.
        self._weights += np.size(value)
        limits.check_weights(self._weights, self._file_bytes)
        self._constants.append((name, np.asarray(value, dtype)))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def vector(self, *parts: int | str) -> str:
        """Numbers and one-dimensional tensors, joined."""
        names = [part if isinstance(part, str) else self.integers(part) for part in parts]
        return self.node("Concat", *names, axis=0)

    def reshape(self, x: str, *shape: int | str) -> str:
        return self.node("Reshape", x, self.vector(*shape) if shape else self.integers())

    def cast(self, x: str, dtype: Any) -> str:
        return self.node("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def stored(self, tensor: Tensor) -> str:
        """The tensor in its own type."""
        if tensor.value is not None:
            return self.constant(tensor.value)
        if tensor not in self._written:
            raise ValueError(f"nothing makes {tensor.name!r}")
        return self._names[tensor]

    def read(self, tensor: Tensor) -> str:
        if _has_levels(tensor):
            return self.node(
                "DequantizeLinear", self.stored(tensor), *self._parameters(tensor), axis=tensor.axis
            )
        working = {"f": np.float32, "i": np.int64}.get(tensor.dtype.kind, tensor.dtype)
        return self.stored(tensor) if tensor.dtype == working else self.cast(self.stored(tensor), working)

    def write(self, tensors: Sequence[Tensor], results: Sequence[str], as_stored: bool = False) -> None:
        """Finish an operator. Its nodes take the name of its first result, which is how users know it."""
        for tensor, result in zip(tensors, results, strict=True):
            if tensor in self._written:
                raise ValueError("its result is made twice")
            if _has_levels(tensor) and not as_stored:
                self.node("QuantizeLinear", result, *self._parameters(tensor))
            else:
                self.cast(result, tensor.dtype)
            if tensor not in self._names:
                self._names[tensor] = self._fresh(tensor.name)
            self._nodes[-1].output[0] = self._names[tensor]
            self._written.add(tensor)
        for node in self._nodes[self._unnamed :]:
            node.name = self._names[tensors[0]]
        self._unnamed = len(self._nodes)

    def finish(self) -> onnx.ModelProto:
        if missing := [tensor.name for tensor in self._outputs if tensor not in self._written]:
            raise InvalidError(f"no operator makes the output {missing[0]!r}")
        inputs = [self._declare(tensor, tensor.signature) for tensor in self._inputs]
        outputs = [self._declare(tensor, None) for tensor in self._outputs]
        graph = helper.make_graph(self._nodes, "tflite", inputs, outputs, value_info=self._declared)
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
        model.graph.initializer.extend(
            numpy_helper.from_array(value, name) for name, value in self._constants
        )
        if self._declared:
            model.opset_import.add(domain=host_ops.DOMAIN, version=1)
        return model

    def _parameters(self, tensor: Tensor) -> list[str]:
        if not tensor.scale.size:
            raise NotSupportedError(f"the tensor {tensor.name!r} is {tensor.dtype} and has no scale")
        scale, zero_point = tensor.scale.squeeze(), tensor.zero_point.squeeze()
        return [self.constant(scale, np.float32), self.constant(zero_point, tensor.dtype)]

    def _declare(self, tensor: Tensor, shape: Sequence[int | None] | None) -> onnx.ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(tensor.dtype)
        return helper.make_tensor_value_info(self._names[tensor], kind, shape)

    def _fresh(self, stem: str) -> str:
        name = unique_name(stem or "tensor", self._taken)
        self._taken.add(name)
        return name


def _has_levels(tensor: Tensor) -> bool:
    return tensor.dtype in (np.int8, np.uint8) or (tensor.dtype == np.int32 and bool(tensor.scale.any()))


# Adds an operator's nodes, and gives the names of its real results.
Converter = Callable[[Builder, Operator], str | list[str]]
