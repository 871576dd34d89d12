"""Reads the right answers for a set of frames: a class for each, or boxes."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .. import class_names, limits
from ..detection.found import Detections
from ..errors import InvalidError
from ..host_ops import boxes
from ..samples import map_npy


def read_classes(path: Path, pictures: Sequence[Path], frames: int, classes: int) -> list[int]:
    """From an .npy file or lines of `INDEX`, in the frames' order; or from lines of `PICTURE INDEX`."""
    if path.is_dir():
        raise InvalidError(f"{path} is a folder; a classifier's labels are a text file or an .npy file")
    if path.suffix.lower() == ".npy":
        limits.check_bytes(path, (array := map_npy(path)).nbytes, limits.LIST_BYTES)
        if array.size != frames:
            raise InvalidError(f"{path} has {array.size} labels, but there are {frames} frames")
        rows = [[str(value)] for value in array.ravel()]
    else:
        rows = [line.rsplit(None, 1) for line in class_names.read(path) if line]
    labels = [_class_index(path, row[-1], classes) for row in rows]
    if any(len(row) > 1 for row in rows):
        if not pictures or any(len(row) < 2 for row in rows):
            raise InvalidError(
                f"{path} names pictures, which needs a name on each line and pictures for inputs"
            )
        named = {Path(row[0]).parts: label for row, label in zip(rows, labels, strict=True)}
        return [_by_name(path, named, picture) for picture in pictures]
    if len(labels) != frames:
        raise InvalidError(f"{path} has {len(labels)} labels, but there are {frames} frames")
    return labels


def _by_name(path: Path, named: dict[tuple[str, ...], int], picture: Path) -> int:
    """A line may give as much of a picture's path as it takes to tell it from the others."""
    parts = picture.absolute().parts
    for start in range(len(parts)):
        if parts[start:] in named:
            return named[parts[start:]]
    raise InvalidError(f"{path} has no label for {picture}")


def read_boxes(folder: Path, pictures: Sequence[Path], classes: int) -> list[Detections]:
    """From a YOLO text file for each picture, named after it. A picture without one has no objects."""
    if not folder.is_dir() or not pictures:
        raise InvalidError("a detector takes pictures for inputs, and for labels a folder of YOLO text files")
    if len({picture.stem for picture in pictures}) < len(set(pictures)):
        raise InvalidError("two pictures have the same name, so their labels cannot be told apart")
    files = {path.stem: path for path in folder.rglob("*") if path.suffix.lower() == ".txt"}
    truths = [_yolo_boxes(files.get(picture.stem), classes) for picture in pictures]
    if not any(truth.classes.size for truth in truths):
        raise InvalidError(
            f"{folder} has no boxes for any of the pictures, such as in {pictures[0].stem}.txt"
        )
    return truths


def _yolo_boxes(path: Path | None, classes: int) -> Detections:
    rows = []
    lines = limits.read_text(path, limits.LIST_BYTES, "replace").splitlines() if path else []
    for number, (label, *fields) in ((n, line.split()) for n, line in enumerate(lines, 1) if line.strip()):
        try:
            box = list(map(float, fields))
        except ValueError:
            box = []
        if len(box) != 4 or not all(math.isfinite(value) and 0 <= value <= 1.01 for value in box):
            raise InvalidError(
                f"{path}, line {number}: a box is CLASS X Y WIDTH HEIGHT, in fractions of the picture"
            )
        rows.append([_class_index(path, label, classes), *box])
    table = np.array(rows).reshape(-1, 5)
    return Detections(
        boxes.corners(table[:, 1:3], table[:, 3:]), np.ones(len(table)), table[:, 0].astype(int)
    )


def _class_index(path: Path | None, text: str, classes: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) < classes):
        raise InvalidError(f"{path} has the label {text[:40]!r}; the model's classes are 0 to {classes - 1}")
    return int(text)
