"""SSD's last layer: from offsets and confidences to a list of detections."""

import enum

import numpy as np

from .. import limits
from . import boxes

# What Caffe gives for a picture in which it finds nothing.
NO_DETECTION = (0, -1, -1, -1, -1, -1, -1)


class Coding(enum.IntEnum):
    CORNER = 1
    CENTER_SIZE = 2
    CORNER_SIZE = 3


def detection_output(
    locations: np.ndarray,
    confidences: np.ndarray,
    priors: np.ndarray,
    *,
    background: int,
    coding: int,
    variance_in_target: int,
    confidence_threshold: float,
    nms_threshold: float,
    eta: float,
    top_k: int,
    rows: int,
) -> tuple[np.ndarray]:
    """Gives (1, 1, rows, 7): picture, class, confidence and a box, by class and then best first.

    `priors` is (1, 2, 4 * count), boxes and then variances. For each prior, `confidences` has one entry a
    class, and `locations` four offsets, or four a class. The best `top_k` of each class enter suppression.
    """
    limits.check_shape("the result of DetectionOutput", (rows, len(NO_DETECTION)))
    anchors, variances = priors.reshape(2, -1, 1, 4)
    scores = confidences.reshape(len(anchors), -1)
    offsets = locations.reshape(len(anchors), -1, 4) * (1 if variance_in_target else variances)
    decoded = np.broadcast_to(_decode(anchors, offsets, Coding(coding)), (*scores.shape, 4))
    found = []
    for label, column in enumerate(scores.T):
        if label != background:
            order = boxes.best_first(column)[: min(top_k, np.count_nonzero(column > confidence_threshold))]
            kept = order[boxes.suppress(decoded[order, label], nms_threshold, rows, eta=eta)]
            found += [(0, label, column[index], *decoded[index, label]) for index in kept]
    table = np.array(found, np.float32).reshape(-1, len(NO_DETECTION))
    table = table[np.sort(boxes.best_first(table[:, 2])[:rows])]
    result = np.full((1, 1, rows, len(NO_DETECTION)), NO_DETECTION, np.float32)
    result[0, 0, : len(table)] = table
    return (result,)


def _decode(anchors: np.ndarray, offsets: np.ndarray, coding: Coding) -> np.ndarray:
    if coding is Coding.CENTER_SIZE:
        return boxes.move(anchors, offsets)
    if coding is Coding.CORNER_SIZE:
        offsets = offsets * np.tile(anchors[..., 2:] - anchors[..., :2], 2)
    return anchors + offsets
