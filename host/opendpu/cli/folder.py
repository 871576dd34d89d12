"""The output of commands that write several files."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from .. import files


def add_folder_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="DIR", type=Path, required=True, help="folder to write to")


def write_folder(folder: Path, texts: Mapping[str, str]) -> None:
    """Writes each file under its name, and prints where it is."""
    files.write_folder(folder, texts)
    print(*(folder / name for name in texts), sep="\n")
