"""Gives a scale to each activation that lacks one, and levels to the weights, from samples run in float."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InvalidError
from ..frontend import layers as grouping
from ..frontend.layers import Layer
from ..frontend.network import VIEWS, Network
from ..frontend.rewrites import WEIGHTED
from ..lowering.operators import refusal
from ..lowering.placement import Placement
from ..pipeline import Port, Tensors
from . import constants, rounding
from .equalization import equalize
from .gates import Limits
from .ranges import Histogram, spanning
from .statistics import Clamped, Moments, Observer, observe

Progress = Callable[[Sequence[Tensors], str], Iterable[Tensors]]
# A last layer hands over int32 sums if a channel's standard deviation would be fewer levels than this.
COARSE_LEVELS = 8


@dataclass(frozen=True)
class Calibrated:
    """`network` computes what its source does, but for the `gains` of some inner tensors.

    The `saturating` tensors are clipped on purpose, where their readers cannot tell.
    """

    network: Network
    layers: list[Layer]
    gains: Tensors
    saturating: frozenset[str]


def unscaled(network: Network, layers: Sequence[Layer]) -> list[str]:
    """The tensors that need calibration; none, in a model that arrives fully quantized."""
    readers = network.readers()
    sums = {layer.output for layer in _last_sums(network, layers) if _must_be_exact(network, layer, readers)}
    scaled = {*network.quantization, *sums}
    weighted = [layer for layer in layers if layer.node.op in WEIGHTED]
    arrived = network.quantization and not _kernels_lack_scales(network, layers)
    if arrived and all(layer.output in scaled for layer in weighted):
        return []  # what a quantized model leaves in float runs on the CPU
    on_device: set[str] = set()
    for layer in reversed(layers):
        if layer.node.op not in VIEWS and refusal(network, layer) is None:
            on_device.update(layer.inputs, layer.outputs)
        elif grouping.keeps_scale(network, layer.node) and on_device.intersection(layer.outputs):
            on_device.update(layer.inputs)
    wanted = on_device - sums - network.quantization.keys()
    return [name for name in grouping.scaled_tensors(network, layers) if name in wanted]


def _kernels_lack_scales(network: Network, layers: Sequence[Layer]) -> bool:
    needed = {name for x in layers if grouping.has_kernel(network, x) for name in (*x.inputs, *x.outputs)}
    return bool(needed and needed - Placement(network, layers, {}).scales.keys())


def span(network: Network, layers: Sequence[Layer], frames: Iterable[Tensors]) -> None:
    """Note for each tensor that needs a scale the range seen, and do no more."""
    histograms = {name: Histogram() for name in unscaled(network, layers)}
    observe(network, frames, list(histograms.items()))
    network.quantization |= {name: spanning(*each.seen) for name, each in histograms.items()}


def calibrate(
    source: Network, limits: Limits, clipping_weight: float, samples: Sequence[Tensors], progress: Progress
) -> Calibrated:
    network = source.copy()
    constants.unshare(network)
    layers = grouping.group(network)
    gains = equalize(network, layers, limits, progress(samples, "equalizing"))

    histograms = {name: Histogram() for name in unscaled(network, layers)}
    results = {layer.output: Moments() for layer in _last_sums(network, layers) if layer.output in histograms}
    correlations = {
        layer.node: rounding.Correlation(layer.node.attributes.get("group", 1))
        for layer in layers
        if constants.has_float_weights(network, layer.node) and refusal(network, layer) is None
    }
    observers: list[tuple[str, Observer]] = [*results.items()]
    observers += ((node.inputs[0], each) for node, each in correlations.items())
    for name, histogram in histograms.items():
        observers.append(
            (name, Clamped(histogram, *(end * gains.get(name, 1) for end in limits.get(name, ()))))
        )
    observe(network, progress(samples, "calibrating"), observers)

    _choose_scales(network, histograms, clipping_weight)
    for name, moments in results.items():
        if moments.deviation.min() < COARSE_LEVELS * network.quantization[name].scale:
            del network.quantization[name]
    scales = Placement(network, layers, {}).scales
    for node, correlation in correlations.items():
        if scale := scales.get(node.inputs[0]):
            network.levels[node.inputs[1]] = rounding.rounded(network, node, scale.scale, correlation)
    return Calibrated(network, layers, gains, frozenset(limits))


def check_varied(ports: Sequence[Port], frames: Sequence[Tensors]) -> None:
    for port in ports:
        blank = 1 if port.picture is None else port.picture.shape[2]  # a blank picture has a value a channel
        if math.prod(port.shape) <= blank:
            continue
        if not any(len(np.unique(frame[port.name])) > blank for frame in frames):
            raise InvalidError(f"the calibration data for {port.name} is constant; use real, typical inputs")
    if ports and len(frames) > 1:
        first, later = frames[0], itertools.islice(frames, 1, None)
        if all(np.array_equal(frame[name], first[name]) for frame in later for name in first):
            raise InvalidError(
                f"the calibration data is one sample, {len(frames):,} times over; use different inputs"
            )


def read_on_device(layers: Sequence[Layer], on_cpu: Callable[[Layer], object]) -> set[str]:
    """The tensors that a layer on the device reads, directly or rearranged."""
    read: set[str] = set()
    for layer in reversed(layers):
        if layer.output in read if layer.node.op in VIEWS else not on_cpu(layer):
            read.update(layer.inputs)
    return read


def gives_sums(layer: Layer) -> bool:
    """Whether the device can hand over the layer's result as int32, if that has no scale."""
    return layer.node.op in WEIGHTED and layer.activation is None


def _last_sums(network: Network, layers: Sequence[Layer]) -> list[Layer]:
    staying = read_on_device(layers, lambda reader: refusal(network, reader))
    return [layer for layer in filter(gives_sums, layers) if layer.output not in staying]


def _must_be_exact(network: Network, layer: Layer, readers: grouping.Readers) -> bool:
    """Class scores should neither tie nor saturate, and an integer operator's result is its sums."""
    shape = network.shapes[layer.output]
    if math.prod(shape) == shape[1]:
        return True
    name = layer.output
    while len(readers[name]) == 1 and readers[name][0].op in VIEWS:
        name = readers[name][0].output
    return any(node.op == "Cast" and network.dtypes[node.output] == np.int32 for node in readers[name])


def _choose_scales(network: Network, histograms: dict[str, Histogram], clipping_weight: float) -> None:
    ports, inner = {port.name: port for port in network.inputs}, set[str]()
    for node in reversed(network.nodes):
        if node.op in WEIGHTED or inner.intersection(node.outputs):
            inner.update(node.inputs)
    for name, histogram in histograms.items():
        if name in ports:
            network.quantization[name] = spanning(*_input_range(ports[name], *histogram.seen))
        else:
            # After the last weights, the extremes are what the model's user looks for.
            network.quantization[name] = histogram.least_error(clipping_weight, may_clip=name in inner)


def _input_range(port: Port, low: float, high: float) -> tuple[float, float]:
    """What was seen, and for pictures all that black and white can give."""
    if port.picture is None:
        return low, high
    settings = port.picture.preprocessing
    extremes = (np.array([[0], [255]]) - np.array(settings.mean)) / np.array(settings.std)
    return min(low, extremes.min()), max(high, extremes.max())
