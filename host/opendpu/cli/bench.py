"""`opendpu bench`: times networks on the RTL, beside their roofline and other accelerators."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InvalidError
from ..files import write_atomically
from .compile import _input_shapes
from .target import add_target_options, target_config

if TYPE_CHECKING:
    from ..bench.suites import Case
    from ..program import Program

# A shorter run is over before a notice could be read.
NOTICE_CYCLES = 200_000
SWEEP_PAGE = "sweep.html"


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("bench", help="time networks on the RTL", description=__doc__)
    parser.add_argument(
        "names",
        metavar="NAME|FILE",
        nargs="*",
        help="a suite (ethos-u, dpu, wide, gemm), one of their networks, a model file or a .dpu "
        "(default: ethos-u on m256, then dpu on m2048)",
    )
    add_target_options(parser)
    parser.add_argument(
        "--input-shape", metavar="[NAME=]1,3,224,224", action="append", help="fix or change an input's shape"
    )
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--layers", action="store_true", help="split each layer's cycles by cause")
    modes.add_argument("--estimate", action="store_true", help="run nothing, and use the estimate")
    modes.add_argument(
        "--sweep", action="store_true", help="plot one model's estimate over array, buffer and bandwidth"
    )
    parser.add_argument("-o", "--output", metavar="PAGE.html", help=f"for --sweep (default: {SWEEP_PAGE})")
    parser.add_argument("--json", action="store_true", help="print the results as one JSON object")
    parser.set_defaults(handler=handle)


def handle(arguments: argparse.Namespace) -> None:
    from ..bench.suites import select

    if arguments.board is not None:
        raise InvalidError(
            "the simulator's memory is not a board's; `opendpu compile --board` estimates its frame rate"
        )
    config = None if arguments.preset is None and arguments.config is None else target_config(arguments)
    cases = select(arguments.names, config, _input_shapes(arguments.input_shape or []))
    if arguments.sweep:
        if len(cases) != 1:
            raise InvalidError("--sweep takes one model, program or network, as in: bench --sweep net.onnx")
        _sweep(cases[0], arguments)
    elif arguments.output is not None:
        raise InvalidError("-o names the page of --sweep; to keep results, redirect the output of --json")
    else:
        _measure(cases, arguments)


def announce(program: Program, name: str) -> None:
    if program.estimated_cycles > NOTICE_CYCLES:
        print(f"simulating about {program.estimated_cycles:,} cycles of {name}", file=sys.stderr)


def check_page(page: str | Path, *sources: str | None) -> None:
    """Before the long work that the page is to hold."""
    if Path(page).is_dir() or not Path(page).parent.is_dir():
        raise InvalidError(f"cannot write {page}; give -o a file's name, in a folder that exists")
    for source in filter(None, sources):
        if Path(page).exists() and Path(source).exists() and Path(page).samefile(source):
            raise InvalidError(f"the page would overwrite {source}; choose another -o")


def _sweep(case: Case, arguments: argparse.Namespace) -> None:
    from ..bench import text
    from ..bench.sweep import sweep
    from ..report.sweep_page import sweep_page

    output = arguments.output or SWEEP_PAGE
    check_page(output, case.name)
    program = case.program()
    points = sweep(program.pipeline, program.config)
    write_atomically(output, sweep_page(Path(case.name).name, points))
    if arguments.json:
        print(json.dumps({"name": case.name, "points": [dataclasses.asdict(point) for point in points]}))
    else:
        print(f"{text.sweep_table(points)}\n\nThese are estimates. Their plots are in {output}.")


def _measure(cases: list[Case], arguments: argparse.Namespace) -> None:
    from ..bench import measure, text

    # Beside JSON, the rows serve as progress.
    rows = sys.stderr if arguments.json else sys.stdout
    results: list[measure.Result] = []
    width = max(len("network"), *(len(case.name) for case in cases))
    for number, case in enumerate(cases, 1):
        program = case.program()
        profiles = []
        if not arguments.estimate:
            announce(program, f"{case.name} ({number} of {len(cases)})")
            profiles = measure.run_on_noise(program)
        results.append(measure.summarize(case.name, program, profiles, case.peer(program.config)))
        if number == 1 or arguments.layers:
            print(text.heading(width), file=rows)
        print(text.row(results[-1], width), file=rows, flush=True)
        if arguments.layers and not arguments.json:
            print(f"\n{text.layer_table(results[-1].layers)}\n", flush=True)
    if not arguments.json:
        print(f"\n{text.summary(results)}")
        return
    listed = [dataclasses.asdict(result) for result in results]
    for result in [] if arguments.layers else listed:
        del result["layers"]
    means = [dataclasses.asdict(mean) for mean in measure.geometric_means(results)]
    print(json.dumps({"results": listed, "geometric_means": means, "notes": text.notes(results)}))
