"""Integer graphs with seeded random weights, written layer by layer."""

import dataclasses
import math
from typing import Any, Literal

import numpy as np

from .. import arrange
from .. import graph as g
from ..fixedpoint import requantize, to_scale
from ..frontend.network import Quantization
from ..lowering import recipes

Activation = Literal["linear", "relu", "leaky"]
# "same" is TensorFlow's, with the odd cell after. "half" is half the window on every side.
Padding = Literal["same", "half", "valid"] | tuple[int, int, int, int]
Kernel = int | tuple[int, int]

# For each activation: the result's zero point, and the standard deviation of its argument, in levels.
RANGES = {"linear": (3, 40), "relu": (-128, 90), "leaky": (-100, 65)}
LEAKY_SLOPE = 0.1
WEIGHT_DEVIATION = 256 / math.sqrt(12)
SAMPLE_SIZE = 1024


class Builder:
    """Each method adds an operator and returns its result's name. It reads `x`, or else the latest result.

    Beside each tensor goes a sample of the levels that it takes on uniform noise. The next layer's bias
    and scale follow from that sample, so activations neither die nor saturate, without any calibration run.
    """

    def __init__(self, shape: g.Shape, padding: Padding = "half", activation: Activation = "relu") -> None:
        self.last = "input"
        self._padding, self._activation = padding, activation
        self._random = np.random.default_rng(0)
        self._ops: list[g.Op] = []
        self._tensors = {self.last: g.Tensor(shape)}
        self._zero_points = {self.last: -1}
        self._samples = {self.last: self._random.integers(-128, 128, SAMPLE_SIZE)}

    def graph(self, *outputs: str) -> g.Graph:
        return g.Graph(self._tensors, tuple(self._ops), ("input",), outputs or (self.last,))

    def shape(self, x: str = "") -> g.Shape:
        return self._tensors[x or self.last].shape

    def conv(
        self,
        channels: int,
        kernel: Kernel = 1,
        stride: int = 1,
        act: Activation | None = None,
        *,
        x: str = "",
        dilation: int = 1,
        padding: Padding | None = None,
    ) -> str:
        window = self._window(x, kernel, stride, padding, dilation)
        return self._weighted(g.Conv, x, window, (self.shape(x)[2], channels), act)

    def depthwise(
        self,
        kernel: Kernel = 3,
        stride: int = 1,
        act: Activation | None = None,
        *,
        x: str = "",
        padding: Padding | None = None,
    ) -> str:
        return self._weighted(
            g.Depthwise, x, self._window(x, kernel, stride, padding), self.shape(x)[2:], act
        )

    def dense(self, channels: int, act: Activation = "linear") -> str:
        return self.conv(channels, self.shape()[:2], act=act, padding="valid")

    def scores(self, channels: int) -> str:
        """A last dense layer whose sums stay int32, as our own quantizer leaves it."""
        name = self.dense(channels)
        op = self._ops.pop()
        assert isinstance(op, g.Conv)
        self._ops.append(dataclasses.replace(op, requant=None))
        self._tensors[name] = g.Tensor(self.shape(), "int32")
        return name

    def pick(self, channels: range, x: str) -> str:
        """Some of the channels, as the compiler selects them: by a convolution with weights of 0 and 1."""
        height, width, depth = self.shape(x)
        return self._emit(g.Conv, (x,), (height, width, len(channels)), **arrange.picking(depth, channels))

    def max_pool(self, kernel: int, stride: int, padding: Padding | None = None, *, x: str = "") -> str:
        x, window = x or self.last, self._window(x, kernel, stride, padding)
        name = self._emit(g.MaxPool, (x,), self._slid(x, window), window=window)
        # Neighbours are alike, so a window holds fewer independent values than cells.
        self._samples[name] = self._random.choice(self._samples[x], (kernel, SAMPLE_SIZE)).max(0)
        return name

    def average_pool(self) -> str:
        """TFLite's, over the whole frame."""
        size = self.shape()[:2]
        return self._emit(g.AveragePool, (self.last,), (1, 1, self.shape()[2]), window=g.Window(size, size))

    def mean(self, kernel: Kernel | None = None, stride: int = 1) -> str:
        """Over each window, or the whole frame."""
        window = self._window("", kernel or self.shape()[:2], stride, "valid")
        shape, zero_point = self._slid(self.last, window), self._zero_points[self.last]
        requant = g.Requant(to_scale(1 / math.prod(window.kernel), shape[2]), zero_point)
        return self._emit(
            g.SumPool, (self.last,), shape, window=window, requant=requant, input_zero_point=zero_point
        )

    def add(self, a: str, b: str, act: Activation = "linear") -> str:
        zero_point, deviation = RANGES[act]
        operands = [Quantization(1, self._zero_points[name]) for name in (a, b)]
        first, second = self._samples[a], self._random.permutation(self._samples[b])
        total = first + second - sum(each.zero_point for each in operands)
        result = Quantization(math.sqrt(np.mean(total**2)) / deviation, zero_point)
        tables, scale = recipes.add(operands[0], operands[1], result, self.shape(a)[2])
        requant = g.Requant(scale, zero_point)
        name = self._emit(g.Add, (a, b), self.shape(a), tables=tables, requant=requant)
        return self._describe(name, total / result.scale, act)

    def lookup(self) -> str:
        """Any activation or change of scale: the table's values do not bear on time."""
        table = np.rint(127 * np.sin(recipes.LEVELS * math.pi / 256)).astype(np.int8)
        sample = table[self._samples[self.last] + 128]
        name = self._emit(g.Lookup, (self.last,), self.shape(), table=table)
        self._samples[name] = sample.astype(int)
        return name

    def concat(self, *parts: str) -> str:
        name = self._arrange(parts, arrange.concat([self.shape(part) for part in parts], axis=2))
        levels = np.concatenate([np.tile(self._samples[part], self.shape(part)[2]) for part in parts])
        self._samples[name] = self._random.choice(levels, SAMPLE_SIZE)
        return name

    def upsample(self, x: str = "") -> str:
        return self._arrange((x or self.last,), arrange.upsample(self.shape(x), (2, 2)))

    def pad(self, x: str) -> str:
        return self._arrange((x,), arrange.pad(self.shape(x), (1, 1, 0), (1, 1, 0), self._zero_points[x]))

    def _arrange(self, inputs: tuple[str, ...], arrangement: arrange.Arrangement) -> str:
        return self._emit(g.Arrange, inputs, arrangement[0], pieces=arrangement[1])

    def _weighted(
        self, kind: type[g.Op], x: str, window: g.Window, channels: tuple[int, ...], act: Activation | None
    ) -> str:
        x, act, outputs = x or self.last, act or self._activation, channels[-1]
        shape = (*window.kernel, *channels)
        words = self._random.bit_generator.random_raw(-(-math.prod(shape) // 8))
        weights = words.view(np.int8)[: math.prod(shape)].reshape(shape)
        np.maximum(weights, -127, out=weights)

        sample, (zero_point, deviation) = self._samples[x] - self._zero_points[x], RANGES[act]
        spread = sample.std() * WEIGHT_DEVIATION * math.sqrt(weights.size / outputs)
        centring = -sample.mean() * weights.reshape(-1, outputs).sum(0, np.int32)
        scales = deviation / spread * self._random.uniform(0.8, 1.2, outputs)
        name = self._emit(
            kind,
            (x,),
            (*self._slid(x, window)[:2], outputs),
            window=window,
            weights=weights,
            bias=(centring + self._random.normal(0, spread / 8, outputs)).astype(np.int32),
            requant=_requant(scales, zero_point, act),
            input_zero_point=self._zero_points[x],
        )
        return self._describe(name, self._random.normal(0, deviation, SAMPLE_SIZE), act)

    def _describe(self, name: str, before_activation: np.ndarray, act: Activation) -> str:
        self._zero_points[name] = RANGES[act][0]
        requant = _requant(np.ones(1), self._zero_points[name], act)
        self._samples[name] = requantize(before_activation.astype(int), requant).astype(int)
        return name

    def _emit(self, kind: type[g.Op], inputs: tuple[str, ...], shape: g.Shape, **fields: Any) -> str:
        self.last = name = f"{kind.__name__.lower()}{len(self._ops)}"
        self._ops.append(kind(name=name, inputs=inputs, output=name, **fields))
        self._tensors[name] = g.Tensor(shape)
        self._zero_points[name], self._samples[name] = self._zero_points[inputs[0]], self._samples[inputs[0]]
        return name

    def _slid(self, x: str, window: g.Window) -> g.Shape:
        height, width, channels = self.shape(x)
        return window.outputs(0, height), window.outputs(1, width), channels

    def _window(
        self, x: str, kernel: Kernel, stride: int, padding: Padding | None, dilation: int = 1
    ) -> g.Window:
        cells = (kernel, kernel) if isinstance(kernel, int) else kernel
        spans = [(each - 1) * dilation for each in cells]
        match padding or self._padding:
            case "same":
                sizes = zip(spans, self.shape(x)[:2], strict=True)
                rows, columns = (max(span - (size - 1) % stride, 0) for span, size in sizes)
            case "half":
                rows, columns = spans
            case "valid":
                rows = columns = 0
            case sides:
                return g.Window(cells, (stride, stride), (dilation, dilation), sides)
        sides = (rows // 2, columns // 2, rows - rows // 2, columns - columns // 2)
        return g.Window(cells, (stride, stride), (dilation, dilation), sides)


def _requant(scales: np.ndarray, zero_point: int, act: Activation) -> g.Requant:
    negative = to_scale(scales * LEAKY_SLOPE) if act == "leaky" else None
    return g.Requant(to_scale(scales), zero_point, negative_scale=negative)
