"""Random weights for an ONNX or TFLite model, which may have been exported without any."""

import math
from collections import defaultdict

import numpy as np

from .. import limits
from ..importers import RANDOM_WEIGHTS
from ..importers.random_weights import Moments, Weights, moments_after
from .network import Network, Node

KERNELS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def randomize(network: Network) -> None:
    """Draw the float parameters of each layer, be they constants or inputs that serve as nothing else.

    A quantized model keeps its weights, which its scales were made for.
    """
    if RANDOM_WEIGHTS in network.metadata or network.quantization:
        return
    readers = network.readers()
    free = {port.name for port in network.inputs[1:]} | network.constants.keys()
    # Those that are inputs take no room in the file.
    limits.check_weights(
        sum(math.prod(port.shape) for port in network.inputs[1:] if _is_free(network, readers, port.name))
    )
    moments: defaultdict[str, Moments] = defaultdict(Moments)
    for node in network.nodes:
        for name in node.inputs[1:]:
            if name in free and _is_free(network, readers, name):
                free.remove(name)
                weights = _distribution(network, node, name, moments[node.inputs[0]])
                network.constants[name] = weights.draw(seed=len(free)).reshape(weights.shape)
                network.levels.pop(name, None)
        op = "Gemm" if node.op == "MatMul" else node.op
        after = moments_after(op, [moments[name] for name in network.variables(node)])
        moments.update(dict.fromkeys(node.outputs, after))
    network.inputs = [port for port in network.inputs if port.name not in network.constants]


def _is_free(network: Network, readers: dict[str, list[Node]], name: str) -> bool:
    return all(_is_parameter(network, reader, name) for reader in readers[name])


def _is_parameter(network: Network, node: Node, name: str) -> bool:
    if name == node.input(0) or network.dtypes[name] != np.float32:
        return False
    if node.op == "MatMul":
        return len(network.shapes[name]) == 2
    return node.op in (*KERNELS, "BatchNormalization", "PRelu")


def _distribution(network: Network, node: Node, name: str, source: Moments) -> Weights:
    shape, place = network.shapes[name], node.inputs.index(name)
    if node.op in KERNELS and place == 1:
        return Weights.kernel(shape, network.macs(node) / math.prod(network.shapes[node.output]), source)
    if node.op == "PRelu":
        return Weights.gains(*shape, mean=0.25)
    is_gain_or_variance = node.op == "BatchNormalization" and place in (1, 4)
    return Weights.gains(*shape) if is_gain_or_variance else Weights.offsets(*shape)
