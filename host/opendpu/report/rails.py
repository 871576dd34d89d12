"""Lays a graph out beside a list of its nodes, as a version history is drawn: a result runs down a lane."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from .nodes import Node


@dataclass(frozen=True)
class Rail:
    """One row. The node lies in `lane` and is fed by the lanes `sources`. The lanes `passing` go on."""

    lane: int
    sources: list[int]
    passing: list[int]
    is_read: bool


def rails(nodes: Sequence[Node]) -> list[Rail]:
    writers: dict[str, int] = {}
    sources = []
    for number, node in enumerate(nodes):
        sources.append({writers[name] for name in node.reads if name in writers})
        writers |= {name: number for name in node.writes if name}  # ONNX leaves out an operand by ""
    last_reader = {source: number for number, own in enumerate(sources) for source in own}

    lanes: dict[int, int] = {}
    rows = []
    for number, own in enumerate(sources):
        feeding = sorted(lanes[source] for source in own)
        ending = sorted(lanes.pop(source) for source in own if last_reader[source] == number)
        passing = set(lanes.values())
        lane = ending[0] if ending else next(n for n in itertools.count() if n not in passing)
        if number in last_reader:
            lanes[number] = lane
        rows.append(Rail(lane, feeding, sorted(passing), number in last_reader))
    return rows
