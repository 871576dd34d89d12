"""Turns a model's QuantizeLinear and DequantizeLinear nodes into notes on a float network.

Byte tensors that are joined by operators which only choose among their values form a family. If the
model writes and reads a family with one constant scale, and does nothing else with it, its tensors come
to stand for their real values. Any other family stays integers, with its nodes, for the CPU.
"""

import numpy as np

from ..errors import InvalidError
from . import qdq_constants
from .network import VIEWS, Network, Node, Quantization

BYTES = (np.dtype(np.int8), np.dtype(np.uint8))
CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")
# Their results are among their operands' values, so rounding first or last gives the same.
CHOOSERS = VIEWS | {
    *("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin", "Max", "Min", "Clip", "Pad", "Resize"),
    *("Concat", "Split", "Slice", "Gather", "Tile", "Expand", "DepthToSpace", "SpaceToDepth"),
}


def absorb(network: Network) -> None:
    qdq_constants.fold(network)
    for tensors, nodes in _families(network):
        scales = {_scale(network, node) for node in nodes if not _chooses(node)}
        if len(scales) == 1 and (quantization := scales.pop()):
            network.quantization |= dict.fromkeys(tensors, quantization)
    network.nodes = [_on_real_values(network, node) for node in network.nodes]
    _note_round_integers(network)
    _spread_backward(network)


def _chooses(node: Node) -> bool:
    if node.op == "Resize":
        options = node.attributes
        return options["mode"] == "nearest" and "crop" not in options["coordinate_transformation_mode"]
    return not node.proto.domain and node.op in CHOOSERS


def _bytes_of(network: Network, node: Node) -> list[str]:
    names = (*node.inputs, *node.proto.output)
    return [
        name for name in names if name and network.dtypes[name] in BYTES and name not in network.constants
    ]


def _families(network: Network) -> list[tuple[set[str], list[Node]]]:
    """Each family, with the nodes that write or read it."""
    family: dict[str, set[str]] = {}
    for node in network.nodes:
        tensors = _bytes_of(network, node)
        for name in tensors:
            family.setdefault(name, {name})
        if _chooses(node):
            # The smaller join the largest, or a long chain would be copied at each link.
            joined = max((family[name] for name in tensors), key=len, default=set())
            for other in [family[name] for name in tensors if family[name] is not joined]:
                joined |= other
                family |= dict.fromkeys(other, joined)
    found: dict[int, tuple[set[str], list[Node]]] = {}
    for node in network.nodes:
        for name in _bytes_of(network, node):
            found.setdefault(id(family[name]), (family[name], []))[1].append(node)
    return list(found.values())


def _ends(node: Node) -> tuple[str, str]:
    """The real tensor and the integer one of a conversion."""
    return (node.inputs[0], node.output) if node.op == "QuantizeLinear" else (node.output, node.inputs[0])


def _scale(network: Network, node: Node) -> Quantization | None:
    """Of a conversion between float32 and bytes, with one constant scale."""
    if node.op not in CONVERSIONS or not all(name in network.constants for name in node.inputs[1:] if name):
        return None
    real, levels = _ends(node)
    if network.dtypes[real] != np.float32 or network.dtypes[levels] not in BYTES:
        return None
    scale, zero_point = qdq_constants.parameters(network, node, network.dtypes[levels])
    if np.ptp(scale) or np.ptp(zero_point):
        return None
    if not scale.any():
        raise InvalidError(f"{node} has a scale of 0")
    return Quantization(float(scale.flat[0]), int(zero_point.flat[0]), from_model=True)


def _on_real_values(network: Network, node: Node) -> Node:
    tensors = _bytes_of(network, node)
    if not tensors or tensors[0] not in network.quantization:
        return node
    if node.op in CONVERSIONS:
        return network.make_node("Identity", node.inputs[:1], node.output, node.name)
    dtype, quantization, inputs = network.dtypes[tensors[0]], network.quantization[tensors[0]], node.inputs
    if node.op == "Pad" and not node.input(2):
        inputs[2:3] = [network.add_constant(f"{node.output}:fill", np.zeros((), dtype))]
    for index, name in enumerate(inputs):
        if name in network.constants and network.dtypes[name] == dtype:
            levels = network.constants[name].astype(np.int32) - (128 if dtype == np.uint8 else 0)
            inputs[index] = network.add_constant(name, quantization.dequantize(levels).reshape(levels.shape))
    node.proto.input[:] = inputs
    return node


def _note_round_integers(network: Network) -> None:
    """The layers before and after a part that stays integers keep the model's scales too."""
    readers = network.readers()
    for node in network.nodes:
        if quantization := _scale(network, node):
            real = _ends(node)[0]
            if real == node.output or (len(readers[real]) == 1 and not network.is_output(real)):
                network.quantization.setdefault(real, quantization)


def _spread_backward(network: Network) -> None:
    """A tensor that is only ever chosen from and then rounded may as well be rounded first."""
    readers = network.readers()
    made = [name for node in network.nodes for name in node.proto.output if name]
    for name in reversed([*(port.name for port in network.inputs), *made]):
        if name in network.quantization or network.is_output(name) or network.dtypes[name] != np.float32:
            continue
        if all(_passes_on(reader, name) for reader in readers[name]):
            results = {network.quantization.get(y) for reader in readers[name] for y in reader.proto.output}
            if len(results) == 1 and (quantization := results.pop()):
                network.quantization[name] = quantization


def _passes_on(node: Node, name: str) -> bool:
    """A Clip is left out, to be fused with the layer before it."""
    return _chooses(node) and node.op != "Clip" and (node.op == "Concat" or name == node.inputs[0])
