"""Lowers each layer in turn, then orders the work into a pipeline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import InvalidError
from ..frontend import cpu_stages, ordering
from ..frontend.layers import Layer, has_kernel
from ..frontend.network import VIEWS, Network, Node
from ..graph import Graph, KernelGraph, KernelOp
from ..pipeline import DeviceStage, HostStage, Pipeline, Port, Stage
from ..steps import FlipSign
from . import kernels, on_cpu, operators, sizing
from .activations import converted
from .builder import Builder, OffDeviceError, Place, View, on_device, real
from .placement import FOLLOWS_CPU, Placement


@dataclass(frozen=True)
class Lowered:
    """`readers` give the real values of the network's tensors, from the pipeline's and its graphs'.

    `probes` are those of the float outputs, each taken before any final softmax. `on_cpu` has the
    reason for each layer that the device does not run, by the layer's output.
    """

    pipeline: Pipeline
    probes: dict[str, HostStage]
    readers: dict[str, HostStage]
    on_cpu: dict[str, str]


def lower(network: Network, layers: Sequence[Layer], in_float: Mapping[str, str] | None = None) -> Lowered:
    """`in_float` names layers for the CPU, by their outputs, each with a reason. `network` is not changed."""
    placement = Placement(network, layers, in_float or {})
    builder, reasons = Builder(network.copy(), placement.scales), dict[str, str]()
    for layer in layers:
        try:
            if reason := _lower_layer(builder, layer, placement.reason(layer, builder.views)):
                reasons[layer.output] = reason
        except InvalidError as error:
            raise InvalidError(f"{layer.node}: {error}") from error
    for port in network.outputs:
        builder.add_stage(_output_stage(builder, port))

    outputs = [port.name for port in network.outputs]
    tasks = ordering.needed(builder.tasks, outputs)
    stages = [stage for run in ordering.in_runs(tasks, outputs) for stage in _stages(builder, run)]
    made = {*(port.name for port in network.inputs), *(name for task in tasks for name in task.writes)}
    pipeline = Pipeline(
        tuple(network.inputs),
        tuple(network.outputs),
        tuple(stages),
        cpu_layers=tuple(layer for result, layer in builder.cpu_layers if not result or result in made),
        model_macs=sum(map(network.macs, network.nodes)),
        sizing=sizing.describe(builder, layers, tasks),
    )
    views = {name: real(view) for name, view in builder.views.items() if view.source in made}
    readers = {name: HostStage(view.source, name, view.steps) for name, view in views.items()}
    return Lowered(pipeline, {name: readers[name] for name in _probed(network)}, readers, reasons)


def _lower_layer(builder: Builder, layer: Layer, reason: str | None) -> str | None:
    """Gives the reason why the layer went to the CPU, if it did."""
    node, views = layer.node, []
    is_view = node.op in VIEWS and layer.inputs == (node.inputs[0],)
    if is_view:
        # It stays where its input is, and is no work there.
        reason = FOLLOWS_CPU if builder.views[node.inputs[0]].place is Place.CPU else None
    if with_kernel := has_kernel(builder.network, layer):
        reason = operators.array_refusal(builder.network, layer)
    if reason is None:
        try:
            result = operators.rule(layer).lower(builder, layer)
            views = [result] if isinstance(result, View) else result
        except OffDeviceError as error:
            reason = str(error)
    if with_kernel and reason:
        views, reason = [kernels.lower(builder, layer, reason)], None
    for name, view in zip(layer.outputs, views or on_cpu.lower(builder, layer, reason or ""), strict=True):
        builder.views[name] = view
        builder.views[name] = _at_noted_scale(builder, node, name)
    return None if is_view else reason


def _at_noted_scale(builder: Builder, node: Node, name: str) -> View:
    """Views and pools keep their input's scale, but the model may have given their result another."""
    view, wanted = builder.views[name], builder.scales.get(name)
    if wanted is None or wanted == view.quantization or name not in builder.network.quantization:
        return view
    if view.quantization is not None and view.place is not Place.HOST:
        return on_device(converted(builder, node, builder.frame(name), wanted))
    return on_cpu.rounded(builder, node, view, wanted) if wanted.from_model else view


def _output_stage(builder: Builder, port: Port) -> HostStage:
    view, network = builder.views[port.name], builder.network
    if port.dtype == "float32" or port.name not in network.quantization:
        view = real(view)
    else:
        if view.quantization is None:
            view = view.then(network.quantize_step(network.quantization[port.name]))
        if port.dtype == "uint8":
            view = view.then(FlipSign())
    return HostStage(view.source, port.name, view.steps)


def _stages(builder: Builder, run: ordering.Run) -> list[Stage]:
    if run.engine is ordering.Engine.STEPS:
        return run.work
    if run.engine is not ordering.Engine.DEVICE:
        return cpu_stages.stages(builder.network, run)
    graph = Graph(
        {name: builder.tensors[name] for name in (*run.inputs, *(op.output for op in run.work))},
        tuple(run.work),
        inputs=tuple(name for name in run.inputs if name not in builder.constants),
        outputs=run.outputs,
        constants={name: builder.constants[name] for name in run.inputs if name in builder.constants},
    )
    if any(isinstance(op, KernelOp) for op in graph.ops):
        graph = KernelGraph(**vars(graph), code=builder.network.kernels.code)
    return [DeviceStage(graph)]


def _probed(network: Network) -> list[str]:
    """A softmax would turn small errors into large ones, so its input stands in for its result."""
    before: dict[str, str] = {}
    for node in network.nodes:
        source = node.input(0)
        if node.op == "Softmax" or (node.op in VIEWS and source in before):
            before[node.output] = before.get(source, source)
    names = (before.get(port.name, port.name) for port in network.outputs)
    return [name for name in names if network.real_dtype(name) == np.float32]
