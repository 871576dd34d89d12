"""How the sizes of a pipeline's tensors follow from the rows and columns of its inputs.

Programs store these classes field by field, so a field's name and meaning are part of the file format.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from .errors import InvalidError, NotSupportedError
from .graph import Scale, Window
from .steps import Form, Reshape, Step, Transpose, form_after

Size = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Grid:
    """A size in rows and columns, which `layer` makes from those of earlier grids.

    As it stands, it is that of all its `sources`, which must agree. With none it is the input `layer`'s.
    """

    layer: str
    sources: tuple[int, ...]

    def size(self, source: Size) -> Size:
        return source


@dataclass(frozen=True, eq=False)
class ScaledGrid(Grid):
    up: Size = (1, 1)
    down: Size = (1, 1)

    def size(self, source: Size) -> Size:
        if source[0] % self.down[0] or source[1] % self.down[1]:
            raise InvalidError(f"its input of {text(source)} is not whole blocks of {text(self.down)}")
        return source[0] * self.up[0] // self.down[0], source[1] * self.up[1] // self.down[1]


@dataclass(frozen=True, eq=False)
class WindowGrid(Grid):
    """`window` has the padding that the model declares, and `macs` are those of one output pixel.

    With a `rounding` (down, up, same_upper or same_lower) the padding that is used depends on the size.
    A `rigid` layer computes rightly only with the padding that it has now.
    """

    window: Window
    rounding: str = ""
    rigid: bool = False
    macs: int = 0

    def fitted(self, source: Size) -> Window:
        if not self.rounding:
            return self.window
        (top, bottom), (left, right) = (self._padding(axis, source[axis]) for axis in (0, 1))
        return dataclasses.replace(self.window, padding=(top, left, bottom, right))

    def size(self, source: Size) -> Size:
        window = self.fitted(source)
        size = window.outputs(0, source[0]), window.outputs(1, source[1])
        if min(size) < 1:
            raise InvalidError(
                f"its window of {text(window.kernel)} is larger than its input of {text(source)}"
            )
        return size

    def _padding(self, axis: int, size: int) -> tuple[int, int]:
        window = self.window
        stride, extent, before = window.stride[axis], window.extent(axis), window.padding[axis]
        if self.rounding.startswith("same"):
            total = max(0, (size - 1) // stride * stride + extent - size)
            before = (total + (self.rounding == "same_lower")) // 2
            return before, total - before
        room = size + before + window.padding[axis + 2] - extent
        start = (room + (stride - 1) * (self.rounding == "up")) // stride * stride - before
        if start >= size:  # rounding up adds no window that starts past the input
            start -= stride
        return before, max(0, start + extent - size)


@dataclass(frozen=True)
class Plane:
    """A tensor whose `shape` has the rows of a grid at `axis`, and its columns next."""

    grid: int
    axis: int
    shape: tuple[int, ...]

    @property
    def size(self) -> Size:
        return self.shape[self.axis], self.shape[self.axis + 1]

    def shape_at(self, size: Size) -> tuple[int, ...]:
        return (*self.shape[: self.axis], *size, *self.shape[self.axis + 2 :])

    def after(self, step: Step) -> Plane:
        if isinstance(step, Transpose | Reshape):
            form_after([step], Form(self.shape, "a plane"))
        if isinstance(step, Transpose):
            axes = [step.axes.index(self.axis + n) for n in (0, 1)]
            shape, places = tuple(self.shape[n] for n in step.axes), axes[:1] * (axes[1] == axes[0] + 1)
        elif isinstance(step, Reshape):
            shape, outer = step.shape, math.prod(self.shape[: self.axis])
            places = [
                axis
                for axis in range(len(shape) - 1)
                if math.prod(shape[:axis]) == outer and tuple(shape[axis : axis + 2]) == self.size
            ]
            # At one pixel several places fit. A frame's batch axis comes and goes in front.
            if len(places) > 1:
                places = [axis for axis in places if len(shape) - axis == len(self.shape) - self.axis]
        else:
            return self
        if not places:
            raise NotSupportedError("mixes rows and columns with other axes")
        return Plane(self.grid, places[0], tuple(shape))


@dataclass(frozen=True, eq=False)
class Sizing:
    """`planes` has each tensor of the pipeline and its graphs whose size follows the inputs'.

    `means` has, for each mean over all pixels, the scale of its sums before the division by their count.
    With an `obstacle` the pipeline has only its own size.
    """

    grids: tuple[Grid, ...] = ()
    planes: dict[str, Plane] = field(default_factory=dict)
    means: dict[str, Scale] = field(default_factory=dict)
    obstacle: str = ""


def text(size: Sequence[int]) -> str:
    return "x".join(map(str, size))
