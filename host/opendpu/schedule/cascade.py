"""Runs a chain of layers together, in stripes of rows that pass between them through rings on chip."""

import collections
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opendpu_hdl import isa

from ..graph import Tensor
from .assembler import Assembler
from .geometry import View
from .layer import Layer, Task
from .stages import Stage, dispatch, needs_of
from .stripes import Links, stripe_tasks
from .timeline import LOAD, STORE
from .work import Copy, Work, computation, transfer


@dataclass(frozen=True)
class Stream:
    """A tensor in a cascade: the rows made after each step, and those that its ring keeps."""

    tensor: Tensor
    progress: np.ndarray
    ring_rows: int

    @classmethod
    def paced(cls, tensor: Tensor, steps: int, readers: Sequence[tuple[np.ndarray, np.ndarray]]) -> Stream:
        """Keeps an even pace, or runs ahead as far as its `readers` need; see `Layer.rows_read`."""
        height = tensor.shape[0]
        progress = functools.reduce(
            np.maximum, (read for _, read in readers), np.arange(steps + 1) * height // steps
        )
        needed = functools.reduce(np.minimum, (first for first, _ in readers), progress)
        # One step is written while the step before is read.
        ring_rows = int((progress[2:] - needed[:-2]).max(initial=progress[1]))
        return cls(tensor, progress, ring_rows)

    @functools.cached_property
    def heights(self) -> collections.Counter[int]:
        """How many stripes there are of each height."""
        return collections.Counter(np.diff(self.progress).tolist())

    @functools.cached_property
    def ring_bytes(self) -> int:
        return self.ring_rows * self.tensor.row_bytes


@dataclass(frozen=True)
class Cascade:
    """`streams` has every tensor that the layers touch. `kept` ones stay on chip whole, from or for
    another cascade; of the rest, `loaded` ones come from external memory. `stored` ones go there."""

    layers: Sequence[Layer]
    steps: int
    streams: Mapping[str, Stream]
    loaded: Sequence[str]
    stored: Sequence[str]
    kept: frozenset[str]
    cycles: float

    def emit(self, assembler: Assembler, views: Mapping[str, View], links: Links) -> None:
        dispatch(list(self._stages(assembler, views, links)), self.steps, assembler)

    def _stages(self, assembler: Assembler, views: Mapping[str, View], links: Links) -> Iterator[Stage]:
        def stripes(name: str) -> list[range]:
            stops = dict.fromkeys(self.streams[name].progress.tolist())
            return list(itertools.starmap(range, itertools.pairwise(stops)))

        def whole_rows(name: str) -> list[Task]:
            return [Task(views[name].box._replace(rows=rows), views[name].box) for rows in stripes(name)]

        def move(kind: Copy, name: str, task: Task) -> Work:
            return transfer(kind, self.streams[name].tensor, assembler.homes[name], task.box, views[name])

        def compute(layer: Layer, task: Task) -> Work:
            return computation(layer, task, [views[name] for name in layer.inputs], views[layer.output])

        for name in self.loaded:
            yield Stage(LOAD, (), [], views[name], whole_rows(name), functools.partial(move, isa.Load, name))
        for layer in self.layers:
            tasks = stripe_tasks(layer, stripes(layer.output), self.steps, links, loaded=self.loaded)
            needs = [needs_of(layer, index, tasks) for index in range(len(layer.inputs))]
            make = functools.partial(compute, layer)
            yield Stage(isa.WAITED.index(layer.queue), layer.inputs, needs, views[layer.output], tasks, make)
        for name in self.stored:
            tasks = whole_rows(name)
            needs = [[(box.rows.start, box.rows.stop, box.channels.stop) for box, *_ in tasks]]
            yield Stage(STORE, (name,), needs, None, tasks, functools.partial(move, isa.Store, name))
