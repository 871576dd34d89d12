"""Buffers in a device's memory, and copies to, from and between them."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from . import progress
from .allocator import Allocator
from .arguments import whole
from .device import Device, Remote
from .errors import InvalidError
from .waiting import Lock

HostData = np.ndarray | bytes | bytearray | memoryview
# Copies pass through `bytes` in pieces that stay in the processor's cache.
CHUNK_BYTES = 1 << 18
# Runs that start closer together than this are read with the gaps between them.
NEAR_BYTES = 2048
# From this size on, a link is asked for checksums before it is asked for bytes that the host may have.
COMPARED_BYTES = 512
CACHE_WAYS = 8


@dataclass(frozen=True, eq=False)
class Buffer:
    """`nbytes` of device memory from the bus address `address`. A view has the `base` that it lies in.

    The CPU writes whole cache lines back, over what a job has just put in them. So the host holds `writing`
    while it writes, and so does a job whose result fills lines in part. Views share their base's.
    """

    address: int
    nbytes: int
    owner: Memory = field(repr=False)
    base: Buffer | None = field(default=None, repr=False)
    writing: Lock = field(default_factory=Lock, repr=False)

    def view(self, offset: int, nbytes: int | None = None) -> Buffer:
        """The bytes from `offset` on, by default all the rest, as a buffer that lives as long as this one."""
        offset = whole("offset", offset, 0)
        nbytes = max(self.nbytes - offset, 0) if nbytes is None else whole("nbytes", nbytes, 0)
        check_range("the buffer", self.nbytes, nbytes, offset)
        return Buffer(self.address + offset, nbytes, self.owner, self.base or self, self.writing)

    def overlaps(self, other: Buffer) -> bool:
        return -other.nbytes < other.address - self.address < self.nbytes


class Memory:
    """Safe from many threads. It makes one memory access of the device at a time.

    A copy whose buffer another thread frees stops with an error, before the range can be used again.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._remote = device if isinstance(device, Remote) else None
        self._lock = Lock()
        self._live: set[Buffer] = set()
        # Over a link, what the host last knew of the buffers that it has written to.
        self._known: dict[Buffer, np.ndarray] = {}
        self.over_link = self._remote is not None
        self.allocator = Allocator(device.memory_start, device.memory_bytes)
        # For each buffer, the latest part to get elements wider than a byte, to catch a call that takes
        # them for another type.
        self._typed: dict[Buffer, tuple[Buffer, np.dtype]] = {}

    def malloc(self, nbytes: int) -> Buffer:
        nbytes = whole("nbytes", nbytes, 0)
        with self._lock:
            buffer = Buffer(self.allocator.allocate(nbytes), nbytes, self)
            self._live.add(buffer)
        return buffer

    def free(self, buffer: Buffer) -> None:
        with self._lock:
            self.locate("the buffer", buffer, 0)
            if buffer.base:
                raise InvalidError("the buffer is a view; free the one that malloc gave")
            self._live.remove(buffer)
            self._known.pop(buffer, None)
            self._typed.pop(buffer, None)
            self.allocator.release(buffer.address)

    def forget_all(self) -> None:
        """Make every buffer count as freed."""
        with self._lock:
            self._live.clear()
            self._known.clear()
            self._typed.clear()

    def __contains__(self, buffer: object) -> bool:
        return buffer in self._live

    def locate(self, name: str, buffer: Buffer, nbytes: int, offset: int = 0) -> int:
        """The address of `nbytes` at `offset`, once it is sure that they lie in a live buffer."""
        if not isinstance(buffer, Buffer):
            raise InvalidError(f"{name} is a {type(buffer).__name__}; it must be a buffer from malloc")
        if buffer.owner is not self:
            raise InvalidError(f"{name} belongs to another context")
        if (buffer.base or buffer) not in self:
            raise InvalidError(f"{name} has been freed")
        check_range(name, buffer.nbytes, nbytes, offset)
        return buffer.address + offset

    def note_type(self, written: Buffer, dtype: DTypeLike) -> None:
        base, dtype = written.base or written, np.dtype(dtype)
        with self._lock:
            if dtype.itemsize > 1 and dtype.kind in "iufc" and written.nbytes:
                self._typed[base] = written, dtype
            elif base in self._typed and self._typed[base][0].overlaps(written):
                del self._typed[base]

    def noted_type(self, buffer: Buffer) -> np.dtype | None:
        """That of the elements at the buffer's start, if they are known to be wider than a byte."""
        written, dtype = self._typed.get(buffer.base or buffer, (buffer, None))
        return dtype if 0 <= buffer.address - written.address < written.nbytes else None

    def read(
        self, name: str, buffer: Buffer, shape: tuple[int, ...], dtype: DTypeLike, offset: int = 0
    ) -> np.ndarray:
        self.locate(name, buffer, math.prod(shape) * np.dtype(dtype).itemsize, offset)
        self.copy(values := np.empty(shape, dtype), buffer, src_offset=offset)
        return values

    def upload(self, buffer: Buffer, image: bytes) -> None:
        """Copy an image or weights. Over a link, only the parts that the board does not still hold."""
        if not self._remote:
            self.copy(buffer, image)
            return
        with self._lock:
            parts = self._remote.differing(self.locate("the image", buffer, len(image)), image)
        for part in (
            progress.show(parts, "sending the weights", "part") if len(image) > CHUNK_BYTES else parts
        ):
            with self._lock:
                self._device.write_memory(self.locate("the image", buffer, 0, part.start), image[part])

    def check_copy(
        self,
        dst: Buffer | np.ndarray,
        src: Buffer | np.ndarray,
        nbytes: int | None,
        dst_offset: int,
        src_offset: int,
    ) -> int:
        """The length of a copy, once it is sure to lie within both sides."""
        dst_offset, src_offset = whole("dst_offset", dst_offset, 0), whole("src_offset", src_offset, 0)
        if nbytes is None:
            nbytes = max(src.nbytes - src_offset if isinstance(dst, Buffer) else dst.nbytes - dst_offset, 0)
        nbytes = whole("nbytes", nbytes, 0)
        for name, side, offset in (("src", src, src_offset), ("dst", dst, dst_offset)):
            if isinstance(side, Buffer):
                self.locate(name, side, nbytes, offset)
            else:
                check_range(name, side.nbytes, nbytes, offset)
        return nbytes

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
        target = dst if isinstance(dst, Buffer) else host_bytes("dst", dst, writable=True)
        source = src if isinstance(src, Buffer) else host_bytes("src", src, writable=False)
        nbytes = self.check_copy(target, source, nbytes, dst_offset, src_offset)
        dst_offset, src_offset = int(dst_offset), int(src_offset)

        starts = range(0, nbytes, CHUNK_BYTES)
        if isinstance(target, Buffer):
            self.note_type(
                target.view(dst_offset, nbytes), src.dtype if isinstance(src, np.ndarray) else "u1"
            )
            if isinstance(source, Buffer) and target.address + dst_offset > source.address + src_offset:
                starts = starts[::-1]
        for start in starts:
            size, first, to = min(CHUNK_BYTES, nbytes - start), src_offset + start, dst_offset + start
            data = (
                self._get(source, first, size) if isinstance(source, Buffer) else source[first : first + size]
            )
            if isinstance(target, Buffer):
                self._put(target, to, data)
            else:
                target[to : to + size] = data

    def gather(self, buffer: Buffer, runs: int, run_bytes: int, stride: int) -> np.ndarray:
        """uint8 (runs, run_bytes), from runs that start `stride` apart."""
        if stride == run_bytes or runs == 1:
            return self.read("src", buffer, (runs, run_bytes), np.uint8)
        values = np.empty((runs, run_bytes), np.uint8)
        step = CHUNK_BYTES // max(stride, 1) if stride < NEAR_BYTES else 1
        for start in range(0, runs, step):
            part = values[start : start + step]
            span = self._get(buffer, start * stride, (len(part) - 1) * stride + run_bytes)
            part[:] = np.ndarray(part.shape, np.uint8, span, strides=(stride, 1))
        return values

    def scatter(self, buffer: Buffer, values: np.ndarray, stride: int) -> None:
        """The inverse of `gather`, off a link. The gaps may be another thread's, so each run goes alone."""
        (runs, run_bytes), write = values.shape, self._device.write_memory
        for start in range(0, runs, step := max(CHUNK_BYTES // stride, 1)):
            part = values[start : start + step]
            data, span = part.tobytes(), (len(part) - 1) * stride + run_bytes
            with buffer.writing, self._lock:
                address = self.locate("dst", buffer, span, start * stride)
                for run in range(len(part)):
                    write(address + run * stride, data[run * run_bytes : (run + 1) * run_bytes])
        self.note_type(buffer.view(0, (runs - 1) * stride + run_bytes), "u1")

    def _get(self, buffer: Buffer, offset: int, nbytes: int) -> np.ndarray:
        with self._lock:
            address, base = self.locate("src", buffer, nbytes, offset), buffer.base or buffer
            if not self._remote or nbytes < COMPARED_BYTES or base not in self._known:
                return np.frombuffer(self._device.read_memory(address, nbytes), np.uint8)
            known = self._known[base][address - base.address :][:nbytes]
            for part in self._remote.differing(address, known.tobytes()):
                fresh = self._device.read_memory(address + part.start, len(known[part]))
                known[part] = np.frombuffer(fresh, np.uint8)
            return known.copy()

    def _put(self, buffer: Buffer, offset: int, data: np.ndarray) -> None:
        with buffer.writing, self._lock:
            address, base = self.locate("dst", buffer, len(data), offset), buffer.base or buffer
            self._device.write_memory(address, data.tobytes())
            if self._remote:
                if base not in self._known:
                    self._known[base] = np.zeros(base.nbytes, np.uint8)
                self._known[base][address - base.address :][: len(data)] = data


def check_range(name: str, size: int, nbytes: int, offset: int) -> None:
    if offset + nbytes > size:
        raise InvalidError(f"{name} has {size:,} bytes, but {nbytes:,} are needed from offset {offset:,}")


def host_bytes(name: str, data: Any, *, writable: bool) -> np.ndarray:
    """The data's bytes in row-major order; a view of them if `writable`."""
    if not isinstance(data, HostData):
        raise InvalidError(f"{name} is a {type(data).__name__}; it must be a buffer, a NumPy array or bytes")
    array = np.asarray(data if isinstance(data, np.ndarray) else memoryview(data))
    if array.dtype.hasobject or not array.dtype.isnative:
        raise InvalidError(f"{name} has type {array.dtype}; it must hold numbers in the host's byte order")
    if writable and not (array.flags.c_contiguous and array.flags.writeable):
        raise InvalidError(f"{name} must be writable and contiguous in row-major order")
    return row_major(array).reshape(-1).view(np.uint8)


def row_major(array: np.ndarray) -> np.ndarray:
    """`np.ascontiguousarray`, but faster for a transposed matrix whose columns share the cache's sets."""
    if array.flags.c_contiguous or array.ndim != 2 or len(array) < 256 or array.strides[1] % 512:
        return np.ascontiguousarray(array)
    result = np.empty(array.shape, array.dtype)
    for left in range(0, array.shape[1], CACHE_WAYS):
        result[:, left : left + CACHE_WAYS] = array[:, left : left + CACHE_WAYS]
    return result
