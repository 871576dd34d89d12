"""The Markdown register page of one build of the IP."""

from collections.abc import Iterable

from . import registers
from .config import Config

_ACCESS = {"r": "read", "w": "write", "rw": "read, write"}


def generate(config: Config) -> str:
    fixed = registers.constants(config) | registers.RESET_VALUES
    register_rows = (
        (
            f"{register.offset:#05x}",
            register.name,
            register.words,
            registers.bits(config, register.name),
            _ACCESS[register.access],
            _value(fixed.get(register.name)),
            register.description,
        )
        for register in registers.present(config).values()
    )
    sections = [
        "# OpenDPU registers",
        f"The AXI4-Lite slave has {registers.ADDRESS_BITS} address bits and 32-bit words. "
        "A register of two words has its low word first, and bits that it lacks read as zero. "
        "Values are those of this build, or those after a reset.",
        *([_cores(config)] if config.cores > 1 else []),
        _table(("Offset", "Name", "Words", "Bits", "Access", "Value", "Meaning"), register_rows),
    ]
    for flags in (registers.Control, registers.Status):
        bits = ((flag.bit_length() - 1, flag.name) for flag in flags)
        sections += [f"## {flags.__name__.upper()}", _table(("Bit", "Name"), bits)]
    for name, kind in registers.values(config).items():
        sections += [f"## {name}", _table(("Value", "Name"), ((each.value, each.name) for each in kind))]
    return "\n\n".join(sections) + "\n"


def _cores(config: Config) -> str:
    starts = ", ".join(f"{core * registers.CORE_STRIDE:#05x}" for core in range(config.cores))
    return f"Each core has all these registers to itself. The cores' offsets count from {starts}."


def _value(value: int | None) -> str:
    return "" if value is None else f"{value:#x}" if value == registers.IDENTITY else str(value)


def _table(headings: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> str:
    return "\n".join(
        f"| {' | '.join(map(str, row))} |" for row in [headings, ("---",) * len(headings), *rows]
    )
