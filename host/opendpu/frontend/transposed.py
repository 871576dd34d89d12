"""Rewrites a transposed convolution as a convolution, an interleaving of its channels and a crop.

Along an axis of stride s, position `q * s + r` of the uncropped result is the sum over j of
`x[q - j] * w[j * s + r]`. So each phase r is an ordinary convolution, and no product is with a stuffed zero.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from .. import limits
from .layers import CLAMPS
from .network import Levels, Network, Node, per_channel
from .rewrites import is_transposed_layer, reshape


def expand(network: Network) -> None:
    readers, nodes = network.readers(), list[Node]()
    moved: set[Node] = set()
    for node in network.nodes:
        if is_transposed_layer(network, node) and len(network.shapes[node.output]) in (3, 4):
            activation = _activation(network, node, readers[node.output])
            nodes += _expanded(network, node, activation)
            moved.update(filter(None, [activation]))
        elif node not in moved:
            nodes.append(node)
    network.nodes = nodes


def _activation(network: Network, node: Node, readers: list[Node]) -> Node | None:
    """One that can move ahead of the interleaving, where the convolution applies it before rounding."""
    if len(readers) != 1 or node.output in network.quantization or network.is_output(node.output):
        return None
    (reader,) = readers
    if network.variables(reader) != (reader.inputs[0],):
        return None
    if reader.op == "PRelu":
        slope = per_channel(network.constants[reader.inputs[1]], network.shapes[node.output])
        return None if slope is None else reader
    return reader if reader.op in (*CLAMPS, "LeakyRelu") else None


def _expanded(network: Network, node: Node, activation: Node | None) -> Iterator[Node]:
    output, (batch, channels, *sizes) = (activation or node).output, network.shapes[node.output]
    rank, source_sizes = len(sizes), network.shapes[node.inputs[0]][2:]
    strides = np.array(node.attributes.get("strides", [1] * rank))
    weights = _weights(network, node, strides)
    taps, phases = np.array(network.shapes[weights][2:]), int(strides.prod())
    skipped = _cropped_at_start(network, node, strides)
    first = np.minimum(skipped // strides, taps - 1)
    end = np.maximum(-((skipped + sizes) // -strides), source_sizes)
    blocks, starts = end - first, skipped - first * strides

    def tensor(*shape: int) -> str:
        return network.add_tensor(output, (batch, *map(int, shape)))

    def for_each_phase(name: str, shape: Sequence[int]) -> str:
        return network.move_constant(
            name, lambda x: np.tile(np.broadcast_to(x.ravel(), channels), phases).reshape(shape)
        )

    operands = [node.inputs[0], weights, *(for_each_phase(name, [-1]) for name in node.inputs[2:] if name)]
    result, pads = tensor(phases * channels, *blocks), [*(taps - 1 - first), *(end - source_sizes)]
    conv = network.make_node("Conv", operands, result, node.name, pads=list(map(int, pads)))
    yield dataclasses.replace(conv, source_macs=network.macs(node))
    if activation is not None:
        sums, result = result, tensor(phases * channels, *blocks)
        names = {node.output: sums, output: result}
        if activation.op == "PRelu":
            names[activation.inputs[1]] = for_each_phase(activation.inputs[1], [-1, *[1] * rank])
        yield activation.renamed(names)
    if output in network.quantization:
        network.quantization[result] = network.quantization[output]

    # From (batch, phases..., channels, blocks...) to (batch, channels, block, phase, block, phase).
    axes = [0, rank + 1, *(axis for n in range(rank) for axis in (rank + 2 + n, 1 + n))]
    apart = tensor(*strides, channels, *blocks)
    paired = tensor(*(network.shapes[apart][axis] for axis in axes[1:]))
    whole = tensor(channels, *(blocks * strides))
    yield reshape(network, result, apart, node.name)
    yield network.make_node("Transpose", [apart], paired, node.name, perm=axes)
    yield reshape(network, paired, whole, node.name)
    crop = (starts, starts + sizes, range(2, 2 + rank))
    bounds = [network.add_constant(f"{output}:crop", np.array(each, np.int64)) for each in crop]
    yield network.make_node("Slice", [whole, *bounds], output, node.name)


def _extents(network: Network, node: Node) -> np.ndarray:
    kernel = np.array(network.shapes[node.inputs[1]][2:])
    return (kernel - 1) * node.attributes.get("dilations", 1) + 1


def _cropped_at_start(network: Network, node: Node, strides: np.ndarray) -> np.ndarray:
    options = node.attributes
    if "output_shape" not in options and not options["auto_pad"].startswith("SAME"):
        return np.array(options.get("pads", 0 * strides)[: len(strides)])
    before, after = (np.array(network.shapes[name][2:]) for name in (node.inputs[0], node.output))
    full = strides * (before - 1) + options.get("output_padding", 0) + _extents(network, node)
    total = np.maximum(full - after, 0)
    return total // 2 if options["auto_pad"] == "SAME_UPPER" else total - total // 2


def _weights(network: Network, node: Node, strides: np.ndarray) -> str:
    """(phases * outputs, inputs, taps...), with one group: that keeps each phase's channels together."""
    name, groups = node.inputs[1], node.attributes["group"]
    inputs, width, *kernel = shape = network.shapes[name]
    extents, dilations = _extents(network, node), node.attributes.get("dilations", [1] * len(kernel))
    taps = -(extents // -strides)
    limits.check_weights(math.prod((groups * width, inputs, *map(int, taps * strides))))
    source = np.arange(math.prod(shape)).reshape(groups, inputs // groups, width, *kernel).swapaxes(1, 2)
    index = np.full((groups, width, groups, inputs // groups, *(taps * strides)), -1)
    cells = [slice(0, extent, dilation) for extent, dilation in zip(extents, dilations, strict=True)]
    for group in range(groups):
        index[group, :, group][:, :, *cells] = source[group]
    index = index.reshape(groups * width, inputs, *np.column_stack([taps, strides]).ravel())
    tap_axes = range(2, index.ndim, 2)
    index = np.flip(index, tuple(tap_axes)).transpose(*range(3, index.ndim, 2), 0, 1, *tap_axes)
    index = index.reshape(-1, inputs, *taps)

    absent = index < 0
    # An absent tap takes the scale of its output channel's first weight.
    firsts = np.tile(source.reshape(groups * width, -1)[:, 0], strides.prod())
    index = np.where(absent, firsts.reshape(-1, *[1] * (index.ndim - 1)), index)
    moved = network.move_constant(name, lambda x: x.ravel()[index])
    network.constants[moved][absent] = 0
    if (levels := network.levels.get(moved)) is not None:
        values = np.where(absent, levels.zero_point, levels.values).astype(levels.values.dtype)
        network.levels[moved] = Levels(values, levels.scale, levels.zero_point)
    return moved
