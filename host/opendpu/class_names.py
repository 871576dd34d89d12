"""Class names: one to a line, in the order of the model's scores."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from . import limits
from .errors import InvalidError
from .heads import Head
from .pipeline import Pipeline

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f]")


def read(path: str | Path) -> tuple[str, ...]:
    try:
        text = limits.read_text(path, limits.LIST_BYTES)
    except UnicodeDecodeError as error:
        raise InvalidError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    if not text.strip():
        raise InvalidError(f"{path} holds no names")
    names = tuple(" ".join(line.split()) for line in text.rstrip().split("\n"))
    for number, name in enumerate(names, 1):
        if not name:
            raise InvalidError(
                f"{path}, line {number} is empty; each line names a class, so fill or remove it"
            )
        if _CONTROL.search(name):
            raise InvalidError(f"{path}, line {number} has a control character; save it as plain UTF-8 text")
    return names


def attach(pipeline: Pipeline, names: Sequence[str]) -> Pipeline:
    if pipeline.heads:
        names = for_heads(names, pipeline.heads)
    elif pipeline.classes is not None:
        _check_count(names, pipeline.classes)
    return dataclasses.replace(pipeline, class_names=tuple(names))


def for_heads(names: Sequence[str], heads: Sequence[Head]) -> Sequence[str]:
    """An SSD's names may include its background's, which is left out."""
    if len(names) == heads[0].classes + 1 and (index := heads[0].background_index) is not None:
        names = [*names[:index], *names[index + 1 :]]
    for head in heads:
        _check_count(names, head.classes)
    return names


def _check_count(names: Sequence[str], classes: int) -> None:
    if len(names) != classes:
        raise InvalidError(f"there are {len(names)} names, but the model has {classes} classes")


def ranked(pipeline: Pipeline, scores: np.ndarray, count: int = 5) -> list[tuple[str, float]]:
    """The best classes of one frame, best first, each by its name or else its index."""
    flat = scores.ravel().astype(np.float64)
    if flat.size != pipeline.classes:
        raise InvalidError(
            f"the program gives {flat.size} scores for {pipeline.classes} classes; compile it again"
        )
    best = np.argsort(-flat, kind="stable")[:count]
    return [(pipeline.class_names[n] if pipeline.class_names else f"index {n}", float(flat[n])) for n in best]
