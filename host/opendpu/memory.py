"""Buffers in a device's memory, and copies to, from and between them."""

import math
import threading
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import progress
from .allocator import Allocator
from .arguments import whole
from .device import Device, Remote
from .errors import InvalidError

HostData = np.ndarray | bytes | bytearray | memoryview
# Copies pass through `bytes` in pieces that stay in the processor's cache.
CHUNK_BYTES = 1 << 18


@dataclass(frozen=True, eq=False)
class Buffer:
    """`nbytes` of device memory from the bus address `address`."""

    address: int
    nbytes: int
    owner: "Memory" = field(repr=False)


class Memory:
    """Safe from many threads. It makes one memory access of the device at a time.

    A copy whose buffer another thread frees stops with an error, before the range can be used again.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._live: set[Buffer] = set()
        self.allocator = Allocator(device.memory_start, device.memory_bytes)

    def malloc(self, nbytes: int) -> Buffer:
        nbytes = whole("nbytes", nbytes, 0)
        with self._lock:
            buffer = Buffer(self.allocator.allocate(nbytes), nbytes, self)
            self._live.add(buffer)
        return buffer

    def free(self, buffer: Buffer) -> None:
        with self._lock:
            self.locate("the buffer", buffer, 0)
            self._live.remove(buffer)
            self.allocator.release(buffer.address)

    def forget_all(self) -> None:
        """Make every buffer count as freed."""
        with self._lock:
            self._live.clear()

    def __contains__(self, buffer: object) -> bool:
        return buffer in self._live

    def locate(self, name: str, buffer: Buffer, nbytes: int, offset: int = 0) -> int:
        """The address of `nbytes` at `offset`, once it is sure that they lie in a live buffer."""
        if not isinstance(buffer, Buffer):
            raise InvalidError(f"{name} is a {type(buffer).__name__}; it must be a buffer from malloc")
        if buffer.owner is not self:
            raise InvalidError(f"{name} belongs to another context")
        if buffer not in self:
            raise InvalidError(f"{name} has been freed")
        _check_range(name, buffer.nbytes, nbytes, offset)
        return buffer.address + offset

    def read(
        self, name: str, buffer: Buffer, shape: tuple[int, ...], dtype: str, offset: int = 0
    ) -> np.ndarray:
        self.locate(name, buffer, math.prod(shape) * np.dtype(dtype).itemsize, offset)
        self.copy(values := np.empty(shape, dtype), buffer, src_offset=offset)
        return values

    def upload(self, buffer: Buffer, image: bytes) -> None:
        """Copy a program's image. Over a link, only the parts that the board does not still hold."""
        if not isinstance(self._device, Remote):
            self.copy(buffer, image)
            return
        with self._lock:
            parts = self._device.differing(self.locate("the image", buffer, len(image)), image)
        for part in progress.show(parts, "sending the weights", "part"):
            self.copy(buffer, image[part], dst_offset=part.start)

    def copy(
        self,
        dst: Buffer | HostData,
        src: Buffer | HostData,
        nbytes: int | None = None,
        dst_offset: int = 0,
        src_offset: int = 0,
    ) -> None:
        if not isinstance(dst, Buffer) and not isinstance(src, Buffer):
            raise InvalidError("neither dst nor src is a buffer from malloc")
        dst_offset, src_offset = whole("dst_offset", dst_offset, 0), whole("src_offset", src_offset, 0)
        target = dst if isinstance(dst, Buffer) else _host_bytes("dst", dst, writable=True)
        source = src if isinstance(src, Buffer) else _host_bytes("src", src, writable=False)
        if nbytes is None:
            whole_side = target.nbytes - dst_offset if target is not dst else source.nbytes - src_offset
            nbytes = max(whole_side, 0)
        nbytes = whole("nbytes", nbytes, 0)

        for name, side, offset in (("src", source, src_offset), ("dst", target, dst_offset)):
            if isinstance(side, Buffer):
                self.locate(name, side, nbytes, offset)
            else:
                _check_range(name, side.nbytes, nbytes, offset)

        starts = range(0, nbytes, CHUNK_BYTES)
        for start in reversed(starts) if target is source and dst_offset > src_offset else starts:
            size, first, to = min(CHUNK_BYTES, nbytes - start), src_offset + start, dst_offset + start
            if isinstance(source, Buffer):
                with self._lock:
                    data = self._device.read_memory(self.locate("src", source, size, first), size)
            else:
                data = source[first : first + size].tobytes()
            if isinstance(target, Buffer):
                with self._lock:
                    self._device.write_memory(self.locate("dst", target, size, to), data)
            else:
                target[to : to + size] = np.frombuffer(data, np.uint8)


def _check_range(name: str, size: int, nbytes: int, offset: int) -> None:
    if offset + nbytes > size:
        raise InvalidError(f"{name} has {size:,} bytes, but {nbytes:,} are needed from offset {offset:,}")


def _host_bytes(name: str, data: Any, *, writable: bool) -> np.ndarray:
    """The data's bytes in row-major order; a view of them if `writable`."""
    if not isinstance(data, HostData):
        raise InvalidError(f"{name} is a {type(data).__name__}; it must be a buffer, a NumPy array or bytes")
    array = np.asarray(data if isinstance(data, np.ndarray) else memoryview(data))
    if array.dtype.hasobject or not array.dtype.isnative:
        raise InvalidError(f"{name} has type {array.dtype}; it must hold numbers in the host's byte order")
    if writable and not (array.flags.c_contiguous and array.flags.writeable):
        raise InvalidError(f"{name} must be writable and contiguous in row-major order")
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
