"""The serial link's frames. The bridge in the FPGA and the host's driver both derive from this.

A request is `REQUEST`, the bytes of a write, and a CRC-32, encoded by COBS between two zero bytes. The
bridge drops a frame whose CRC is wrong, and answers every other in order with `REPLY`, the bytes of a
read, and a CRC-32. It counts the writes that it has carried out, and carries out only the one whose
`sequence` equals that count. So writes happen once each and in order, however often they are sent.
"""

import enum
import struct
import zlib
from typing import NamedTuple

from opendpu_hdl.registers import ADDRESS_BITS

# Operation, sequence, bytes, address, and a tag of the host's choosing.
REQUEST = struct.Struct("<BBHI4s")
# The request's tag, and the count of writes with this one.
REPLY = struct.Struct("<4sB")
TAG_BYTES = 4
CRC_BYTES = 4
SEQUENCES = 256
# The bridge's buffer holds two of the longest requests, so that one arrives while the other is carried out.
BUFFER_BYTES = 2048
PAYLOAD_BYTES = 1000
# COBS gives each run of this many bytes, or each zero, a byte of its own.
LONGEST_RUN = 254
# A start bit, eight data bits and a stop bit.
BITS_PER_BYTE = 10

# The board's identity follows the IP's registers.
IDENTITY_ADDRESS = 1 << ADDRESS_BITS
NAME_BYTES = 20
IDENTITY = struct.Struct(f"<{NAME_BYTES}sIII")


class Operation(enum.IntFlag):
    """With no flag, a read of memory. Registers are read and written in whole words."""

    WRITE = 1
    REGISTERS = 2
    # The reply leaves out the bytes read, but its CRC covers them.
    MUTED = 4


class Identity(NamedTuple):
    name: str
    memory_bytes: int
    clock_hz: int
    baud: int

    def pack(self) -> bytes:
        return IDENTITY.pack(self.name.encode(), *self[1:])

    @classmethod
    def unpack(cls, data: bytes) -> Identity:
        name, *numbers = IDENTITY.unpack(data)
        return cls(name.rstrip(b"\0").decode(errors="replace"), *numbers)


def crc(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(CRC_BYTES, "little")


def frame(request: bytes) -> bytes:
    """What goes on the line. The leading zero ends any frame that an earlier host left unfinished."""
    encoded = bytearray(1)
    for run in (request + crc(request)).split(b"\0"):
        for start in range(0, len(run) + 1, LONGEST_RUN):
            piece = run[start : start + LONGEST_RUN]
            encoded.append(len(piece) + 1)
            encoded += piece
    return bytes(encoded) + b"\0"


def transfer_seconds(baud: int, written_bytes: int, read_bytes: int) -> float:
    """How long so many bytes keep the line busy, one way after the other, with their frames."""
    request = len(frame(b"\1" * (REQUEST.size + PAYLOAD_BYTES)))
    reply = REPLY.size + PAYLOAD_BYTES + CRC_BYTES
    return (written_bytes * request + read_bytes * reply) / PAYLOAD_BYTES * BITS_PER_BYTE / baud
