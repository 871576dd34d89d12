"""From a board to its bitstream."""

import pkgutil
from collections.abc import Callable
from pathlib import Path

from . import ecp5, floorplan
from .board import Board
from .errors import FlowError
from .guard import staged
from .soc import system
from .soc.chip import Chip

TOP = "top"


def build(board: Board, directory: Path, tell: Callable[[str], None] = lambda step: None) -> ecp5.Report:
    """Writes `board.bitstream(directory)`, but only if the design meets its clock."""
    platform = pkgutil.resolve_name(board.platform)()
    part = ecp5.part_options(platform.device, platform.package, platform.speed)
    files = platform.prepare(Chip(board), TOP).files
    tell(f"Synthesizing; the logs are in {directory}")
    sources = {**system.sources(board), f"{TOP}.il": files[f"{TOP}.il"]}
    strategy = ecp5.COMPACT if platform.device.endswith("25F") else ecp5.FAST
    netlist = ecp5.synthesize(directory, sources, TOP, strategy)
    floorplan.apply(netlist["modules"][TOP], board.config, platform.device)

    tell("Placing and routing")
    (directory / "pins.lpf").write_text(files[f"{TOP}.lpf"], "utf-8")
    options = [*part, "--lpf", "pins.lpf", "--textcfg", "routed.config"]
    report = ecp5.place_and_route(
        directory, netlist, options, strategy, clock_mhz=board.clock_mhz, seed=board.seed
    )
    if report.fmax_mhz < board.clock_mhz:
        raise FlowError(
            f"timing is not met, so no bitstream was written. "
            f"Try another --seed, or a lower --clock-mhz\n{report}"
        )
    with staged({directory / "packed.partial": board.bitstream(directory)}):
        ecp5.run_tool(directory, "ecppack", "--compress", "routed.config", "packed.partial")
    return report
