"""The options that choose a configuration or a board."""

import argparse
import dataclasses
import json
import re

from opendpu_boards import board
from opendpu_hdl.config import DEFAULT_OPTIONS, DEFAULT_PRESET, PRESETS, Config, VerilogOptions, load_file

from ..errors import InvalidError

_BOARD_HELP = f"{', '.join(board.NAMES)}, or a .py file"
_SETTING = r"\s*(\w+)\s*=\s*(0|[1-9][0-9]{0,17}|true|false)\s*"
_BOARD_SETTINGS = ("clock_mhz", "baud", "seed")


def add_target_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("target").add_mutually_exclusive_group()
    group.add_argument(
        "--preset", choices=PRESETS, help=f"a shipped configuration (default: {DEFAULT_PRESET})"
    )
    group.add_argument(
        "--config", metavar="F.toml", help="a configuration file, or its settings as in macs=64,cores=2"
    )
    group.add_argument("--board", metavar="B", help=_BOARD_HELP)


def target_config(arguments: argparse.Namespace) -> Config:
    if arguments.config is not None:
        return read_config(arguments.config)[0]
    if arguments.board is not None:
        return target_board(arguments).config
    return Config.preset(arguments.preset or DEFAULT_PRESET)


def is_settings(text: str) -> bool:
    """Whether the value of --config is no path."""
    return bool(re.fullmatch(r"\s*\w+\s*=[^./]*", text))


def read_config(text: str) -> tuple[Config, VerilogOptions]:
    """From a file, or from settings with commas between them."""
    if not is_settings(text):
        return load_file(text)
    settings = {}
    for part in text.split(","):
        if not (found := re.fullmatch(_SETTING, part)):
            raise InvalidError(
                f"--config has {part!r}; it takes NAME=NUMBER, NAME=true or NAME=false, or else a file"
            )
        settings[found[1]] = json.loads(found[2])
    return Config.from_settings(settings), DEFAULT_OPTIONS


def add_device_option(parser: argparse.ArgumentParser, *, several: bool = False) -> None:
    kinds = "sim (the default), model, serial:PORT or linux:/dev/uioN"
    if several:
        parser.add_argument("--device", metavar="D", action="append", help=f"{kinds}; repeat it for several")
    else:
        parser.add_argument("--device", metavar="D", default="sim", help=kinds)


def add_board_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--board", metavar="B", required=True, help=_BOARD_HELP)


def target_board(arguments: argparse.Namespace) -> board.Board:
    """The board, with those of its settings that the command line changes."""
    changes = {
        name: value for name in _BOARD_SETTINGS if (value := getattr(arguments, name, None)) is not None
    }
    return dataclasses.replace(board.find(arguments.board), **changes)
