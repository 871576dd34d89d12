"""Add, subtract, multiply, minimum and maximum."""

import math

import numpy as np

from .. import graph as g
from ..fixedpoint import to_scale
from ..frontend import layout
from ..frontend.layers import Layer, bounds
from ..frontend.network import Network, Node, Quantization
from ..quantize.constants import operand_levels
from ..steps import Reshape, apply
from . import recipes
from .activations import converted
from .builder import Builder, Frame, OffDeviceError, Place, View, on_device
from .gather import arranged


def full_operands(network: Network, node: Node) -> list[int]:
    """The places of the operands that are computed at run time and as large as the result."""
    size = math.prod(network.shapes[node.output])
    return [
        index
        for index, name in enumerate(node.inputs)
        if name not in network.constants and math.prod(network.shapes[name]) == size
    ]


def binary(builder: Builder, layer: Layer) -> View:
    network, node = builder.network, layer.node
    # An operand that is already on the device decides the layout.
    first = min(
        full_operands(network, node), key=lambda n: builder.views[node.inputs[n]].place is not Place.DEVICE
    )
    a = builder.frame(node.inputs[first])
    steps = on_device(a).then(Reshape(network.shapes[node.output])).steps
    b = _second_operand(builder, node, node.inputs[1 - first], a.shape, layout.inverse(steps, a.shape))
    output, tensor = builder.scale(layer.output), g.Tensor(a.shape)
    limits = bounds(network, layer.activation)
    if node.op in ("Max", "Min"):
        inputs = tuple(converted(builder, node, each, output).name for each in (a, b))
        name = builder.emit(g.Maximum if node.op == "Max" else g.Minimum, node, inputs, tensor)
    elif node.op == "Mul":
        scale = to_scale(a.quantization.scale * b.quantization.scale / output.scale, a.shape[2])
        zero_points = (a.quantization.zero_point, b.quantization.zero_point)
        requant = recipes.requant(scale, output, limits)
        name = builder.emit(
            g.Multiply, node, (a.name, b.name), tensor, zero_points=zero_points, requant=requant
        )
    else:
        tables, scale = recipes.add(a.quantization, b.quantization, output, a.shape[2])
        if node.op == "Sub":
            tables[1 - first] *= -1
        requant = recipes.requant(scale, output, limits)
        name = builder.emit(g.Add, node, (a.name, b.name), tensor, tables=tables, requant=requant)
    return View(Place.DEVICE, name, steps, output)


def _second_operand(builder: Builder, node: Node, name: str, shape: g.Shape, to_frame: layout.Steps) -> Frame:
    """As a frame of `shape`, or as one pixel that serves them all."""
    network, result = builder.network, builder.network.shapes[node.output]
    if name in network.constants:
        levels = operand_levels(network, name)
        values = apply(to_frame, np.broadcast_to(levels.values, result))
        if np.all(values == values[:1, :1]):
            values = values[:1, :1]
        quantization = Quantization(float(levels.scale.flat[0]), int(levels.zero_point.flat[0]))
        constant = builder.constant(node, values)
        return Frame(constant, builder.tensors[constant].shape, (), quantization)
    if math.prod(network.shapes[name]) == math.prod(shape):
        return arranged(builder, name, (Reshape(result), *to_frame))
    spread = apply(to_frame, np.broadcast_to(layout.positions((), network.shapes[name]), result))
    if np.any(spread != np.arange(shape[2])):
        raise OffDeviceError("its smaller operand must be one value for each channel")
    return arranged(builder, name, (Reshape((1, 1, shape[2])),))
