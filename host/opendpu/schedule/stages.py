"""Puts the tasks of a cascade's loads, layers and stores in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from .assembler import Assembler
from .geometry import View
from .layer import Layer, Task
from .timeline import ARRAY, VECTOR
from .work import Work

# What a task reads of an input: its first row, and the ends of its rows and of its channels.
Need = tuple[int, int, int]


def needs_of(layer: Layer, index: int, tasks: Sequence[Task]) -> list[Need]:
    first, end = (
        layer.rows_read(index, np.array([getattr(task.box.rows, edge) for task in tasks]))[side].tolist()
        for side, edge in enumerate(("start", "stop"))
    )
    depth = layer.sources[index].shape[2]
    whole = layer.result.shape[2] == tasks[0].box.shape[2] and tasks[0].last
    channels = [depth if whole else layer.reads(index, task).channels.stop for task in tasks]
    return list(zip(first, end, channels, strict=True))


@dataclass(eq=False)
class Stage:
    """A load, a layer or a store, which works through its tasks in order."""

    queue: int
    inputs: Sequence[str]
    needs: list[list[Need]]
    result: View | None
    tasks: Sequence[Task]
    make: Callable[[Task], Work]
    done: int = 0
    depth: int = 0  # changes of queue on the way to it
    makers: list[tuple[Stage, int]] = field(default_factory=list)
    readers: list[tuple[Stage, int]] = field(default_factory=list)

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


def dispatch(stages: Sequence[Stage], steps: int, assembler: Assembler) -> None:
    """Whenever a queue falls idle on the timeline, give it the most overdue work that can start."""
    _connect(stages)
    timeline, arrays = assembler.timeline, [stage for stage in stages if stage.queue == ARRAY]
    ready: dict[Stage, tuple[Work, tuple[int, ...]]] = {}
    leading, places = ARRAY if arrays else VECTOR, {stage: place for place, stage in enumerate(stages)}

    def offer(*changed: Stage) -> None:
        for stage in changed:
            # With one step, a layer's sums may stay in the array until its last inputs come.
            in_turn = steps > 1 or stage.queue != ARRAY or stage in arrays[:1]
            if in_turn and stage not in ready and stage.ready():
                work = stage.make(stage.tasks[stage.done])
                assembler.prefetch(work)
                ready[stage] = work, assembler.waits(work)

    def choose() -> Stage:
        order = sorted(ready, key=lambda stage: (stage.turn(steps), places[stage]))
        # Once the array has run dry, the timeline stops for the next cascade to fill it.
        while arrays or not timeline.idle(ARRAY):
            for stage in order:
                if timeline.idle(stage.queue) and timeline.met(ready[stage][1]):
                    return stage
            timeline.advance()
        return order[0]

    offer(*stages)
    while ready:
        stage = choose()
        assembler.add(*ready.pop(stage))
        stage.done += 1
        arrays = [each for each in arrays if each.done < len(each.tasks)]
        offer(stage, *(other for other, _ in (*stage.makers, *stage.readers)), *arrays[:1])
    assert all(stage.done == len(stage.tasks) for stage in stages)
    timeline.catch_up(leading)


def _connect(stages: Sequence[Stage]) -> None:
    makers = {stage.output: stage for stage in stages}
    for stage in stages:
        for index, name in enumerate(stage.inputs):
            if maker := makers.get(name):
                stage.makers.append((maker, index))
                maker.readers.append((stage, index))
                stage.depth = max(stage.depth, maker.depth + (maker.queue != stage.queue))
