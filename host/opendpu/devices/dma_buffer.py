"""Contiguous memory from the u-dma-buf driver, mapped through the CPU's caches."""

import contextlib
import mmap
import os
from collections.abc import Callable
from pathlib import Path

from opendpu_hdl.registers import PAGE_BYTES

from ..errors import DeviceError
from ..waiting import Lock
from .kernel_files import attributes, number, open_alone, open_file
from .window import offset_of

_BIDIRECTIONAL = 0
_CONTROLS = ("sync_offset", "sync_size", "sync_direction", "sync_for_cpu", "sync_for_device")
_REMEDY = "add it to the device tree and load u-dma-buf, or name another, as in linux:/dev/uio0,/dev/udmabuf0"


class DmaBuffer:
    """Open, and locked, until `stack` closes.

    The device owns all of it. The CPU borrows pages for one access, between `dma_sync_single_for_cpu`
    and `dma_sync_single_for_device`, as the kernel's DMA API requires.
    """

    def __init__(self, stack: contextlib.ExitStack, path: Path, sysfs: Path) -> None:
        descriptor = open_alone(stack, path, _REMEDY)
        folder = attributes(sysfs, "u-dma-buf", path, _REMEDY)
        self.address, self.nbytes = number(folder / "phys_addr"), number(folder / "size") & -PAGE_BYTES
        if not self.nbytes:
            raise DeviceError(f"{path} has under {PAGE_BYTES:,} bytes; raise `size` in the device tree")
        self._lock = Lock()  # there is one set of controls
        self._controls = {name: open_file(stack, folder / name, os.O_WRONLY, _REMEDY) for name in _CONTROLS}
        self._mapping = stack.enter_context(mmap.mmap(descriptor, self.nbytes))
        # An earlier user may have left dirty lines, which could be evicted onto the IP's results.
        self._set(sync_direction=_BIDIRECTIONAL, sync_offset=0, sync_size=self.nbytes, sync_for_device=1)

    def read(self, address: int, nbytes: int) -> bytes:
        return self._borrow(address, nbytes, lambda span: self._mapping[span])

    def write(self, address: int, data: bytes) -> None:
        self._borrow(address, len(data), lambda span: self._mapping.__setitem__(span, data))

    def _borrow[T](self, address: int, nbytes: int, access: Callable[[slice], T]) -> T:
        """A write needs both halves too: a stale line that it fills in part would go back whole."""
        start = offset_of(address, nbytes, self.address, self.nbytes)
        # Pages are whole cache lines on every CPU.
        first, end = start & -PAGE_BYTES, start + nbytes + PAGE_BYTES - 1 & -PAGE_BYTES
        with self._lock:
            self._set(sync_offset=first, sync_size=end - first, sync_for_cpu=1)
            try:
                result = access(slice(start, start + nbytes))
                self._set(sync_for_device=1)
            except BaseException:
                # Ctrl-C within a `finally` would leave dirty lines, to be evicted onto a later job's results.
                self._set(sync_for_device=1)
                raise
        return result

    def _set(self, **values: int) -> None:
        for name, value in values.items():
            os.pwrite(self._controls[name], b"%d\n" % value, 0)
