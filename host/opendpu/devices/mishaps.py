"""What the simulated memory can be told to do wrong. These mirror the structures in axi_memory.h."""

import ctypes
import enum

SLAVE_ERROR, DECODE_ERROR = 2, 3
FOR_EVER = (1 << 64) - 1


class Channel(enum.IntFlag):
    AR = 1
    AW = 2
    W = 4
    R = 8
    B = 16


class Mishaps(ctypes.Structure):
    """Beats, bursts and cycles count from when a device is given these. Zeros do nothing.

    The `read_beat` and the `write_burst` of these numbers, from 1, get `response` and move no data.
    `channels` stand still for `stall_cycles`, from `stall_after` on. A burst that is not within
    `fence_start` and `fence_end` breaks the protocol.
    """

    _fields_ = (
        *((name, ctypes.c_uint64) for name in ("read_beat", "write_burst", "response")),
        *((name, ctypes.c_uint64) for name in ("channels", "stall_after", "stall_cycles")),
        *((name, ctypes.c_uint64) for name in ("fence_start", "fence_end")),
    )


class Traffic(ctypes.Structure):
    """Since the last `Mishaps`. `failed_address` is that of the beat or burst that they made fail."""

    _fields_ = tuple((name, ctypes.c_uint64) for name in ("read_beats", "write_bursts", "failed_address"))
