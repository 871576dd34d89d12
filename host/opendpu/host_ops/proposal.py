"""Faster R-CNN's region proposals."""

import numpy as np

from .. import limits
from . import boxes


def proposal(
    scores: np.ndarray,
    deltas: np.ndarray,
    picture: np.ndarray,
    anchors: np.ndarray,
    *,
    stride: float,
    min_size: float,
    candidates: int,
    nms_threshold: float,
    rows: int,
    with_scores: int,
) -> tuple[np.ndarray, ...]:
    """Gives (rows, 5), a batch index and a box in pixels, best first; and if asked their scores, (rows, 1).

    `anchors` is (A, 4), the boxes of the first cell. `scores` is (1, 2 A, H, W), backgrounds and then
    objects; `deltas` is (1, 4 A, H, W); `picture` holds the input's height, width and scale.
    Spare rows repeat the proposals, so that suppressing the final detections removes what they add.
    """
    limits.check_shape("the result of Proposal", (rows, 6))
    height, width, scale = picture.ravel()[:3]
    y, x = np.indices(scores.shape[2:], np.float32) * np.float32(stride)
    placed = (np.stack([x, y, x, y], axis=-1)[:, :, None] + anchors).reshape(-1, 4)
    regions = boxes.move(placed, deltas[0].transpose(1, 2, 0).reshape(-1, 4), border=1)
    regions = np.maximum(np.minimum(regions, np.array([width, height] * 2) - 1), 0)
    objectness = scores[0, len(anchors) :].transpose(1, 2, 0).ravel()
    large = np.flatnonzero((regions[:, 2:] - regions[:, :2] + 1 >= min_size * scale).all(axis=1))
    order = large[boxes.best_first(objectness[large])[:candidates]]
    kept = order[boxes.suppress(regions[order], nms_threshold, rows, border=1)]
    table = np.column_stack([np.zeros(len(kept)), regions[kept], objectness[kept]])
    table = np.resize(table, (rows, 6))
    results = table[:, :5].astype(np.float32), table[:, 5:].astype(np.float32)
    return results if with_scores else results[:1]
