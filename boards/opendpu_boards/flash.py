"""Loads a bitstream with openFPGALoader."""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

from .board import Board
from .errors import FlowError

LOADER = "openFPGALoader"


def flash(board: Board, bitstream: Path, *, persistent: bool = False) -> None:
    """Into the FPGA's SRAM, which lasts until power goes, or with `persistent` into the board's flash."""
    if not bitstream.is_file():
        raise FlowError(
            f"there is no bitstream {bitstream}; make it with `opendpu build --board {board.name}`"
        )
    if not (loader := shutil.which(LOADER)):
        raise FlowError(
            f"{LOADER} is not on PATH. Install it, as with `apt install openfpgaloader` or "
            "`brew install openfpgaloader`"
        )
    command = [loader, *board.loader, "--write-flash" if persistent else "--write-sram", bitstream.resolve()]
    if _run_to_its_end(command):
        raise FlowError(
            f"{LOADER} failed, as it says above. Check that the {board.name} is plugged in by its "
            "programming port and that no program has its serial port open. On Linux, install the udev rules"
            f" of {LOADER}. If it does not know the board, get a later release"
        )


def _run_to_its_end(command: list[str | Path]) -> int:
    """Half a bitstream leaves a board that does not start, so only a second Ctrl-C stops the loader."""
    loader = subprocess.Popen(command, stdout=sys.__stderr__, start_new_session=True)
    try:
        return loader.wait()
    except KeyboardInterrupt:
        with contextlib.suppress(OSError):  # the terminal may be gone
            print(f"Waiting for {LOADER} to finish; Ctrl-C again stops it", file=sys.stderr)
        loader.wait()
        raise
    finally:
        loader.kill()
