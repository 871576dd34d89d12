"""`opendpu bench`: times networks on the RTL, beside their roofline and other accelerators."""

import argparse
import dataclasses
import json
import sys
from typing import TYPE_CHECKING

from ..errors import InvalidError
from .compile import _input_shapes
from .target import add_target_options, target_config

if TYPE_CHECKING:
    from ..bench.suites import Case

# A shorter run is over before a notice could be read.
NOTICE_CYCLES = 200_000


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
    parser.add_argument("--json", action="store_true", help="print the results as one JSON object")
    parser.set_defaults(handler=handle)


def handle(arguments: argparse.Namespace) -> None:
    from ..bench.suites import select

    if arguments.board is not None:
        raise InvalidError(
            "the simulator's memory is not a board's; `opendpu compile --board` estimates its frame rate"
        )
    config = None if arguments.preset is None and arguments.config is None else target_config(arguments)
    _measure(select(arguments.names, config, _input_shapes(arguments.input_shape or [])), arguments)


def _measure(cases: list["Case"], arguments: argparse.Namespace) -> None:
    from ..bench import measure, text

    # Beside JSON, the rows serve as progress.
    rows = sys.stderr if arguments.json else sys.stdout
    results: list[measure.Result] = []
    width = max(len("network"), *(len(case.name) for case in cases))
    for number, case in enumerate(cases, 1):
        program = case.program()
        if program.estimated_cycles > NOTICE_CYCLES and not arguments.estimate:
            notice = f"simulating about {program.estimated_cycles:,} cycles of {case.name}"
            print(f"[{number}/{len(cases)}] {notice}", file=sys.stderr)
        profiles = [] if arguments.estimate else measure.run_on_noise(program)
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
