"""Drops the operators that only join, split or shuffle channels, where their readers can do without.

A convolution takes its input's channels in any order, and gives its own in any. Pools, tables and
depthwise filters keep whichever order they are given. So a shuffle needs no work: each convolution
gives its channels sorted by who reads them, and a reader's input is a few runs copied together.
"""

import collections
import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import graph as g
from ..arrange import picked_channels, picking

_CHANNELWISE = (g.Depthwise, g.SumPool, g.AveragePool, g.MaxPool, g.Lookup)
# More runs than this are slower to copy than to sort on the array.
MOST_RUNS = 8


class Source(NamedTuple):
    tensor: str
    channel: int


def simplified(graph: g.Graph) -> tuple[g.Graph, dict[str, int]]:
    """A graph with the same outputs; and for each result in it, the number of the operator that it serves."""
    if not any(isinstance(op, g.Conv) and picked_channels(op) is not None for op in graph.ops):
        return graph, {op.output: number for number, op in enumerate(graph.ops)}
    rewriter = _Rewriter(graph)
    for number, op in enumerate(graph.ops):
        rewriter.take(number, op)
    tensors = {name: rewriter.tensors[name] for name in (*graph.inputs, *graph.constants, *rewriter.numbers)}
    return dataclasses.replace(graph, tensors=tensors, ops=tuple(rewriter.ops)), rewriter.numbers


def _moved(graph: g.Graph, op: g.Op) -> list[Source] | None:
    """Where each channel of the result comes from, if the operator does no more than move channels."""
    if isinstance(op, g.Conv):
        picked = picked_channels(op)
        return None if picked is None else [Source(op.inputs[0], channel) for channel in picked.tolist()]
    size = graph.tensors[op.output].shape[:2]
    if not isinstance(op, g.Arrange) or any(graph.tensors[name].shape[:2] != size for name in op.inputs):
        return None
    if any(piece.input is None or piece.shape[:2] != size for piece in op.pieces):
        return None
    pieces = sorted(op.pieces, key=lambda piece: piece.target[2])
    return [
        Source(op.inputs[piece.input or 0], channel) for piece in pieces for channel in piece.source_ranges[2]
    ]


def _is_dense(op: g.Op) -> bool:
    return isinstance(op, g.Conv) and op.groups == 1 and op.weights is not None


def _keeps_order(graph: g.Graph, op: g.Op) -> bool:
    if isinstance(op, g.Arrange) and len(op.inputs) == 1:
        depths = {graph.tensors[name].shape[2] for name in (*op.inputs, op.output)}
        return len(depths | {piece.shape[2] for piece in op.pieces}) == 1
    return isinstance(op, _CHANNELWISE)


class _Rewriter:
    def __init__(self, graph: g.Graph) -> None:
        self._graph, self.tensors = graph, dict(graph.tensors)
        self.ops: list[g.Op] = []
        self.numbers: dict[str, int] = {}
        # Each channel of the old graph as a channel that is computed, and where those lie in the new one.
        self._origins = {name: self._channels(name) for name in graph.tensors}
        self._places = {
            source: source for name in (*graph.inputs, *graph.constants) for source in self._channels(name)
        }
        self._copies: dict[tuple[Source, ...], str] = {}
        self._readers: dict[Source, list[int]] = collections.defaultdict(list)
        # The tensors that some reader needs just as they are.
        self._fixed = set(graph.outputs)
        self._moves = {op.output: moved for op in graph.ops if (moved := _moved(graph, op))}
        for number, op in enumerate(graph.ops):
            if op.output in self._moves:
                self._origins[op.output] = [
                    self._origins[name][channel] for name, channel in self._moves[op.output]
                ]
            else:
                for source in (source for name in op.inputs for source in self._origins[name]):
                    self._readers[source].append(number)
        for op in reversed(graph.ops):
            passes_on = op.output in self._moves or _keeps_order(graph, op)
            if op.output in self._fixed if passes_on else not _is_dense(op):
                self._fixed.update(op.inputs)

    def take(self, number: int, op: g.Op) -> None:
        self._number, depth = number, self.tensors[op.output].shape[2]
        if op.output in self._moves and op.output not in self._fixed:
            return
        order = list(range(depth))
        if _is_dense(op) and op.output not in self._moves:
            assert isinstance(op, g.Conv)
            assert op.weights is not None
            name, inputs = self._gathered(op.inputs[0])
            if op.output not in self._fixed:
                order.sort(key=lambda channel: self._readers[Source(op.output, channel)])
            op = _reordered(dataclasses.replace(op, inputs=(name,), weights=op.weights[:, :, inputs]), order)
        elif op.output not in self._fixed and _keeps_order(self._graph, op):
            name, order = self._gathered(op.inputs[0])
            op = _reordered(dataclasses.replace(op, inputs=(name,)), order)
        self._emit(op)
        self._places |= {Source(op.output, old): Source(op.output, new) for new, old in enumerate(order)}

    def _gathered(self, name: str) -> tuple[str, list[int]]:
        """A tensor with the channels of `name`, and which of them it has in each place."""
        if name in self._fixed:
            return name, list(range(self.tensors[name].shape[2]))
        places = [self._places[source] for source in self._origins[name]]
        ranks = {tensor: rank for rank, tensor in enumerate(dict.fromkeys(place.tensor for place in places))}
        order = sorted(range(len(places)), key=lambda at: (ranks[places[at].tensor], places[at].channel))
        wanted = tuple(places[at] for at in order)
        if wanted not in self._copies:
            self._copies[wanted] = self._copy(name, wanted)
        return self._copies[wanted], order

    def _copy(self, name: str, wanted: Sequence[Source]) -> str:
        size, runs = self.tensors[name].shape[:2], _runs(wanted)
        if list(wanted) == self._channels(wanted[0].tensor):
            return wanted[0].tensor
        result = f"{name} {len(self.tensors)}"
        while result in self.tensors:
            result += "'"
        self.tensors[result] = self.tensors[name]
        inputs = tuple(dict.fromkeys(tensor for tensor, _ in runs))
        if len(runs) > MOST_RUNS * len(inputs):
            everything = [source for tensor in inputs for source in self._channels(tensor)]
            self.tensors[joined := f"{result} joined"] = g.Tensor((*size, len(everything)))
            places = {source: at for at, source in enumerate(everything)}
            weights = picking(len(everything), [places[source] for source in wanted])
            self._emit(g.Conv(name=name, inputs=(self._copy(joined, everything),), output=result, **weights))
            return result
        starts = itertools.accumulate((len(run) for _, run in runs), initial=0)
        pieces = (
            g.Piece(
                shape=(*size, len(run)), input=inputs.index(tensor), source=(0, 0, run[0]), target=(0, 0, at)
            )
            for (tensor, run), at in zip(runs, starts, strict=False)
        )
        self._emit(g.Arrange(name=name, inputs=inputs, output=result, pieces=tuple(pieces)))
        return result

    def _channels(self, name: str) -> list[Source]:
        return [Source(name, channel) for channel in range(self.tensors[name].shape[2])]

    def _emit(self, op: g.Op) -> None:
        self.ops.append(op)
        self.numbers[op.output] = self._number


def _runs(sources: Sequence[Source]) -> list[tuple[str, list[int]]]:
    groups = itertools.groupby(enumerate(sources), lambda each: (each[1].tensor, each[1].channel - each[0]))
    return [(tensor, [source.channel for _, source in run]) for (tensor, _), run in groups]


def _reordered(op: g.Op, order: list[int]) -> g.Op:
    """The operator with its result's channels in this order."""

    def scale(old: g.Scale) -> g.Scale:
        return g.Scale(old.multiplier[order], old.shift[order])

    changes: dict = {
        name: np.take(getattr(op, name), order, -1) for name in ("weights", "bias") if hasattr(op, name)
    }
    if requant := getattr(op, "requant", None):
        negative = requant.negative_scale and scale(requant.negative_scale)
        changes["requant"] = dataclasses.replace(requant, scale=scale(requant.scale), negative_scale=negative)
    return dataclasses.replace(op, **changes)
