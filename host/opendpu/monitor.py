"""Shows a user's other processes which devices this one has open, with their memory in use and their load.

Each open device has a temporary file: a row of numbers that is kept current through a mapping, then JSON.
It is locked for as long as its process lives.
"""

import contextlib
import dataclasses
import functools
import json
import mmap
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opendpu_hdl.config import MOST_CORES, Config

from .device import Device
from .memory import Buffer, Memory

PREFIX = "opendpu-open-"
UNLOCKED_SECONDS = 60
# `busy` is a core's seconds in the jobs that have ended, and `since` the start of its current one, or 0.
_ROW = np.dtype([("used_bytes", "i8"), *((name, "f8", MOST_CORES) for name in ("jobs", "busy", "since"))])


class Monitor:
    def __init__(self, name: str, config: Config, memory_bytes: int) -> None:
        facts = {
            "name": name,
            "pid": os.getpid(),
            "config": dataclasses.asdict(config),
            "memory_bytes": memory_bytes,
        }
        self._row = np.zeros((), _ROW)
        self._files = contextlib.ExitStack()
        # A device works as well where no file can be written.
        with contextlib.suppress(OSError, ImportError):
            import fcntl

            _sweep_once()
            file = self._files.enter_context(tempfile.NamedTemporaryFile(prefix=PREFIX, buffering=0))  # noqa: SIM115
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(self._row.tobytes() + json.dumps(facts).encode())
            self._row = np.ndarray((), _ROW, mmap.mmap(file.fileno(), _ROW.itemsize))

    def set_used_bytes(self, nbytes: int) -> None:
        self._row["used_bytes"] = nbytes

    def start(self, core: int) -> None:
        self._row["since"][core] = time.monotonic()

    def end(self, core: int) -> None:
        row = self._row
        since, row["since"][core] = row["since"][core], 0
        row["busy"][core] += time.monotonic() - since if since else 0
        row["jobs"][core] += 1

    def close(self) -> None:
        self._row = np.zeros((), _ROW)  # which ends the mapping
        with contextlib.suppress(FileNotFoundError):
            self._files.close()


class MonitoredMemory(Memory):
    def __init__(self, device: Device, monitor: Monitor) -> None:
        super().__init__(device)
        self._monitor = monitor

    def malloc(self, nbytes: int) -> Buffer:
        buffer = super().malloc(nbytes)
        self._monitor.set_used_bytes(self.allocator.used_bytes)
        return buffer

    def free(self, buffer: Buffer) -> None:
        super().free(buffer)
        self._monitor.set_used_bytes(self.allocator.used_bytes)


@dataclass(frozen=True)
class OpenDevice:
    """For each core, `jobs` is how many it has run, and `load` the share of the time that it had one."""

    name: str
    pid: int | None
    config: Config
    memory_bytes: int
    used_bytes: int
    jobs: tuple[int, ...]
    load: tuple[float, ...]


def open_devices(seconds: float = 0.5) -> list[OpenDevice]:
    """The devices that this user's processes have open. If there are any, it watches them for `seconds`."""
    earlier = _samples()
    time.sleep(seconds if earlier else 0)
    found = []
    for path, (_, start, busy_before) in earlier.items():
        if sample := _sample(path):
            device, end, busy = sample
            load = np.clip((busy - busy_before) / (end - start), 0, 1)[: device.config.cores]
            found.append(dataclasses.replace(device, load=tuple(load.tolist())))
    return sorted(found, key=lambda device: (device.name, device.pid))


@functools.cache
def _sweep_once() -> None:
    _samples()


def _samples() -> dict[Path, tuple[OpenDevice, float, np.ndarray]]:
    # Windows lets no other process open such a file.
    paths = Path(tempfile.gettempdir()).glob(f"{PREFIX}*") if os.name == "posix" else ()
    return {path: sample for path in paths if (sample := _sample(path))}


def _sample(path: Path) -> tuple[OpenDevice, float, np.ndarray] | None:
    """The device, the time, and each core's busy seconds until then. Removes a killed process's file."""
    import fcntl

    try:
        if path.lstat().st_uid != os.getuid():
            return None
        with path.open("rb") as file:
            data, now = file.read(), time.monotonic()
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                # A file is empty until its process has locked it.
                if data or time.time() - path.stat().st_mtime > UNLOCKED_SECONDS:
                    path.unlink()
                return None
        row, facts = np.ndarray((), _ROW, data), json.loads(data[_ROW.itemsize :])
        config = Config.from_settings(facts.pop("config"))
        jobs = tuple(map(int, row["jobs"][: config.cores]))
        device = OpenDevice(**facts, config=config, used_bytes=int(row["used_bytes"]), jobs=jobs, load=())
    except OSError, ValueError, TypeError, KeyError:
        return None  # just closed, not yet written, or from another release
    return device, now, row["busy"] + np.where(row["since"], now - row["since"], 0)
