"""Allocating, filling and copying device memory."""

import math

import numpy as np
from numpy.typing import DTypeLike

from opendpu_hdl.registers import PAGE_BYTES

from ..arguments import whole, wholes
from ..errors import DeviceError, InvalidError
from ..memory import CHUNK_BYTES, Buffer, HostData, check_range, host_bytes
from .call import Calls
from .elements import element_type
from .matrices import JOB_BYTES, Lines, Matrix, move, on_host, write

BYTE = np.dtype(np.uint8)
# What `memset` sends over a link, for the device to repeat.
PATTERN_BYTES = 256


class CopyCalls(Calls):
    def malloc(self, nbytes: int) -> Buffer:
        """Device memory with undefined contents."""
        return self._memory.malloc(nbytes)

    def free(self, buffer: Buffer) -> None:
        self._memory.free(buffer)

    def malloc_host(self, shape: int | tuple[int, ...], dtype: DTypeLike = "uint8") -> np.ndarray:
        """A page-aligned array of zeros to copy to and from. It lives as any other array does."""
        shape, kind = wholes("shape", shape, 0, tuple(range(1, 9))), element_type("dtype", dtype, None)
        nbytes = math.prod(shape) * kind.itemsize
        try:
            block = np.zeros(nbytes + PAGE_BYTES, BYTE)
        except MemoryError, ValueError:
            raise DeviceError(f"out of host memory: {nbytes:,} bytes were asked for") from None
        return np.ndarray(shape, kind, block, -block.ctypes.data % PAGE_BYTES)

    def memset(self, buffer: Buffer, value: int = 0, nbytes: int | None = None, *, offset: int = 0) -> None:
        """Give `nbytes` from `offset` on, by default all the rest, the value of one byte."""
        byte, offset = bytes([whole("value", value, -128, 255) % 256]), whole("offset", offset, 0)
        self._memory.locate("the buffer", buffer, 0, offset)
        target = buffer.view(offset, nbytes)
        with self._copying() as call:
            if call.over_link and target.nbytes > JOB_BYTES:
                shape = (target.nbytes // PATTERN_BYTES, PATTERN_BYTES)
                pattern = call.place(np.frombuffer(byte * PATTERN_BYTES, BYTE))
                move(call, Matrix.dense(target, shape, BYTE), Matrix(pattern, shape, BYTE, stride=0))
                target = target.view(math.prod(shape))
            for start in range(0, target.nbytes, CHUNK_BYTES):
                call.memory.copy(target, byte * min(CHUNK_BYTES, target.nbytes - start), dst_offset=start)

    def memcpy(
        self,
        dst: Buffer | HostData,
        src: Buffer | HostData,
        nbytes: int | None = None,
        *,
        dst_offset: int = 0,
        src_offset: int = 0,
    ) -> None:
        """Copy bytes to, from or within the device. Arrays count in row-major order.

        `nbytes` defaults to the rest of the host's side, or of `src` within the device.
        """
        memory = self._memory
        if memory.over_link and isinstance(dst, Buffer) and isinstance(src, Buffer):
            nbytes = memory.check_copy(dst, src, nbytes, dst_offset, src_offset)
            target, source = (
                Matrix.dense(side.view(offset), (1, nbytes), BYTE)
                for side, offset in ((dst, dst_offset), (src, src_offset))
            )
            # An overlap would take the device as much memory again, which it may not have.
            if not target.overlaps(source):
                with self._copying() as call:
                    return move(call, target, source)
        memory.copy(dst, src, nbytes, dst_offset, src_offset)

    def memcpy_batch(
        self,
        dst: Buffer | HostData,
        src: Buffer | HostData,
        nbytes: int,
        *,
        count: int,
        dst_stride: int | None = None,
        src_stride: int | None = None,
        dst_offset: int = 0,
        src_offset: int = 0,
    ) -> None:
        """Copy `count` blocks of `nbytes`. On each side, block i starts at offset + i * stride.

        Strides default to `nbytes`. Blocks of `src` may overlap each other, and those of `dst`.
        """
        nbytes, count = whole("nbytes", nbytes, 0), whole("count", count, 0)
        if not isinstance(dst, Buffer) and not isinstance(src, Buffer):
            raise InvalidError("neither dst nor src is a buffer from malloc")
        source = self._blocks("src", src, src_offset, count, nbytes, src_stride)
        target = self._blocks("dst", dst, dst_offset, count, nbytes, dst_stride)
        if not count * nbytes:
            return
        with self._copying() as call:
            if isinstance(target, np.ndarray):
                target[:] = on_host(call, source)
            elif isinstance(source, np.ndarray):
                write(call, target, source)
            else:
                move(call, target, source)

    def transpose(self, dst: Buffer, src: Buffer, *, m: int, n: int, dtype: DTypeLike) -> None:
        """`dst` (n, m) becomes the transpose of `src` (m, n). They may be the same buffer."""
        m, n, kind = whole("m", m, 1), whole("n", n, 1), element_type("dtype", dtype, None)
        for name, side in (("src", src), ("dst", dst)):
            self._memory.locate(name, side, m * n * kind.itemsize)
        with self._copying() as call:
            move(call, Matrix.dense(dst, (n, m), kind), Matrix.dense(src, (m, n), kind).T)

    def _blocks(
        self, name: str, side: Buffer | HostData, offset: int, count: int, nbytes: int, stride: int | None
    ) -> Matrix | np.ndarray:
        offset = whole(f"{name}_offset", offset, 0)
        least = nbytes if name == "dst" else 0
        stride = nbytes if stride is None else whole(f"{name}_stride", stride, least)
        stride = stride if count > 1 and nbytes else nbytes
        span = Lines(count, nbytes, stride).span
        if isinstance(side, Buffer):
            self._memory.locate(name, side, span, offset)
            return Matrix(side.view(offset), (count, nbytes), BYTE, stride)
        data = host_bytes(name, side, writable=name == "dst")
        check_range(name, data.nbytes, span, offset)
        return np.ndarray((count, nbytes), BYTE, data, offset, (stride, 1))
