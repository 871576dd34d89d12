"""Turns nodes into stages for the CPU: onnxruntime where it has the operator, or else NumPy."""

import contextlib
import functools
from collections.abc import Sequence

import numpy as np

from .. import host_ops, onnx_runner
from ..cpu_stages import HostOperatorStage, OnnxStage
from ..errors import NotSupportedError
from ..pipeline import Stage
from . import references
from .network import Network, Node
from .ordering import Engine, Run, Task, in_runs
from .references import ReferenceStage

NO_ENGINE = "neither onnxruntime nor NumPy has this operator, with these types and attributes"
# onnxruntime loads these with any number of spatial axes, and then fails on more than three.
POOLS = ("AveragePool", "LpPool", "MaxPool", "MaxUnpool")
MOST_POOLED_AXES = 3


def engine(network: Network, node: Node) -> Engine | None:
    """What runs a node on the CPU, if anything does."""
    if references.applies(network, node):
        return Engine.REFERENCE
    if node.proto.domain == host_ops.DOMAIN:
        return Engine.HOST_OPERATOR if node.op in host_ops.OPERATORS else None
    if node.op in POOLS and len(node.attributes.get("kernel_shape", ())) > MOST_POOLED_AXES:
        return Engine.ONNX_NUMPY
    # Without names or constants, a network has few different nodes to try.
    names = {name: f"t{index}" for index, name in enumerate((*node.inputs, *node.outputs)) if name}
    bare = Network(network.opset, domains=network.domains)
    bare.dtypes = {new: network.real_dtype(name) for name, new in names.items()}
    trial = node.renamed(names)
    trial.proto.name = node.op
    model = bare.to_onnx([trial], bare.variables(trial), trial.outputs)
    return _engine_that_loads(model.SerializeToString())


@functools.lru_cache(maxsize=1024)
def _engine_that_loads(model: bytes) -> Engine | None:
    for kind, load in (
        (Engine.ONNXRUNTIME, onnx_runner.on_onnxruntime),
        (Engine.ONNX_NUMPY, onnx_runner.on_numpy),
    ):
        with contextlib.suppress(NotSupportedError):
            load(model)
            return kind
    return None


def task(network: Network, node: Node) -> Task:
    if (kind := engine(network, node)) is None:
        raise node.refusal(NO_ENGINE)
    return Task(kind, node, network.variables(node), node.outputs)


def stages(network: Network, run: Run) -> list[Stage]:
    if run.engine is Engine.HOST_OPERATOR:
        return [_host_operator(network, node) for node in run.work]
    model = network.to_onnx(run.work, run.inputs, run.outputs).SerializeToString()
    return [OnnxStage(run.inputs, run.outputs, model, on_numpy=run.engine is Engine.ONNX_NUMPY)]


def cpu_stages(
    network: Network, nodes: Sequence[Node], outputs: Sequence[str]
) -> list[Stage | ReferenceStage]:
    """Stages that compute `outputs` with `nodes`, from the other tensors that those read."""
    found: list[Stage | ReferenceStage] = []
    for run in in_runs([task(network, node) for node in nodes], outputs):
        if run.engine is Engine.REFERENCE:
            found += (ReferenceStage(network, node) for node in run.work)
        elif run.outputs:
            found += stages(network, run)
    return found


def _host_operator(network: Network, node: Node) -> Stage:
    constants = {name: network.constants[name] for name in node.inputs if name in network.constants}
    attributes = {name: np.array(value) for name, value in node.attributes.items()}
    return HostOperatorStage(tuple(node.inputs), tuple(node.outputs), node.op, constants, attributes)
