"""Remembers the executables of recent graphs, so that a repeated call is not scheduled again."""

import dataclasses
import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from opendpu_hdl.config import Config

from .executable import ALIGNMENT_BYTES, Executable
from .graph import Conv, Graph

ENTRIES = 128


def cached_schedule(graph: Graph, config: Config) -> Executable:
    """A lone convolution with run-time weights shares its schedule with any other bias and scales."""
    op = graph.ops[0]
    if len(graph.ops) > 1 or graph.constants or not isinstance(op, Conv) or op.weights is not None:
        return _schedule(_ByContent(_freeze(graph), graph), config)
    stage = op.requant and (op.requant.zero_point, op.requant.minimum, op.requant.maximum)
    two_slopes = op.requant is not None and op.requant.negative_scale is not None
    form = (*graph.tensors.items(), op.window, op.input_zero_point, op.weight_zero_point, stage, two_slopes)
    return _with_planes(_schedule(_ByContent(form, graph), config), op)


@dataclasses.dataclass(frozen=True)
class _ByContent:
    content: Hashable
    graph: Graph = dataclasses.field(compare=False)


def _with_planes(executable: Executable, op: Conv) -> Executable:
    """The planes are the image's only constants, so they are its end."""
    from .schedule.packing import plane_matrix

    planes = plane_matrix(op)
    planes += bytes(-len(planes) % ALIGNMENT_BYTES)
    if executable.image.endswith(planes):
        return executable
    return dataclasses.replace(executable, image=executable.image[: -len(planes)] + planes)


@functools.lru_cache(ENTRIES)
def _schedule(key: _ByContent, config: Config) -> Executable:
    from .schedule import schedule  # running a compiled program needs no scheduler

    return schedule(key.graph, config)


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
