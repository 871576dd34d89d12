"""What the tools know about a board. Reading it needs none of the board packages."""

import pkgutil
import re
import runpy
from dataclasses import dataclass
from pathlib import Path

from opendpu_hdl.config import Config, ConfigError

from . import catalog, protocol

NAMES = tuple(module.name.replace("_", "-") for module in pkgutil.iter_modules(catalog.__path__))
# The SDRAM runs at the system's clock, with a CAS latency of 2.
CLOCK_RANGE_MHZ = (25, 100)
# The receiver finds the middle of a bit to within a cycle.
FEWEST_CYCLES_PER_BIT = 6


@dataclass(frozen=True)
class Board:
    """An ECP5 board with a 16-bit SDR SDRAM and a UART.

    `platform` names an Amaranth platform as `module:class`, and `sdram` a class of `litedram.modules`.
    `loader` has openFPGALoader's arguments for the board. Each of `held_high` is a resource of the
    platform, with its subsignal after a dot, that the design drives high. `seed` is the placer's.
    """

    name: str
    platform: str
    config: Config
    clock_mhz: float
    baud: int
    sdram: str
    memory_bytes: int
    loader: tuple[str, ...]
    held_high: tuple[str, ...] = ()
    seed: int = 1

    def __post_init__(self) -> None:
        slowest, fastest = CLOCK_RANGE_MHZ
        if not slowest <= self.clock_mhz <= fastest:
            raise ConfigError(f"the clock is {self.clock_mhz} MHz; it must be from {slowest} to {fastest}")
        if not 9600 <= self.baud <= (most := self.clock_hz // FEWEST_CYCLES_PER_BIT):
            raise ConfigError(f"the baud rate is {self.baud:,}; it must be from 9,600 to {most:,}")
        if self.config.axi_width_factor != 1:
            raise ConfigError(
                f"axi_width_factor is {self.config.axi_width_factor}; a board's one SDRAM chip takes 1"
            )
        if not re.fullmatch(rf"[a-z0-9-]{{1,{protocol.NAME_BYTES}}}", self.name):
            raise ConfigError(
                f"the name is {self.name!r}; it must be up to {protocol.NAME_BYTES} of a-z, 0-9 and -"
            )

    @property
    def clock_hz(self) -> int:
        return round(self.clock_mhz * 1e6)

    def bitstream(self, directory: Path) -> Path:
        return directory / f"{self.name}.bit"

    @property
    def identity(self) -> protocol.Identity:
        return protocol.Identity(self.name, self.memory_bytes, self.clock_hz, self.baud)


def find(name: str) -> Board:
    """A board of the catalog, or the `BOARD` of a Python file."""
    if name.lower().endswith(".py"):
        if not Path(name).is_file():
            raise ConfigError(f"there is no board file {name}")
        if not isinstance(board := runpy.run_path(name).get("BOARD"), Board):
            raise ConfigError(f"{name} must set BOARD to an opendpu_boards.board.Board")
        return board
    if (plain := name.strip().lower().replace("_", "-")) not in NAMES:
        raise ConfigError(f"unknown board {name!r}; the boards are {', '.join(NAMES)}, or a .py file")
    return pkgutil.resolve_name(f"{catalog.__name__}.{plain.replace('-', '_')}:BOARD")
