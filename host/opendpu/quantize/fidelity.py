"""Judges results against the float model's, channel by channel."""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..frontend.floats import FloatModel
from ..frontend.layers import Layer, has_kernel
from ..frontend.network import VIEWS, Network, Node
from ..pipeline import Tensors

# Signal to noise of an output's median channel, and of its worst.
MEDIAN_DECIBELS = 14.0
WORST_DECIBELS = 3.0
# A channel with fewer values than this cannot be judged by itself.
FEWEST_VALUES = 8
# A channel that hardly varies has this part of its mean for a signal.
STEADY = 0.05
# The slightest noise changes these operators' results outright.
DECISIONS = frozenset({"Ceil", "Floor", "Hardmax", "Round", "Sign"})
# On the CPU these lose nothing, and the first two turn small errors into large ones.
ENDINGS = frozenset({"Softmax", "Sigmoid", "LogSoftmax", "Concat"})


def decibels(ratio: float) -> float:
    """Of signal to noise, from the ratio of noise to signal."""
    return -10 * math.log10(ratio) if ratio else math.inf


@dataclass(frozen=True)
class Verdict:
    """On one tensor: the ratio of noise to signal in its median channel and in its worst."""

    tensor: str
    median: float
    worst: float

    @property
    def excess(self) -> float:
        """The noise, as a multiple of what is accepted."""
        return max(self.median * 10 ** (MEDIAN_DECIBELS / 10), self.worst * 10 ** (WORST_DECIBELS / 10))

    @property
    def faithful(self) -> bool:
        return self.excess <= 1

    def __str__(self) -> str:
        median, worst = decibels(self.median), decibels(self.worst)
        return (
            f"{self.tensor} has an SNR of {median:.1f} dB in its median channel and {worst:.1f} in its worst"
        )


def judged_tensors(network: Network, layers: Sequence[Layer], on_cpu: Container[str]) -> list[str]:
    """The outputs, each taken before its reshaping, its ending on the CPU and any decision it rests on."""
    decided: set[str] = set()
    wanted = {port.name for port in network.outputs}
    for layer in layers:
        if decided.intersection(layer.inputs) or any(_decides(network, node) for node in layer.nodes):
            decided.update(layer.outputs)
            wanted.update(layer.inputs)
    wanted -= decided
    for layer in reversed(layers):
        off_array = layer.output in on_cpu or has_kernel(network, layer)
        is_ending = off_array and all(node.op in ENDINGS for node in layer.nodes)
        if layer.output in wanted and (is_ending or layer.node.op in VIEWS):
            wanted.remove(layer.output)
            wanted.update(layer.inputs)
    return [
        name for layer in layers for name in layer.outputs if name in wanted and all(network.shapes[name])
    ]


def _decides(network: Network, node: Node) -> bool:
    gives_floats = all(network.real_dtype(name).kind == "f" for name in node.outputs)
    foreign = bool(node.proto.domain) and node.op not in network.kernels
    return node.op in DECISIONS or foreign or not gives_floats


class Judge:
    """Knows the float values of some tensors, in some frames."""

    def __init__(self, network: Network, tensors: Sequence[str], frames: Sequence[Tensors]) -> None:
        self.tensors = list(tensors)
        results = list(map(FloatModel(network, tensors), frames))
        self._expected = {name: np.array([each[name] for each in results], np.float32) for name in tensors}

    def __call__(self, results: Iterable[Tensors]) -> Verdict:
        """The worst verdict on `results`, which are those of the first few frames."""
        frames = [{name: each[name] for name in self.tensors} for each in results]
        verdicts = [
            verdict
            for name, expected in self._expected.items()
            for verdict in _verdicts(
                name, expected, np.reshape([each[name] for each in frames], expected[: len(frames)].shape)
            )
        ]
        return max(verdicts, key=lambda each: each.excess, default=Verdict("", 0, 0))


def _verdicts(name: str, expected: np.ndarray, results: np.ndarray) -> Iterator[Verdict]:
    finite = np.isfinite(expected)
    expected = np.where(finite, expected, 0).astype(np.float64)
    errors = np.where(finite[: len(results)], results - expected[: len(results)], 0)
    for axis in _channel_axes(expected.shape):
        rows, wrong = (
            x.reshape(1, -1) if axis is None else np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)
            for x in (expected, errors)
        )
        # What a ReLU nearly always shuts off has too little signal to measure.
        live = np.count_nonzero(rows, 1) >= min(FEWEST_VALUES, rows.shape[1])
        if live.any():
            signal = np.maximum(rows[live].var(1), np.square(STEADY * rows[live].mean(1)))
            ratios = np.nan_to_num(np.square(wrong[live]).mean(1) / signal, nan=1e30, posinf=1e30)
            yield Verdict(name, float(np.median(ratios)), float(ratios.max()))


def _channel_axes(shape: tuple[int, ...]) -> list[int | None]:
    """Of frames stacked on axis 0. Channels may come first or last; None takes all as one."""
    long = [axis for axis in range(1, len(shape)) if shape[axis] > 1]
    ends = sorted({*long[:1], *long[-1:]}, key=shape.__getitem__)
    size = math.prod(shape)
    # Of a table's two axes the longer one is usually its boxes, which need not each be judged.
    axes = [axis for axis in ends if axis == ends[0] or size // shape[0] // shape[axis] >= 2 * FEWEST_VALUES]
    return [axis for axis in axes if size // shape[axis] >= FEWEST_VALUES] or [None]
