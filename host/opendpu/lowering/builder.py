"""Collects the work for the device and the CPU, and tracks where each of the network's tensors is.

Transposes and reshapes move no data. They are noted as steps from a frame, and each layer checks that
its operand is, element for element, the frame it needs. So NCHW and NHWC models lower alike, and a
flatten only reorders the weights of the dense layer after it.
"""

import dataclasses
import enum
import functools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import graph as g
from ..frontend import layout
from ..frontend.layout import Steps
from ..frontend.network import VIEWS, Network, Node, Quantization
from ..frontend.ordering import Engine, Task
from ..pipeline import CpuLayer, HostStage, Port, Stage
from ..steps import FlipSign, Reshape, Step, Transpose

OPEN_SHAPES = "it is or follows a loop, a branch or a layer whose result's shape depends on the data"


class OffDeviceError(Exception):
    """Why a layer goes to the CPU, where that shows only as it is lowered."""


class Place(enum.Enum):
    INPUT = "an input, on the CPU"
    DEVICE = "a frame"
    HOST = "computed in NumPy from inputs and frames"
    CPU = "the result of a node on the CPU"


@dataclass(frozen=True)
class View:
    """A tensor is `steps` applied to `source`: levels of `quantization`, or without one real values."""

    place: Place
    source: str
    steps: Steps
    quantization: Quantization | None

    def then(self, *steps: Step) -> View:
        """A reshape that repeats the one before is left out, or a long chain of layers would collect them."""
        joined = list(self.steps)
        for step in steps:
            last = joined[-1] if joined else None
            if not (isinstance(step, Reshape) and isinstance(last, Reshape) and step.shape == last.shape):
                joined.append(step)
        return dataclasses.replace(self, steps=tuple(joined))


@dataclass(frozen=True)
class Frame:
    """A tensor of the integer graph. `steps` lead from it to the network's tensor."""

    name: str
    shape: g.Shape
    steps: Steps
    quantization: Quantization


class Builder:
    """It adds tensors to `network`. `tasks` may come to hold work that nothing needs."""

    def __init__(self, network: Network, scales: dict[str, Quantization]) -> None:
        self.network, self.scales = network, scales
        self.views = {port.name: self._input(port) for port in network.inputs}
        self.tensors: dict[str, g.Tensor] = {}
        self.constants: dict[str, np.ndarray] = {}
        self.tasks: list[Task] = []
        self.origins: dict[str, Node] = {}  # of each operator's result
        self.cpu_layers: list[tuple[str | None, CpuLayer]] = []
        # Tensors that were made from others, by what they were made from.
        self.copies: dict[Hashable, str] = {}
        self._expected_frame = functools.cache(functools.partial(layout.expected_frame, network))
        self._producers = {name: node for node in network.nodes for name in node.outputs}

    def scale(self, name: str) -> Quantization:
        if name not in self.scales:
            raise OffDeviceError(f"the model leaves {name} in float")
        return self.scales[name]

    def frame(self, name: str, wish: Steps | None = None) -> Frame:
        """The frame that holds a tensor. The CPU makes one by `wish`, or as later layers want it."""
        view, shape = self.views[name], self.network.shapes[name]
        if view.place is Place.DEVICE and view.quantization is not None:
            return Frame(view.source, self.tensors[view.source].shape, view.steps, view.quantization)
        wish = wish or self._expected_frame(name) or layout.as_stored(shape)
        fed, quantization = self.feed(name, wish), view.quantization or self.scale(name)
        return Frame(fed, self.tensors[fed].shape, layout.inverse(wish, shape), quantization)

    def feed(self, name: str, to_frame: Steps) -> str:
        """Has the CPU make a frame of a tensor's levels."""
        view = self.views[name].then(*to_frame)
        quantization = view.quantization or self.scale(name)
        moves = [step for step in view.steps if isinstance(step, Transpose | Reshape)]
        positions = layout.positions(moves, self.network.shapes[view.source])
        others = tuple(step for step in view.steps if step not in moves)
        key = (view.source, others, quantization, positions.shape, positions.tobytes())
        if key not in self.copies:
            height, width, channels = positions.shape
            self.copies[key] = self._add_tensor(name, g.Tensor((height, width, channels)))
            rounding = () if view.quantization else (self.network.quantize_step(quantization),)
            self.add_stage(HostStage(view.source, self.copies[key], view.steps + rounding))
        return self.copies[key]

    def last_mover(self, name: str) -> Node:
        """The node to name when a tensor has to be rearranged: the latest transpose or reshape."""
        node = self._producers[name]
        while node.op not in VIEWS - {"Identity"}:
            earlier = [self._producers[each] for each in node.inputs if each in self._producers]
            if not earlier:
                return self._producers[name]
            node = earlier[0]
        return node

    def emit(
        self, kind: type[g.Op], node: Node, inputs: tuple[str, ...], tensor: g.Tensor, **fields: Any
    ) -> str:
        output = self._add_tensor(node.name, tensor)
        op = kind(name=node.name, inputs=inputs, output=output, **fields)
        self.origins[output] = node
        self.tasks.append(Task(Engine.DEVICE, op, inputs, [output]))
        return output

    def add_stage(self, stage: Stage) -> None:
        self.tasks.append(Task(Engine.STEPS, stage, stage.reads, stage.writes))

    def note_on_cpu(self, node: Node, reason: str, result: str | None = None) -> None:
        """With a `result`, the note holds only if something comes to need that tensor."""
        layers = [CpuLayer(part.name, part.op, OPEN_SHAPES) for part in node.parts if part.op not in VIEWS]
        for layer in layers or [CpuLayer(node.name, node.op, reason, self.network.macs(node))]:
            self.cpu_layers.append((result, layer))

    def lookup(self, node: Node, frame: Frame, table: np.ndarray, quantization: Quantization) -> Frame:
        output = self.emit(g.Lookup, node, (frame.name,), g.Tensor(frame.shape), table=table)
        return Frame(output, frame.shape, frame.steps, quantization)

    def constant(self, node: Node, values: np.ndarray) -> str:
        height, width, channels = values.shape
        name = self._add_tensor(f"{node.name}:constant", g.Tensor((height, width, channels)))
        self.constants[name] = np.ascontiguousarray(values)
        return name

    def _input(self, port: Port) -> View:
        noted = self.network.quantization.get(port.name)
        if noted is None or (port.dtype == "float32" and not noted.from_model):
            return View(Place.INPUT, port.name, (), None)
        to_levels = {"float32": (self.network.quantize_step(noted),), "uint8": (FlipSign(),), "int8": ()}
        return View(Place.INPUT, port.name, to_levels[port.dtype], noted)

    def _add_tensor(self, stem: str, tensor: g.Tensor) -> str:
        name = self.network.add_tensor(f"{stem}:{tensor.dtype}", tensor.shape, tensor.dtype)
        self.tensors[name] = tensor
        return name


def on_device(frame: Frame) -> View:
    return View(Place.DEVICE, frame.name, frame.steps, frame.quantization)


def real(view: View) -> View:
    """The view's real values, on the CPU."""
    if view.quantization is None:
        return view
    return View(Place.HOST, view.source, (*view.steps, view.quantization.dequantize), None)
