"""The last layer of TFLite's SSD models: from offsets and scores to a list of detections."""

from collections.abc import Sequence

import numpy as np

from .. import limits
from . import boxes


def detection_postprocess(
    offsets: np.ndarray,
    scores: np.ndarray,
    anchors: np.ndarray,
    *,
    classes: int,
    scales: Sequence[float],
    score_threshold: float,
    iou_threshold: float,
    detections: int,
    labels_per_box: int,
    per_class: int,
) -> tuple[np.ndarray, ...]:
    """Gives boxes as top, left, bottom, right, their classes and scores, best first, and their count.

    `offsets`, `anchors` and `scales` are y, x, height, width. `scores` may begin with a background class.
    With `per_class`, each class is suppressed by itself and keeps that many boxes. Without, a box competes
    with its best score, and has a row for each of its `labels_per_box` best classes. Unused rows are zero.
    """
    limits.check_shape("the result of DetectionPostProcess", (detections, labels_per_box, 6))
    priors = boxes.corners(anchors[:, :2], anchors[:, 2:])
    decoded, scores = (
        boxes.move(priors, offsets[0, :, :4] / np.array(scales, np.float32)),
        scores[0, :, -classes:],
    )

    def survivors(column: np.ndarray, limit: int) -> np.ndarray:
        order = boxes.best_first(column)[: np.count_nonzero(column >= np.float32(score_threshold))]
        return order[boxes.suppress(decoded[order], iou_threshold, limit)]

    if per_class:
        limit = min(per_class, detections)
        found = [(box, label) for label in range(classes) for box in survivors(scores[:, label], limit)]
        kept = sorted(found, key=lambda pair: -scores[pair])[:detections]
        rows = dict(enumerate(kept))
    else:
        kept = list(survivors(scores.max(1), detections))
        rows = {
            place * labels_per_box + rank: (box, label)
            for place, box in enumerate(kept)
            for rank, label in enumerate(boxes.best_first(scores[box])[:labels_per_box])
        }
    table = np.zeros((1, detections * labels_per_box, 6), np.float32)
    for row, (box, label) in rows.items():
        table[0, row] = (*decoded[box], label, scores[box, label])
    return table[..., :4], table[..., 4], table[..., 5], np.array([len(kept)], np.float32)
