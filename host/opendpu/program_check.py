"""Checks that the parts of a program fit each other. A right checksum says nothing about that."""

from collections.abc import Iterable

import numpy as np

from opendpu_hdl import isa
from opendpu_hdl.cluster import STACK_BASE, stack_bytes
from opendpu_hdl.config import Config
from opendpu_hdl.registers import BASES

from . import graph as g
from . import limits
from .cpu_stages import ConcatStage, CpuStage
from .errors import InvalidError
from .executable import IMAGE_REGION, REGION_BYTES, SCRATCH_REGION, Executable, KernelExecutable
from .kernels.image import DATA_BASE, KernelImage
from .pipeline import OPEN, DeviceStage, HostStage, Pipeline, Port, Stage
from .steps import FLOATS, Form, form_after
from .verify import check_code, require, verify

# What onnxruntime or a host operator makes has no form until it has run.
Forms = dict[str, Form | None]


def check_pipeline(pipeline: Pipeline) -> Forms:
    """Gives the form of each tensor."""
    require(bool(pipeline.inputs and pipeline.outputs), "it lacks inputs or outputs")
    for ports in (pipeline.inputs, pipeline.outputs):
        require(len({port.name for port in ports}) == len(ports), "two inputs or outputs have one name")
    forms: Forms = {port.name: _input(port) for port in pipeline.inputs}
    for stage in pipeline.stages:
        require(type(stage) not in (Stage, CpuStage), "a stage is of no particular kind")
        _require_made(forms, stage.reads)
        forms |= _results(stage, forms)
    _require_made(forms, [port.name for port in pipeline.outputs])
    for port in pipeline.outputs:
        _agree(f"the output {port.name!r}", forms[port.name], _declared(port))
    for graph in pipeline.graphs:
        forms |= {name: Form(each.shape, each.dtype) for name, each in graph.tensors.items()}
    counts = (pipeline.device_macs, *(layer.macs for layer in pipeline.cpu_layers))
    require(min(counts) >= 0, "a count of MACs is negative")
    classes = set() if pipeline.heads else {pipeline.classes} - {None}
    require(not pipeline.class_names or classes <= {len(pipeline.class_names)}, "its names miss its classes")
    return forms


def check_executable(executable: Executable, graph: g.Graph, config: Config) -> None:
    """The instructions themselves are for the device to judge, which keeps them inside its window."""
    for bindings, names in ((executable.inputs, graph.inputs), (executable.outputs, graph.outputs)):
        bound = {name: binding.tensor for name, binding in bindings.items()}
        require(bound == {n: graph.tensors[n] for n in names}, "its instructions do not belong to its graphs")
    require(executable.config == config, "its instructions are for another configuration than it names")
    sizes = executable.region_bytes
    require(
        SCRATCH_REGION < len(sizes) <= BASES
        and sizes[IMAGE_REGION] == len(executable.image)
        and all(0 <= nbytes <= REGION_BYTES for nbytes in sizes),
        "its memory regions are not those of a job",
    )
    for name, binding in (executable.inputs | executable.outputs).items():
        require(
            SCRATCH_REGION < binding.region < len(sizes)
            and 0 <= binding.offset <= sizes[binding.region] - binding.tensor.nbytes,
            f"the tensor {name!r} lies outside its region",
        )
    length = executable.instruction_bytes
    if isinstance(executable, KernelExecutable):
        _check_kernels(executable)
    else:
        require(not isinstance(graph, g.KernelGraph), "its instructions lack its kernels")
        require(
            0 < length <= len(executable.image) and not length % isa.WORD_BYTES, "its instructions are cut"
        )
    require(executable.estimated_cycles > 0 and executable.macs >= 0, "its cycles or MACs are no counts")
    table = executable.computations
    require(table.dtype == np.int64 and not table.size % 3, "its computations are not rows of three")
    opcodes, operators, taps = table.reshape(-1, 3).T
    engines = (opcodes == isa.Opcode.ARRAY) | (opcodes == isa.Opcode.VECTOR)
    require(
        (engines & (operators >= 0) & (operators < len(graph.ops)) & (taps > 0)).all(),
        "its computations are not those of its graph",
    )


def _check_kernels(executable: KernelExecutable) -> None:
    check_code(executable.image, executable.lines)
    sizes, workers = executable.region_bytes, executable.config.workers
    require(
        workers > 0
        and sizes[DATA_BASE] == KernelImage(executable.image).data_bytes(workers)
        and sizes[STACK_BASE:] == (stack_bytes(workers),),
        "its memory regions are not those of a cluster",
    )
    require(executable.timeout_cycles >= 0, "its cycles or MACs are no counts")


def _declared(port: Port) -> Form | None:
    limits.check_shape(f"the tensor {port.name!r}", port.shape)
    require(port.dtype.isidentifier() and min(port.shape, default=0) >= OPEN, f"{port.name!r} is no tensor")
    return None if OPEN in port.shape else Form(port.shape, port.dtype)


def _input(port: Port) -> Form | None:
    form = _declared(port)
    require(min(port.shape, default=1) >= 1, f"the input {port.name!r} has the shape {port.shape}")
    if picture := port.picture:
        settings, channels = picture.preprocessing, picture.shape[2]
        require(
            min(picture.shape) >= 1
            and port.dtype in (*FLOATS, "int8", "uint8")
            and channels in (1, 3)
            and {len(settings.mean), len(settings.std)} <= {1, channels},
            f"the pictures of {port.name!r} do not fit their mean and std",
        )
        shape = form_after(picture.steps, Form(picture.shape, "float32")).shape
        require(shape == port.shape, f"a picture becomes {shape}, and {port.name!r} is {port.shape}")
    return form


def _results(stage: Stage, forms: Forms) -> Forms:
    if isinstance(stage, DeviceStage):
        _check_graph(stage.graph)
        own = {name: Form(each.shape, each.dtype) for name, each in stage.graph.tensors.items()}
        for name in stage.reads:
            _agree(f"the tensor {name!r}", forms[name], own[name])
        return {name: own[name] for name in stage.writes}
    if isinstance(stage, HostStage):
        source = forms[stage.input]
        return {stage.output: source and form_after(stage.steps, source)}
    require(bool(stage.writes), "a stage makes nothing")
    if isinstance(stage, ConcatStage):
        require(bool(stage.inputs) and len(stage.outputs) == 1, "a join needs inputs and one result")
        parts = [form for name in stage.inputs if (form := forms[name])]
        return {stage.outputs[0]: stage.form(parts) if len(parts) == len(stage.inputs) else None}
    return dict.fromkeys(stage.writes)


def _check_graph(graph: g.Graph) -> None:
    for name, tensor in graph.tensors.items():
        limits.check_shape(f"the tensor {name!r}", tensor.shape)
    for op in graph.ops:
        if isinstance(op, g.Windowed) and op.inputs and op.inputs[0] in graph.tensors:
            *sizes, depth = graph.tensors[op.inputs[0]].shape
            steps = (*op.window.stride, *op.window.dilation)
            limits.check_window(f"layer {op.name!r}", (depth, *sizes), op.window.padding, steps)
    verify(graph)


def _require_made(forms: Forms, names: Iterable[str]) -> None:
    for name in names:
        require(name in forms, f"no earlier stage makes the tensor {name!r}")


def _agree(what: str, made: Form | None, wanted: Form | None) -> None:
    # Dequantizing gives a scalar an axis.
    if made and wanted and (made.shape or (1,), made.dtype) != (wanted.shape or (1,), wanted.dtype):
        raise InvalidError(f"{what} is made as {made}, and taken as {wanted}")
