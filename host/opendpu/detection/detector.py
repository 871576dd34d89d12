"""Runs a loaded detector on pictures, and gives its boxes in their pixels."""

import collections
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from .. import limits, pictures
from ..errors import InvalidError
from ..pipeline import PictureInput, Pipeline, Tensors
from . import MOST_BOXES, OVERLAP, THRESHOLD
from .found import detect

if TYPE_CHECKING:
    from ..runtime import LoadedProgram

type Picture = Image.Image | str | os.PathLike[str]


@dataclass(frozen=True)
class Detection:
    """`box` is left, top, right and bottom, in pixels of the upright picture. `label` counts from 0."""

    name: str
    label: int
    score: float
    box: tuple[float, float, float, float]

    def __str__(self) -> str:
        return "{} {:.2f} from ({:.0f}, {:.0f}) to ({:.0f}, {:.0f})".format(self.name, self.score, *self.box)


class Detector:
    """Keeps boxes that score above `threshold`, and whose `overlap` with better ones is no greater."""

    def __init__(
        self,
        network: LoadedProgram,
        threshold: float = THRESHOLD,
        overlap: float = OVERLAP,
        max_boxes: int = MOST_BOXES,
    ) -> None:
        if not (0 <= threshold <= 1 and 0 <= overlap <= 1 and max_boxes >= 1):
            raise InvalidError(
                f"the threshold is {threshold}, the overlap {overlap} and the most boxes {max_boxes}; "
                "the first two must be from 0 to 1, and the last at least 1"
            )
        pipeline = network.program.pipeline
        self._network, self._heads, self._target = network, pipeline.heads, picture_input(pipeline)
        self._limits = (threshold, overlap, max_boxes)
        limits.check_bytes("the list of classes", pipeline.heads[0].classes, limits.LIST_BYTES)
        self.names = pipeline.class_names or tuple(f"class {n}" for n in range(pipeline.heads[0].classes))

    def detect(self, picture: Picture) -> list[Detection]:
        """The objects in one picture, best first."""
        upright = _upright(picture)
        return self._decode(self._network.run(upright), upright.size)

    def stream(self, frames: Iterable[Picture]) -> Iterator[tuple[Image.Image, list[Detection]]]:
        """Each picture, upright, with its objects. It reads ahead as far as keeps all cores busy."""
        waiting: collections.deque[Image.Image] = collections.deque()

        def noted() -> Iterator[Image.Image]:
            for picture in map(_upright, frames):
                waiting.append(picture)
                yield picture

        for outputs in self._network.stream(noted()):
            picture = waiting.popleft()
            yield picture, self._decode(outputs, picture.size)

    def _decode(self, outputs: Tensors, size: tuple[int, int]) -> list[Detection]:
        height, width, _ = self._target.shape
        found = detect(self._heads, outputs, (width, height), *self._limits)
        if ((found.classes < 0) | (found.classes >= len(self.names))).any():
            raise InvalidError(f"the program finds classes beyond the {len(self.names)} that it names")
        found = found.placed(pictures.shown_box(size, self._target))
        # A box that lay wholly in a letterbox's margin has no area left.
        found = found[np.all(found.boxes[:, 2:] > found.boxes[:, :2], axis=1)]
        rows = zip(
            found.classes.tolist(), found.scores.tolist(), (found.boxes * (size * 2)).tolist(), strict=True
        )
        return [Detection(self.names[label], label, score, tuple(box)) for label, score, box in rows]


def picture_input(pipeline: Pipeline) -> PictureInput:
    """That of a program which can detect."""
    if not pipeline.heads:
        raise InvalidError(
            "the program has no detection head, and none is ever guessed; compile the model again, "
            "with --head darknet, yolov5, yolov8 or ssd unless its file states one"
        )
    if len(pipeline.inputs) > 1 or (target := pipeline.inputs[0].picture) is None:
        raise InvalidError("a detector's one input must take pictures; compile it with --mean and --std")
    return target


def _upright(picture: Picture) -> Image.Image:
    if isinstance(picture, str | os.PathLike):
        picture = pictures.read(Path(picture))
    elif not isinstance(picture, Image.Image):
        raise InvalidError(f"a picture is a path or a PIL image, not {type(picture).__name__}")
    return pictures.upright(picture)
