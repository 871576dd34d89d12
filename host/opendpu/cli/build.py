"""`opendpu build`: makes a board's bitstream, and fails if it misses its clock."""

import argparse
import json
import sys
from pathlib import Path

from .. import extras
from .target import add_board_option, target_board

BUILDS = Path("build")


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("build", help="make a board's bitstream", description=__doc__)
    add_board_option(parser)
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, help=f"(default: {BUILDS / 'B'})")
    parser.add_argument("--clock-mhz", metavar="F", type=float, help="another clock than the board's usual")
    parser.add_argument("--baud", metavar="N", type=int, help="another rate for the link")
    parser.add_argument("--seed", metavar="N", type=int, help="another start for the placer")
    parser.add_argument("--json", action="store_true", help="print the summary as one JSON object")
    parser.set_defaults(handler=_build)


def _build(arguments: argparse.Namespace) -> None:
    board = target_board(arguments)
    directory = arguments.output or BUILDS / board.name
    with extras.needed("boards"):
        from opendpu_boards.build import build

        report = build(board, directory, lambda step: print(step, file=sys.stderr))
    if not arguments.json:
        print(f"wrote {board.bitstream(directory)}\n{report}")
        return
    summary = {
        "bitstream": str(board.bitstream(directory)),
        "clock_mhz": report.clock_mhz,
        "fmax_mhz": round(report.fmax_mhz, 2),
    }
    print(json.dumps(summary | {name: used for name, (used, _) in report.resources.items()}))
