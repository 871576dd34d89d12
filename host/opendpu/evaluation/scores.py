"""Scores a model's outputs against labels: top-1 for a classifier, average precision for a detector."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from .. import pictures
from ..detection import MOST_BOXES
from ..detection.found import Detections, detect
from ..errors import InvalidError
from ..heads import Head
from ..pipeline import PictureInput, Pipeline, Tensors
from . import labels

# As Darknet's own evaluation: low, since even the unlikely boxes add recall.
LEAST_SCORE = 0.005
MATCHING_OVERLAP = 0.5


class Task(Protocol):
    def answer(self, index: int, outputs: Tensors) -> Any:
        """All that needs keeping of one frame's outputs."""

    def score(self, answers: Sequence[Any]) -> dict[str, Any]: ...


def task(pipeline: Pipeline, heads: Sequence[Head], path: Path, files: Sequence[Path], frames: int) -> Task:
    """`files` are the frames' pictures, if they come from any."""
    path.stat()
    target = next((port.picture for port in pipeline.inputs if port.picture), None)
    if heads and target is not None:
        return Detecting(heads, target, files, labels.read_boxes(path, files, heads[0].classes))
    if pipeline.classes is None:
        raise InvalidError(
            "--labels needs a classifier, whose only output is one vector, or a detector on pictures "
            "whose head its file states or --head names"
        )
    return Classifying(pipeline.outputs[0].name, labels.read_classes(path, files, frames, pipeline.classes))


class Classifying:
    def __init__(self, output: str, truths: Sequence[int]) -> None:
        self._output, self._truths = output, truths

    def answer(self, index: int, outputs: Tensors) -> int:
        return int(outputs[self._output].argmax())

    def score(self, answers: Sequence[int]) -> dict[str, Any]:
        return {"top1": float(np.mean(np.equal(answers, self._truths)))}


class Detecting:
    def __init__(
        self, heads: Sequence[Head], target: PictureInput, files: Sequence[Path], truths: Sequence[Detections]
    ) -> None:
        self._heads, self._truths, self._size = heads, truths, (target.shape[1], target.shape[0])
        self._frames = [pictures.shown_box(pictures.read(file).size, target) for file in files]

    def answer(self, index: int, outputs: Tensors) -> Detections:
        return detect(self._heads, outputs, self._size, LEAST_SCORE).placed(self._frames[index])

    def score(self, answers: Sequence[Detections]) -> dict[str, Any]:
        precisions = average_precisions(self._truths, answers)
        return {"map50": float(np.mean(list(precisions.values()))), "ap50": precisions}


def average_precisions(truths: Sequence[Detections], found: Sequence[Detections]) -> dict[int, float]:
    """For each class that occurs, by COCO's own evaluator. Overlaps do not depend on a picture's size."""
    classes = sorted({int(label) for truth in truths for label in truth.classes})
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = COCOeval(_as_coco(truths, classes), _as_coco(found, classes), "bbox")
        settings = evaluator.params
        settings.iouThrs, settings.maxDets = np.array([MATCHING_OVERLAP]), [MOST_BOXES]
        settings.areaRng, settings.areaRngLbl = settings.areaRng[:1], settings.areaRngLbl[:1]
        evaluator.evaluate()
        evaluator.accumulate()
    return dict(zip(classes, evaluator.eval["precision"][0, :, :, 0, 0].mean(0).tolist(), strict=True))


def _as_coco(frames: Sequence[Detections], classes: Sequence[int]) -> COCO:
    rows = [
        {"image_id": index, "category_id": int(label), "score": score, "bbox": [*box[:2], *box[2:] - box[:2]]}
        for index, frame in enumerate(frames)
        for box, score, label in zip(frame.boxes, frame.scores, frame.classes, strict=True)
    ]
    result = COCO()
    result.dataset = {
        "images": [{"id": index} for index in range(len(frames))],
        "categories": [{"id": label} for label in classes],
        # The evaluator takes an id of 0 for no match.
        "annotations": [row | {"id": n, "area": 1, "iscrowd": 0} for n, row in enumerate(rows, 1)],
    }
    result.createIndex()
    return result
