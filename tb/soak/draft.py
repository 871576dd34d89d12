"""An ONNX model that grows node by node. onnxruntime runs each node as it is added, and can run it again."""

import contextlib
import random
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

OPSET = 24
MOST_ELEMENTS = 8000


class UnfitError(Exception):
    """What was drawn does not suit the tensor, or is too large. The generator draws again."""


@dataclass(frozen=True)
class Grid:
    """The 256 values that a tensor can have."""

    low: float
    high: float

    @property
    def step(self):
        return (self.high - self.low) / 255


@dataclass(frozen=True)
class Step:
    """One node in float, on its own."""

    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    session: onnxruntime.InferenceSession

    def __call__(self, values):
        results = self.session.run(None, {name: np.asarray(values[name], order="C") for name in self.inputs})
        return dict(zip(self.outputs, results, strict=True))


class Draft:
    """If it is `quantized`, it is a QDQ model, whose scales suit `frame` and are in `grids`."""

    def __init__(self, seed, float_share):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.quantized = not self.chance(float_share)
        self.frame, self.values, self.grids, self.steps = {}, {}, {}, []
        self._constants, self._nodes, self._initializers = {}, [], []

    @property
    def tensors(self):
        """Those that a further layer may read."""
        return list(self.grids if self.quantized else self.values)

    @contextlib.contextmanager
    def all_or_nothing(self):
        before = {key: value.copy() for key, value in vars(self).items() if isinstance(value, list | dict)}
        try:
            yield
        except UnfitError:
            vars(self).update(before)
            raise

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self, name):
        return self.values[name].shape

    def noise(self, *shape, spread=1.0):
        return np.asarray(self.rng.normal(0, spread, shape), np.float32)

    def input(self, shape):
        if np.prod(shape) > MOST_ELEMENTS:
            raise UnfitError
        name = self._name("x")
        self.frame[name] = self.values[name] = self.noise(*shape) + self.noise(spread=0.5)
        return self.node("Identity", name) if self.quantized else name

    def constant(self, value):
        """Lists are int64, and Python's floats float32."""
        name = self._name("c")
        value = np.array(value, {list: np.int64, float: np.float32}.get(type(value)))
        self._constants[name] = value
        self._initializers.append(numpy_helper.from_array(value, name))
        return name

    def weights(self, value, axis=None):
        """In a quantized model they are bytes, perhaps with a scale for each place along `axis`."""
        if not self.quantized:
            return self.constant(value)
        along = axis is not None and self.chance(0.6)
        others = tuple(n for n in range(value.ndim) if not along or n != axis)
        scale = np.abs(value).max(others, keepdims=True) / np.float32(127)
        zero_point = self.rng.integers(-40, 40, scale.shape) * self.chance(0.3)
        levels = np.clip(np.rint(value / scale) + zero_point, -128, 127)
        dtype, offset = self.random.choice([(np.int8, 0), (np.uint8, 128)])
        scales, zero_points = (
            each.reshape([-1] * along) for each in (scale, (zero_point + offset).astype(dtype))
        )
        operands = [self.constant(each) for each in ((levels + offset).astype(dtype), scales, zero_points)]
        name = self._name("w")
        self._nodes.append(helper.make_node("DequantizeLinear", operands, [name], axis=axis or 0))
        self._constants[name] = np.asarray((levels - zero_point).astype(np.float32) * scale)
        return name

    def node(self, operator, *operands, results=1, rounded=True, **attributes):
        """Adds a node, and gives its last result. Operands that are no names become constants."""
        names = [each if isinstance(each, str) else self.constant(each) for each in operands]
        outputs = [self._name(f"{operator.lower()}{n or ''}_") for n in range(results)]
        node = helper.make_node(operator, names, outputs, outputs[0], **attributes)
        variables = tuple(dict.fromkeys(name for name in names if name in self.values))
        step = Step(operator, variables, tuple(outputs), self._session(node, variables))
        values = step(self.values)
        if not all(
            0 < value.size <= MOST_ELEMENTS and np.abs(value).max() < 1e4 for value in values.values()
        ):
            raise UnfitError
        self.values |= values
        self.steps.append(step)
        self._nodes.append(node)
        if self.quantized and rounded:
            for n, name in enumerate(outputs):
                node.output[n] = f"{name}_exact"
                self._round(node.output[n], name, self.grids.get(variables[0]))
        return outputs[-1]

    def model(self, outputs):
        ports = ([self._port(name) for name in names] for names in (self.frame, outputs))
        return _model(helper.make_graph(self._nodes, "soak", *ports, self._initializers))

    def _round(self, exact, name, inherited):
        """To the grid of its input, or to one that spans about what it holds, and may clip."""
        value = self.values[name]
        low, high = min(value.min(), 0), max(value.max(), 0)
        if inherited and inherited.low <= low and high <= inherited.high and self.chance(0.6):
            low, high = inherited.low, inherited.high
        else:
            low, high = np.array([low - 0.01, high + 0.01]) * self.rng.uniform(0.7, 1.5, 2)
        scale = np.float32((high - low) / 255)
        zero = round(-low / scale)
        self.grids[name] = Grid(-zero * float(scale), (255 - zero) * float(scale))
        self.values[name] = np.asarray(np.clip(np.rint(value / scale), -zero, 255 - zero) * scale)
        parameters = [
            self.constant(scale),
            self.constant(self.random.choice([np.uint8(zero), np.int8(zero - 128)])),
        ]
        self._nodes += [
            helper.make_node("QuantizeLinear", [exact, *parameters], [f"{name}_levels"]),
            helper.make_node("DequantizeLinear", [f"{name}_levels", *parameters], [name]),
        ]

    def _session(self, node, variables):
        constants = [
            numpy_helper.from_array(self._constants[name], name) for name in {*node.input} - {"", *variables}
        ]
        results = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in node.output]
        graph = helper.make_graph([node], "step", list(map(self._port, variables)), results, constants)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        return onnxruntime.InferenceSession(_model(graph).SerializeToString(), options)

    def _port(self, name):
        return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, self.shape(name))

    def _name(self, stem):
        return f"{stem}{len(self.values) + len(self._constants)}"


def _model(graph):
    return helper.make_model(graph, ir_version=11, opset_imports=[helper.make_opsetid("", OPSET)])
