"""A compiled model before scheduling: stages for the CPU and the device, for any configuration.

Programs store these classes field by field, so a field's name and meaning are part of the file format.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from . import steps as s
from .errors import InvalidError
from .graph import Graph, KernelOp
from .heads import Head
from .sizing import Sizing

Tensors = dict[str, np.ndarray]
OPEN = -1  # each size of an output whose shape depends on the data
RESIZE_MODES = ("stretch", "letterbox", "crop")


@dataclass(frozen=True)
class Preprocessing:
    """How a picture becomes a tensor: resize, order the channels, then `(pixel - mean) / std`.

    `mean` and `std` apply to pixels of 0 to 255, in the model's channel order; one value serves all
    channels. A crop keeps `crop_fraction` of the largest centred box of the model's proportions.
    """

    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False
    resize: str = "stretch"
    crop_fraction: float = 1.0

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.mean, *self.std))) or not all(v > 0 for v in self.std):
            raise InvalidError(
                f"mean is {self.mean} and std {self.std}; both must be finite, and std above 0"
            )
        if self.resize not in RESIZE_MODES:
            raise InvalidError(f"resize is {self.resize!r}; it must be one of {', '.join(RESIZE_MODES)}")
        if not 0 < self.crop_fraction <= 1:
            raise InvalidError(f"the crop fraction is {self.crop_fraction}; it must be above 0, at most 1")
        if self.crop_fraction != 1 and self.resize != "crop":
            raise InvalidError(f"a fraction goes only with crop, not with {self.resize}")


@dataclass(frozen=True, eq=False)
class PictureInput:
    """`steps` take a normalized float32 (height, width, channels) picture to the model's own tensor."""

    shape: tuple[int, int, int]
    preprocessing: Preprocessing
    steps: tuple[s.Step, ...]


@dataclass(frozen=True, eq=False)
class Port:
    """An input or output as the source model has it. Only an input with `picture` takes pictures."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    picture: PictureInput | None = None

    @property
    def batched(self) -> bool:
        """Whether the first axis is a batch of one, along which samples are joined."""
        return self.shape[:1] == (1,)


@dataclass(frozen=True, eq=False)
class Stage:
    """Reads and writes named tensors, which all stages of a pipeline share."""

    @property
    def reads(self) -> tuple[str, ...]:
        raise NotImplementedError

    @property
    def writes(self) -> tuple[str, ...]:
        raise NotImplementedError

    def run(self, values: Tensors) -> Tensors:
        """On the CPU: the tensors that it writes."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class HostStage(Stage):
    input: str
    output: str
    steps: tuple[s.Step, ...]

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.input,)

    @property
    def writes(self) -> tuple[str, ...]:
        return (self.output,)

    def run(self, values: Tensors) -> Tensors:
        x = values[self.input]
        s.form_after(self.steps, s.Form.of(x))  # loading cannot know what the CPU's layers will make
        return {self.output: s.apply(self.steps, x)}


@dataclass(frozen=True, eq=False)
class DeviceStage(Stage):
    graph: Graph

    @property
    def reads(self) -> tuple[str, ...]:
        return self.graph.inputs

    @property
    def writes(self) -> tuple[str, ...]:
        return self.graph.outputs


@dataclass(frozen=True)
class CpuLayer:
    """One of the model's operators that the CPU runs, and why."""

    name: str
    operator: str
    reason: str
    macs: int = 0


@dataclass(frozen=True, eq=False)
class Pipeline:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    stages: tuple[Stage, ...]
    class_names: tuple[str, ...] = ()
    timing_only: bool = False
    cpu_layers: tuple[CpuLayer, ...] = ()
    model_macs: int | None = None  # without it, the model's MACs are those of the graphs
    probes: tuple[HostStage, ...] = ()  # each reads one of the model's tensors, as real values
    precision_notes: tuple[str, ...] = ()  # what it took to stay faithful to float, and what that cost
    sizing: Sizing | None = None
    heads: tuple[Head, ...] = ()  # those of a detector

    @property
    def graphs(self) -> list[Graph]:
        return [stage.graph for stage in self.stages if isinstance(stage, DeviceStage)]

    @property
    def device_macs(self) -> int:
        return self.macs - sum(layer.macs for layer in self.cpu_layers)

    @property
    def macs(self) -> int:
        """As the source model defines them. What the device multiplies only to move data is not counted."""
        return sum(graph.macs for graph in self.graphs) if self.model_macs is None else self.model_macs

    @property
    def cpu_ops(self) -> list[str]:
        """The model's operator types that the CPU runs; converting inputs and outputs is not one."""
        steps = [step for stage in self.stages if isinstance(stage, HostStage) for step in stage.steps]
        softmax = {"Softmax" for step in steps if isinstance(step, s.Softmax)}
        return sorted(softmax | {layer.operator for layer in self.cpu_layers})

    @property
    def kernel_ops(self) -> list[str]:
        """The model's operator types that C kernels run."""
        return sorted({op.operator for graph in self.graphs for op in graph.ops if isinstance(op, KernelOp)})

    @property
    def classes(self) -> int | None:
        """The length of the only output, if that is one vector of scores."""
        shape = self.outputs[0].shape
        return max(shape) if len(self.outputs) == 1 and sum(size > 1 for size in shape) == 1 else None

    def trace(
        self, frame: Mapping[str, np.ndarray], runners: Sequence[Callable[[Tensors], Tensors]]
    ) -> Tensors:
        """Every tensor that passes between stages, for one frame. `runners[n]` executes `graphs[n]`."""
        values, waiting = dict(frame), iter(runners)
        for stage in self.stages:
            if isinstance(stage, DeviceStage):
                values |= next(waiting)({name: np.ascontiguousarray(values[name]) for name in stage.reads})
            else:
                values |= stage.run(values)
        return values
