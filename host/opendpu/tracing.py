"""Reads the model's inner tensors out of a pipeline that the golden model runs."""

import dataclasses
import functools
from collections.abc import Sequence

import onnx

from . import golden
from .cpu_stages import OnnxStage
from .importers import onnx_file
from .pipeline import HostStage, Pipeline, Stage, Tensors


class Tracer:
    """Gives, for a frame, the real values that `probes` read."""

    def __init__(self, pipeline: Pipeline, probes: Sequence[HostStage]) -> None:
        wanted = {probe.input for probe in probes}
        stages = (*(_opened(stage, wanted) for stage in pipeline.stages),)
        self._pipeline, self._probes = dataclasses.replace(pipeline, stages=stages), probes
        self._runners = [functools.partial(golden.trace, graph) for graph in pipeline.graphs]

    def __call__(self, frame: Tensors) -> Tensors:
        values = self._pipeline.trace(frame, self._runners)
        return {probe.output: probe.run(values)[probe.output] for probe in self._probes}


def _opened(stage: Stage, wanted: set[str]) -> Stage:
    """The stage, with outputs for the wanted tensors that it would keep to itself."""
    if not isinstance(stage, OnnxStage):
        return stage
    model = onnx_file.parsed(stage.model, "the program")
    inner = [name for node in model.graph.node for name in node.output if name in wanted - {*stage.outputs}]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    return dataclasses.replace(stage, outputs=(*stage.outputs, *inner), model=model.SerializeToString())
