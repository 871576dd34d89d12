"""The ONNX operators that the device runs: how each is lowered, and its limits with their reasons."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InvalidError, NotSupportedError
from ..frontend import cpu_stages
from ..frontend.layers import BINARY, CLAMPS, MOVES, TABULATED, Layer, has_kernel
from ..frontend.network import VIEWS, Network, Node
from ..frontend.rewrites import WEIGHTED
from . import activations, elementwise, kernels, moves, pooling, weighted, windows
from .builder import Builder, View


@dataclass(frozen=True)
class Limit:
    """`reason` says what must hold. A predicate may rely on the limits listed before it."""

    reason: str
    holds: Callable[[Network, Node], bool]


@dataclass(frozen=True)
class Rule:
    """`summary` says what the device does, for the documentation."""

    summary: str
    lower: Callable[[Builder, Layer], View | list[View]]
    limits: tuple[Limit, ...] = ()


def _constant_parameters(network: Network, node: Node) -> bool:
    source, *parameters = node.inputs
    return source not in network.constants and all(name in network.constants for name in parameters if name)


def _byte_weights(network: Network, node: Node) -> bool:
    if (levels := network.levels.get(node.inputs[1])) is None:
        return True
    varying = (np.ptp(each.reshape(len(each), -1), 1).any() for each in (levels.scale, levels.zero_point))
    return levels.values.dtype == np.int8 and not any(varying)


def _weights_fit(network: Network, node: Node) -> bool:
    source, weights = (network.shapes[name] for name in node.inputs[:2])
    groups = node.attributes.get("group", 1)
    bias_fits = not node.input(2) or network.shapes[node.inputs[2]] == weights[:1]
    kernel_fits = tuple(node.attributes.get("kernel_shape", weights[2:])) == weights[2:]
    return source[1] == weights[1] * groups and not weights[0] % groups and bias_fits and kernel_fits


def _was_standardized(network: Network, node: Node) -> bool:
    options = (node.attributes[key] for key in ("transA", "transB", "alpha", "beta"))
    return tuple(options) == (0, 1, 1, 1) and _weights_fit(network, node)


def _windows_meet_input(network: Network, node: Node) -> bool:
    window, shape = windows.window(network, node), windows.frame_shape(network.shapes[node.inputs[0]])
    return all(window.cells_inside(axis, shape[axis]).min() > 0 for axis in (0, 1))


def _copies_nearest(network: Network, node: Node) -> bool:
    options = node.attributes
    return options["mode"] == "nearest" and options["coordinate_transformation_mode"] != "tf_crop_and_resize"


CONSTANT = Limit("only its first input may be computed at run time", _constant_parameters)
SPATIAL = (
    Limit(
        "it must have one or two spatial axes", lambda net, node: len(net.shapes[node.inputs[0]]) in (3, 4)
    ),
    Limit(
        "its batch must be 1 (`--input-shape` sets a model's)",
        lambda net, node: net.shapes[node.inputs[0]][0] == 1,
    ),
)
BYTE_WEIGHTS = Limit(
    "quantized weights must be 8 bits, with a scale and zero point for each output or for all", _byte_weights
)
POOL = (*SPATIAL, Limit("no window may lie wholly in the padding", _windows_meet_input))
NO_INDICES = Limit("its indices must not be used", lambda net, node: len(node.outputs) == 1)
STANDARD_GEMM = Limit("its bias must be one value for each output", _was_standardized)
TWO_OPERANDS = (
    Limit("it must have two operands", lambda net, node: len(node.inputs) == 2),
    Limit(
        "one operand must have the size of the result",
        lambda net, node: bool(elementwise.full_operands(net, node)),
    ),
)
NO_CONSTANT = Limit(
    "no part may be a constant", lambda net, node: net.constants.keys().isdisjoint(node.inputs)
)
NEAREST = Limit("its mode must be nearest, with no region of interest", _copies_nearest)

FUNCTION = Rule("A table of the float function at all 256 levels", activations.table)
COPIES = "Strided copies"
RULES = {
    "Conv": Rule(
        "Any kernel, stride, dilation, padding and groups", weighted.conv, (CONSTANT, *SPATIAL, BYTE_WEIGHTS)
    ),
    "Gemm": Rule(
        "A dense layer, for any number of rows", weighted.dense, (CONSTANT, STANDARD_GEMM, BYTE_WEIGHTS)
    ),
    "MaxPool": Rule("Any window, stride, dilation and padding", pooling.pool, (*POOL, NO_INDICES)),
    "AveragePool": Rule("Any window, stride, dilation and padding", pooling.pool, POOL),
    **dict.fromkeys(
        ("GlobalAveragePool", "GlobalMaxPool"), Rule("One window of any size", pooling.reduce, SPATIAL)
    ),
    **dict.fromkeys(
        ("ReduceMean", "ReduceMax"),
        Rule("Over the rows, the columns or all the pixels of each channel", pooling.reduce, (CONSTANT,)),
    ),
    **dict.fromkeys(
        BINARY,
        Rule(
            "The other operand has that size too, or is one value for each channel, or is a constant",
            elementwise.binary,
            TWO_OPERANDS,
        ),
    ),
    **dict.fromkeys(
        (*CLAMPS, "LeakyRelu"),
        Rule("Part of the layer before it where it can be, or else a table", activations.table, (CONSTANT,)),
    ),
    "PRelu": Rule("One slope, or one for each channel", activations.prelu, (CONSTANT,)),
    **dict.fromkeys(TABULATED, FUNCTION),
    "Concat": Rule(f"{COPIES}, at one scale", moves.concat, (NO_CONSTANT,)),
    **dict.fromkeys(sorted(MOVES - {"Resize"}), Rule(COPIES, moves.move, (CONSTANT,))),
    "Resize": Rule(COPIES, moves.move, (CONSTANT, NEAREST)),
    **dict.fromkeys(
        sorted(VIEWS),
        Rule(
            "Free at inputs and outputs, before a dense layer and where they cancel out; or else copies",
            moves.view,
            (CONSTANT,),
        ),
    ),
}
# Operators that the front end rewrites as those above: into what, and why one may be left as it is.
REWRITTEN = {
    "BatchNormalization": (
        "Folded into the layer before it, or else a layer of its own",
        "its parameters must be constants, and it must not be in training mode",
    ),
    "ConvTranspose": (
        "A `Conv` with outputs for each phase of the stride, then copies",
        "it must have constant weights that fit its input, and one or two spatial axes",
    ),
    "Div": ("A `Mul`", "its divisor must be a constant with no zero"),
    "Dropout": ("Nothing", "it must not be in training mode, nor its mask be used"),
    "MatMul": ("A `Gemm`", "its second operand must be a constant matrix"),
    "Sum": ("One `Add` after another", "it must have two operands or, in a float model, more"),
}
NO_OPERATOR = "the device has no such operator"


def rule(layer: Layer) -> Rule:
    return FUNCTION if layer.rest else RULES[layer.node.op]


def refusal(network: Network, layer: Layer) -> str | None:
    """Why the device cannot run a layer, if that shows from the layer alone."""
    return None if has_kernel(network, layer) else array_refusal(network, layer)


def array_refusal(network: Network, layer: Layer) -> str | None:
    node = layer.node
    tensors = (*layer.inputs, *layer.outputs)
    if node.output in network.in_float and node.op not in VIEWS:
        return network.in_float[node.output]
    if node.proto.domain or not (layer.rest or node.op in RULES or node.op in REWRITTEN):
        return NO_OPERATOR
    if not (layer.rest or node.op in RULES):
        reason = REWRITTEN[node.op][1]
    elif not all(all(network.shapes[name]) for name in tensors):
        reason = "one of its tensors is empty"
    else:
        reason = next((each.reason for each in rule(layer).limits if not each.holds(network, node)), "")
    dtypes = {network.real_dtype(name).name for name in (*layer.inputs, layer.output)} - {"float32"}
    return f"it computes in {min(dtypes)}" if dtypes else reason or None


def check(network: Network, layers: Sequence[Layer]) -> None:
    """Refuse the model if it has layers that nothing can run, naming the first of each operator."""
    for layer in layers:
        if has_kernel(network, layer) and (reason := array_refusal(network, layer)):
            kernels.check_layer(network, layer, reason)
    refused: dict[str, Node] = {}
    for node in (node for layer in layers for node in layer.nodes):
        if node.op == "Conv" and not _weights_fit(network, node):
            raise node.refusal("its weights must fit its input, and its bias be one value for each output")
        if node.op in (*WEIGHTED, "MaxPool", "AveragePool") and not all(network.shapes[node.output]):
            raise InvalidError(
                f"{node} has the empty shape {network.shapes[node.output]}; check the input's shape"
            )
        if cpu_stages.engine(network, node) is None:
            refused.setdefault(node.op, node)
    if refused:
        raise NotSupportedError(
            f"cannot compile {', '.join(map(str, refused.values()))}: {cpu_stages.NO_ENGINE}"
        )
