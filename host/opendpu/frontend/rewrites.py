"""Rewrites that leave the network's function alone and give each layer one form."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from .. import limits
from .network import Network, Node, per_channel

WEIGHTED = ("Conv", "Gemm")


def standardize(network: Network) -> None:
    """Afterwards each dense layer is a Gemm whose weights, like a Conv's, have outputs on axis 0."""
    network.nodes = [new for node in network.nodes for new in _standard_form(network, node)]
    _drop_unused_indices(network)
    _fold_pads(network)


def _drop_unused_indices(network: Network) -> None:
    readers = network.readers()
    for index, node in enumerate(network.nodes):
        if node.op == "MaxPool" and not any(readers[y] or network.is_output(y) for y in node.outputs[1:]):
            network.nodes[index] = node.renamed(dict.fromkeys(node.outputs[1:], ""))
            del network.nodes[index].proto.output[1:]


def _fold_pads(network: Network) -> None:
    """Zeros round the pixels become the padding of the convolution that reads them."""
    readers = network.readers()
    replaced: dict[Node, Node | None] = {}
    for pad in (node for node in network.nodes if node.op == "Pad" and len(readers[node.output]) == 1):
        (conv,), widths = readers[pad.output], _zero_padding(network, pad)
        if (
            conv.op != "Conv"
            or conv.inputs[0] != pad.output
            or conv.attributes["auto_pad"].startswith("SAME")
        ):
            continue
        noted = network.quantization.get(pad.output)
        if (
            widths is None
            or network.is_output(pad.output)
            or noted not in (None, network.quantization.get(pad.inputs[0]))
        ):
            continue
        if conv.fit is not None:
            network.fixed_size = f"{conv} has both SAME padding and a Pad before it"
        options = {key: value for key, value in conv.attributes.items() if key != "auto_pad"}
        options["pads"] = (widths + options.get("pads", 0)).tolist()
        inputs = [pad.inputs[0], *conv.inputs[1:]]
        replaced |= {pad: None, conv: network.make_node("Conv", inputs, conv.output, conv.name, **options)}
    network.nodes = [new for node in network.nodes if (new := replaced.get(node, node))]


def _zero_padding(network: Network, pad: Node) -> np.ndarray | None:
    """As a Conv's `pads`, if the node only adds zeros along spatial axes."""
    if pad.attributes["mode"] != "constant" or network.variables(pad) != (pad.inputs[0],):
        return None
    widths = np.zeros((2, len(network.shapes[pad.output])), np.int64)
    widths[:, network.constants.get(pad.input(3), slice(None))] = network.constants[pad.inputs[1]].reshape(
        2, -1
    )
    if np.any(network.constants.get(pad.input(2), 0)) or widths[:, :2].any() or widths.min() < 0:
        return None
    return widths[:, 2:].ravel()


def _standard_form(network: Network, node: Node) -> Iterator[Node]:
    operand = network.constants.get(node.input(1))
    if node.op == "MatMul" and operand is not None and operand.ndim == 2 and operand.dtype == np.float32:
        weights = network.move_constant(node.inputs[1], np.transpose)
        yield from _on_rows(
            network, network.make_node("Gemm", [node.inputs[0], weights], node.output, node.name, transB=1)
        )
    elif node.op == "Gemm" and operand is not None and operand.dtype == np.float32:
        yield from _on_rows(network, node)
    elif node.op == "AveragePool" and _counts_overhang(node):
        yield _with_overhang_as_padding(network, node)
    elif node.op == "Div" and operand is not None and operand.dtype == np.float32 and operand.all():
        reciprocal = network.add_constant(node.inputs[1], np.asarray(1 / operand))
        yield network.make_node("Mul", [node.inputs[0], reciprocal], node.output, node.name)
    elif node.op == "Sum" and (
        len(node.inputs) == 2 or (node.input(2) and node.output not in network.quantization)
    ):
        yield from _sum_as_adds(network, node)
    elif node.op == "Dropout" and _is_inference(network, node):
        yield network.make_node("Identity", node.inputs[:1], node.output, node.name)
    else:
        yield node


def _counts_overhang(pool: Node) -> bool:
    """Whether an average counts the cells that `ceil_mode` adds past the padding.

    PyTorch, whose exports are the usual source of these settings, does not, and onnxruntime follows it.
    It has no dilated average; there ONNX's own test cases define the result, and they do.
    """
    options = pool.attributes
    return options["ceil_mode"] and options["count_include_pad"] and max(options.get("dilations", [1])) > 1


def _with_overhang_as_padding(network: Network, pool: Node) -> Node:
    options = {key: value for key, value in pool.attributes.items() if key not in ("auto_pad", "ceil_mode")}
    before, after = (np.array(network.shapes[name][2:]) for name in (pool.inputs[0], pool.output))
    start = np.array(options.get("pads", 0 * before)[: len(before)])
    extents = (np.array(options["kernel_shape"]) - 1) * options["dilations"] + 1
    end = np.maximum((after - 1) * options.get("strides", 1) + extents - before - start, 0)
    network.fixed_size = f"{pool} counts the cells that rounding up adds"
    options["pads"] = [*start.tolist(), *end.tolist()]
    return network.make_node(pool.op, pool.inputs, pool.output, pool.name, **options)


def _sum_as_adds(network: Network, node: Node) -> Iterator[Node]:
    total, *others, last = sorted(node.inputs, key=network.constants.__contains__)
    for other in others:
        shape = np.broadcast_shapes(network.shapes[total], network.shapes[other])
        operands, total = [total, other], network.add_tensor(node.output, shape, network.dtypes[node.output])
        yield network.make_node("Add", operands, total, node.name)
    yield network.make_node("Add", [total, last], node.output, node.name)


def _is_inference(network: Network, dropout: Node) -> bool:
    mask_is_used = any(network.is_output(name) or network.readers()[name] for name in dropout.outputs[1:])
    training = bool(dropout.input(2)) and bool(network.constants.get(dropout.inputs[2], True))
    return not training and not mask_is_used


def reshape(network: Network, source: str, result: str, name: str) -> Node:
    shape = network.add_constant(f"{result}:shape", np.array(network.shapes[result], np.int64))
    return network.make_node("Reshape", [source, shape], result, name)


def _on_rows(network: Network, gemm: Node) -> Iterator[Node]:
    """A Gemm along the last axis of a tensor of any rank, as one on a matrix."""
    source, (*outer, width) = gemm.inputs[0], network.shapes[gemm.output]
    if len(outer) == 1:
        yield from _standard_gemm(network, gemm)
        return
    if gemm.attributes["transA"] or math.prod(network.shapes.get(gemm.input(2), ())[:-1]) != 1:
        yield gemm
        return
    rows = network.add_tensor(source, (math.prod(outer), network.shapes[source][-1]))
    product = network.add_tensor(gemm.output, (math.prod(outer), width))
    if gemm.output in network.quantization:
        network.quantization[product] = network.quantization[gemm.output]
    yield reshape(network, source, rows, gemm.name)
    yield from _standard_gemm(network, gemm.renamed({source: rows, gemm.output: product}))
    yield reshape(network, product, gemm.output, gemm.name)


def _standard_gemm(network: Network, node: Node) -> Iterator[Node]:
    (source, weights, *_), bias, options = node.inputs, node.input(2), node.attributes
    shape = network.shapes[node.output]
    if bias and (bias not in network.constants or per_channel(network.constants[bias], shape) is None):
        yield node
        return
    if options["transA"]:
        source = network.add_tensor(source, network.shapes[source][::-1])
        yield network.make_node("Transpose", node.inputs[:1], source, node.name, perm=[1, 0])
    if not options["transB"]:
        weights = network.move_constant(weights, np.transpose)
    inputs = [source, _scaled(network, weights, options["alpha"])]
    if bias:
        flat = network.move_constant(bias, lambda x: np.broadcast_to(x.reshape(-1), shape[1]))
        inputs.append(_scaled(network, flat, options["beta"]))
    yield network.make_node("Gemm", inputs, node.output, node.name, transB=1)


def _scaled(network: Network, name: str, factor: float) -> str:
    return name if factor == 1 else network.add_constant(name, network.constants[name] * np.float32(factor))


def fold_channel_scales(network: Network) -> None:
    """Fold batch norm, and sums and products with a constant for each channel, into the layer before.

    A batch norm that has no such layer becomes one.
    """
    readers = network.readers()
    nodes: dict[str, Node] = {}
    for node in network.nodes:
        if found := _channel_scale(network, node):
            source, factor, offset = found
            alone = len(readers[source]) == 1 and not network.is_output(source)
            if alone and source not in network.quantization and _takes_scale(network, nodes.get(source)):
                node = _folded(network, nodes.pop(source), factor, offset, node.output)
            elif node.op == "BatchNormalization":
                node = _batch_norm_as_layer(network, node, factor, offset)
        nodes[node.output] = node
    network.nodes = list(nodes.values())


def _channel_scale(network: Network, node: Node) -> tuple[str, np.ndarray, np.ndarray] | None:
    """`(x, factor, offset)`, if the node computes `x * factor + offset` along axis 1."""
    variables = [name for name in node.inputs if name not in network.constants]
    if len(variables) != 1 or network.shapes.get(variables[0]) != network.shapes[node.output]:
        return None
    source = variables[0]
    if network.real_dtype(source) != np.float32:
        return None
    values = [network.constants[name] for name in node.inputs if name != source]
    if node.op == "BatchNormalization" and source == node.inputs[0] and not node.attributes["training_mode"]:
        gain, shift, mean, variance = (value.astype(np.float64) for value in values)
        factor = gain / np.sqrt(variance + node.attributes["epsilon"])
        return source, factor, shift - mean * factor
    if (
        node.op not in ("Add", "Sub", "Mul")
        or (value := per_channel(values[0], network.shapes[source])) is None
    ):
        return None
    ones = np.ones(len(value))
    if node.op == "Mul":
        return source, value * ones, 0 * ones
    if node.op == "Sub":
        return (source, ones, -value) if source == node.inputs[0] else (source, -ones, value)
    return source, ones, value


def is_transposed_layer(network: Network, node: Node) -> bool:
    """Whether a node is a float ConvTranspose, with constant weights that fit its input."""
    if node.op != "ConvTranspose" or network.variables(node) != (node.inputs[0],):
        return False
    channels, weights = network.shapes[node.inputs[0]][1], network.constants[node.inputs[1]]
    bias_fits = not node.input(2) or network.shapes[node.inputs[2]] == network.shapes[node.output][1:2]
    fits = len(weights) == channels and not channels % node.attributes["group"] and bias_fits
    return fits and weights.dtype == np.float32


def _takes_scale(network: Network, node: Node | None) -> bool:
    return (
        node is not None
        and (node.op in WEIGHTED or is_transposed_layer(network, node))
        and (node.op != "Gemm" or len(network.shapes[node.output]) == 2)
        and all(name in network.constants for name in node.inputs[1:] if name)
        and (not node.input(2) or len(network.shapes[node.inputs[2]]) == 1)
    )


def _folded(network: Network, layer: Node, factor: np.ndarray, offset: np.ndarray, output: str) -> Node:
    weights = layer.inputs[1]
    if np.any(factor != 1):
        values = network.constants[weights]
        if layer.op == "ConvTranspose":  # (inputs, outputs of a group, kernel...)
            factors = factor.reshape(layer.attributes["group"], -1)
            scaled = (values.T * factors.repeat(len(values) // len(factors), 0).T).T
        else:
            scaled = (values.T * factor).T
        weights = network.add_constant(weights, scaled.astype(np.float32, order="C"))
    bias = network.constants.get(layer.input(2), 0) * factor + offset
    inputs = [layer.inputs[0], weights, network.add_constant(f"{output}:bias", bias.astype(np.float32))]
    folded = network.make_node(layer.op, inputs, output, layer.name)
    folded.proto.attribute.extend(layer.proto.attribute)
    return dataclasses.replace(folded, source_macs=layer.source_macs, fit=layer.fit)


def _batch_norm_as_layer(network: Network, node: Node, factor: np.ndarray, offset: np.ndarray) -> Node:
    spatial = len(network.shapes[node.output]) - 2
    limits.check_weights(len(factor) ** (1 if spatial else 2))
    weights = factor.reshape(-1, 1, *[1] * spatial) if spatial else np.diag(factor)
    constants = [network.add_constant(node.output, value.astype(np.float32)) for value in (weights, offset)]
    op, options = ("Conv", {"group": len(factor)}) if spatial else ("Gemm", {"transB": 1})
    layer = network.make_node(op, [node.inputs[0], *constants], node.output, node.name, **options)
    return dataclasses.replace(layer, source_macs=0)
