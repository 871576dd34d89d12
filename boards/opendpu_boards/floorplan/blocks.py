"""The hard blocks of a netlist, and their sites on a chip."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple


class Ram(NamedTuple):
    """One block of a memory. Yosys numbers the parts of a wide memory from its low bits up."""

    cell: str
    bank: int
    lane: int
    part: int


def multiplier_sites(groups: Iterable[int]) -> list[str]:
    """One row's sites from the left, with `{}` for the row. They come in fours, from the columns `groups`."""
    return [f"X{x + n}/Y{{}}/MULT18_{n}" for x in groups for n in (0, 1, 4, 5)]


def ram_sites(groups: Iterable[int]) -> list[str]:
    return [f"X{x + 2 * n}/Y{{}}/EBR{n}" for x in groups for n in range(4)]


def rams(module: dict[str, Any]) -> Iterator[Ram]:
    for name, cell in module["cells"].items():
        if cell["type"] == "DP16KD":
            found = re.search(r"lane(\d+)(?:\.bank(\d+))?", name)
            lane, bank = (int(number or 0) for number in found.groups()) if found else (0, 0)
            yield Ram(name, bank, lane, int(name.rpartition(".")[2]))


def multipliers(module: dict[str, Any], feeder: str) -> Iterator[tuple[str, re.Match[str] | None]]:
    """Multipliers lose their names in synthesis, so each comes with the match of a register that feeds it."""
    fed = {
        net["bits"][0]: found
        for name, net in module["netnames"].items()
        if (found := re.search(feeder, name))
    }
    for name, cell in module["cells"].items():
        if cell["type"] == "MULT18X18D":
            operands = (cell["connections"][port][0] for port in ("A0", "B0"))
            yield name, next((fed[bit] for bit in operands if bit in fed), None)
