"""`opendpu emulate`: runs a board's whole design in Verilator, behind a pseudo-terminal, until Ctrl-C."""

import argparse
import contextlib
import signal

from .. import extras
from .target import add_board_option, target_board


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "emulate", help="simulate a board behind a serial port", description=__doc__
    )
    add_board_option(parser)
    parser.add_argument("--baud", metavar="N", type=int, help="a higher rate shortens the simulation")
    parser.set_defaults(handler=_emulate)


def _emulate(arguments: argparse.Namespace) -> None:
    board = target_board(arguments)
    with extras.needed("boards"):
        from ..devices.board_sim import SimulatedBoard

    with SimulatedBoard(board) as simulated, contextlib.suppress(KeyboardInterrupt):
        print(f"serial:{simulated.port}", flush=True)
        signal.pause()
