"""Each Darknet layer as ONNX nodes. Options and their defaults follow Darknet's parser.c."""

from collections.abc import Callable
from dataclasses import dataclass

from ...errors import InvalidError, NotSupportedError
from .. import common_layers as common
from ..onnx_builder import Builder, Value
from ..padding import Fit
from ..random_weights import Weights
from .cfg import Section
from .weights import WeightsFile

# Darknet's branches differ here, from 1e-6 added to the deviation to 1e-5 added to the variance.
BATCH_NORM_EPSILON = 1e-6

_ACTIVATIONS: dict[str, Callable[[Builder, Value], Value]] = {
    "linear": lambda builder, x: x,
    "leaky": lambda builder, x: builder.node("LeakyRelu", x, alpha=0.1),
    "relie": lambda builder, x: builder.node("LeakyRelu", x, alpha=0.01),
    "relu": lambda builder, x: builder.node("Relu", x),
    "relu6": lambda builder, x: common.clip(builder, x, 0, 6),
    "hardtan": lambda builder, x: common.clip(builder, x, -1, 1),
    "logistic": lambda builder, x: builder.node("Sigmoid", x),
    "tanh": lambda builder, x: builder.node("Tanh", x),
    "elu": lambda builder, x: builder.node("Elu", x),
    "mish": lambda builder, x: builder.node("Mish", x),
    "swish": common.swish,
}


@dataclass
class Layer:
    """`earlier` has the result of each layer so far; a head's is None, as the graph does not decode."""

    builder: Builder
    section: Section
    weights: WeightsFile
    picture: Value
    earlier: list[Value | None]

    @property
    def x(self) -> Value:
        return self.result_of(-1) if self.earlier else self.picture

    def result_of(self, index: int) -> Value:
        """A negative index counts back from this layer."""
        if not -len(self.earlier) <= index < len(self.earlier):
            raise InvalidError(f"it is layer {len(self.earlier)}, so it cannot read layer {index}")
        if (value := self.earlier[index]) is None:
            raise NotSupportedError("it reads the result of a [yolo] or [region] layer")
        return value

    def sources(self, key: str) -> list[Value]:
        return [self.result_of(index) for index in self.section.integers(key)]

    def take(self, weights: Weights) -> Value:
        return self.builder.deferred(weights.shape, self.weights.take(weights))

    def activate(self, x: Value, default: str = "linear") -> Value:
        if (name := self.section.text("activation", default)) not in _ACTIVATIONS:
            raise NotSupportedError(
                f"activation={name} is not supported; use one of {', '.join(_ACTIVATIONS)}"
            )
        return _ACTIVATIONS[name](self.builder, x)


def _take_statistics(layer: Layer, channels: int) -> list[Value]:
    """Scale, mean and variance, if the layer normalizes."""
    if not any([layer.section.flag("batch_normalize"), layer.section.flag("cbn")]):
        return []
    return [layer.take(kind(channels)) for kind in (Weights.gains, Weights.offsets, Weights.gains)]


def _normalize(layer: Layer, x: Value, bias: Value, statistics: list[Value]) -> Value:
    if not statistics:
        return x
    scale, mean, variance = statistics
    return layer.builder.node(
        "BatchNormalization", x, scale, bias, mean, variance, epsilon=BATCH_NORM_EPSILON
    )


def _strides(section: Section) -> list[int]:
    stride = section.integer("stride", 1)
    return [section.integer("stride_y", stride), section.integer("stride_x", stride)]


def _convolutional(layer: Layer) -> Value:
    section, x = layer.section, layer.x
    section.only(binary="0", xnor="0", flipped="0", antialiasing="0", coordconv="0")
    filters, size = section.integer("filters", 1), section.integer("size", 1)
    padding, dilation = section.integer("padding", 0, least=0), section.integer("dilation", 1)
    padding = size // 2 if section.flag("pad") else padding
    dilation = 1 if size == 1 else dilation
    if dilation > 1 and 2 * padding != size - 1:
        raise NotSupportedError("dilation needs an odd size and pad=1")
    bias = layer.take(Weights.offsets(filters))
    statistics = _take_statistics(layer, filters)
    kernel = layer.take(common.conv_kernel(x, filters, section.integer("groups", 1), (size, size)))
    geometry = _strides(section), [padding * dilation] * 2, [dilation] * 2
    y = common.conv(layer.builder, x, kernel, None if statistics else bias, *geometry)
    return layer.activate(_normalize(layer, y, bias, statistics), "logistic")


def _connected(layer: Layer) -> Value:
    builder, x, transposed = layer.builder, layer.x, layer.weights.transposed
    outputs, batch = layer.section.integer("output", 1), x.shape[0]
    inputs = x.size // batch
    bias = layer.take(Weights.offsets(outputs))
    matrix = layer.take(
        Weights.kernel((inputs, outputs) if transposed else (outputs, inputs), inputs, x.moments)
    )
    statistics = _take_statistics(layer, outputs)
    rows = common.reshape(builder, x, (batch, inputs))
    y = builder.node("Gemm", rows, matrix, *([] if statistics else [bias]), transB=int(not transposed))
    y = layer.activate(_normalize(layer, y, bias, statistics), "logistic")
    return common.reshape(builder, y, (batch, outputs, 1, 1))


def _maxpool(layer: Layer) -> Value:
    section, x = layer.section, layer.x
    section.only(maxpool_depth="0", antialiasing="0", maxpool_zero_nonmax="0")
    size, strides = section.integer("size", section.integer("stride", 1)), _strides(section)
    # `padding` is the sum of both sides, and the odd cell is after.
    padding = section.integer("padding", size - 1, least=0)
    if padding > 2 * (size - 1) or min(x.shape[2:]) + padding < size:
        raise InvalidError(f"size={size} with padding={padding} does not fit its input of {x.shape[2:]}")
    before = padding // 2
    after = [
        max(0, (length + padding - size) // stride * stride + size - length - before)
        for length, stride in zip(x.shape[2:], strides, strict=True)
    ]
    fit = Fit("down", [before] * 2 + [padding - before] * 2)
    return layer.builder.node(
        "MaxPool", x, kernel_shape=[size] * 2, strides=strides, pads=[before] * 2 + after, doc_string=str(fit)
    )


def _route(layer: Layer) -> Value:
    groups, group = layer.section.integer("groups", 1), layer.section.integer("group_id", 0, least=0)
    parts = []
    for x in layer.sources("layers"):
        channels, rest = divmod(x.shape[1], groups)
        if rest or group >= groups:
            raise InvalidError(f"{x.shape[1]} channels have no group_id={group} of groups={groups}")
        parts.append(common.window(layer.builder, x, {1: range(group * channels, (group + 1) * channels)}))
    return common.concat(layer.builder, parts, 1)


def _shortcut(layer: Layer) -> Value:
    builder, section, x = layer.builder, layer.section, layer.x
    section.only(weights_type="none", weights_normalization="none")
    terms = [common.affine(builder, x, section.real("alpha", 1))]
    for other in layer.sources("from"):
        terms.append(common.affine(builder, _fit(builder, other, x.shape), section.real("beta", 1)))
    return layer.activate(common.combine(builder, "Add", terms))


def _fit(builder: Builder, x: Value, shape: tuple[int, ...]) -> Value:
    """A shortcut samples a larger source, and adds only the channels that both sides have."""
    _, channels, height, width = shape
    step = x.shape[3] // width
    if step < 1 or step != x.shape[2] // height:
        raise NotSupportedError(f"it cannot add {x.shape} to {shape}")
    shared = min(channels, x.shape[1])
    ranges = {1: range(shared), 2: range(0, height * step, step), 3: range(0, width * step, step)}
    x = common.window(builder, x, ranges)
    if shared == channels:
        return x
    return builder.node("Pad", x, builder.integers([0, 0, 0, 0, 0, channels - shared, 0, 0]))


def _scale_channels(layer: Layer) -> Value:
    gate, x = layer.x, layer.result_of(layer.section.integer("from", least=-len(layer.earlier)))
    batch, channels, height, width = x.shape
    needed = (batch, 1, height, width) if layer.section.flag("scale_wh") else (batch, channels, 1, 1)
    if gate.shape != needed:
        raise InvalidError(f"its input has the shape {gate.shape}; to scale {x.shape} it must be {needed}")
    return layer.activate(layer.builder.node("Mul", x, gate))


def _sam(layer: Layer) -> Value:
    other = layer.result_of(layer.section.integer("from", least=-len(layer.earlier)))
    return layer.activate(common.combine(layer.builder, "Mul", [layer.x, other]))


def _upsample(layer: Layer) -> Value:
    y = common.upsample(layer.builder, layer.x, layer.section.integer("stride", 2))
    return common.affine(layer.builder, y, layer.section.real("scale", 1))


def _reorg(layer: Layer) -> Value:
    layer.section.only(flatten="0", extra="0")
    return common.reorg(
        layer.builder, layer.x, layer.section.integer("stride", 1), layer.section.flag("reverse")
    )


def _reorg3d(layer: Layer) -> Value:
    layer.section.only(reverse="0")
    return common.space_to_depth(layer.builder, layer.x, layer.section.integer("stride", 1))


def _softmax(layer: Layer) -> Value:
    builder, section, x = layer.builder, layer.section, layer.x
    section.only(spatial="0")
    rows, temperature = x.shape[0] * section.integer("groups", 1), section.real("temperature", 1)
    common.require_positive(temperature=temperature)
    logits = common.reshape(builder, common.affine(builder, x, 1 / temperature), (rows, x.size // rows))
    return common.reshape(builder, builder.node("Softmax", logits, axis=1), x.shape)


CONVERTERS: dict[str, Callable[[Layer], Value]] = {
    "convolutional": _convolutional,
    "connected": _connected,
    "maxpool": _maxpool,
    "avgpool": lambda layer: layer.builder.node("GlobalAveragePool", layer.x),
    "route": _route,
    "shortcut": _shortcut,
    "scale_channels": _scale_channels,
    "sam": _sam,
    "upsample": _upsample,
    "reorg": _reorg,
    "reorg3d": _reorg3d,
    "softmax": _softmax,
    "activation": lambda layer: layer.activate(layer.x),
    "dropout": lambda layer: layer.x,
    "cost": lambda layer: layer.x,
}
