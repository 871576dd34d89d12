"""Groups nodes into layers. A layer's result is rounded to int8 once, after its last node."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .network import VIEWS, Network, Node, per_channel
from .rewrites import WEIGHTED

CLAMPS = ("Relu", "Clip")
SLOPES = ("LeakyRelu", "PRelu")
TAKES_CLAMP = (*WEIGHTED, "Add", "Sub", "Mul", "MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMean")
BINARY = ("Add", "Sub", "Mul", "Min", "Max")
# Functions of one value, whose table is the float function at each of the 256 levels.
TABULATED = (
    "Abs",
    "Celu",
    "Elu",
    "Erf",
    "Exp",
    "Gelu",
    "HardSigmoid",
    "HardSwish",
    "Mish",
    "Neg",
    "Selu",
    "Sigmoid",
    "Softplus",
    "Softsign",
    "Swish",
    "Tanh",
    "ThresholdedRelu",
)
POINTWISE = frozenset({*CLAMPS, *SLOPES, *BINARY, *TABULATED, "Div", "Pow"})
# Each value of their results is a copy of one in their first input, or padding.
MOVES = frozenset(
    {"DepthToSpace", "Expand", "Gather", "Pad", "Resize", "Slice", "SpaceToDepth", "Split", "Tile"}
)
# Their results stay within their first input's range, so they keep its scale.
KEEP_SCALE = VIEWS | MOVES | {"MaxPool", "GlobalMaxPool", "ReduceMax"}

Readers = Mapping[str, list[Node]]


@dataclass(frozen=True, eq=False)
class Layer:
    """A node, with either the `activation` after it or the `rest` of a function of one value."""

    node: Node
    inputs: tuple[str, ...]  # those computed at run time
    activation: Node | None = None
    rest: tuple[Node, ...] = ()

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.node, self.activation) if self.activation else (self.node, *self.rest)

    @property
    def output(self) -> str:
        return self.nodes[-1].output

    @property
    def outputs(self) -> list[str]:
        return self.nodes[-1].outputs


def group(network: Network) -> list[Layer]:
    readers, order = network.readers(), {node: index for index, node in enumerate(network.nodes)}
    layers: list[Layer] = []
    taken: set[Node] = set()
    for node in network.nodes:
        if node in taken:
            continue
        inputs, following = network.variables(node), readers[node.output]
        rest = _rest_of_function(network, node, readers, order)
        if len(rest) < 2 and len(following) == 1 and _fuses(network, node, following[0]):
            layers.append(Layer(node, inputs, activation=following[0]))
        else:
            layers.append(Layer(node, inputs, rest=rest))
        taken.update(layers[-1].nodes)
    return layers


def has_kernel(network: Network, layer: Layer) -> bool:
    """Such a layer stays on the device: on the array if it can, and else on the cluster."""
    return any(node.op in network.kernels for node in layer.nodes)


def _is_inner(network: Network, name: str) -> bool:
    return name not in network.quantization and not network.is_output(name)


def _fuses(network: Network, node: Node, activation: Node) -> bool:
    if not _is_inner(network, node.output) or len(node.outputs) > 1:
        return False
    if node.op in network.kernels or activation.op in network.kernels:
        return False
    if not all(name in network.constants for name in activation.inputs[1:] if name):
        return False
    if activation.op == "PRelu":
        slope = per_channel(network.constants[activation.inputs[1]], network.shapes[node.output])
        return node.op in WEIGHTED and slope is not None
    return node.op in (
        WEIGHTED if activation.op in SLOPES else TAKES_CLAMP if activation.op in CLAMPS else ()
    )


def _rest_of_function(
    network: Network, first: Node, readers: Readers, order: Mapping[Node, int]
) -> tuple[Node, ...]:
    """The most nodes that, with `first`, make one result from each value of one tensor: x * sigmoid(x)."""
    known = set(network.variables(first)[:1])
    chain: list[Node] = []
    longest, waiting = 0, {first}
    while waiting and _is_pointwise(network, node := min(waiting, key=order.__getitem__), known):
        chain.append(node)
        known.add(node.output)
        waiting.remove(node)
        if not waiting:
            longest = len(chain)
        if not _is_inner(network, node.output):
            break
        waiting.update(readers[node.output])
    return tuple(chain[1:longest])


def _is_pointwise(network: Network, node: Node, known: set[str]) -> bool:
    constants = [name for name in node.inputs if name in network.constants]
    return (
        node.op in POINTWISE
        and known.issuperset(network.variables(node))
        and all(network.constants[name].size == 1 for name in constants)
        # Those that are known all have one shape.
        and all(network.shapes[name] == network.shapes[node.output] for name in itertools.islice(known, 1))
    )


def keeps_scale(network: Network, node: Node) -> bool:
    if node.op == "Pad" and np.any(network.constants.get(node.input(2), bool(node.input(2)))):
        # A max pool is padded with a value below every other, and the lowest level serves as that.
        below = np.all(network.constants.get(node.input(2), 0) < 0)
        return bool(below) and {reader.op for reader in network.readers()[node.output]} == {"MaxPool"}
    return node.op in KEEP_SCALE and (node.op != "Resize" or node.attributes["mode"] == "nearest")


def scaled_tensors(network: Network, layers: Sequence[Layer]) -> list[str]:
    """The inputs and results that can use a scale of their own."""
    names = [port.name for port in network.inputs]
    names += (name for layer in layers if not keeps_scale(network, layer.node) for name in layer.outputs)
    return [name for name in names if network.real_dtype(name) == np.float32]


def bounds(network: Network, activation: Node | None) -> tuple[float, float]:
    """The real interval that an activation clamps to."""
    if activation is None or activation.op not in CLAMPS:
        return -math.inf, math.inf
    if activation.op == "Relu":
        return 0.0, math.inf
    low, high = (network.constants.get(activation.input(index)) for index in (1, 2))
    top = math.inf if high is None else high.item()
    return min(-math.inf if low is None else low.item(), top), top
