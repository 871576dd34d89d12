"""Runs a chain of layers together, in stripes of rows that pass between them through rings on chip."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from opendpu_hdl import isa

from ..graph import Tensor
from .assembler import Assembler
from .geometry import View
from .layer import Layer, Task
from .stripes import Links, stripe_tasks
from .timeline import ARRAY, LOAD, STORE, VECTOR
from .work import Copy, Work, computation, transfer


@dataclass(frozen=True)
class Stream:
    """A tensor in a cascade: the rows made after each step, and those that its ring keeps."""

    tensor: Tensor
    progress: np.ndarray
    ring_rows: int

    @classmethod
    def paced(cls, tensor: Tensor, steps: int, readers: Sequence[tuple[np.ndarray, np.ndarray]]) -> "Stream":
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
        """Whenever a queue falls idle on the timeline, give it the most overdue work that can start."""
        stages, timeline = list(self._stages(assembler, views, links)), assembler.timeline
        makers = {stage.output: stage for stage in stages}
        for stage in stages:
            for index, name in enumerate(stage.inputs):
                if name in makers:
                    stage.makers.append((makers[name], index))
                    makers[name].readers.append((stage, index))
                    stage.depth = max(stage.depth, makers[name].depth + (makers[name].queue != stage.queue))

        arrays = [stage for stage in stages if stage.queue == ARRAY]
        ready: dict[_Stage, tuple[Work, tuple[int, ...]]] = {}
        changed = stages
        while changed or ready:
            for stage in changed:
                # With one step, each layer's sums may stay in the array until its last inputs come.
                in_turn = self.steps > 1 or stage.queue != ARRAY or stage in arrays[:1]
                if in_turn and stage not in ready and stage.ready():
                    work = stage.make(stage.tasks[stage.done])
                    assembler.prefetch(work)
                    ready[stage] = work, assembler.waits(work)
            if not ready:
                break
            order = sorted(ready, key=lambda stage: (stage.turn(self.steps), stages.index(stage)))
            # Once the array has run dry, the timeline stops for the next cascade to fill it.
            while (arrays or not timeline.idle(ARRAY)) and not (
                starting := [s for s in order if timeline.idle(s.queue) and timeline.met(ready[s][1])]
            ):
                timeline.advance()
            stage = (starting if arrays or not timeline.idle(ARRAY) else order)[0]
            assembler.add(*ready.pop(stage))
            stage.done += 1
            arrays = [each for each in arrays if each.done < len(each.tasks)]
            changed = [stage, *(other for other, _ in (*stage.makers, *stage.readers)), *arrays[:1]]
        assert all(stage.done == len(stage.tasks) for stage in stages)
        if self.layers:
            timeline.catch_up(ARRAY if any(stage.queue == ARRAY for stage in stages) else VECTOR)

    def _stages(self, assembler: Assembler, views: Mapping[str, View], links: Links) -> Iterator["_Stage"]:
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
            yield _Stage(LOAD, (), [], views[name], whole_rows(name), functools.partial(move, isa.Load, name))
        for layer in self.layers:
            tasks = stripe_tasks(layer, stripes(layer.output), self.steps, links, loaded=self.loaded)
            needs = [_needs(layer, index, tasks) for index in range(len(layer.inputs))]
            make = functools.partial(compute, layer)
            yield _Stage(isa.WAITED.index(layer.queue), layer.inputs, needs, views[layer.output], tasks, make)
        for name in self.stored:
            tasks = whole_rows(name)
            needs = [[(box.rows.start, box.rows.stop, box.channels.stop) for box, *_ in tasks]]
            yield _Stage(STORE, (name,), needs, None, tasks, functools.partial(move, isa.Store, name))


# What a task reads of an input: its first row, and the ends of its rows and of its channels.
_Need = tuple[int, int, int]


def _needs(layer: Layer, index: int, tasks: Sequence[Task]) -> list[_Need]:
    first, end = (
        layer.rows_read(index, np.array([getattr(task.box.rows, edge) for task in tasks]))[side].tolist()
        for side, edge in enumerate(("start", "stop"))
    )
    depth = layer.sources[index].shape[2]
    whole = layer.result.shape[2] == tasks[0].box.shape[2] and tasks[0].last
    channels = [depth if whole else layer.reads(index, task).channels.stop for task in tasks]
    return list(zip(first, end, channels, strict=True))


@dataclass(eq=False)
class _Stage:
    """A load, a layer or a store, which works through its tasks in order."""

    queue: int
    inputs: Sequence[str]
    needs: list[list[_Need]]
    result: View | None
    tasks: Sequence[Task]
    make: Callable[[Task], Work]
    done: int = 0
    depth: int = 0  # changes of queue on the way to it
    makers: list[tuple["_Stage", int]] = field(default_factory=list)
    readers: list[tuple["_Stage", int]] = field(default_factory=list)

    @property
    def output(self) -> str | None:
        return self.result.name if self.result else None

    def turn(self, steps: int) -> int:
        """When the next task would run if each step took one turn in each queue."""
        return self.done * steps // len(self.tasks) + self.depth

    def ready(self) -> bool:
        """Whether all work that the next task depends on is in the program."""
        if self.done == len(self.tasks):
            return False
        if not all(maker.has_made(*self.needs[index][self.done][1:]) for maker, index in self.makers):
            return False
        if not self.result:
            return True
        overwritten = self.tasks[self.done].box.rows.stop - self.result.ring_rows
        return all(
            reader.done == len(reader.tasks) or reader.needs[index][reader.done][0] >= overwritten
            for reader, index in self.readers
        )

    def has_made(self, rows: int, channels: int) -> bool:
        if self.done == len(self.tasks):
            return True
        box = self.tasks[self.done].box
        return rows <= box.rows.start or (rows <= box.rows.stop and channels <= box.channels.start)
