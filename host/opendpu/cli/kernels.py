"""The options for operators with C kernels."""

import argparse
import contextlib
import runpy
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InvalidError

if TYPE_CHECKING:
    from ..kernels.operators import OperatorKernel, Reference


def add_reference_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--reference",
        metavar="OP=FILE.py",
        action="append",
        help="for a custom operator with a C kernel: runs the file, whose function OP computes it in NumPy",
    )


def registered(arguments: argparse.Namespace) -> dict[str, OperatorKernel]:
    from ..kernels.operators import OperatorKernel

    sources, functions = _by_operator(arguments, "kernel"), references(arguments)
    for operator in sorted(functions.keys() - sources.keys()):
        raise InvalidError(f"{operator} has a reference and no kernel; add --kernel {operator}=FILE.c")
    return {operator: OperatorKernel(path, functions.get(operator)) for operator, path in sources.items()}


def references(arguments: argparse.Namespace) -> dict[str, Reference]:
    from ..kernels.operators import c_name

    functions = {}
    for operator, path in _by_operator(arguments, "reference").items():
        try:
            function = runpy.run_path(str(path)).get(c_name(operator))
        except Exception as error:
            raise InvalidError(f"{path} failed with {type(error).__name__}: {error}") from error
        if not callable(function):
            raise InvalidError(f"{path} defines no function {c_name(operator)}")
        functions[operator] = function
    return functions


def files(arguments: argparse.Namespace) -> list[Path]:
    return [path for option in ("kernel", "reference") for path in _by_operator(arguments, option).values()]


def printing(arguments: argparse.Namespace) -> contextlib.AbstractContextManager[object]:
    """Keeps what kernels print out of the JSON."""
    return contextlib.redirect_stdout(sys.stderr if arguments.json else sys.stdout)


def _by_operator(arguments: argparse.Namespace, option: str) -> dict[str, Path]:
    paths = {}
    for text in getattr(arguments, option) or ():
        operator, _, path = text.partition("=")
        if not operator or not path or operator in paths:
            raise InvalidError(f"give --{option} once for each operator, as OP=FILE, not {text!r}")
        paths[operator] = Path(path).expanduser()
    return paths
