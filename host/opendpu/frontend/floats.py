"""Runs a network, or part of one, on the CPU, unquantized."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ..pipeline import Tensors
from ..steps import FlipSign
from .cpu_stages import cpu_stages
from .network import Network, Node

# onnxruntime reads an input where it lies, but a constant is copied five times on its way there.
FED_ELEMENTS = 1 << 23


class FloatRunner:
    """Computes `outputs` from `inputs` with some of a network's nodes."""

    def __init__(
        self, network: Network, nodes: Sequence[Node], inputs: Sequence[str], outputs: Sequence[str]
    ):
        self._outputs = list(outputs)
        read = {name: network.constants.get(name) for node in nodes for name in node.inputs}
        self._large = {
            name: np.ascontiguousarray(value)
            for name, value in read.items()
            if value is not None and value.size >= FED_ELEMENTS
        }
        if self._large:
            small = {name: value for name, value in network.constants.items() if name not in self._large}
            network = dataclasses.replace(network, constants=small)
        self._stages = cpu_stages(network, nodes, outputs)

    def __call__(self, inputs: Tensors) -> Tensors:
        values = self._large | inputs
        for stage in self._stages:
            values |= stage.run(values)
        return {name: values[name] for name in self._outputs}


class FloatModel:
    """Computes any of a network's tensors from a frame of the source model's inputs."""

    def __init__(self, network: Network, tensors: Sequence[str]) -> None:
        inputs = [port.name for port in network.inputs]
        computed = [*tensors, *(port.name for port in network.outputs)]
        computed = [name for name in dict.fromkeys(computed) if name not in inputs]
        self._network = network
        self._runner = FloatRunner(network, network.nodes, inputs, computed)

    def __call__(self, frame: Tensors) -> Tensors:
        real = real_inputs(self._network, frame)
        return real | self._runner(real)


def within_ranges(network: Network) -> Network:
    """The network, with each result clipped to the range that the model itself quantizes it to.

    Quantizers leave out a ReLU whose work that range does, so without it the float model is another function.
    """
    nodes = []
    for node in network.nodes:
        ranged = [name for name in node.outputs if name in network.quantization]
        free = {name: network.add_tensor(f"{name}:unclipped", network.shapes[name]) for name in ranged}
        nodes.append(node.renamed(free))
        for name in ranged:
            bounds = (np.array(bound, np.float32) for bound in network.quantization[name].range)
            operands = [free[name], *(network.add_constant(f"{name}:bound", bound) for bound in bounds)]
            nodes.append(network.make_node("Clip", operands, name, free[name]))
    return dataclasses.replace(network, nodes=nodes)


def real_inputs(network: Network, frame: Tensors) -> Tensors:
    """A frame with real values in place of the levels of quantized inputs."""
    real = dict(frame)
    for name, value in frame.items():
        if value.dtype != np.float32 and name in network.quantization:
            levels = FlipSign()(value) if value.dtype == np.uint8 else value
            real[name] = network.quantization[name].dequantize(levels)
    return real
