"""Turns the arguments of a launch into the bytes of a kernel's globals."""

import difflib
import struct
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from opendpu_hdl.registers import BASES

from ..driver import Driver
from ..errors import InvalidError, NotSupportedError
from ..executable import IMAGE_REGION, SCRATCH_REGION, Executable
from ..memory import Buffer
from ..other_config import check_executable
from .globals import CType, Global
from .image import argument_list
from .pointers import Pointers

if TYPE_CHECKING:
    from .elf import Elf

# An array_program of opendpu_kernel.h.
_ARRAY_PROGRAM = struct.Struct("<4I")


class Binder:
    """For one launch. `place` gives a buffer of some size, which starts with some bytes and lasts as long."""

    def __init__(self, driver: Driver, elf: Elf, place: Callable[[int, bytes], Buffer]) -> None:
        self._driver, self._elf, self._place = driver, elf, place
        self.pointers, self.bound_bytes = Pointers(driver.device.memory_start, skewed=True), 0

    def bind(self, arguments: Mapping[str, Any]) -> bytes:
        """The list for the start-up code."""
        try:
            return self._listed(arguments)
        except NotSupportedError:
            self.pointers, self.bound_bytes = Pointers(self._driver.device.memory_start, skewed=False), 0
            return self._listed(arguments)

    def _listed(self, arguments: Mapping[str, Any]) -> bytes:
        return argument_list(self._value(*each) for each in arguments.items())

    def _value(self, name: str, value: Any) -> tuple[int, bytes]:
        """The global's address, and its bytes."""
        target = self._global(name)
        kind = target.type or _guessed(value, target.nbytes)
        if kind.kind == "pointer" and (value is None or isinstance(value, Buffer)):
            content = struct.pack("<I", self._pointer_to(name, value, kind.dtype) if value else 0)
        elif kind.kind == "array_program" and isinstance(value, Executable):
            content = self._array_program(name, value)
        elif kind.kind == "array" and isinstance(value, bytes):
            content = value
        elif kind.kind in ("number", "array") and kind.dtype is not None:
            content = _numbers(name, value, kind.dtype)
        elif kind.kind == "other" and isinstance(value, bytes | np.ndarray | np.void):
            content = bytes(value) if isinstance(value, bytes) else value.tobytes()
        else:
            wanted = {
                "pointer": "is a pointer, and takes a buffer from malloc",
                "array_program": "is an array_program, and takes what gemm_program gives",
            }.get(kind.kind, "takes its bytes")
            raise InvalidError(f"{name} {wanted}, not a {type(value).__name__}")
        if len(content) != target.nbytes:
            raise InvalidError(f"{name} has {target.nbytes:,} bytes, and its argument {len(content):,}")
        return target.address, content

    def _pointer(self, name: str, buffer: Buffer) -> int:
        self._driver.memory.locate(name, buffer, 0)
        self.bound_bytes += buffer.nbytes
        return self.pointers.to(name, buffer)

    def _global(self, name: str) -> Global:
        known = [each for each, found in self._elf.globals.items() if found.writable]
        if name in known:
            return self._elf.globals[name]
        if name in self._elf.globals or name in self._elf.hidden:
            raise InvalidError(
                f"{name} is const or static, so the compiler may have fixed its value; make it neither"
            )
        hint = "".join(f"; did you mean {each}?" for each in difflib.get_close_matches(str(name), known, 1))
        raise InvalidError(
            f"the kernel has no global {name!r}; its globals are {', '.join(known) or 'none'}{hint}"
        )

    def _pointer_to(self, name: str, buffer: Buffer, element: np.dtype | None) -> int:
        pointer, memory = self._pointer(name, buffer), self._driver.memory
        held = memory.noted_type(buffer)
        if element is None or element.itemsize == 1:
            memory.note_type(buffer, "u1")  # the kernel may write anything
        elif held and (held.itemsize, held.kind == "f") != (element.itemsize, element.kind == "f"):
            raise InvalidError(
                f"{name} points at {element.name}, and its buffer was filled with {held.name}; convert the "
                "array, or clear the buffer with memset"
            )
        return pointer

    def _array_program(self, name: str, executable: Executable) -> bytes:
        check_executable(executable, self._driver)
        tensors = [*executable.inputs.values(), *executable.outputs.values()]
        first = SCRATCH_REGION + 1
        if [(each.region, each.offset) for each in tensors] != [(first + n, 0) for n in range(len(tensors))]:
            raise NotSupportedError(
                f"{name} has {len(tensors)} inputs and outputs; the limit is {BASES - first}"
            )
        image = self._place(executable.region_bytes[IMAGE_REGION], executable.image)
        scratch = self._place(executable.region_bytes[SCRATCH_REGION], b"")
        pointers = (self._pointer(name, each) for each in (image, scratch))
        return _ARRAY_PROGRAM.pack(executable.instruction_bytes, len(tensors), *pointers)


def _guessed(value: Any, nbytes: int) -> CType:
    """For an ELF file without debugging information, the argument's own type must tell."""
    if value is None or isinstance(value, Buffer):
        return CType("pointer")
    if isinstance(value, Executable):
        return CType("array_program")
    if isinstance(value, np.generic | np.ndarray):
        return CType("array", value.dtype)
    if isinstance(value, int) and nbytes in (1, 2, 4, 8):
        return CType("number", np.dtype(f"{'i' if value < 0 else 'u'}{nbytes}"))
    return (
        CType("number", np.dtype(f"f{nbytes}"))
        if isinstance(value, float) and nbytes in (4, 8)
        else CType("other")
    )


def _numbers(name: str, value: Any, dtype: np.dtype) -> bytes:
    """Floats are rounded. Nothing else may change."""
    try:
        given = np.asarray(value)
    except ValueError:  # ragged
        given = np.asarray(None)
    if given.dtype.kind not in "biuf":
        raise InvalidError(
            f"{name} holds {dtype.name}, and cannot take a {type(value).__name__} of this value"
        )
    with np.errstate(all="ignore"):
        converted = given.astype(dtype)
    kept = np.isfinite(converted) == np.isfinite(given) if dtype.kind == "f" else converted == given
    if not np.all(kept):
        raise InvalidError(f"{name} holds {dtype.name}, and {given[~kept].flat[0]} does not fit that")
    return converted.tobytes()
