"""Each layer's result in the integer model, against the float model's."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..compiler import load_network
from ..errors import InvalidError
from ..frontend import layers
from ..frontend.floats import FloatModel, within_ranges
from ..frontend.network import VIEWS, Network
from ..frontend.references import References
from ..pipeline import Pipeline, Tensors
from ..quantize import gates
from ..quantize.fidelity import decibels
from ..tracing import Tracer


@dataclass(frozen=True)
class Likeness:
    """Errors include those of all earlier layers. `decibels` is infinite where there is no error.

    `layer` is the source model's name for it, which an imported `tensor` may not have.
    """

    layer: str
    tensor: str
    operators: str
    cosine: float
    decibels: float


def source_of(
    pipeline: Pipeline, model: str | Path, weights: str | Path | None, references: References | None
) -> Network:
    """The model that a pipeline was compiled from, in float."""
    custom = {**dict.fromkeys(pipeline.kernel_ops), **(references or {})}
    shapes = {port.name: port.shape for port in pipeline.inputs}
    network = load_network(model, shapes, weights, references=custom)
    check_pair(network, pipeline)
    return network


def check_pair(network: Network, pipeline: Pipeline) -> None:
    def describe(model: Network | Pipeline) -> str:
        return ", ".join(f"{port.name} {port.shape}" for port in (*model.inputs, *model.outputs))

    if pipeline.timing_only:
        raise InvalidError("the program is for timing only; compile it with real weights to compare it")
    if describe(network) != describe(pipeline):
        raise InvalidError(f"the program has {describe(pipeline)}, but the model {describe(network)}")
    if pipeline.macs != sum(map(network.macs, network.nodes)) or not pipeline.probes:
        raise InvalidError("the program was not compiled from this model by this release; compile it again")


def likenesses(network: Network, pipeline: Pipeline, frames: Iterable[Tensors]) -> list[Likeness]:
    """Of each layer's results, in order of execution."""
    writers = {
        name: layer
        for layer in layers.group(network)
        if layer.node.op not in VIEWS or network.is_output(layer.output)
        for name in layer.outputs
    }
    probes = [probe for probe in pipeline.probes if probe.output in writers]
    sums = {probe.output: np.zeros(4) for probe in probes}
    model = FloatModel(within_ranges(network), list(sums))
    tracer, limits = Tracer(pipeline, probes), gates.limits(network)
    for frame in frames:
        expected, results = model(frame), tracer(frame)
        for name, total in sums.items():
            # Where its only reader saturates, a tensor's values do not matter.
            a, b = (
                np.clip(x[name].astype(np.float64).ravel(), *limits.get(name, (None, None)))
                for x in (expected, results)
            )
            a, b = a[np.isfinite(a)], b[np.isfinite(a)]
            total += (a @ a, b @ b, a @ b, (a - b) @ (a - b))
    return [_likeness(layer, name, *sums[name].tolist()) for name, layer in writers.items() if name in sums]


def _likeness(
    layer: layers.Layer, tensor: str, signal: float, power: float, shared: float, noise: float
) -> Likeness:
    cosine = shared / math.sqrt(signal * power) if signal and power else float(not noise)
    ratio = noise / signal if signal else math.inf if noise else 0
    return Likeness(
        layer.node.name, tensor, "+".join(node.op for node in layer.nodes), cosine, decibels(ratio)
    )
