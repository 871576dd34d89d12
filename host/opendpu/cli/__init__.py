"""The `opendpu` command.

Each command is a module whose `add_parser(subparsers)` adds its parser, with
`set_defaults(handler=...)` naming a function of the parsed arguments. A handler imports what it needs
itself, so that `--help` stays fast, and reports a user's mistake by raising `OpenDpuError`.
"""

import argparse
import contextlib
import importlib
import io
import signal
import sys
import threading
from collections.abc import Iterator, Sequence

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
# As in a shell, the signal's number is added to this.
EXIT_SIGNAL = 128
OUT_OF_MEMORY = "out of memory; use a smaller model or input, or check that the file is not damaged"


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
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names from a model may be in any script
    try:
        with _stopping_like_ctrl_c():
            arguments = make_parser().parse_args(argv)
            arguments.handler(arguments)
    except (OpenDpuError, ConfigError, FlowError, OSError) as error:
        print(f"opendpu: error: {_describe(error)}", file=sys.stderr)
        return EXIT_ERROR
    except MemoryError:
        print(f"opendpu: error: {OUT_OF_MEMORY}", file=sys.stderr)
        return EXIT_ERROR
    except KeyboardInterrupt as stop:
        print("opendpu: interrupted", file=sys.stderr)
        return EXIT_SIGNAL + (stop.args[0] if stop.args else signal.SIGINT)
    return 0


@contextlib.contextmanager
def _stopping_like_ctrl_c() -> Iterator[None]:
    """So that `kill`, or a terminal that closes, also stops the device's job. `nohup` is respected."""

    def stop(number: int, frame: object) -> None:
        raise KeyboardInterrupt(number)

    numbers = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    with contextlib.ExitStack() as stack:
        for number in numbers if threading.current_thread() is threading.main_thread() else []:
            if signal.getsignal(number) is signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.signal(number, stop))
        yield


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)
