"""The C header of one build of the IP."""

from collections.abc import Mapping
from typing import Any

from . import registers
from .config import Config
from .registers import Control, Status


def generate(config: Config) -> str:
    kinds: dict[str, Any] = {"CONTROL": Control, "STATUS": Status, **registers.values(config)}
    sections = [
        "/* OpenDPU registers. Written by `opendpu generate`; do not edit. */",
        "#ifndef OPENDPU_H\n#define OPENDPU_H",
        "/* Byte offsets of the 32-bit registers. A 64-bit one has its low word first. */",
        *map(_offsets, registers.present(config).values()),
        _defines(
            "Core n has all these registers to itself, n times this many bytes further on.",
            {"CORE_STRIDE": registers.CORE_STRIDE},
        ),
        *(
            _defines(f"Values in {name}.", {f"{name}_{member.name}": member for member in kind})
            for name, kind in kinds.items()
        ),
        _defines("What the fixed registers read in this build.", registers.constants(config)),
        _defines(
            "Number of base registers, and the granule of the address window.",
            {"BASES": registers.BASES, "PAGE_BYTES": registers.PAGE_BYTES},
        ),
        "#endif",
    ]
    return "\n\n".join(sections) + "\n"


def _offsets(register: registers.Register) -> str:
    suffixes = [""] if register.words == 1 else ["_LO", "_HI"]
    offsets = {f"REG_{register.name}{suffix}": register.offset + 4 * n for n, suffix in enumerate(suffixes)}
    return _defines(f"({register.access}) {register.description}", offsets)


def _defines(comment: str, values: Mapping[str, int]) -> str:
    lines = (f"#define OPENDPU_{name} {value:#x}u" for name, value in values.items())
    return "\n".join([f"/* {comment} */", *lines])
