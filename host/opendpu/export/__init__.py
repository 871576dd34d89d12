"""A program as C sources, for the runtime in firmware/runtime/."""

import re
from pathlib import Path

from opendpu_hdl import header

from ..errors import InvalidError
from ..program import Program
from .sources import program_header, program_source
from .transfers import plan

# A wheel has its own copy, which pyproject.toml puts there.
_PACKAGED = Path(__file__).with_name("runtime")
RUNTIME = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3] / "firmware" / "runtime"


def c_files(program: Program, name: str) -> dict[str, str]:
    """All that an application needs, by file name. `name` starts the program's own files and symbols."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or name.lower() == "opendpu":
        raise InvalidError(
            f"the name is {name!r}; it must be an ASCII letter, then letters, digits or underscores, "
            "and not opendpu"
        )
    transfers = plan(program.pipeline)
    return {
        f"{name}_program.h": program_header(program, name),
        f"{name}_program.c": program_source(program, name, transfers),
        "opendpu.h": header.generate(program.config),
        **{file.name: file.read_text(encoding="utf-8") for file in sorted(RUNTIME.glob("*.[ch]"))},
    }
