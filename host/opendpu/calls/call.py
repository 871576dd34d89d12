"""One call in progress: its temporary buffers and its jobs."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..context_base import ContextBase
from ..device import Simulator
from ..driver import Driver
from ..errors import DeviceError
from ..executable import ALIGNMENT_BYTES, Executable
from ..job import Job
from ..memory import Buffer, Memory
from ..memory_timing import with_sdram

Operand = Buffer | np.ndarray


class Work(NamedTuple):
    """What a call gave the device to do. `cycles` is None where the device does not count them."""

    jobs: int = 0
    macs: int = 0
    cycles: int | None = 0


class Call:
    def __init__(self, driver: Driver, memory: Memory) -> None:
        self.memory, self.work = memory, Work()
        self.over_link = memory.over_link
        # Every board with a link has the same kind of memory, which is slower than the simulator's.
        self.config = with_sdram(driver.config) if self.over_link else driver.config
        self._driver = driver
        self._temporaries: set[Buffer] = set()
        self._job: Job | None = None

    @property
    def simulated(self) -> bool:
        return isinstance(self._driver.device, Simulator)

    def temporary(self, nbytes: int) -> Buffer:
        self._temporaries.add(buffer := self.memory.malloc(nbytes))
        return buffer

    def release(self, buffer: Buffer) -> None:
        """Free a buffer early, if it is one of the call's own."""
        if buffer in self._temporaries:
            self._temporaries.remove(buffer)
            self.memory.free(buffer)

    def place(self, operand: Operand) -> Buffer:
        if isinstance(operand, Buffer):
            return operand
        self.memory.copy(buffer := self.temporary(operand.nbytes), operand)
        return buffer

    def run(self, executable: Executable, buffers: Mapping[str, Buffer]) -> None:
        """One job, with each input and the output "y" at the start of its buffer."""
        addresses = {
            name: self.memory.locate(name, buffers[name], binding.tensor.nbytes)
            for name, binding in (executable.inputs | executable.outputs).items()
        }
        if self._job is None or self._job.executable is not executable:
            self._close_job()
            self._job = Job(self._driver, self.memory, executable, tuple(addresses))
        tensor = executable.outputs["y"].tensor
        result = buffers["y"].view(0, tensor.nbytes)
        self.memory.note_type(result, tensor.dtype)
        shares_lines = (result.address | result.nbytes) % ALIGNMENT_BYTES
        with result.writing if shares_lines else contextlib.nullcontext():
            self._job.launch(addresses)
        jobs, macs, total = self.work
        cycles = self._job.counters["cycles"]
        self.work = Work(jobs + 1, macs + executable.macs, None if cycles is None else (total or 0) + cycles)

    def close(self) -> None:
        self._close_job()
        for buffer in self._temporaries:
            if buffer in self.memory:  # closing the context has freed it otherwise
                self.memory.free(buffer)

    def _close_job(self) -> None:
        if self._job:
            self._job.close()


class Calls(ContextBase):
    # Of the latest call that computes; copies leave it alone.
    last_call = Work()

    @contextlib.contextmanager
    def _copying(self) -> Iterator[Call]:
        try:
            with contextlib.closing(Call(self._driver, self._memory)) as call:
                yield call
        except MemoryError as error:
            raise DeviceError(f"out of host memory: {error}") from error

    @contextlib.contextmanager
    def _call(self) -> Iterator[Call]:
        with self._copying() as call:
            yield call
        self.last_call = call.work
