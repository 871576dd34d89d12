"""The `opendpu` command.

Each command is a module whose `add_parser(subparsers)` adds its parser, with
`set_defaults(handler=...)` naming a function of the parsed arguments. A handler imports what it needs
itself, so that `--help` stays fast, and reports a user's mistake by raising `OpenDpuError`.
"""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence

from opendpu_boards.errors import FlowError
from opendpu_hdl.config import ConfigError

from .. import __version__
from ..errors import OpenDpuError

COMMANDS = (
    "compile",
    "run",
    "detect",
    "compare",
    "bench",
    "report",
    "export",
    "generate",
    "build",
    "flash",
    "emulate",
    "devices",
    "tools",
)
EXIT_ERROR = 2
EXIT_INTERRUPTED = 130


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="opendpu", description="An open neural-network accelerator for FPGAs."
    )
    parser.add_argument("--version", action="version", version=f"opendpu {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        importlib.import_module(f".{command}", __name__).add_parser(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = make_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names from a model may be in any script
    try:
        arguments.handler(arguments)
    except (OpenDpuError, ConfigError, FlowError, OSError) as error:
        print(f"opendpu: error: {_describe(error)}", file=sys.stderr)
        return EXIT_ERROR
    except KeyboardInterrupt:
        print("opendpu: interrupted", file=sys.stderr)
        return EXIT_INTERRUPTED
    return 0


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)
