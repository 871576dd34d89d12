"""A pipeline for another input size, with the weights and scales that it has."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from . import graph as g
from . import limits
from .errors import InvalidError, NotSupportedError
from .fixedpoint import divided
from .input_shapes import InputShapes, shapes_by_name
from .pipeline import CpuLayer, DeviceStage, HostStage, Pipeline, Port, Stage
from .program_check import check_pipeline
from .sizing import Plane, ScaledGrid, Size, Sizing, WindowGrid, text
from .steps import Reshape, Step
from .verify import check_scale, check_window, require


def resized(pipeline: Pipeline, input_shapes: InputShapes) -> Pipeline:
    given = shapes_by_name(input_shapes, [port.name for port in pipeline.inputs])
    shapes = {port.name: tuple(map(int, given.get(port.name, port.shape))) for port in pipeline.inputs}
    if all(shapes[port.name] == port.shape for port in pipeline.inputs):
        return pipeline
    sizing = pipeline.sizing or Sizing(obstacle="an earlier release compiled it")
    if sizing.obstacle:
        raise NotSupportedError(
            f"the program cannot take another input size: {sizing.obstacle}; "
            "compile the model itself with --input-shape"
        )
    _check_sizing(pipeline, sizing)
    resizer = _Resizer(sizing, _input_sizes(pipeline, sizing, shapes))
    result = dataclasses.replace(
        pipeline,
        inputs=tuple(map(resizer.port, pipeline.inputs)),
        outputs=tuple(map(resizer.port, pipeline.outputs)),
        stages=tuple(map(resizer.stage, pipeline.stages)),
        probes=tuple(map(resizer.host_stage, pipeline.probes)),
        cpu_layers=tuple(map(resizer.cpu_layer, pipeline.cpu_layers)),
        model_macs=pipeline.macs + sum(resizer.added_macs.values()),
        sizing=dataclasses.replace(
            sizing,
            planes={
                name: dataclasses.replace(plane, shape=resizer.shape(name))
                for name, plane in sizing.planes.items()
            },
        ),
    )
    check_pipeline(result)
    return result


def _check_sizing(pipeline: Pipeline, sizing: Sizing) -> None:
    planes, inputs, forms = sizing.planes, {port.name for port in pipeline.inputs}, check_pipeline(pipeline)
    problem = "the program's rules for other input sizes do not fit it; compile the model again"
    for number, grid in enumerate(sizing.grids):
        require(all(0 <= source < number for source in grid.sources), problem)
        require(bool(grid.sources) or (grid.layer in inputs and grid.layer in planes), problem)
        if isinstance(grid, ScaledGrid):
            require(min(*grid.up, *grid.down) >= 1, problem)
        elif isinstance(grid, WindowGrid):
            require(len(grid.sources) == 1, problem)
            check_window(grid.window)
    for name, plane in planes.items():
        require(0 <= plane.grid < len(sizing.grids) and 0 <= plane.axis < len(plane.shape) - 1, problem)
        require((form := forms.get(name)) is None or form.shape == plane.shape, problem)
    for graph in pipeline.graphs:
        for op in (op for op in graph.ops if op.inputs[0] in planes and op.output not in planes):
            require(not isinstance(op, g.Arrange), problem)
            if isinstance(op, g.SumPool):
                require(op.output in sizing.means, problem)
                check_scale(sizing.means[op.output], graph.tensors[op.output].shape[2])


def _input_sizes(
    pipeline: Pipeline, sizing: Sizing, shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, Size]:
    sizes = {}
    for port in pipeline.inputs:
        shape, plane, allowed = shapes[port.name], sizing.planes.get(port.name), list(map(str, port.shape))
        if plane is not None:
            allowed[plane.axis : plane.axis + 2] = "H", "W"
            if len(shape) == len(port.shape) and min(shape) > 0:
                sizes[port.name] = dataclasses.replace(plane, shape=shape).size
        if shape != (plane.shape_at(sizes[port.name]) if plane and port.name in sizes else port.shape):
            raise InvalidError(f"{port.name} takes the shape {','.join(allowed)}, which {shape} does not fit")
    return sizes


def _grid_sizes(sizing: Sizing, inputs: Mapping[str, Size]) -> list[Size]:
    sizes: list[Size] = []
    for grid in sizing.grids:
        found = [sizes[source] for source in grid.sources] or [inputs[grid.layer]]
        try:
            if len(set(found)) > 1:
                raise InvalidError(f"it joins {' and '.join(map(text, found))}")
            sizes.append(grid.size(found[0]))
            limits.check_shape("its result", sizes[-1])
        except InvalidError as error:
            raise InvalidError(f"layer {grid.layer!r}: {error}; choose another input size") from None
    return sizes


class _Resizer:
    def __init__(self, sizing: Sizing, inputs: Mapping[str, Size]) -> None:
        self._sizing, self._planes = sizing, sizing.planes
        self._sizes = _grid_sizes(sizing, inputs)
        old = _grid_sizes(sizing, {name: sizing.planes[name].size for name in inputs})
        self.added_macs: dict[str, int] = {}
        for grid, before, after in zip(sizing.grids, old, self._sizes, strict=True):
            if not isinstance(grid, WindowGrid):
                continue
            (source,) = grid.sources
            if grid.rigid and grid.fitted(old[source]) != grid.fitted(self._sizes[source]):
                raise NotSupportedError(
                    f"layer {grid.layer!r} would need other padding for {text(self._sizes[source])} "
                    f"than it has for {text(old[source])}; choose another input size, "
                    "or compile the model itself with --input-shape"
                )
            added = grid.macs * (math.prod(after) - math.prod(before))
            self.added_macs[grid.layer] = self.added_macs.get(grid.layer, 0) + added

    def shape(self, name: str) -> tuple[int, ...]:
        return self._planes[name].shape_at(self._size(name))

    def port(self, port: Port) -> Port:
        if port.name not in self._planes:
            return port
        if (picture := port.picture) is not None:
            plane = Plane(self._planes[port.name].grid, 0, picture.shape)
            shape = (*self._size(port.name), picture.shape[2])
            picture = dataclasses.replace(picture, shape=shape, steps=self._steps(picture.steps, plane))
        return dataclasses.replace(port, shape=self.shape(port.name), picture=picture)

    def cpu_layer(self, layer: CpuLayer) -> CpuLayer:
        added = self.added_macs.get(layer.name, 0) if layer.macs else 0
        return dataclasses.replace(layer, macs=layer.macs + added)

    def stage(self, stage: Stage) -> Stage:
        if isinstance(stage, DeviceStage):
            return DeviceStage(self._graph(stage.graph))
        return self.host_stage(stage) if isinstance(stage, HostStage) else stage

    def host_stage(self, stage: HostStage) -> HostStage:
        if stage.input not in self._planes:
            return stage
        return dataclasses.replace(stage, steps=self._steps(stage.steps, self._planes[stage.input]))

    def _size(self, name: str) -> Size:
        return self._sizes[self._planes[name].grid]

    def _steps(self, steps: Sequence[Step], plane: Plane) -> tuple[Step, ...]:
        result = []
        for step in steps:
            plane = plane.after(step)
            result.append(
                Reshape(plane.shape_at(self._sizes[plane.grid])) if isinstance(step, Reshape) else step
            )
        return tuple(result)

    def _graph(self, graph: g.Graph) -> g.Graph:
        tensors = {
            name: g.Tensor((*self._size(name), tensor.shape[2]), tensor.dtype)
            if name in self._planes
            else tensor
            for name, tensor in graph.tensors.items()
        }
        return dataclasses.replace(graph, tensors=tensors, ops=tuple(map(self._op, graph.ops)))

    def _op(self, op: g.Op) -> g.Op:
        if op.inputs[0] not in self._planes:
            return op
        source = self._size(op.inputs[0])
        if isinstance(op, g.Arrange):
            result = self._size(op.output)
            return dataclasses.replace(
                op, pieces=tuple(_stretched(each, source, result) for each in op.pieces)
            )
        if not isinstance(op, g.Windowed):
            return op
        if op.output not in self._planes:  # a pool over all the pixels
            if isinstance(op, g.SumPool):
                scale = divided(self._sizing.means[op.output], math.prod(source))
                op = dataclasses.replace(op, requant=dataclasses.replace(op.requant, scale=scale))
            return dataclasses.replace(op, window=g.Window(source))
        number = self._planes[op.output].grid
        grid = self._sizing.grids[number]
        if isinstance(grid, WindowGrid) and number != self._planes[op.inputs[0]].grid:
            return dataclasses.replace(op, window=grid.fitted(source))
        return op


def _stretched(piece: g.Piece, source: Size, target: Size) -> g.Piece:
    rows, columns = min(source[0], target[0]), min(source[1], target[1])
    return dataclasses.replace(
        piece,
        shape=(rows, columns, piece.shape[2]),
        source_step=(source[0] // rows, source[1] // columns),
        target_step=(target[0] // rows, target[1] // columns),
    )
