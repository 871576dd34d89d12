"""Orders work into long runs on one engine, so that a model changes hands as seldom as it can."""

import enum
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any


class Engine(enum.Enum):
    STEPS = "conversions and other light work in NumPy"
    ONNXRUNTIME = "onnxruntime"
    ONNX_NUMPY = "the onnx package's NumPy operators"
    HOST_OPERATOR = "one of host_ops"
    REFERENCE = "a custom operator's reference, while compiling"
    DEVICE = "the device"


CPU_ENGINES = (Engine.ONNXRUNTIME, Engine.ONNX_NUMPY, Engine.HOST_OPERATOR, Engine.REFERENCE)


@dataclass(frozen=True, eq=False)
class Task:
    engine: Engine
    work: Any
    reads: Sequence[str]
    writes: Sequence[str]


@dataclass(frozen=True, eq=False)
class Run:
    """Tasks for one engine. `inputs` come from outside the run, and `outputs` are wanted outside it."""

    engine: Engine
    work: list[Any]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def needed(tasks: Sequence[Task], outputs: Iterable[str]) -> list[Task]:
    wanted, kept = set(outputs), []
    for task in reversed(tasks):
        if wanted.intersection(task.writes):
            wanted.update(task.reads)
            kept.append(task)
    return kept[::-1]


def in_runs(tasks: Sequence[Task], outputs: Collection[str]) -> list[Run]:
    """`tasks` are in some order of execution. Each run takes all that its engine can do by then."""
    turns = ((Engine.STEPS, *CPU_ENGINES, Engine.DEVICE), (Engine.STEPS, Engine.DEVICE, *CPU_ENGINES))
    groups = min(
        (_groups(tasks, engines) for engines in turns),
        key=lambda groups: sum(group[0].engine is not Engine.STEPS for group in groups),
    )
    uses = Counter([*outputs, *(name for task in tasks for name in task.reads)])
    return [_run(group, uses) for group in groups]


def _groups(tasks: Sequence[Task], engines: Sequence[Engine]) -> list[list[Task]]:
    writers = {name: number for number, task in enumerate(tasks) for name in task.writes}
    awaited = [{writers[name] for name in task.reads if name in writers} for task in tasks]
    followers: list[list[int]] = [[] for _ in tasks]
    ready: dict[Engine, list[int]] = {engine: [] for engine in engines}
    for number, earlier in enumerate(awaited):
        for each in earlier:
            followers[each].append(number)
        if not earlier:
            ready[tasks[number].engine].append(number)
    groups = []
    while engine := next(filter(ready.get, engines), None):
        for number in ready[engine]:  # which grows on the way
            for follower in followers[number]:
                awaited[follower].remove(number)
                if not awaited[follower]:
                    ready[tasks[follower].engine].append(follower)
        groups.append([tasks[number] for number in sorted(ready[engine])])
        ready[engine] = []
    return groups


def _run(tasks: list[Task], uses: Counter[str]) -> Run:
    inside = Counter(name for task in tasks for name in task.reads)
    written = dict.fromkeys(name for task in tasks for name in task.writes)
    return Run(
        tasks[0].engine,
        [task.work for task in tasks],
        inputs=tuple(name for name in inside if name not in written),
        outputs=tuple(name for name in written if uses[name] > inside[name]),
    )
