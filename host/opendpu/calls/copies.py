"""Allocating, filling and copying device memory."""

from ..context_base import ContextBase
from ..memory import Buffer, HostData


class CopyCalls(ContextBase):
    def malloc(self, nbytes: int) -> Buffer:
        """Device memory with undefined contents."""
        return self._memory.malloc(nbytes)

    def free(self, buffer: Buffer) -> None:
        self._memory.free(buffer)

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
        self._memory.copy(dst, src, nbytes, dst_offset, src_offset)
