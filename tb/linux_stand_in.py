"""Files in place of those of Linux's UIO and u-dma-buf drivers, with a simulated IP behind them.

Opening, locking and mapping them is real. What a plain file cannot do, the methods here do: they take
the system calls that the drivers would, and the bus accesses that the IP would.
"""

import errno
import os
import select
import struct
import types
from pathlib import Path

import numpy as np

from opendpu.devices import dma_buffer, uio
from opendpu.register_access import count_cores, joint_status
from opendpu_hdl.registers import Status

from .noncoherent import Cache

BIDIRECTIONAL, TO_DEVICE, FROM_DEVICE = range(3)
# A kernel with large pages maps the registers some way into one.
REGISTER_OFFSET = 0x3000


class Kernel:
    """`ignored` names attributes whose writes have no effect. `irq` is "wired", "cut" or "absent"."""

    def __init__(self, root, ip, address=None, nbytes=1 << 18):
        self.root, self.ip, self.ignored, self.irq = root, ip, set(), "wired"
        self.uio, self.buffer = root / "dev/uio3", root / "dev/npu-buffer"
        address = ip.memory_start if address is None else address
        # Left over from an earlier user.
        self._settings = {"sync_offset": 64, "sync_size": 64, "sync_direction": TO_DEVICE}
        attributes = {
            "uio/uio3/name": "npu@a0003000",
            "uio/uio3/maps/map0/offset": f"{REGISTER_OFFSET:#x}",
            "uio/uio3/maps/map0/size": f"{0x10000:#018x}",
            "u-dma-buf/npu-buffer/phys_addr": f"{address:#018x}",
            "u-dma-buf/npu-buffer/size": nbytes,
            **{
                f"u-dma-buf/npu-buffer/{name}": 0
                for name in (*self._settings, "sync_for_cpu", "sync_for_device")
            },
        }
        for name, value in attributes.items():
            self.set_attribute(name, value)
        self.uio.parent.mkdir()
        self._registers = np.memmap(self.uio, np.uint32, "w+", REGISTER_OFFSET, 1024)
        self.cache = Cache(ip, address, np.memmap(self.buffer, np.uint8, "w+", shape=nbytes))
        self.masked, self.unread_interrupts = True, 0

    def set_attribute(self, name, value):
        path = self.root / "sys/class" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{value}\n")

    def write(self, descriptor, data):
        path = Path(f"/proc/self/fd/{descriptor}").readlink()
        if path != self.uio:
            self._store(path.name, int(data.decode(), 0))
        elif self.irq == "absent":
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        else:
            self.masked = struct.unpack("=i", data) == (0,)
        return len(data)

    def poll(self):
        """Lets a job run to its end, unless an interrupt is unread. Gives whether one is."""
        if not self.unread_interrupts and joint_status(self.ip, count_cores(self.ip)) & ~Status.ERROR:
            self.ip.wait_for_interrupt()
            if self.irq == "wired" and not self.masked:
                self.masked, self.unread_interrupts = True, 1
        return self.unread_interrupts > 0

    def read(self, descriptor, nbytes):
        assert nbytes == 4 and self.poll(), "this would fail, or block for ever"
        count, self.unread_interrupts = self.unread_interrupts, 0
        return struct.pack("=i", count)

    def _store(self, name, value):
        if name in self._settings:
            self._settings[name] = value
        elif name not in self.ignored:
            assert value == 1
            offset, nbytes, direction = self._settings.values()
            if name == "sync_for_device":
                (self.cache.invalidate if direction == FROM_DEVICE else self.cache.clean)(offset, nbytes)
            elif direction != TO_DEVICE:
                self.cache.invalidate(offset, nbytes)

    def install(self, monkeypatch):
        """Puts this under the `linux` device. Registers still pass through its own mapping of the file."""
        real_read, real_write = uio.Uio.read, uio.Uio.write

        def read(mapped, offset):
            self._registers[offset // 4 % 1024] = self.ip.read_register(offset & 0xFFC)
            return real_read(mapped, offset)

        def write(mapped, offset, value):
            real_write(mapped, offset, value)
            self.cache.write_register(offset, int(self._registers[offset // 4]))

        calls = types.SimpleNamespace(
            O_WRONLY=os.O_WRONLY,
            read=self.read,
            write=self.write,
            pwrite=lambda fd, data, _: self.write(fd, data),
        )
        events = types.SimpleNamespace(register=lambda *_: None, poll=lambda _: self.poll())
        monkeypatch.setattr(uio.Uio, "read", read)
        monkeypatch.setattr(uio.Uio, "write", write)
        monkeypatch.setattr(uio, "select", types.SimpleNamespace(POLLIN=select.POLLIN, poll=lambda: events))
        for module in (uio, dma_buffer):
            monkeypatch.setattr(module, "os", calls)
        return self
