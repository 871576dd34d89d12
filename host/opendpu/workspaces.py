"""The memory that a job needs only while it runs: scratch, inputs and outputs."""

import contextlib
from collections.abc import Iterator, Sequence

from .allocator import footprint
from .errors import DeviceError
from .executable import IMAGE_REGION, Executable
from .memory import Buffer, Memory
from .waiting import Lock


class Workspaces:
    """One buffer for each core, as large as the largest need of any job that is loaded."""

    def __init__(self, memory: Memory, cores: int) -> None:
        self._memory, self._cores = memory, range(cores)
        self._lock = Lock()
        self._needs: dict[object, int] = {}
        self._buffers: dict[int, Buffer] = {}
        self._in_use: set[int] = set()

    @property
    def nbytes(self) -> int:
        """Of each core's."""
        with self._lock:
            return max(self._needs.values(), default=0)

    def require(self, owner: object, nbytes: int) -> None:
        """Until `release`, which must follow even if this fails."""
        with self._lock:
            self._needs[owner] = nbytes
            self._fit()

    def release(self, owner: object) -> None:
        with self._lock, contextlib.suppress(DeviceError):
            self._needs.pop(owner, None)
            self._fit()

    @contextlib.contextmanager
    def use(self, core: int) -> Iterator[Buffer]:
        """For the thread that holds the core."""
        try:
            with self._lock:
                self._fit()
                self._in_use.add(core)
            yield self._buffers[core]
        finally:
            self._in_use.discard(core)
            # A want of memory is for the next job to report, not for one that has run.
            with self._lock, contextlib.suppress(DeviceError):
                self._fit()

    def close(self) -> None:
        """For when the memory is about to forget all its buffers."""
        with self._lock:
            self._needs.clear()
            self._cores = range(0)

    def _fit(self) -> None:
        """A buffer that is in use keeps its size until its job has ended."""
        nbytes = max(self._needs.values(), default=0)
        idle = [core for core in self._cores if core not in self._in_use]
        for core in idle:
            if core in self._buffers and self._buffers[core].nbytes != nbytes:
                self._memory.free(self._buffers.pop(core))
        for core in idle:
            if nbytes and core not in self._buffers:
                self._buffers[core] = self._memory.malloc(nbytes)


def memory_needed(executables: Sequence[Executable], cores: int = 1, workspace_bytes: int = 0) -> int:
    """To load them: their images, and what they add to each core's workspace of `workspace_bytes`."""
    largest = max([workspace_bytes, *(workspace_layout(each)[1] for each in executables)])
    return footprint(len(each.image) for each in executables) + cores * (largest - workspace_bytes)


def workspace_layout(executable: Executable, *borrowed: int) -> tuple[dict[int, int], int]:
    """Each region's offset in a workspace, aligned as a buffer of its own would be, and the size of all."""
    offsets, sizes = {}, []
    for region, nbytes in enumerate(executable.region_bytes):
        if region not in (IMAGE_REGION, *borrowed):
            sizes.append(nbytes)
            offsets[region] = footprint(sizes) - footprint([nbytes])
    return offsets, footprint([footprint(sizes)])
