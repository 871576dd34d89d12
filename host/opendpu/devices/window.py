"""Where an address lies in a device's memory."""

from ..errors import InvalidError


def offset_of(address: int, nbytes: int, start: int, size: int) -> int:
    """Where `nbytes` at `address` lie in the `size` bytes from `start`."""
    if nbytes < 0 or not 0 <= address - start <= size - nbytes:
        raise InvalidError(f"{nbytes:,} bytes at {address:#x} lie outside the device's memory")
    return address - start
