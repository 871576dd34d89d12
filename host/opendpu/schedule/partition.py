"""The ways to cut a graph into cascades and tiled layers, each with a rough figure for its cycles."""

import collections
import heapq
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from opendpu_hdl.isa import Opcode

from ..errors import NotSupportedError
from ..graph import Graph
from .cascade import Cascade, Stream
from .costs import COMPUTE_LATENCY, TRANSFER_LATENCY, Cost, bus_cycles, pipelined
from .engines import balanced
from .geometry import BUFFER_ALIGNMENT, round_up
from .layer import Layer
from .stripes import MOST_CHUNKED_STEPS
from .tiling import Tiling, tilings

Plan = Cascade | Tiling

MAX_CASCADE_LAYERS = 12
MAX_TILED_LAYERS = 4
# A tensor whose last reader is further off than this many layers goes through external memory.
MAX_KEPT_LAYERS = 12
STEP_COUNTS = (1, 2, 3, 4, 5, 7, 10, 14, 19, 28, 38, 56, 80, 112, 160, 224, 320, 448, 640, 1024, 2048, 4096)
# Once stripes are this small and fit, smaller ones only add overhead.
SMALL_STRIPE_BYTES = 256
# A layer that a cascade runs within this factor of its engine's time is not worth tiling.
GOOD_ENOUGH = 1.04
# How many plans are remembered for the same layers.
VARIANTS = 3


class Cut(NamedTuple):
    """The place before a layer. Unless `flushed`, the tensors that cross it are on chip."""

    position: int
    flushed: bool


# The plans that lead from each cut to each later one.
Routes = dict[Cut, dict[Cut, list[Plan]]]


class Partitioner:
    def __init__(self, graph: Graph, layers: Sequence[Layer]) -> None:
        self._graph, self._layers, self._config = graph, layers, layers[0].config
        self._balanced = balanced(graph, layers)
        self._last_read = graph.last_reads()
        # The tensors that may stay on chip across the cut before each layer.
        self._crossing: list[set[str]] = [set() for _ in range(len(layers) + 1)]
        for position, layer in enumerate(layers):
            last = self._last_read.get(layer.output, position)
            if last - position <= MAX_KEPT_LAYERS:
                for cut in range(position + 1, last + 1):
                    self._crossing[cut].add(layer.output)
        self._moved = {
            name: bus_cycles(self._config, tensor.nbytes) for name, tensor in graph.tensors.items()
        }
        self._routes: Routes = collections.defaultdict(lambda: collections.defaultdict(list))
        self._best = {Cut(0, True): 0.0}

    def routes(self) -> Routes:
        """From a flushed cut there is always a plan to the next, and from the others one that flushes."""
        for end, layer in enumerate(self._layers, 1):
            height = max(tensor.shape[0] for tensor in (layer.result, layer.sources[0]))
            size = max(layer.result.nbytes, layer.sources[0].nbytes)
            first = max(0, end - MAX_CASCADE_LAYERS)
            usual, relieved = self._layers[first:end], self._balanced[first:end]
            for steps in STEP_COUNTS:
                for start, stop, cascade in self._cascades(usual, end, steps):
                    self._offer(start, stop, cascade)
                for start, stop, cascade in self._cascades(relieved, end, steps) if relieved != usual else ():
                    if cascade.layers != self._layers[start.position : end]:
                        self._offer(start, stop, cascade)
                if steps >= height or size < steps * SMALL_STRIPE_BYTES:
                    break
            if Cut(end, False) in self._best:
                self._offer(Cut(end, False), Cut(end, True), self._flush(end))
            self._offer_tilings(end)
        return self._routes

    def _offer_tilings(self, end: int) -> None:
        """Of the layer before `end`, and of an ARRAY layer with all after it, if those are element-wise."""
        layer, stop = self._layers[end - 1], Cut(end, True)
        if stop not in self._routes[Cut(end - 1, True)]:
            if not (found := tilings([layer])):
                room = f"{self._config.activation_bytes:,} bytes on chip"
                raise NotSupportedError(f"layer {layer.name!r}: one pixel exceeds the {room}")
            self._offer(Cut(end - 1, True), stop, *found)
            if layer.queue == Opcode.ARRAY:
                return
        for start in reversed(range(max(0, end - MAX_TILED_LAYERS), end)):
            first, *rest = layers = self._layers[start:end]
            if any(self._leaves(each.output, end, frozenset()) for each in layers[:-1]):
                return
            if first.queue == Opcode.ARRAY and all(each.result == first.result for each in rest):
                ideal = self._best[Cut(start, True)] + GOOD_ENOUGH * self._ideal(first)
                if self._best[stop] > ideal and (found := tilings(layers)):
                    self._offer(Cut(start, True), stop, *found)
            if not first.elementwise:
                return

    def _offer(self, start: Cut, stop: Cut, *offers: Plan) -> None:
        if start in self._best:
            plans = self._routes[start][stop]
            plans[:] = heapq.nsmallest(VARIANTS, (*plans, *offers), key=lambda plan: plan.cycles)
            self._best[stop] = min(self._best.get(stop, math.inf), self._best[start] + plans[0].cycles)

    def _ideal(self, layer: Layer) -> int:
        return max(
            layer.whole.cycles, layer.whole.bus + self._moved[layer.inputs[0]] + self._moved[layer.output]
        )

    def _flush(self, position: int) -> Cascade:
        kept = frozenset(self._crossing[position])
        stored = sorted(kept - {*self._graph.outputs})
        streams = {name: Stream.paced(self._graph.tensors[name], 4, []) for name in stored}
        cycles = sum(self._moved[name] for name in stored) + TRANSFER_LATENCY
        return Cascade((), 4, streams, (), stored, kept, cycles)

    def _cascades(self, chain: Sequence[Layer], end: int, steps: int) -> Iterator[tuple[Cut, Cut, Cascade]]:
        """Every cascade of so many steps that fits and ends `chain` at `end`, with its two cuts."""
        tensors, room_bytes = self._graph.tensors, self._config.activation_bytes
        # Of the tensors that no layer so far has made.
        readers: dict[str, list[tuple[np.ndarray, np.ndarray]]] = collections.defaultdict(list)
        streams: dict[str, Stream] = {}
        work = {Opcode.ARRAY: Cost(), Opcode.VECTOR: Cost()}
        # Of each engine's cycles, those of the first or the last task of each layer.
        exposed = dict.fromkeys(work, 0.0)
        made_bytes = 0
        for start, layer in zip(reversed(range(end)), reversed(chain), strict=False):
            if not readers.pop(layer.output, None):
                streams[layer.output] = Stream.paced(layer.result, steps, [])
            stream = streams[layer.output]
            made_bytes += stream.ring_bytes
            tallest = (max(stream.heights), *layer.result.shape[1:])
            kernel = layer.kernel.shape
            if made_bytes > room_bytes or not (
                layer.accepts(tallest, kernel) and layer.in_range(tallest, kernel)
            ):
                return
            for index, name in enumerate(layer.inputs):
                readers[name].append(layer.rows_read(index, stream.progress))
                streams[name] = Stream.paced(tensors[name], steps, readers[name])
            for rows, count in stream.heights.items():
                if rows:
                    work[layer.queue] = work[layer.queue].then(
                        layer.cost((rows, *tallest[1:]), kernel), count
                    )

            chunks = len(layer.chunks(tallest[0])) if steps <= MOST_CHUNKED_STEPS else 1
            exposed[layer.queue] += layer.whole.engine / (2 * steps - 1) / chunks
            array, vector = work[Opcode.ARRAY], work[Opcode.VECTOR]
            computing = max(
                max(array.engine, vector.engine) + min(exposed.values()), array.output + vector.output
            )

            layers, own = chain[start - end :], dict(streams)
            for kept_in, kept_out, kept in self._keepings(start, end):
                sizes = [stream.ring_bytes for name, stream in own.items() if name not in kept]
                sizes += (tensors[name].nbytes for name in kept)
                if sum(round_up(size, BUFFER_ALIGNMENT) for size in sizes) <= room_bytes:
                    loaded = [name for name in readers if name not in kept]
                    stored = [each.output for each in layers if self._leaves(each.output, end, kept)]
                    cycles = self._cycles(steps, computing, array.bus, loaded + stored)
                    cascade = Cascade(layers, steps, own, loaded, stored, kept, cycles)
                    yield Cut(start, not kept_in), Cut(end, not kept_out), cascade

    def _keepings(self, start: int, end: int) -> Iterator[tuple[bool, bool, frozenset[str]]]:
        before, after = self._crossing[start], self._crossing[end]
        yield False, False, frozenset()
        if before and after:
            yield True, True, frozenset(before | after)
        if not before & after:
            yield from [(True, False, frozenset(before))] * bool(before)
            yield from [(False, True, frozenset(after))] * bool(after)

    def _cycles(self, steps: int, computing: float, weights: int, moved_names: Sequence[str]) -> float:
        moved = sum(self._moved[name] for name in moved_names)
        cycles = max(pipelined(2 * steps, computing, moved), weights + moved)
        # Of equal plans, the one that leaves the bus freer runs closer to its figure.
        return cycles + COMPUTE_LATENCY + TRANSFER_LATENCY * bool(moved) + (weights + moved) / 64

    def _leaves(self, name: str, end: int, kept: frozenset[str]) -> bool:
        return name in self._graph.outputs or (self._last_read.get(name, 0) >= end and name not in kept)
