"""The `linux` device: the IP beside the CPU that runs this process, through UIO and u-dma-buf."""

import contextlib
import weakref
from pathlib import Path

from opendpu_hdl.registers import Status

from ..errors import DeviceError, InvalidError
from ..register_access import count_cores, joint_status
from .dma_buffer import DmaBuffer
from .uio import Uio

# How often a wait looks at STATUS, to notice an interrupt that is not connected.
CHECK_SECONDS = 1.0


class LinuxDevice:
    """`path` is the UIO device, and may name the buffer after a comma: "/dev/uio0,/dev/udmabuf0".

    Otherwise the buffer is called after the IP's node in the device tree, as in /dev/opendpu-buffer. A
    buffer that merely comes first could be another device's. `sysfs` is where that is mounted.
    """

    counts_cycles = True
    thread_safe = True

    def __init__(self, path: str, sysfs: str | Path = "/sys") -> None:
        registers, _, buffer = path.partition(",")
        with contextlib.ExitStack() as stack:
            uio = Uio(stack, Path(registers), Path(sysfs))
            memory = DmaBuffer(stack, Path(buffer or uio.path.parent / f"{uio.name}-buffer"), Path(sysfs))
            self._open: tuple[Uio, DmaBuffer] | None = uio, memory
            self.memory_start, self.memory_bytes = memory.address, memory.nbytes
            self._finalizer = weakref.finalize(self, stack.pop_all().close)

    def read_register(self, offset: int) -> int:
        return self._parts[0].read(offset)

    def write_register(self, offset: int, value: int) -> None:
        self._parts[0].write(offset, value)

    def read_memory(self, address: int, nbytes: int) -> bytes:
        return self._parts[1].read(address, nbytes)

    def write_memory(self, address: int, data: bytes) -> None:
        self._parts[1].write(address, data)

    def wait_for_interrupt(self) -> None:
        """The IP's watchdog ends a job that hangs, so this has no limit of its own."""
        uio, was_done = self._parts[0], False
        while True:
            interrupted = uio.wait(CHECK_SECONDS)
            status = joint_status(self, count_cores(self))
            if not status & (Status.BUSY | Status.DONE):
                raise DeviceError("no interrupt will come: no job is running")
            if interrupted and status & Status.DONE:
                return
            if was_done:
                raise DeviceError(
                    f"the job has ended, but {uio.path} got no interrupt; "
                    "check the wiring of irq, and `interrupts` in the device tree"
                )
            was_done = bool(status & Status.DONE)

    def close(self) -> None:
        self._open = None
        self._finalizer()

    @property
    def _parts(self) -> tuple[Uio, DmaBuffer]:
        if self._open is None:
            raise InvalidError("the device is closed")
        return self._open
