"""Remembers the executables of recent graphs, so that a repeated call is not scheduled again."""

import dataclasses
import functools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from opendpu_hdl.config import Config

from .executable import Executable
from .graph import Conv, Graph, Scale

ENTRIES = 128


def cached_schedule(graph: Graph, config: Config) -> Executable:
    """A lone convolution with run-time weights shares its schedule with any other bias and scales."""
    op = graph.ops[0]
    if len(graph.ops) > 1 or not isinstance(op, Conv) or op.weights is not None:
        return _schedule(_ByContent(_freeze(graph), graph), config)
    stage = op.requant and (op.requant.zero_point, op.requant.minimum, op.requant.maximum)
    two_slopes = op.requant is not None and op.requant.negative_scale is not None
    form = (*graph.tensors.items(), op.window, op.input_zero_point, op.weight_zero_point, stage, two_slopes)
    return _template(_ByContent(form, graph), config).filled(op)


@dataclasses.dataclass(frozen=True)
class _ByContent:
    content: Hashable
    graph: Graph = dataclasses.field(compare=False)


class _Template:
    """A convolution scheduled with marks for its bias and scales, and where those came to lie.

    They reach the array as they are, in a block for each group of columns, and nothing else depends on them.
    """

    def __init__(self, graph: Graph, op: Conv, config: Config) -> None:
        from .schedule import schedule

        marked = _marked(op)
        self._columns = config.columns
        executable = schedule(dataclasses.replace(graph, ops=(marked,)), config)
        blocks = self._blocks(marked)
        groups, size = {block.tobytes(): group for group, block in enumerate(blocks)}, blocks.shape[1]
        step = math.gcd(config.columns, config.burst_bytes)
        starts = range(executable.instruction_bytes // step * step, len(executable.image), step)
        found = [
            (at, groups[block]) for at in starts if (block := executable.image[at : at + size]) in groups
        ]
        assert len({group for _, group in found}) == len(blocks), "the scheduler has changed its layout"
        places, self._groups = np.array(found).T
        self._places = places[:, None] + np.arange(size)
        self._plain = self._with(executable, np.zeros_like(blocks))

    def filled(self, op: Conv) -> Executable:
        return self._with(self._plain, self._blocks(op)) if op.requant or op.bias.any() else self._plain

    def _with(self, executable: Executable, blocks: np.ndarray) -> Executable:
        image = np.frombuffer(executable.image, np.int8).copy()
        image[self._places] = blocks[self._groups]
        return dataclasses.replace(executable, image=image.tobytes())

    def _blocks(self, op: Conv) -> np.ndarray:
        from .schedule import packing

        planes = packing.planes(op.bias, op.requant, np.arange(len(op.bias)))
        blocks = packing.grouped(planes, self._columns, self._columns)
        return blocks.reshape(len(blocks), -1)


@functools.lru_cache(ENTRIES)
def _schedule(key: _ByContent, config: Config) -> Executable:
    from .schedule import schedule  # running a compiled program needs no scheduler

    return schedule(key.graph, config)


@functools.lru_cache(ENTRIES)
def _template(key: _ByContent, config: Config) -> _Template:
    (op,) = key.graph.ops
    assert isinstance(op, Conv)
    return _Template(key.graph, op, config)


def _marked(op: Conv) -> Conv:
    channels = len(op.bias)
    # An odd factor keeps the numbers distinct, and this one spreads them over all four bytes.
    numbers = (np.arange(1, channels + 1, dtype=np.uint32) * np.uint32(0x9E3779B1)).view(np.int32)
    scale = Scale(numbers >> 1, np.zeros(channels, np.int8))
    requant = op.requant and dataclasses.replace(
        op.requant, scale=scale, negative_scale=op.requant.negative_scale and scale
    )
    return dataclasses.replace(op, bias=numbers, requant=requant)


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
