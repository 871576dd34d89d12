"""Reads a kernel's ELF file: its image, its globals with their C types, and its lines."""

import contextlib
import functools
import io
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct import ConstructError
from elftools.dwarf.enums import ENUM_DW_ATE
from elftools.elf.constants import E_FLAGS
from elftools.elf.elffile import ELFFile

from opendpu_hdl.cluster import CODE_BASE, region_address

from .. import limits
from ..errors import InvalidError
from .globals import CType, Global
from .image import HEADER, SIGNATURE, KernelImage

_ENCODINGS = {
    "i": ("signed", "signed_char"),
    "u": ("unsigned", "unsigned_char"),
    "f": ("float",),
    "b": ("boolean",),
}
_KINDS = {ENUM_DW_ATE[f"DW_ATE_{name}"]: kind for kind, names in _ENCODINGS.items() for name in names}
_ALIASES = {
    f"DW_TAG_{name}"
    for name in ("typedef", "const_type", "volatile_type", "restrict_type", "enumeration_type")
}
# What pyelftools raises on a file that is not what its headers say.
_DAMAGE = (
    ELFError,
    DWARFError,
    ConstructError,
    AssertionError,
    LookupError,
    TypeError,
    OverflowError,
    RecursionError,
)


class Elf:
    """`hidden` names the static variables, which the compiler may have folded into the code."""

    def __init__(self, content: bytes) -> None:
        self.content = content
        limits.check_bytes("the kernel", len(content), limits.KERNEL_BYTES)
        try:
            self._file = ELFFile(io.BytesIO(content))
            self.image = self._image()
            dies = [die for unit in self._units() for die in unit.get_top_DIE().iter_children()]
            dies = [die for die in dies if not _value(die, "declaration")]
            # A global goes before another file's static of the same name.
            declared = {
                _name(die): die for die in sorted(dies, key=lambda die: bool(_value(die, "external")))
            }
            variables = {name: die for name, die in declared.items() if die.tag == "DW_TAG_variable"}
            self.globals = {
                symbol.name: Global(
                    symbol["st_value"],
                    symbol["st_size"],
                    _type(variables[symbol.name]) if symbol.name in variables else None,
                )
                for symbol in self._symbols()
            }
            self.hidden = variables.keys() - self.globals.keys()
            self.returns_status = "main" not in declared or "DW_AT_type" in declared["main"].attributes
        except _DAMAGE as error:
            raise InvalidError(f"the kernel is not a valid ELF file: {error}") from error

    def place(self, pc: int) -> str:
        """The file and line of an instruction, or else its address."""
        found = (f"{file}:{line}" for file, start, end, line in self.lines() if start <= pc < end)
        return next(found, f"{pc:#010x}")

    def lines(self) -> Iterator[tuple[str, int, int, int]]:
        """For each run of instructions: its file, its first address, its end and its line."""
        with contextlib.suppress(*_DAMAGE):
            for unit in self._units():
                program = unit.dwarfinfo.line_program_for_CU(unit)
                rows = [entry.state for entry in program.get_entries() if entry.state]
                for row, following in itertools.pairwise(rows):
                    if row.address < following.address and row.line and not row.end_sequence:
                        file = program["file_entry"][row.file - (program["version"] < 5)]
                        name = file.name.decode(errors="replace").rpartition("/")[2]
                        yield name, row.address, following.address, row.line

    def _image(self) -> KernelImage:
        header, start = self._file.header, region_address(CODE_BASE)
        if (header.e_machine, self._file.elfclass) != ("EM_RISCV", 32):
            raise InvalidError(
                f"the kernel is built for a {self._file.elfclass}-bit {header.e_machine}, not RV32IM"
            )
        if header.e_flags & (E_FLAGS.EF_RISCV_RVC | E_FLAGS.EF_RISCV_FLOAT_ABI):
            raise InvalidError(
                "the kernel has compressed or floating-point instructions; build it for RV32IM"
            )
        segments = [each for each in self._file.iter_segments("PT_LOAD") if each["p_filesz"]]
        spans = [(each["p_paddr"] - start, each["p_filesz"]) for each in segments]
        code = bytearray()
        if all(0 <= offset <= len(self.content) - size for offset, size in spans):
            code = bytearray(max((offset + size for offset, size in spans), default=0))
            for segment, (offset, size) in zip(segments, spans, strict=True):
                if len(data := segment.data()) != size:
                    raise ELFError("it is cut short")
                code[offset : offset + size] = data
        if len(code) < HEADER.size or HEADER.unpack_from(code)[1] != SIGNATURE:
            raise InvalidError(
                "the kernel is not linked with the start-up code and link.ld of firmware/kernel"
            )
        return KernelImage(bytes(code) + bytes(-len(code) % 4))

    def _symbols(self) -> Iterator[Any]:
        table: Any
        for table in self._file.iter_sections("SHT_SYMTAB"):
            # The thousands of local symbols come first.
            for symbol in map(table.get_symbol, range(table["sh_info"], table.num_symbols())):
                if symbol["st_info"]["type"] == "STT_OBJECT" and not symbol.name.startswith("opendpu_"):
                    yield symbol

    def _units(self) -> Iterator[Any]:
        if self._file.has_dwarf_info(strict=True):
            for unit in self._file.get_dwarf_info(follow_links=False).iter_CUs():
                # The compiler's library is large, and has variables with names such as `c`.
                if not (_value(unit.get_top_DIE(), "producer") or b"").startswith(b"zig "):
                    yield unit


@functools.lru_cache(16)
def read(content: bytes) -> Elf:
    return Elf(content)


def _value(die: Any, attribute: str) -> Any:
    found = die.attributes.get(f"DW_AT_{attribute}")
    return found and found.value


def _name(die: Any) -> str:
    return (_value(die, "name") or b"").decode(errors="replace")


def _type(holder: Any) -> CType:
    """The type that a variable, a pointer or an array refers to."""
    if "DW_AT_type" not in holder.attributes:
        return CType("other")
    die = holder.get_DIE_from_attribute("DW_AT_type")
    if die.tag == "DW_TAG_typedef" and _name(die) == "array_program":
        return CType("array_program")
    if die.tag in _ALIASES:
        return _type(die)
    if die.tag == "DW_TAG_pointer_type":
        return CType("pointer", None if (target := _type(die)).kind == "pointer" else target.dtype)
    if die.tag == "DW_TAG_array_type" and (element := _type(die)).kind in ("number", "array"):
        return CType("array", element.dtype)
    kind, size = _KINDS.get(_value(die, "encoding")), _value(die, "byte_size")
    if die.tag == "DW_TAG_base_type" and kind and size <= 8:
        return CType("number", np.dtype(f"<{kind}{size}"))
    return CType("other")
