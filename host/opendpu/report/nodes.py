"""A pipeline as a list of nodes in order of execution: inputs, layers on the device or the CPU, outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..bench.accounting import Layer
from ..cpu_stages import HostOperatorStage, OnnxStage
from ..importers import onnx_file
from ..pipeline import DeviceStage, HostStage, Pipeline, Port, Stage
from ..steps import Reshape


@dataclass(frozen=True)
class Node:
    """`place` is "port", "device" or "cpu". Only a node on the device has a `layer`."""

    place: str
    name: str
    operator: str
    reads: Sequence[str]
    writes: Sequence[str]
    note: str = ""
    layer: Layer | None = None


def nodes_of(pipeline: Pipeline, layers: Sequence[Layer]) -> list[Node]:
    """`layers` are those of all graphs, in order."""
    nodes = [Node("port", port.name, "input", (), [port.name], _describe(port)) for port in pipeline.inputs]
    reasons, remaining = {layer.name: layer.reason for layer in pipeline.cpu_layers}, iter(layers)
    for stage in pipeline.stages:
        if isinstance(stage, DeviceStage):
            for op, layer in zip(stage.graph.ops, remaining, strict=False):
                nodes.append(Node("device", op.name, layer.operator, op.inputs, [op.output], layer=layer))
        else:
            nodes += _on_cpu(stage, reasons)
    outputs = (
        Node("port", port.name, "output", [port.name], (), _describe(port)) for port in pipeline.outputs
    )
    return [*nodes, *outputs]


def _on_cpu(stage: Stage, reasons: dict[str, str]) -> Iterator[Node]:
    if isinstance(stage, OnnxStage):
        for node in onnx_file.parsed(stage.model, "the program").graph.node:
            name = node.name or "".join(node.output[:1])
            yield Node("cpu", name, node.op_type, list(node.input), list(node.output), reasons.get(name, ""))
        return
    if isinstance(stage, HostStage):
        steps = dict.fromkeys(type(step).__name__ for step in stage.steps if not isinstance(step, Reshape))
        operator = ", ".join(steps) or "Reshape"
    else:
        operator = stage.operator if isinstance(stage, HostOperatorStage) else "Concat"
    yield Node("cpu", stage.writes[0], operator, stage.reads, stage.writes)


def _describe(port: Port) -> str:
    return f"{port.dtype} {port.shape}"
