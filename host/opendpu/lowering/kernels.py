"""Lowers a node to its user's C kernel, which is prepared and tried here in the interpreter."""

import dataclasses
import difflib
import sys
from typing import Any

import numpy as np

from .. import graph as g
from ..errors import InvalidError, KernelError, NotSupportedError
from ..frontend import layout, references
from ..frontend.floats import FloatRunner
from ..frontend.layers import Layer
from ..frontend.network import VIEWS, Network, Node, Quantization
from ..frontend.rewrites import WEIGHTED
from ..kernels import interpreted
from ..kernels.operators import Kernels
from ..pipeline import Pipeline
from ..steps import apply
from ..verify import MAX_KERNEL_CYCLES
from .builder import Builder, Frame, OffDeviceError, Place, View
from .gather import arranged

# Without `timeout_cycles` a node may take this many for each value that it reads or writes, and in any case
# this many for each instruction of its trial.
CYCLES_A_VALUE = 4096
CYCLES_AN_INSTRUCTION = 32
# The root mean square of a kernel's errors may be one level, and this part of its results' deviation.
TOLERANCE = 0.1


def check_registered(network: Network, kernels: Kernels) -> None:
    nodes = [each for node in network.nodes for each in (node, *node.parts)]
    present = sorted({node.op for node in nodes})
    for operator, kernel in kernels.by_operator.items():
        if operator not in present:
            hint = "".join(f"; did you mean {op}?" for op in difflib.get_close_matches(operator, present, 1))
            raise InvalidError(
                f"the model has no {operator} for a kernel to run; "
                f"as the compiler has rewritten it, its operators are {', '.join(present)}{hint}"
            )
        if operator in (*WEIGHTED, *VIEWS):
            raise NotSupportedError(f"{operator} is the array's own, and takes no kernel")
        if kernel.reference and not any(node.op == operator and node.proto.domain for node in nodes):
            raise InvalidError(f"ONNX defines {operator}, so it takes no reference")


def check_used(network: Network, pipeline: Pipeline) -> None:
    for layer in (layer for layer in pipeline.cpu_layers if layer.operator in network.kernels):
        raise NotSupportedError(f"no kernel can run {layer.operator} {layer.name!r}: {layer.reason}")
    for operator in sorted(network.kernels.by_operator.keys() - pipeline.kernel_ops):
        raise InvalidError(f"the array runs every {operator} of this model itself; leave its kernel out")


def check_layer(network: Network, layer: Layer, reason: str) -> None:
    """`reason` is why the array does not run it."""
    node, tensors = layer.node, (*layer.inputs, *layer.outputs)
    dtypes = {network.real_dtype(name).name for name in tensors} - {"float32"}
    for broken, limit in (
        (layer.rest, reason),
        (dtypes, f"a kernel takes tensors of float32 as int8, and it has {min(dtypes, default='')}"),
        (len(layer.outputs) > 1, f"a kernel gives one result, and it has {len(layer.outputs)}"),
        (not layer.inputs, "a kernel needs an input that is no constant"),
        (not all(all(network.shapes[name]) for name in tensors), "one of its tensors is empty"),
    ):
        if broken:
            raise node.refusal(limit)


def lower(builder: Builder, layer: Layer, reason: str) -> View:
    network, node = builder.network, layer.node
    check_layer(network, layer, reason)
    first = network.shapes[layer.inputs[0]]
    try:
        turned, scale = _is_turned(builder, node, layer.inputs[0]), builder.scale(node.output)

        def operand(name: str, quantization: Quantization) -> g.Operand:
            shape = network.shapes[name]
            alike = len(shape) == len(first) and shape[:1] == (1,)
            return g.Operand(shape, turned and alike, quantization.scale, quantization.zero_point)

        operands = {name: operand(name, builder.frame(name).quantization) for name in layer.inputs}
        frames = {name: _frame(builder, name, _to_frame(each)) for name, each in operands.items()}
    except OffDeviceError as error:
        raise node.refusal(f"{error}, and a kernel needs int8; give it a scale with --calibrate") from None
    result = operand(node.output, scale)
    key = (node.output, *map(dataclasses.astuple, (*operands.values(), result)))
    if key not in network.kernels.prepared:
        network.kernels.prepared[key] = _prepared(network, node, operands, result)
    op, steps = network.kernels.prepared[key], _to_frame(result)
    height, width, channels = layout.shape_after(steps, result.shape)
    shape, undo = (height, width, channels), layout.inverse(steps, result.shape)
    if result.shape == first:  # in its input's frame, it reaches the next layer as that would
        shape, undo = frames[layer.inputs[0]].shape, frames[layer.inputs[0]].steps
    own = {name: value for name, value in vars(op).items() if name not in ("name", "inputs", "output")}
    inputs = tuple(frames[name].name for name in op.inputs)
    return View(Place.DEVICE, builder.emit(g.KernelOp, node, inputs, g.Tensor(shape), **own), undo, scale)


def _is_turned(builder: Builder, node: Node, name: str) -> bool:
    shape = builder.network.shapes[name]
    if len(shape) not in (3, 4) or shape[0] != 1:
        return False
    return node.op in layout.CHANNELS_FIRST or _lies_so(builder.frame(name), layout.channels_last(shape))


def _lies_so(frame: Frame, to_frame: layout.Steps) -> bool:
    index = layout.positions(frame.steps + to_frame, frame.shape).ravel()
    return np.array_equal(index, np.arange(index.size))


def _to_frame(operand: g.Operand) -> layout.Steps:
    return (layout.channels_last if operand.channels_last else layout.as_stored)(operand.shape)


def _frame(builder: Builder, name: str, to_frame: layout.Steps) -> Frame:
    """A kernel minds only the order of the bytes, so any shape of frame will do."""
    frame = builder.frame(name, to_frame)
    return frame if _lies_so(frame, to_frame) else arranged(builder, name, to_frame)


def _prepared(network: Network, node: Node, variables: dict[str, g.Operand], result: g.Operand) -> g.KernelOp:
    """Its tensors have the network's names."""
    constants = {
        name: g.Operand(value.shape, values=_values(node, f"constant {name}", value))
        for name in node.inputs
        if (value := network.constants.get(name)) is not None
    }
    values = sum(each.size for each in (*variables.values(), *constants.values(), result))
    op = g.KernelOp(
        name=node.name,
        inputs=tuple(name for name in node.inputs if name in variables),
        output=node.output,
        operator=node.op,
        operands=tuple(map((variables | constants).get, node.inputs)),
        result=result,
        attributes={
            name: _values(node, f"attribute {name}", value)
            for name, value in sorted(references.attributes(node).items())
        },
        timeout_cycles=int(network.kernels.by_operator[node.op].timeout_cycles or CYCLES_A_VALUE * values),
    )
    random = np.random.default_rng(0)
    noise = {name: random.integers(-128, 128, each.shape, np.int8) for name, each in variables.items()}
    try:
        kept = interpreted.prepare(network.kernels.code, op)
        sys.stderr.write(kept.text)
        op = dataclasses.replace(op, prepared=kept.content.tobytes())
        frames = [apply(_to_frame(variables[name]), noise[name]) for name in op.inputs]
        trial = interpreted.run(network.kernels.code, op, frames)
        shared = interpreted.run(network.kernels.code, op, frames, workers := max(network.kernels.workers, 2))
    except KernelError as error:
        printed = error.output.strip()
        raise node.refusal(f"{printed} ({error})" if printed else str(error)) from None
    if wrong := np.count_nonzero(trial.content != shared.content):
        raise InvalidError(
            f"{wrong:,} of its kernel's {result.size:,} results differ between 1 worker and {workers}; "
            "check that each is written, and that no barrier() is missing"
        )
    _compare(network, node, variables, noise, result, trial)
    limit = min(max(op.timeout_cycles, CYCLES_AN_INSTRUCTION * trial.instructions), MAX_KERNEL_CYCLES)
    return dataclasses.replace(op, instructions=trial.instructions, timeout_cycles=limit)


def _values(node: Node, what: str, value: Any) -> np.ndarray:
    if isinstance(value, str):
        return np.frombuffer(value.encode(), np.uint8)
    numbers = isinstance(value, np.ndarray | np.generic | int | float | list) and np.asarray(value)
    if numbers is False or numbers.dtype.kind not in "biuf":
        raise node.refusal(f"its {what} is neither numbers nor one text, so no kernel can take it")
    if numbers.dtype.kind == "f":
        return numbers.astype(np.float32)
    # ONNX writes "to the end" as the largest int64.
    return np.asarray(np.clip(numbers.astype(np.float64), -(2**31), 2**31 - 1), np.int32)


def _compare(
    network: Network,
    node: Node,
    variables: dict[str, g.Operand],
    noise: dict[str, np.ndarray],
    result: g.Operand,
    trial: interpreted.Result,
) -> None:
    """A quantized model has no other check, and a float one would blame int8."""
    real = {
        name: np.asarray((noise[name] - np.float32(each.zero_point)) * np.float32(each.scale))
        for name, each in variables.items()
    }
    with np.errstate(all="ignore"):
        exact = FloatRunner(network, [node], list(real), [node.output])(real)[node.output]
        expected = network.quantize_step(Quantization(result.scale, result.zero_point))(exact)
    got = trial.content[layout.positions(layout.inverse(_to_frame(result), result.shape), (result.size,))]
    errors = np.where(np.isnan(exact), 0, np.abs(got.astype(np.int64) - expected))
    if (error := np.sqrt(np.mean(np.square(errors)))) > 1 + TOLERANCE * np.std(expected):
        sys.stderr.write(trial.text)
        at = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
        raise InvalidError(
            f"on random inputs its kernel is off by {error:.1f} levels (RMS); "
            f"at {at} it gives {got[at]}, and the operator {expected[at]}"
        )
