"""Chooses among the partition's routes, by running the likeliest on the cycle model."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..graph import Graph
from .assembler import Assembler
from .cascade import Cascade
from .geometry import View
from .layer import Layer
from .partition import Cut, Partitioner, Plan
from .placement import Placer
from .stripes import Links

# The most plans that are run from one cut.
MOST_TRIES = 9
# A plan is not run unless its rough figure promises to gain this share.
LEAST_GAIN = 0.002


class _Way(NamedTuple):
    """The best program found up to a cut. Its last cascade left these `views`."""

    cycles: float
    assembler: Assembler
    views: Mapping[str, View]


class Search:
    """Goes from cut to cut, and keeps the best way to each that lies ahead."""

    def __init__(self, graph: Graph, layers: Sequence[Layer]) -> None:
        self._graph, self._config, self._links = graph, layers[0].config, Links(layers)
        self._routes, self._last = Partitioner(graph, layers).routes(), Cut(len(layers), True)
        # The rough cycles from each cut to the end.
        self._to_go = {self._last: 0.0}
        for cut in sorted(self._routes.keys() - {self._last}, reverse=True):
            self._to_go[cut] = min(rest for rest, _, _ in self._options(cut))
        self._ways: dict[Cut, _Way] = {}

    def best(self, empty: Assembler) -> Assembler:
        ways = self._ways = {Cut(0, True): _Way(0, empty, {})}
        while (cut := min(ways)) != self._last:
            way, tries = ways.pop(cut), 0
            if self._beaten(way.cycles + self._to_go[cut], cut, Cut(cut.position + 1, False)):
                continue
            for rest, stop, plan in sorted(self._options(cut), key=lambda option: option[0]):
                if not self._beaten(way.cycles + rest, cut, stop) and (
                    found := self._run(way, cut, stop, plan)
                ):
                    if stop not in ways or found.cycles < ways[stop].cycles:
                        ways[stop] = found
                    if (tries := tries + 1) == MOST_TRIES:
                        break
        return ways[self._last].assembler

    def _options(self, cut: Cut) -> Iterator[tuple[float, Cut, Plan]]:
        for stop, plans in self._routes[cut].items():
            yield from ((plan.cycles + self._to_go[stop], stop, plan) for plan in plans)

    def _beaten(self, promise: float, cut: Cut, stop: Cut) -> bool:
        """Rough figures are low. So a way that has reached `stop`, and promises nearly as much, is better."""
        return any(
            way.cycles + self._to_go[at] <= promise + LEAST_GAIN * (self._to_go[cut] - self._to_go[at])
            for at, way in self._ways.items()
            if at >= stop
        )

    def _run(self, way: _Way, cut: Cut, stop: Cut, plan: Plan) -> _Way | None:
        assembler, views = way.assembler.fork(), {}
        assembler.homes = assembler.homes.storing(plan.stored, cut.position)
        if not isinstance(plan, Cascade):
            plan.emit(assembler)
        elif views := Placer(self._graph, plan, way.views, self._links, self._config).views():
            plan.emit(assembler, views, self._links)
        else:
            return None
        # The next plan's first layer starts between the array's end and the end of all.
        array_done, done = assembler.timeline.fork().finish()
        return _Way(done if stop == self._last else (array_done + done) / 2, assembler, views)
