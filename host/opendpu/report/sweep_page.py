"""The page of `opendpu bench --sweep`."""

from collections.abc import Sequence

from ..bench.sweep import Point
from .chart import Axis, Chart, Mark, Series
from .html import render

# For each chart: its title, its axis, and the field of a point that the axis shows.
CHARTS = {
    "array": ("Array size", "MACs a cycle", "macs"),
    "buffer": ("Buffer size", "KiB of activation memory", "buffer_kib"),
    "bandwidth": ("Bandwidth", "bytes a cycle", "bytes_per_cycle"),
}


def sweep_page(name: str, points: Sequence[Point]) -> bytes:
    # One scale for all three shows which of them matters.
    cycles = Axis.around(
        "cycles", (n for each in points for n in (each.estimated_cycles, each.roofline_cycles))
    )
    charts = [_chart(varied, points, cycles) for varied in CHARTS]
    base = next(point for point in points if point.is_base)
    return render("sweep.html", name=name, points=points, base=base, charts=charts)


def _chart(varied: str, points: Sequence[Point], cycles: Axis) -> Chart:
    title, label, field = CHARTS[varied]

    def mark(point: Point) -> Mark:
        text = f"{getattr(point, field):g} {label}: about {point.estimated_cycles:,} cycles"
        return Mark(getattr(point, field), point.estimated_cycles, text, radius=6 if point.is_base else 3.5)

    own = [point for point in points if point.varied == varied]
    series = [
        Series(
            "its roofline", "bound", [Mark(getattr(point, field), point.roofline_cycles) for point in own]
        ),
        Series("estimate", "main", [*map(mark, own)]),
    ]
    if scaled := [point for point in points if point.varied == f"{varied} with its defaults"]:
        series.insert(0, Series("with each size's default buffer and bus", "second", [*map(mark, scaled)]))
    return Chart(
        title, Axis(label, sorted({getattr(point, field) for point in own + scaled})), cycles, series
    )
