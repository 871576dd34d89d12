"""`opendpu flash`: loads a board's bitstream with openFPGALoader."""

import argparse
from pathlib import Path

from ..errors import DeviceError
from .build import BUILDS
from .target import add_board_option, target_board


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("flash", help="load a bitstream into a board", description=__doc__)
    add_board_option(parser)
    parser.add_argument(
        "bitstream",
        metavar="BITSTREAM",
        nargs="?",
        type=Path,
        help=f"a .bit file, or the folder of a build (default: {BUILDS / 'B'})",
    )
    parser.add_argument(
        "--persistent", action="store_true", help="write the board's flash, so that it outlasts the power"
    )
    parser.set_defaults(handler=_flash)


def _flash(arguments: argparse.Namespace) -> None:
    from opendpu_boards.flash import flash

    board = target_board(arguments)
    given = arguments.bitstream
    bitstream = given if given and not given.is_dir() else board.bitstream(given or BUILDS / board.name)
    _check_unused()
    flash(board, bitstream, persistent=arguments.persistent)
    print(f"loaded {bitstream}; check the board with `opendpu devices --self-test`")


def _check_unused() -> None:
    """The loader passes a port's lock by, through USB, and takes whichever board it finds first.

    The port is not held meanwhile: it would come back under another name.
    """
    from ..device_list import list_devices
    from ..devices.serial import in_use

    for each in list_devices("serial:", hardware=True):
        if in_use(port := each.name.removeprefix("serial:")):
            raise DeviceError(f"another program is using the board on {port}; end it first")
