"""Lowers a calibrated network with some layers in float, and judges the result on the golden model."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..frontend.layers import Layer, has_kernel
from ..frontend.network import Network
from ..lowering.lower import Lowered, lower
from ..lowering.placement import Placement
from ..pipeline import Tensors
from ..tracing import Tracer
from . import sensitivity
from .calibration import Calibrated, Progress, gives_sums, read_on_device
from .correction import BiasCorrection
from .fidelity import Judge, Verdict, judged_tensors
from .sensitivity import Source
from .statistics import spread

# The frames held in memory, however many calibrate: as many as have this many bytes in their largest tensor.
HELD_BYTES = 2**27
HELD_FRAMES = (2, 16)
# Of those, as many as take this many MACs are judged, and half of them serve to rank the layers.
JUDGED_MACS = 16 * 10**9
JUDGED_FRAMES = (2, 8)
# In the interpreter, a kernel's result takes about as long as this many MACs.
MACS_A_KERNEL_VALUE = 200_000
CLEAR_GAIN = 0.8  # of the noise: 1 dB


@dataclass(frozen=True)
class Trial:
    lowered: Lowered
    verdict: Verdict


class Trials:
    def __init__(
        self, source: Network, calibrated: Calibrated, samples: Sequence[Tensors], progress: Progress
    ) -> None:
        self._source, self._calibrated, self._progress = source, calibrated, progress
        network, layers = calibrated.network, calibrated.layers
        largest = 4 * max(math.prod(network.shapes[layer.output]) for layer in layers)
        held = spread(samples, int(np.clip(HELD_BYTES // max(largest, 1), *HELD_FRAMES)))
        self._frames = held[::2] + held[1::2]  # so that the first few are spread too
        interpreted = sum(math.prod(network.shapes[x.output]) for x in layers if has_kernel(network, x))
        macs = max(sum(map(network.macs, network.nodes)) + MACS_A_KERNEL_VALUE * interpreted, 1)
        self._judged = self._frames[: int(np.clip(JUDGED_MACS // macs, *JUDGED_FRAMES))]
        rounded = [layer for layer in layers if layer.node.input(1) in network.levels.keys() - source.levels]
        rounded = [layer for layer in rounded if layer.node.inputs[0] not in calibrated.saturating]
        self._correction = BiasCorrection(network, rounded, self._frames)
        self._judges: dict[tuple[str, ...], Judge] = {}

    @functools.cached_property
    def all_int8(self) -> Trial:
        return self.without(())

    @property
    def gains(self) -> Tensors:
        return self._calibrated.gains

    def beats(self, other: Trials) -> bool:
        """A remedy has its own risks and costs, so it must be enough or be a clear gain."""
        verdict = self.all_int8.verdict
        return verdict.faithful or verdict.excess < CLEAR_GAIN * other.all_int8.verdict.excess

    def without(self, sources: Sequence[Source]) -> Trial:
        """With the layers in float that it takes to avoid this rounding."""
        network, layers = self._calibrated.network.copy(), self._calibrated.layers
        in_float = {
            layer.output: f"it needs float: rounding {source.description} to int8 harms the outputs"
            for source in reversed(sources)
            for layer in source.layers
            if not has_kernel(network, layer)
        }
        staying = read_on_device(layers, lambda each: each.output in in_float)
        wanted = {name for each in sources for reader in each.layers for name in reader.inputs} - staying
        for layer in filter(gives_sums, layers):
            if layer.output in wanted and layer.output not in self._source.quantization:
                network.quantization.pop(layer.output, None)
        on_cpu, scales = lower(network, layers, in_float).on_cpu, Placement(network, layers, in_float).scales
        network.constants |= self._correction.biases(layers, scales, on_cpu)
        lowered = lower(network, layers, in_float)
        judge = self._judge(lowered)
        tracer = Tracer(lowered.pipeline, [lowered.readers[name] for name in judge.tensors])
        return Trial(lowered, judge(map(tracer, self._progress(self._judged, "checking against float"))))

    def sources(self) -> list[Source]:
        """All the rounding in `all_int8`, the most harmful first."""
        network, layers, lowered = self._calibrated.network, self._calibrated.layers, self.all_int8.lowered
        on_device: list[Layer] = [layer for layer in layers if layer.output not in lowered.on_cpu]
        frames = self._judged[: max(len(self._judged) // 2, 2)]
        scales = Placement(network, layers, {}).scales
        return sensitivity.ranked(
            self._calibrated, on_device, scales, self._judge(lowered), frames, self._progress
        )

    def _judge(self, lowered: Lowered) -> Judge:
        tensors = tuple(judged_tensors(self._calibrated.network, self._calibrated.layers, lowered.on_cpu))
        if tensors not in self._judges:
            self._judges[tensors] = Judge(self._source, tensors, self._frames)
        return self._judges[tensors]
