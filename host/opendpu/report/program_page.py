"""The page of `opendpu report`."""

import itertools
import math
from collections.abc import Sequence

from opendpu_hdl.config import Config

from ..bench.accounting import CAUSES
from ..bench.measure import Result, summarize
from ..evaluation.layers import Likeness
from ..profiling import Profile
from ..program import Program
from . import timeline
from .chart import Axis, Chart, Mark, Series
from .html import render
from .nodes import Node, nodes_of
from .rails import rails


def program_page(
    name: str, program: Program, profiles: list[Profile], errors: Sequence[Likeness] = ()
) -> bytes:
    pipeline, result = program.pipeline, summarize(name, program, profiles)
    nodes = nodes_of(pipeline, result.layers)
    # The rows of the device's layers, which the charts link to.
    rows = [number for number, node in enumerate(nodes) if node.layer]
    jobs = list(itertools.accumulate(each.totals["cycles"] for each in profiles))
    return render(
        "report.html",
        result=result,
        config=program.config,
        pipeline=pipeline,
        nodes=nodes,
        rails=rails(nodes),
        rows=rows,
        errors=_errors_by_row(program, nodes, errors),
        causes={cause: sum(layer.causes[cause] for layer in result.layers) for cause in CAUSES},
        tracks=timeline.tracks(pipeline.graphs, profiles),
        columns=timeline.COLUMNS,
        handovers=jobs[:-1],
        time_ticks=_time_ticks(jobs[-1]),
        roofline=_roofline(result, program.config, rows),
    )


def _errors_by_row(
    program: Program, nodes: Sequence[Node], errors: Sequence[Likeness]
) -> dict[int, Likeness]:
    held_in = {probe.output: probe.input for probe in program.pipeline.probes}
    writers = {name: number for number, node in enumerate(nodes) for name in node.writes}
    return {writers[held_in[each.tensor]]: each for each in errors if held_in[each.tensor] in writers}


def _time_ticks(cycles: int) -> range:
    decade = 10 ** int(math.log10(cycles / 10))
    return range(0, cycles, next(step * decade for step in (1, 2, 5, 10) if 10 * step * decade >= cycles))


def _roofline(result: Result, config: Config, rows: Sequence[int]) -> Chart:
    """Of the array: a layer on the vector engine may take no time of its own at all."""

    def mark(name: str, macs: int, cycles: int, nbytes: int, target: str, radius: float) -> Mark:
        title = f"{name}: {macs / cycles:,.1f} MACs a cycle, {macs / nbytes:,.1f} a byte"
        return Mark(macs / nbytes, macs / cycles, title, target, radius)

    longest = max(layer.cycles for layer in result.layers)
    layers = [
        mark(
            each.name,
            each.macs,
            each.cycles,
            each.dram_bytes,
            f"row-{row}",
            2.5 + 5 * math.sqrt(each.cycles / longest),
        )
        for row, each in zip(rows, result.layers, strict=True)
        if each.operator == "Conv" and each.macs and each.dram_bytes
    ]
    whole = []
    if result.macs and result.cycles and result.dram_bytes:
        whole.append(mark("the whole network", result.macs, result.cycles, result.dram_bytes, "", 6))
    ridge = config.macs / config.beat_bytes
    x = Axis.around(
        "MACs a byte of memory traffic", [ridge / 2, ridge * 2, *(each.x for each in layers + whole)]
    )
    corner = Mark(x.ticks[0], x.ticks[0] * config.beat_bytes)
    roof = [corner, Mark(ridge, config.macs), Mark(x.ticks[-1], config.macs)]
    return Chart(
        "Roofline",
        x,
        Axis.around("MACs a cycle", (each.y for each in roof + layers + whole)),
        [
            Series(f"{config.beat_bytes} bytes and {config.macs:,} MACs a cycle", "bound", roof),
            Series("convolutions, larger for more cycles", "main", layers, joined=False),
            Series("the whole network", "second", whole, joined=False),
        ],
    )
