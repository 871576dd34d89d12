"""From a detector's outputs to its boxes: the heads' candidates, after non-maximum suppression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..heads import Head
from ..host_ops import boxes
from . import MOST_BOXES, OVERLAP


@dataclass(frozen=True, eq=False)
class Detections:
    """`boxes` are left, top, right and bottom, as fractions of the width and height."""

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Detections:
        return Detections(self.boxes[rows], self.scores[rows], self.classes[rows])

    def placed(self, frame: Sequence[float]) -> Detections:
        """In a picture of which the network saw the box `frame`, and cut off at that picture's edges."""
        corner, size = np.tile(frame[:2], 2), np.tile(np.subtract(frame[2:], frame[:2]), 2)
        return Detections(np.clip(corner + self.boxes * size, 0, 1), self.scores, self.classes)


def detect(
    heads: Sequence[Head],
    outputs: Mapping[str, np.ndarray],
    size: tuple[int, int],
    threshold: float,
    overlap: float = OVERLAP,
    most: int = MOST_BOXES,
) -> Detections:
    """A frame's boxes that score above `threshold`, best first. `size` is the input's (width, height)."""
    parts = [head.decode(outputs, size, threshold) for head in heads]
    found = Detections(*map(np.concatenate, zip(*parts, strict=True)))
    found = found[boxes.best_first(found.scores)]
    if all(head.suppressed for head in heads):
        return found[np.arange(len(found.scores))[:most]]
    # Moved apart by class, boxes of different classes never overlap.
    apart = found.boxes + found.classes[:, None] * (np.ptp(found.boxes) + 1 if found.boxes.size else 0)
    return found[np.array(boxes.suppress(apart, overlap, most), int)]
