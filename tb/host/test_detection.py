"""Decoding, suppression and average precision, against values worked out by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from opendpu import pictures
from opendpu.detection.found import Detections, detect
from opendpu.evaluation.scores import average_precisions
from opendpu.heads import AnchorHead, DetectionOutputHead, DistanceHead, Operand
from opendpu.pipeline import PictureInput, Preprocessing

Y = (Operand("y"),)
YOLO = AnchorHead(Y, 2, ((16, 8), (32, 16)))
SIZE = (64, 32)
SURE = 20


def raw(*cells):
    """Four columns and two rows, empty but for each (anchor, row, column, its seven values)."""
    values = np.full((2, 7, 2, 4), -SURE, np.float32)
    for anchor, row, column, fields in cells:
        values[anchor, :, row, column] = fields
    return {"y": values.reshape(1, 14, 2, 4)}


@pytest.mark.parametrize(
    ("options", "fields", "centre", "size", "score"),
    [
        ({}, [math.log(3), 0, math.log(2), 0, 0, -SURE, SURE], (2.75 / 4, 0.75), (0.5, 0.25), 0.5),
        ({"stretch": 2}, [math.log(3), 0, 0, 0, 0, -SURE, 0], (3 / 4, 0.75), (0.25, 0.25), 0.25),
        ({"in_cells": True, "softmax": True}, [0, 0, 0, 0, SURE, 0, math.log(9)], (0.625, 0.75), (4, 4), 0.9),
    ],
)
def test_a_cell_becomes_a_box(options, fields, centre, size, score):
    found = detect([replace(YOLO, **options)], raw((0, 1, 2, fields)), SIZE, 0.2)
    ((left, top, right, bottom),) = found.boxes
    assert ((left + right) / 2, (top + bottom) / 2) == pytest.approx(centre)
    assert (right - left, bottom - top) == pytest.approx(size)
    assert (found.classes.tolist(), found.scores[0]) == ([1], pytest.approx(score))


def test_new_coords_come_with_their_sigmoid_applied():
    values = np.maximum(raw((1, 0, 1, [0.25, 0.5, 0.5, 0.25, 0.5, 0.8, 0]))["y"], 0)
    found = detect([replace(YOLO, squashed=True, squared=True)], {"y": values}, SIZE, 0.2)
    assert found.boxes[0] == pytest.approx([0.0625, 0.1875, 0.5625, 0.3125])
    assert found.scores == pytest.approx([0.4])


def test_distances_become_a_box():
    values = np.full((1, 66, 2, 4), -SURE, np.float32)
    # To the left one cell, above none, to the right one or two, and below none or one.
    values[0, [1, 16, 33, 34, 48, 49, 65], 0, 1] = 0
    found = detect([DistanceHead(Y, 2)], {"y": values}, SIZE, 0.2)
    assert found.boxes[0] == pytest.approx([0.5 / 4, 0.5 / 2, 3 / 4, 1 / 2], abs=1e-5)
    assert (found.classes.tolist(), found.scores.tolist()) == ([1], [0.5])


def test_a_box_suppresses_only_its_own_class():
    half = math.log(0.5)
    outputs = raw((0, 0, 1, [0, 0, 0, 0, SURE, 2, -SURE]), (1, 0, 1, [0, 0, half, half, SURE, 1, 0]))
    found = detect([YOLO], outputs, SIZE, 0.2)
    assert found.classes.tolist() == [0, 1] and found.scores == pytest.approx([0.8808, 0.5], abs=1e-4)
    assert detect([YOLO], raw(), SIZE, 0.2).boxes.shape == (0, 4)


def test_ssd_classes_leave_out_the_background():
    table = np.float32([[0, 1, 0.5, 0, 0, 1, 1], [0, 2, 0.75, 0, 0.5, 1, 1], [0, -1, -1, -1, -1, -1, -1]])
    found = detect([DetectionOutputHead(Y, 2, 0)], {"y": table[None, None]}, SIZE, 0.2)
    assert found.classes.tolist() == [1, 0] and found.boxes.tolist() == [[0, 0.5, 1, 1], [0, 0, 1, 1]]


@pytest.mark.parametrize("resize", [("stretch", 1), ("letterbox", 1), ("crop", 0.8)])
def test_a_box_in_the_input_is_found_again_in_the_picture(resize):
    picture = Image.new("L", (400, 100))
    picture.paste(255, (180, 30, 230, 70))
    target = PictureInput((200, 240, 1), Preprocessing((0,), (1,), False, *resize), ())
    rows, columns, _ = np.nonzero(pictures.to_tensor(picture, target) > 150)
    box = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]) / (240, 200, 240, 200)
    placed = Detections(box, np.ones(1), np.zeros(1)).placed(pictures.shown_box(picture.size, target))
    assert placed.boxes[0] == pytest.approx([0.45, 0.3, 0.575, 0.7], abs=0.01)


def test_average_precision():
    def frame(*rows):
        table = np.array(rows, float).reshape(-1, 3)
        return Detections(
            table[:, :1] * [1, 0, 1, 0] + [0, 0, 0.1, 0.1], table[:, 1], table[:, 2].astype(int)
        )

    truths = [frame((0, 1, 0), (0.5, 1, 0)), frame((0, 1, 3)), frame()]
    # A hit, a miss, and a hit: precision 1 at 51 of the 101 levels of recall, and 2/3 at the rest.
    found = [frame((0.01, 0.9, 0), (0.5, 0.7, 0)), frame((0.05, 0.9, 3)), frame((0, 0.8, 0))]
    assert average_precisions(truths, found) == pytest.approx({0: (51 + 50 * 2 / 3) / 101, 3: 0})
    assert average_precisions(truths, [frame()] * 3) == {0: 0, 3: 0}
