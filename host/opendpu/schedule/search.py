"""Chooses among the partition's routes, by running the likeliest on the cycle model."""

import math
from collections.abc import Mapping, Sequence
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
MOST_TRIES = 6
# A plan is not run unless its rough figure promises to gain this share of its cycles.
LEAST_GAIN = 0.002


class _Way(NamedTuple):
    """The best program found up to a cut. Its last cascade left these `views`."""

    cycles: float
    assembler: Assembler
    views: Mapping[str, View]


def search(graph: Graph, layers: Sequence[Layer], empty: Assembler) -> Assembler:
    routes, links, last = Partitioner(graph, layers).routes(), Links(layers), Cut(len(layers), True)
    to_go = {last: 0.0}
    for cut in sorted(routes.keys() - {last}, reverse=True):
        to_go[cut] = min(
            (plans[0].cycles + to_go[stop] for stop, plans in routes[cut].items()), default=math.inf
        )

    def extended(way: _Way, cut: Cut, plan: Plan) -> _Way | None:
        views = (
            Placer(graph, plan, way.views, links, layers[0].config).views()
            if isinstance(plan, Cascade)
            else {}
        )
        if views is None:
            return None
        assembler = way.assembler.fork()
        assembler.homes = assembler.homes.storing(plan.stored, cut.position)
        if isinstance(plan, Cascade):
            plan.emit(assembler, views, links)
        else:
            plan.emit(assembler)
        # The next plan's first layer starts between the array's end and the end of all.
        array_done, done = assembler.timeline.fork().finish()
        return _Way(
            (array_done + done) / 2 if cut.position + len(plan.layers) < len(layers) else done,
            assembler,
            views,
        )

    ways = {Cut(0, True): _Way(0, empty, {})}
    while (cut := min(ways)) != last:
        way, tries = ways.pop(cut), 0
        options = [
            (plan.cycles + to_go[stop], stop, plan) for stop, plans in routes[cut].items() for plan in plans
        ]
        for rest, stop, plan in sorted(options, key=lambda option: option[0]):
            # Rough figures are low, so this cannot beat a way that has come as far and promises as much.
            rival = min(
                (other.cycles + to_go[at] for at, other in ways.items() if at >= stop), default=math.inf
            )
            if way.cycles + rest + LEAST_GAIN * plan.cycles < rival and (found := extended(way, cut, plan)):
                if stop not in ways or found.cycles < ways[stop].cycles:
                    ways[stop] = found
                if (tries := tries + 1) == MOST_TRIES:
                    break
    return ways[last].assembler
