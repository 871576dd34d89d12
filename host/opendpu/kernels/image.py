"""A kernel as it lies in device memory. firmware/kernel/runtime.h has the same structures in C."""

import struct
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

SIGNATURE = b"KRN1"
# A jump, the signature, a pointer to the arguments, each processor's room for printf, and the globals' size.
HEADER = struct.Struct("<4s4sIII")
RECORD = np.dtype(
    [
        *((name, "<u4") for name in ("cause", "pc", "value")),
        ("status", "<i4"),
        *((name, "<u4") for name in ("printed_bytes", "dropped_calls", "phase", "unused")),
    ]
)
DATA_BASE = 1
DEFAULT_PRINTF_BYTES = 1 << 16
MOST_PRINTF_BYTES = 1 << 22


@dataclass(frozen=True, eq=False)
class KernelImage:
    """`code` goes to BASE0. BASE1 has the processors' records, the globals, and then what each prints."""

    code: bytes

    @property
    def printf_bytes(self) -> int:
        return HEADER.unpack_from(self.code)[3]

    @property
    def logs_offset(self) -> int:
        return HEADER.unpack_from(self.code)[4]

    def data_bytes(self, workers: int) -> int:
        return self.logs_offset + (workers + 1) * self.printf_bytes

    def header(self, arguments: int, printf_bytes: int) -> bytes:
        """What takes the place of the code's first bytes. `arguments` is a pointer, or 0 for none."""
        return HEADER.pack(self.code[:4], SIGNATURE, arguments, printf_bytes, self.logs_offset)

    def with_printf(self, printf_bytes: int) -> KernelImage:
        return KernelImage(self.header(0, printf_bytes) + self.code[HEADER.size :])


def argument_list(values: Iterable[tuple[int, bytes]]) -> bytes:
    """Has the start-up code write each value to the global at its address."""
    entries = (struct.pack("<II", at, len(value)) + value + bytes(-len(value) % 4) for at, value in values)
    return b"".join(entries) + bytes(4)
