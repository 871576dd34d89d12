"""Results as text. Columns have fixed widths, so that each row can be printed as soon as it is measured."""

from collections.abc import Sequence

from .accounting import CAUSES, Layer
from .measure import Result, geometric_means
from .peers import CLOCK_NOTE, ORIGINS
from .sweep import Point

_RESULT = "{:<{width}}  {:<9}{:>11}{:>13}{:>13}{:>7}{:>11}{:>15}{:>13} {:<9}{:>6}{:>7}  {}"
_POINT = "{:<24}{:>6}{:>13}{:>13}{:>15}{:>12}{:>15} {}"
_LAYER = "  {:>4} {:<12}{:<14}" + "{:>12}" * 8 + "  {}"


def heading(width: int) -> str:
    titles = ("network", "config", "MACs", "cycles", "estimate", "error", "efficiency", "DRAM bytes")
    return _RESULT.format(*titles, "roofline", "bound by", "of it", "ratio", "peer", width=width)


def row(result: Result, width: int) -> str:
    peer, cycles = "", result.cycles
    if result.peer:
        figure = f"{result.peer.cycles:,}" if result.peer.cycles else f"{result.peer.efficiency:.0%}"
        peer = f"{result.peer.name} {figure} ({result.peer.origin})"
    cells = (
        result.name,
        result.config,
        f"{result.macs / 1e6:,.{2 if result.macs < 1e8 else 0}f} M",
        f"{cycles:,}" if cycles else "-",
        f"{result.estimated_cycles:,}",
        f"{result.estimated_cycles / cycles - 1:+.1%}" if cycles else "-",
        f"{result.efficiency:.1%}",
        f"{result.dram_bytes:,}" if cycles else "-",
        f"{result.roofline_cycles:,}",
        result.roofline_limit,
        f"{result.of_roofline:.0%}",
        f"{result.ratio:.2f}" if result.ratio else "-",
        peer,
    )
    return _RESULT.format(*cells, width=width).rstrip()


def layer_table(layers: Sequence[Layer]) -> str:
    figures = [(each.cycles, *each.causes.values(), each.overlapped, each.dram_bytes) for each in layers]
    totals = [sum(column) for column in zip(*figures, strict=True)]
    rows: list[tuple[str, ...]] = [
        ("", "operator", "result", "cycles", *CAUSES, "overlapped", "DRAM bytes", "layer")
    ]
    for number, (layer, values) in enumerate(zip(layers, figures, strict=True)):
        shape = "x".join(map(str, layer.shape))
        # A name could otherwise break the line, or steer the terminal.
        name = layer.name if layer.name.isprintable() else repr(layer.name)
        rows.append((str(number), layer.operator, shape, *(f"{value:,}" for value in values), name))
    rows.append(("", "all", "", *(f"{total:,}" for total in totals), ""))
    rows.append(("", "", "", *(f"{total / totals[0]:.1%}" for total in totals[:-1]), "", ""))
    return "\n".join(_LAYER.format(*cells).rstrip() for cells in rows)


def sweep_table(points: Sequence[Point]) -> str:
    titles = (
        "varied",
        "MACs",
        "buffer, KiB",
        "bytes/cycle",
        "estimate",
        "efficiency",
        "roofline",
        "bound by",
    )
    rows = [
        (
            point.varied,
            f"{point.macs:,}",
            f"{point.buffer_kib:,}",
            f"{point.bytes_per_cycle:g}",
            f"{point.estimated_cycles:,}",
            f"{point.efficiency:.1%}",
            f"{point.roofline_cycles:,}",
            point.roofline_limit,
        )
        for point in points
    ]
    return "\n".join(_POINT.format(*cells) for cells in [titles, *rows])


def summary(results: Sequence[Result]) -> str:
    lines = [
        f"{mean.config}: {mean.ratio:.2f} times the peer, as the geometric mean of {mean.networks} networks"
        for mean in geometric_means(results)
        if mean.networks > 1
    ]
    return "\n".join([*lines, *notes(results)])


def notes(results: Sequence[Result]) -> list[str]:
    lines = [
        "Cycles are the RTL's, in Verilator, and every output equals the golden model's."
        if results[0].cycles
        else "Nothing was run: efficiency, share of the roofline and ratio follow from the estimate."
    ]
    lines += [
        f"{config}: the peak is the array's {macs:,} MACs a cycle, without the {lanes} vector lanes."
        for config, macs, lanes in dict.fromkeys(
            (each.config, each.peak_macs_per_cycle, each.vector_lanes) for each in results
        )
    ]
    lines += [
        f"{each.name}: the CPU's part is not counted ({', '.join(each.cpu_ops)})."
        for each in results
        if each.cpu_ops
    ]
    origins = dict.fromkeys(each.peer.origin for each in results if each.peer)
    return [*lines, *(f"({origin}): {ORIGINS[origin]}." for origin in origins), *[CLOCK_NOTE] * bool(origins)]
