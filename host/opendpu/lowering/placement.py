"""Chooses between the device and the CPU for each layer, and the scales that follow from that."""

from collections.abc import Mapping, Sequence

from ..frontend.layers import Layer, has_kernel, keeps_scale
from ..frontend.network import Network, Quantization
from ..frontend.rewrites import WEIGHTED
from . import operators
from .builder import Place, View

# Parts whose scales differ by more would lose over a bit at a common one.
LIKE_SCALES = 2
# A shared scale may clip this part of a tensor's own range.
CLIPPED = 0.1
UNLIKE_PARTS = "its parts have unlike ranges, and keep their own scales"
FOLLOWS_CPU = "it follows a layer on the CPU, and leads to no convolution or dense layer on the device"


class Placement:
    def __init__(self, network: Network, layers: Sequence[Layer], in_float: Mapping[str, str]) -> None:
        self._network, self._layers = network, layers
        self._refusals = {
            layer: operators.refusal(network, layer) or in_float.get(layer.output) for layer in layers
        }
        # Tensors that reach a weighted layer without leaving the device.
        self._for_device: set[str] = set()
        for layer in reversed(layers):
            if self._refusals[layer] is None and self._leads_to_weights(layer):
                self._for_device.update(layer.inputs)
        self.scales = dict(network.quantization)
        self._share_concat_scales()
        for layer in layers:
            if keeps_scale(network, layer.node) and (scale := self.scales.get(layer.node.inputs[0])):
                for name in layer.outputs:
                    self.scales.setdefault(name, scale)

    def reason(self, layer: Layer, views: Mapping[str, View]) -> str | None:
        """Why a layer goes to the CPU, if it does, given where the layers before it went."""
        if self._refusals[layer] or self._leads_to_weights(layer):
            return self._refusals[layer]
        if any(views[name].place in (Place.HOST, Place.CPU) for name in layer.inputs):
            return FOLLOWS_CPU
        if layer.node.op == "Concat" and not self._is_given(layer.output):
            sizes = [self.scales[name].scale for name in layer.inputs if name in self.scales]
            if sizes and max(sizes) > LIKE_SCALES * min(sizes):
                return UNLIKE_PARTS
        return None

    def _leads_to_weights(self, layer: Layer) -> bool:
        """A kernel counts as such."""
        anchored = layer.node.op in WEIGHTED or has_kernel(self._network, layer)
        return anchored or not self._for_device.isdisjoint(layer.outputs)

    def _is_given(self, name: str) -> bool:
        return name in self._network.quantization and self._network.quantization[name].from_model

    def _share_concat_scales(self) -> None:
        """Has layers write at the scale of the Concat that they feed, which then only copies."""
        network, readers = self._network, self._network.readers()
        producers = {name: layer for layer in self._layers for name in layer.outputs}
        settled: set[str] = set()
        for layer in reversed(self._layers):
            if layer.node.op != "Concat" or self._refusals[layer] or layer.output not in self._for_device:
                continue
            for name in layer.inputs if layer.output in self.scales else ():
                alone = len(readers[name]) == 1 and not network.is_output(name)
                while (
                    name not in self.scales
                    and name in producers
                    and keeps_scale(network, producers[name].node)
                ):
                    alone &= len(producers[name].outputs) == 1
                    name = producers[name].node.inputs[0]
                    alone &= len(readers[name]) == 1 and not network.is_output(name)
                shared, own = self.scales[layer.output], self.scales.get(name)
                free = name in producers and name not in settled and not self._is_given(name)
                if own and free and (alone or _serves(shared, own)):
                    self.scales[name] = shared
                    settled.add(name)


def _serves(shared: Quantization, own: Quantization) -> bool:
    (low, high), (own_low, own_high) = shared.range, own.range
    slack = CLIPPED * (own_high - own_low)
    return shared.scale <= LIKE_SCALES * own.scale and low <= own_low + slack and high >= own_high - slack
