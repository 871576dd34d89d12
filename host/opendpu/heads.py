"""A detector's heads: what turns its outputs into boxes with a score for each class.

Programs store these classes field by field, so a field's name and meaning are part of the file format.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .errors import InvalidError
from .host_ops import boxes
from .host_ops.detection_output import NO_DETECTION
from .steps import FLOATS, Form, Softmax, Step, apply, form_after

# A YOLO box has x, y, width, height and objectness before its classes.
BOX_FIELDS = 5
# No useful box is more than e to this power times its anchor.
MOST_LOG_GROWTH = 10
# YOLOv8 gives each side's distance from the cell's centre as a distribution over this many cells.
DISTANCE_BINS = 16

Shapes = Sequence[tuple[int, ...]]


class Candidates(NamedTuple):
    """`boxes` are left, top, right and bottom, as fractions of the input's width and height."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray


@dataclass(frozen=True, eq=False)
class Operand:
    """One of the model's outputs. `to_real` is for integers, and `steps` lead on to what the head reads."""

    output: str
    steps: tuple[Step, ...] = ()
    to_real: tuple[Step, ...] = ()

    def read(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        value = outputs[self.output]
        return apply(self.steps, value if value.dtype.kind == "f" else apply(self.to_real, value))

    def form(self, output: Form) -> Form:
        return form_after(self.steps, output if output.dtype in FLOATS else form_after(self.to_real, output))


@dataclass(frozen=True, eq=False)
class Head:
    operands: tuple[Operand, ...]
    classes: int

    # Whether the model has suppressed overlapping boxes itself.
    suppressed = False

    @property
    def background_index(self) -> int | None:
        """Where the model's own list of classes has one more, for no object."""
        return None

    def fits(self, shapes: Shapes) -> bool:
        """Whether it can decode operands of these shapes."""
        return False

    def check(self, outputs: Mapping[str, Form]) -> None:
        shapes = [each.form(outputs[each.output]).shape for each in self.operands if each.output in outputs]
        if len(shapes) < len(self.operands) or not self.fits(shapes):
            raise InvalidError(
                f"a {type(self).__name__} of {self.classes} classes cannot decode outputs of {shapes}"
            )

    def decode(self, outputs: Mapping[str, np.ndarray], size: tuple[int, int], least: float) -> Candidates:
        """The boxes that score above `least`. `size` is the input's (width, height)."""
        self.check({name: Form.of(value) for name, value in outputs.items()})
        return self._decode([each.read(outputs) for each in self.operands], size, least)

    def _decode(self, values: list[np.ndarray], size: tuple[int, int], least: float) -> Candidates:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class AnchorHead(Head):
    """Darknet's and YOLOv5's, from (1, anchors * (5 + classes), rows, columns).

    `anchors` are widths and heights in input pixels, or `in_cells`. With `squashed` the model has applied
    the sigmoid. A centre strays up to half of `stretch` cells from the middle of its own. A size is its
    anchor's times an exponential or, with `squared`, times (2 * sigmoid) ** 2.
    """

    anchors: tuple[tuple[float, float], ...]
    in_cells: bool = False
    squashed: bool = False
    stretch: float = 1.0
    squared: bool = False
    softmax: bool = False

    def fits(self, shapes: Shapes) -> bool:
        fields = len(self.anchors) * (BOX_FIELDS + self.classes)
        frames = [shape[1:-2] for shape in shapes if len(shape) > 3]
        return self.classes > 0 and len(shapes) == 1 and [math.prod(each) for each in frames] == [fields]

    def _decode(self, values: list[np.ndarray], size: tuple[int, int], least: float) -> Candidates:
        *_, rows, columns = values[0].shape
        cells, grid = values[0].reshape(len(self.anchors), -1, rows, columns), (columns, rows)
        squash = _squasher(self.squashed)
        # No class scores above the objectness, so most cells need no more than this.
        anchor, row, column = np.nonzero(squash(cells[:, 4]) > least)
        raw = cells[anchor, :, row, column].astype(np.float64)
        fields = squash(raw)
        centres = (np.stack([column, row], -1) + (fields[:, :2] - 0.5) * self.stretch + 0.5) / grid
        if self.squared:
            growth = np.square(2 * fields[:, 2:4])
        else:
            growth = np.exp(np.minimum(raw[:, 2:4], MOST_LOG_GROWTH))
        sizes = growth * np.array(self.anchors)[anchor] / (grid if self.in_cells else size)
        chances = Softmax(-1)(raw[:, BOX_FIELDS:]) if self.softmax else fields[:, BOX_FIELDS:]
        return _above(least, boxes.corners(centres, sizes), chances * fields[:, 4:BOX_FIELDS])


@dataclass(frozen=True, eq=False)
class DistanceHead(Head):
    """YOLOv8's, from (1, 64 + classes, rows, columns) or from those two parts.

    With `squashed` the model has applied the classes' sigmoid.
    """

    squashed: bool = False

    def fits(self, shapes: Shapes) -> bool:
        if {len(shape) for shape in shapes} != {4} or len({shape[2:] for shape in shapes}) > 1:
            return False
        return shapes[0][1] >= 4 * DISTANCE_BINS and shapes[-1][1] >= self.classes > 0

    def _decode(self, values: list[np.ndarray], size: tuple[int, int], least: float) -> Candidates:
        sides, classes = values[0][0, : 4 * DISTANCE_BINS], values[-1][0, -self.classes :]
        squash = _squasher(self.squashed)
        row, column = np.nonzero(squash(classes.max(0)) > least)
        bins = sides[:, row, column].T.reshape(-1, 4, DISTANCE_BINS).astype(np.float64)
        distances = Softmax(-1)(bins) @ np.arange(DISTANCE_BINS) * (-1, -1, 1, 1)
        edges = (np.stack([column, row] * 2, -1) + 0.5 + distances) / (sides.shape[:0:-1] * 2)
        return _above(least, edges, squash(classes[:, row, column].T.astype(np.float64)))


@dataclass(frozen=True, eq=False)
class TableHead(Head):
    """A YOLO that decodes its own boxes. Each row is x, y, width, height, any objectness, and the classes."""

    objectness: bool
    in_pixels: bool

    def fits(self, shapes: Shapes) -> bool:
        return self.classes > 0 and [shape[2:] for shape in shapes] == [(4 + self.objectness + self.classes,)]

    def _decode(self, values: list[np.ndarray], size: tuple[int, int], least: float) -> Candidates:
        table = values[0][0]
        table = table[(table[:, 4] if self.objectness else table[:, 4:].max(1)) > least].astype(np.float64)
        edges = boxes.corners(table[:, :2], table[:, 2:4]) / (size * 2 if self.in_pixels else 1)
        scores = table[:, BOX_FIELDS:] * table[:, 4:BOX_FIELDS] if self.objectness else table[:, 4:]
        return _above(least, edges, scores)


@dataclass(frozen=True, eq=False)
class PriorHead(Head):
    """SSD's, from (1, boxes, 4) and (1, boxes, 1 + classes) with the background first.

    The boxes are edges as fractions or, with `priors`, offsets from those: x, y, width and height.
    """

    priors: np.ndarray | None = None
    variances: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2)

    @property
    def background_index(self) -> int:
        return 0

    def fits(self, shapes: Shapes) -> bool:
        if [shape[2:] for shape in shapes] != [(4,), (1 + self.classes,)] or len(self.variances) != 4:
            return False
        return shapes[0][1] == shapes[1][1] and (self.priors is None or self.priors.shape == shapes[0][1:])

    def _decode(self, values: list[np.ndarray], size: tuple[int, int], least: float) -> Candidates:
        edges, scores = values[0][0].astype(np.float64), values[1][0, :, 1:]
        if self.priors is not None:
            edges = boxes.move(boxes.corners(self.priors[:, :2], self.priors[:, 2:]), edges * self.variances)
        return _above(least, edges, scores)


@dataclass(frozen=True, eq=False)
class DetectionOutputHead(Head):
    """Caffe's SSD layer. Its labels count a `background`, unless that is negative; `classes` does not."""

    background: int
    suppressed = True

    @property
    def background_index(self) -> int | None:
        return self.background if 0 <= self.background <= self.classes else None

    def fits(self, shapes: Shapes) -> bool:
        return [shape[-1:] for shape in shapes] == [(len(NO_DETECTION),)]

    def _decode(self, values: list[np.ndarray], size: tuple[int, int], least: float) -> Candidates:
        table = values[0].reshape(-1, values[0].shape[-1]).astype(np.float64)
        table = table[table[:, 2] > least]
        labels = table[:, 1].astype(int)
        return Candidates(
            table[:, 3:], table[:, 2], labels - ((labels > self.background) & (self.background >= 0))
        )


@dataclass(frozen=True, eq=False)
class PostProcessHead(Head):
    """TFLite's SSD layer, from its boxes (top, left, bottom, right), classes and scores."""

    suppressed = True

    def fits(self, shapes: Shapes) -> bool:
        rows = shapes[0][1:2] if shapes else ()
        return bool(rows) and [shape[1:] for shape in shapes] == [(*rows, 4), rows, rows]

    def _decode(self, values: list[np.ndarray], size: tuple[int, int], least: float) -> Candidates:
        edges, labels, scores = (value[0].astype(np.float64) for value in values)
        kept = scores > least
        return Candidates(edges[kept][:, [1, 0, 3, 2]], scores[kept], labels[kept].astype(int))


def _above(least: float, edges: np.ndarray, scores: np.ndarray) -> Candidates:
    places, classes = np.nonzero(scores > least)
    return Candidates(edges[places], scores[places, classes].astype(np.float64), classes)


def _squasher(squashed: bool) -> Callable[[np.ndarray], np.ndarray]:
    return (lambda values: values) if squashed else _sigmoid


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -x))
