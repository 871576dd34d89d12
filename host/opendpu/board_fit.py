"""A program on a board: whether it fits, and how fast it would be."""

from typing import NamedTuple

from opendpu_boards import protocol
from opendpu_boards.board import Board
from opendpu_hdl.config import Config

from .errors import InvalidError
from .memory_timing import with_sdram
from .program import Program

# What starting a job and reading its counters puts on the line.
JOB_BYTES = 500


class Rates(NamedTuple):
    """Estimates. Neither counts the host's own time, nor its USB latency."""

    fps: float
    fps_with_link: float
    upload_seconds: float


def scheduling_config(board: Board) -> Config:
    return with_sdram(board.config)


def check_fits(program: Program, board: Board) -> None:
    if program.memory_bytes > board.memory_bytes:
        raise InvalidError(
            f"the program needs {program.memory_bytes:,} bytes of memory, and the {board.name} has "
            f"{board.memory_bytes:,}; use a smaller model or a smaller --input-shape"
        )


def rates(program: Program, board: Board, cycles: int) -> Rates:
    """For frames that take `cycles` on the device, which must not be 0."""
    jobs = program.executables
    written = sum(binding.tensor.nbytes for job in jobs for binding in job.inputs.values())
    read = sum(binding.tensor.nbytes for job in jobs for binding in job.outputs.values())
    link_seconds = protocol.transfer_seconds(board.baud, written + JOB_BYTES * len(jobs), read)
    seconds = cycles / board.clock_hz
    upload_seconds = protocol.transfer_seconds(board.baud, sum(len(job.image) for job in jobs), 0)
    return Rates(1 / seconds, 1 / (seconds + link_seconds), upload_seconds)
