"""Works out how a lowered network's sizes follow its inputs', or what ties it to one size."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np

from .. import graph as g
from ..errors import NotSupportedError
from ..fixedpoint import to_scale
from ..frontend import layout
from ..frontend.layers import POINTWISE, Layer
from ..frontend.network import VIEWS, Network, Node
from ..frontend.ordering import Task
from ..pipeline import HostStage
from ..sizing import Grid, Plane, ScaledGrid, Sizing, WindowGrid
from . import pooling, windows
from .builder import Builder, Place

# The result has its operands' shape, at any size.
SAME_SHAPE = POINTWISE | {
    *("BatchNormalization", "Cast", "InstanceNormalization", "Log", "LogSoftmax", "LpNormalization"),
    *("LRN", "Mean", "Reciprocal", "Softmax", "Sqrt", "Sum"),
}
WINDOWED = ("Conv", "MaxPool", "AveragePool")
REDUCING = ("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax")
# The axis of the rows, for operators that take channels first.
ROWS = 2
ONE_SIZE = "works at one size only"


def describe(builder: Builder, layers: Sequence[Layer], tasks: Sequence[Task]) -> Sizing:
    """`tasks` are those that the pipeline runs."""
    if builder.network.fixed_size:
        return Sizing(obstacle=builder.network.fixed_size)
    for op in (task.work for task in tasks if isinstance(task.work, g.KernelOp)):
        return Sizing(obstacle=f"the kernel of {op.operator} {op.name!r} is prepared for one size")
    try:
        model = _Model(builder, tasks)
        for layer in layers:
            for node in layer.nodes:
                with _blaming(node):
                    model.add(node, layer)
        return _of_pipeline(builder, model, tasks)
    except NotSupportedError as error:
        return Sizing(obstacle=str(error))


@contextlib.contextmanager
def _blaming(culprit: object) -> Iterator[None]:
    try:
        yield
    except NotSupportedError as error:
        raise NotSupportedError(f"{culprit} {error}") from None


class _Model:
    """The grids and planes of the network's own tensors."""

    def __init__(self, builder: Builder, tasks: Sequence[Task]) -> None:
        self._network, self._builder = builder.network, builder
        self._summed = {builder.origins[each.writes[0]] for each in tasks if isinstance(each.work, g.SumPool)}
        self.grids: list[Grid] = []
        self.planes: dict[str, Plane] = {}
        self.mean_scales: dict[Node, float] = {}
        for port in self._network.inputs:
            if len(port.shape) == 4 and (steps := layout.expected_frame(self._network, port.name)):
                # The steps end with a reshape to the frame.
                plane = Plane(len(self.grids), 1, layout.shape_after(steps[:-1], port.shape))
                with _blaming(f"the way from {port.name} to its first layer"):
                    for step in layout.inverse(steps[:-1], port.shape):
                        plane = plane.after(step)
                self.planes[port.name] = plane
                self.grids.append(Grid(port.name, ()))
        if not self.planes:
            raise NotSupportedError("no input has rows and columns that reach a convolution")

    def add(self, node: Node, layer: Layer) -> None:
        network = self._network
        if not (operands := [self.planes[name] for name in node.inputs if name in self.planes]):
            return
        source, place = operands[0], self._builder.views[layer.output].place
        grid, axis = source.grid, source.axis
        if node.op in SAME_SHAPE or node.op == "Concat":
            grid = self._joined(node, operands)
        elif node.proto.domain or network.variables(node) != (node.inputs[0],):
            raise NotSupportedError(ONE_SIZE)
        elif node.op in VIEWS:
            axis = source.after(layout.view_step(network, node)).axis
            if place is Place.CPU and node.op == "Reshape":
                raise NotSupportedError("has a constant shape")
        elif node.op in WINDOWED and axis == ROWS and len(source.shape) == 4 and len(node.outputs) == 1:
            grid = self._new(self._window(node, grid, place))
        elif node.op in REDUCING and pooling.reduced_axes(network, node) == [axis, axis + 1]:
            if node in self._summed:
                before = self._builder.views[node.inputs[0]].quantization or self._builder.scale(
                    node.inputs[0]
                )
                self.mean_scales[node] = before.scale / self._builder.scale(layer.output).scale
            return
        elif node.op in ("Resize", "DepthToSpace", "SpaceToDepth"):
            grid = self._new(_scaled(network, node, source))
        elif not _spares_pixels(network, node, source):
            raise NotSupportedError(ONE_SIZE)
        for name in node.outputs:
            self.planes[name] = Plane(grid, axis, network.shapes[name])

    def _new(self, grid: Grid) -> int:
        self.grids.append(grid)
        return len(self.grids) - 1

    def _joined(self, node: Node, operands: Sequence[Plane]) -> int:
        shapes, axis = self._network.shapes, operands[0].axis
        rank, others = (
            len(shapes[node.output]),
            [name for name in node.inputs if name and name not in self.planes],
        )
        fits = all(
            (each.axis, len(each.shape), each.size) == (axis, rank, operands[0].size) for each in operands
        )
        if node.op == "Concat":
            fits &= not others and node.attributes["axis"] % rank not in (axis, axis + 1)
        elif not node.op.endswith("Normalization"):  # whose parameters do not broadcast from the last axis
            fits &= all(((1,) * rank + shapes[name])[-rank:][axis : axis + 2] == (1, 1) for name in others)
        if not fits:
            raise NotSupportedError(ONE_SIZE)
        grids = tuple(dict.fromkeys(each.grid for each in operands))
        return grids[0] if len(grids) == 1 else self._new(Grid(node.name, grids))

    def _window(self, node: Node, source: int, place: Place) -> Grid:
        network, window = self._network, windows.declared_window(self._network, node)
        rounding = "up" if node.attributes.get("ceil_mode") else ""
        if node.fit is not None:
            top, left, bottom, right = node.fit.pads
            rounding, window = (
                node.fit.rounding,
                dataclasses.replace(window, padding=(top, left, bottom, right)),
            )
        # A divisor that is a constant is wrong for windows that come to overhang.
        rigid = place is Place.CPU or node in self._summed or bool(node.attributes.get("count_include_pad"))
        macs = network.macs(node) // math.prod(network.shapes[node.output][ROWS:])
        return WindowGrid(node.name, (source,), window, rounding, rigid, macs)


def _scaled(network: Network, node: Node, source: Plane) -> Grid:
    up = down = (1, 1)
    if node.op == "DepthToSpace" and source.axis == ROWS:
        up = (node.attributes["blocksize"],) * 2
    elif node.op == "SpaceToDepth" and source.axis == ROWS:
        down = (node.attributes["blocksize"],) * 2
    else:
        scales = network.constants.get(node.input(2), np.zeros(0))
        if not scales.size or np.any(scales % 1):
            raise NotSupportedError("does not enlarge by whole factors, but to a size")
        result = Plane(source.grid, source.axis, network.shapes[node.output])
        up = (result.size[0] // source.size[0], result.size[1] // source.size[1])
    return ScaledGrid(node.name, (source.grid,), up, down)


def _spares_pixels(network: Network, node: Node, source: Plane) -> bool:
    """Whether a node works along other axes than rows and columns, and leaves those two in place."""
    rank = len(source.shape)
    if node.op in ("Split", "Gather", "ArgMax"):
        axes = [node.attributes["axis"]]
    elif node.op == "Slice" and node.input(3):
        axes = network.constants[node.inputs[3]].tolist()
    elif node.op == "Pad" and not node.input(3):
        axes = np.flatnonzero(network.constants[node.inputs[1]]).tolist()
    else:
        return False
    touched = any(axis % rank - source.axis in (0, 1) for axis in axes)
    return not touched and len(network.shapes[node.output]) == rank


def _of_pipeline(builder: Builder, model: _Model, tasks: Sequence[Task]) -> Sizing:
    """Follows the rows and columns through the work that the network became."""
    planes: dict[str, Plane] = {}
    means: dict[str, g.Scale] = {}
    for name, view in builder.views.items():
        if name in model.planes and view.source not in builder.tensors:
            planes.setdefault(view.source, model.planes[name])
    for work in (task.work for task in tasks):
        if isinstance(work, HostStage) and work.input in planes:
            plane = planes[work.input]
            with _blaming(f"the layout of {work.output}"):
                for step in work.steps:
                    plane = plane.after(step)
                if plane.axis != (
                    0 if work.output in builder.tensors else model.planes.get(work.output, plane).axis
                ):
                    raise NotSupportedError(ONE_SIZE)
            planes[work.output] = plane
        elif isinstance(work, g.Op) and (sources := [planes[name] for name in work.inputs if name in planes]):
            node, shape = builder.origins[work.output], builder.tensors[work.output].shape
            window, result = getattr(work, "window", g.Window()), model.planes.get(node.output)
            if node.op in REDUCING and isinstance(work, g.SumPool | g.MaxPool) and shape[:2] == (1, 1):
                if isinstance(work, g.SumPool):
                    means[work.output] = to_scale(model.mean_scales[node], shape[2])
                continue
            if shape[:2] == sources[0].size and window == g.Window():
                result = sources[0]
            copies = not isinstance(work, g.Arrange) or _copies_blocks(work, sources[0].size, shape[:2])
            if result is None or result.size != shape[:2] or not copies:
                raise NotSupportedError(f"{node} {ONE_SIZE}")
            planes[work.output] = Plane(result.grid, 0, shape)
    return Sizing(tuple(model.grids), planes, means)


def _copies_blocks(op: g.Arrange, before: Sequence[int], after: Sequence[int]) -> bool:
    """Whether each piece takes one cell of every block of the input to one of every block of the output."""
    for piece in op.pieces:
        for axis in (0, 1):
            blocks = min(before[axis], after[axis])
            steps = (before[axis] // blocks, after[axis] // blocks)
            if piece.shape[axis] != blocks or before[axis] % blocks or after[axis] % blocks:
                return False
            fill = piece.input is None
            if (
                blocks > 1
                and (steps[0] if fill else piece.source_step[axis], piece.target_step[axis]) != steps
            ):
                return False
    return True
