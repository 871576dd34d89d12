"""Remembers the executables of recent graphs, so that a repeated call is not scheduled again."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any, cast

import numpy as np

from opendpu_hdl.config import Config

from .executable import Executable
from .graph import Conv, Graph

ENTRIES = 128


def cached_schedule(graph: Graph, config: Config) -> Executable:
    """A lone convolution with run-time weights shares its schedule with any other bias and scales."""
    op = graph.ops[0]
    if len(graph.ops) > 1 or graph.constants or not isinstance(op, Conv) or op.weights is not None:
        return _schedule(_ByContent(_freeze(graph), graph), config)[0]
    stage = op.requant and (op.requant.zero_point, op.requant.minimum, op.requant.maximum)
    two_slopes = op.requant is not None and op.requant.negative_scale is not None
    form = (*graph.tensors.items(), op.window, op.input_zero_point, op.weight_zero_point, stage, two_slopes)
    return _with_planes(*_schedule(_ByContent(form, graph, shared=True), config), op)


@dataclasses.dataclass(frozen=True)
class _ByContent:
    content: Hashable
    graph: Graph = dataclasses.field(compare=False)
    shared: bool = False


def _with_planes(executable: Executable, start: int, op: Conv) -> Executable:
    from .schedule.packing import plane_matrix

    planes, image = plane_matrix(op), executable.image
    if image.startswith(planes, start):
        return executable
    return dataclasses.replace(executable, image=image[:start] + planes + image[start + len(planes) :])


@functools.lru_cache(ENTRIES)
def _schedule(key: _ByContent, config: Config) -> tuple[Executable, int]:
    """With the offset of the planes in the image, if the schedule is shared."""
    # Running a compiled program needs no scheduler.
    from .schedule import packing, schedule_with_places

    executable, places = schedule_with_places(key.graph, config)
    return executable, places[packing.plane_matrix(cast(Conv, key.graph.ops[0]))] if key.shared else 0


def _freeze(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple):
        return tuple(map(_freeze, value))
    if isinstance(value, dict):
        return _freeze(tuple(value.items()))
    if dataclasses.is_dataclass(value):
        return type(value).__name__, _freeze(tuple(vars(value).values()))
    return value
