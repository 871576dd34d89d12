"""The ONNX graph in the form that the compiler's passes work on."""

import copy
import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..errors import NotSupportedError
from ..importers.padding import Fit
from ..kernels.operators import Kernels
from ..naming import unique_name
from ..pipeline import Port
from ..steps import Dequantize, Quantize

# Operators that only rearrange their first input.
VIEWS = frozenset({"Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"})


@dataclass(frozen=True, eq=False)
class Node:
    proto: onnx.NodeProto
    opset: int
    source_macs: int | None = None  # of the node that it replaces, where those differ
    parts: tuple[Node, ...] = ()  # the nodes packed into it, because their shapes depend on the data
    fit: Fit | None = None  # for a window whose padding is spelled out for one size

    @property
    def op(self) -> str:
        return self.proto.op_type

    @property
    def name(self) -> str:
        return self.proto.name or self.output

    @property
    def inputs(self) -> list[str]:
        return list(self.proto.input)

    @property
    def output(self) -> str:
        return self.proto.output[0]

    @property
    def outputs(self) -> list[str]:
        return [name for name in self.proto.output if name]

    def renamed(self, names: Mapping[str, str]) -> Node:
        """A copy with other names for some of its tensors."""
        proto = copy.copy(self.proto)
        proto.name = self.name
        for tensors in (proto.input, proto.output):
            tensors[:] = [names.get(name, name) for name in tensors]
        return dataclasses.replace(self, proto=proto)

    def input(self, index: int) -> str:
        """An optional input's name, or the empty string."""
        return self.proto.input[index] if index < len(self.proto.input) else ""

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        """With the defaults of the operator's schema, and strings decoded."""
        declared = [] if self.proto.domain else onnx.defs.get_schema(self.op, self.opset).attributes.values()
        defaults = [each.default_value for each in declared if each.default_value.name]
        values = {each.name: helper.get_attribute_value(each) for each in (*defaults, *self.proto.attribute)}
        return {
            name: value.decode(errors="replace") if isinstance(value, bytes) else value
            for name, value in values.items()
        }

    def refusal(self, reason: str) -> NotSupportedError:
        return NotSupportedError(f"cannot compile {self}: {reason}")

    def __str__(self) -> str:
        return f"{self.op} {self.name!r}"


# Computes a node's result from its inputs, of which one that is left out is None.
Evaluator = Callable[[Node, Sequence[np.ndarray | None]], np.ndarray]


@dataclass(frozen=True)
class Quantization:
    """`real = scale * (level - zero_point)`, with int8 levels and a scale that float32 holds."""

    scale: float
    zero_point: int
    from_model: bool = field(default=False, compare=False)  # so it is part of what the model computes

    @property
    def range(self) -> tuple[float, float]:
        return self.scale * (-128 - self.zero_point), self.scale * (127 - self.zero_point)

    @property
    def dequantize(self) -> Dequantize:
        return Dequantize(np.array([self.scale], np.float32), self.zero_point)


@dataclass(frozen=True, eq=False)
class Levels:
    """A quantized constant: int8 or int32 `values`, each with its own `scale` and `zero_point`."""

    values: np.ndarray
    scale: np.ndarray
    zero_point: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, scale: Any, zero_point: Any) -> Levels:
        return cls(values, np.broadcast_to(scale, values.shape), np.broadcast_to(zero_point, values.shape))

    def map(self, move: Callable[[np.ndarray], np.ndarray]) -> Levels:
        return Levels(move(self.values), move(self.scale), move(self.zero_point))

    @property
    def real(self) -> np.ndarray:
        return ((self.values.astype(np.int64) - self.zero_point) * self.scale).astype(np.float32)


@dataclass(eq=False)
class Network:
    """Nodes in an order of execution, with every shape known and no node of constants alone.

    Once `qdq.absorb` has run, every node computes in float32, and integer ports stand for their real
    values. `quantization` then notes the tensors that are rounded to int8, and `levels` the constants
    that arrived as integers.
    """

    opset: int
    ties_away: bool = False
    metadata: dict[str, str] = field(default_factory=dict)
    domains: dict[str, int] = field(default_factory=dict)  # versions, of the operator sets beyond ONNX's own
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    dtypes: dict[str, np.dtype] = field(default_factory=dict)
    constants: dict[str, np.ndarray] = field(default_factory=dict)
    levels: dict[str, Levels] = field(default_factory=dict)
    quantization: dict[str, Quantization] = field(default_factory=dict)
    in_float: dict[str, str] = field(default_factory=dict)  # why nodes stay on the CPU, by their outputs
    fixed_size: str = ""  # why it has only its own input size, where its nodes no longer show that
    kernels: Kernels = field(default_factory=Kernels)
    references: dict[str, Evaluator] = field(default_factory=dict)  # of custom operators that have kernels

    def copy(self) -> Network:
        """With lists and dictionaries of its own. The nodes and arrays in them are shared."""
        return Network(
            **{each.name: copy.copy(getattr(self, each.name)) for each in dataclasses.fields(self)}
        )

    def variables(self, node: Node) -> tuple[str, ...]:
        """The node's inputs that are computed at run time, each once."""
        return tuple(dict.fromkeys(name for name in node.inputs if name and name not in self.constants))

    def real_dtype(self, name: str) -> np.dtype:
        """The type that nodes compute a tensor in."""
        if name in self.constants:
            return self.constants[name].dtype
        return np.dtype(np.float32) if name in self.quantization else self.dtypes[name]

    def macs(self, node: Node) -> int:
        """Multiply-accumulates, of convolutions and matrix products only."""
        if node.source_macs is not None:
            return node.source_macs
        results, source = math.prod(self.shapes[node.output]), self.shapes.get(node.input(0), ())
        match node.op:
            case "Conv" | "ConvInteger":
                return results * math.prod(self.shapes[node.inputs[1]][1:])
            case "QLinearConv":
                return results * math.prod(self.shapes[node.inputs[3]][1:])
            case "ConvTranspose":
                return math.prod(source) * math.prod(self.shapes[node.inputs[1]][1:])
            case "Gemm" | "MatMul" | "MatMulInteger" | "QLinearMatMul":
                return results * source[0 if node.attributes.get("transA") else -1]
        return 0

    def make_node(self, op: str, inputs: Sequence[str], output: str, name: str, **attributes: Any) -> Node:
        return Node(helper.make_node(op, inputs, [output], name, **attributes), self.opset)

    def add_tensor(self, stem: str, shape: Sequence[int], dtype: Any = np.float32) -> str:
        """Declare a tensor under a name that is not yet taken."""
        name = unique_name(stem, self.shapes)
        self.shapes[name], self.dtypes[name] = tuple(shape), np.dtype(dtype)
        return name

    def add_constant(self, stem: str, value: np.ndarray) -> str:
        name = self.add_tensor(stem, value.shape, value.dtype)
        self.constants[name] = value
        return name

    def move_constant(self, name: str, move: Callable[[np.ndarray], np.ndarray]) -> str:
        """A rearranged copy of a constant, which keeps the levels it arrived with."""
        moved = self.add_constant(name, move(self.constants[name]))
        if name in self.levels:
            self.levels[moved] = self.levels[name].map(move)
        return moved

    def readers(self) -> dict[str, list[Node]]:
        """For each tensor the nodes that read it, as they are now."""
        readers = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                readers[name].append(node)
        return readers

    def quantize_step(self, quantization: Quantization) -> Quantize:
        return Quantize(quantization.scale, quantization.zero_point, self.ties_away)

    def is_output(self, name: str) -> bool:
        return name in self._output_names

    @functools.cached_property
    def _output_names(self) -> frozenset[str]:
        """`ingest` sets the outputs, once and for all."""
        return frozenset(port.name for port in self.outputs)

    def to_onnx(
        self, nodes: Sequence[Node], inputs: Iterable[str], outputs: Iterable[str]
    ) -> onnx.ModelProto:
        """A model of some of the nodes, with inputs and outputs of any shape."""

        def declare(names: Iterable[str]) -> list[onnx.ValueInfoProto]:
            kinds = {name: helper.np_dtype_to_tensor_dtype(self.real_dtype(name)) for name in names}
            return [helper.make_tensor_value_info(name, kind, None) for name, kind in kinds.items()]

        used = dict.fromkeys(name for node in nodes for name in node.inputs if name in self.constants)
        graph = helper.make_graph(
            [node.proto for node in nodes], "network", declare(inputs), declare(outputs)
        )
        names: set[str] = set()
        for proto, node in zip(graph.node, nodes, strict=True):
            proto.name = unique_name(node.name, names)
            names.add(proto.name)
        standard = helper.make_opsetid("", self.opset)
        domains = sorted({node.proto.domain for node in nodes} - {""})
        opsets = [standard, *(helper.make_opsetid(name, self.domains.get(name, 1)) for name in domains)]
        version = helper.find_min_ir_version_for([standard])
        model = helper.make_model(graph, opset_imports=opsets, ir_version=version)
        # Last, since each of the helpers copies what it is given.
        model.graph.initializer.extend(numpy_helper.from_array(self.constants[name], name) for name in used)
        return model


def per_channel(value: np.ndarray, shape: Sequence[int]) -> np.ndarray | None:
    """One value for each entry of axis 1, if that is how `value` broadcasts over `shape`."""
    sizes = (1,) * (len(shape) - value.ndim) + value.shape
    if len(sizes) != len(shape) or len(shape) < 2 or value.size != sizes[1] or sizes[1] not in (1, shape[1]):
        return None
    return np.broadcast_to(value.reshape(-1), shape[1])
