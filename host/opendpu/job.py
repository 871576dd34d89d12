"""An executable placed in device memory."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np

from opendpu_hdl.registers import COUNTER_BITS

from .arguments import typed_array
from .driver import Counters, Driver, KernelStart, Outcome
from .errors import InvalidError
from .executable import IMAGE_REGION, Binding, Executable, KernelExecutable
from .kernels.image import KernelImage
from .kernels.network_image import place_of
from .kernels.running import default_cycles, run_kernel
from .memory import Buffer, Memory
from .other_config import check_executable
from .turns import Ticket
from .waiting import Condition, unwinding
from .workspaces import workspace_layout


class Job:
    """Holds an executable's image on the device until it is closed. Any number of threads may run it.

    All cores read the one image. Its scratch, inputs and outputs lie in the workspace of the core that
    runs it, except those named in `borrowed`: `launch` is told where they lie.
    """

    def __init__(
        self, driver: Driver, memory: Memory, executable: Executable, borrowed: tuple[str, ...] = ()
    ) -> None:
        check_executable(executable, driver)
        self.executable = executable
        self.counters: Counters = {}
        self._driver, self._memory = driver, memory
        bindings = executable.inputs | executable.outputs
        self._borrowed = {bindings[name].region: name for name in borrowed}
        self._offsets, nbytes = workspace_layout(executable, *self._borrowed)
        self._idle, self._closed = Condition(), False
        self._users: set[int] = set()
        self._image = memory.malloc(executable.region_bytes[IMAGE_REGION])
        try:
            driver.workspaces.require(self._image, nbytes)
            memory.upload(self._image, executable.image)
        except BaseException:
            self.close()
            raise

    def run(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """One frame: each input in its tensor's shape and type, and likewise each output."""
        return self.run_in_turn(inputs, None)[0]

    @unwinding
    def run_in_turn(
        self, inputs: Mapping[str, np.ndarray], ticket: Ticket | None
    ) -> tuple[dict[str, np.ndarray], Outcome]:
        """As `run`, with a place in the line, and with this very run's counters."""
        if inputs.keys() != self.executable.inputs.keys():
            raise InvalidError(
                f"the inputs given are {list(inputs)}; they must be {list(self.executable.inputs)}"
            )
        uploads = []
        for name, binding in self.executable.inputs.items():
            array = typed_array(f"input {name!r}", inputs[name], binding.tensor.dtype)
            if array.shape != tuple(binding.tensor.shape):
                raise InvalidError(
                    f"input {name!r} has shape {array.shape}; it must be {binding.tensor.shape}"
                )
            uploads.append((binding, array.tobytes()))
        device = self._driver.shared
        with self._core(ticket) as (core, workspace):

            def address(binding: Binding) -> int:
                return workspace.address + self._offsets[binding.region] + binding.offset

            for binding, data in uploads:
                device.write_memory(address(binding), data)
            outcome = self._start(core, workspace, {})
            downloads = {
                name: (b.tensor, device.read_memory(address(b), b.tensor.nbytes))
                for name, b in self.executable.outputs.items()
            }
        outputs = {
            name: np.frombuffer(data, tensor.dtype).reshape(tensor.shape).copy()
            for name, (tensor, data) in downloads.items()
        }
        return outputs, outcome

    @unwinding
    def launch(self, addresses: Mapping[str, int]) -> None:
        """Run with each borrowed tensor at its address."""
        with self._core(None) as (core, workspace):
            self._start(core, workspace, addresses)

    def close(self) -> None:
        """Waits for the runs that other threads have begun."""
        with self._idle:
            self._closed = True
            self._idle.wait_for(lambda: self._users <= {threading.get_ident()})
            with contextlib.suppress(InvalidError):  # closed before, or freed with its context
                self._memory.free(self._image)
            self._driver.workspaces.release(self._image)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _core(self, ticket: Ticket | None) -> Iterator[tuple[int, Buffer]]:
        with self._idle:
            if self._closed or self._image not in self._memory:
                raise InvalidError("the job or its context is closed")
            self._users.add(threading.get_ident())
        try:
            with self._driver.turns.core(ticket) as core, self._driver.workspaces.use(core) as workspace:
                yield core, workspace
        finally:
            with self._idle:
                self._users.discard(threading.get_ident())
                self._idle.notify_all()

    def _start(self, core: int, workspace: Buffer, addresses: Mapping[str, int]) -> Outcome:
        bases = {region: workspace.address + offset for region, offset in self._offsets.items()}
        bases |= {region: addresses[name] for region, name in self._borrowed.items()}
        bases[IMAGE_REGION] = self._image.address
        driver, executable, ordered = self._driver, self.executable, [bases[n] for n in sorted(bases)]
        if isinstance(executable, KernelExecutable):
            cycles = min(default_cycles(driver, 0) + executable.timeout_cycles, (1 << COUNTER_BITS) - 1)
            start = KernelStart(min(executable.config.workers, driver.config.workers), cycles)
            place = functools.partial(place_of, executable.lines)
            outcome, _ = run_kernel(driver, core, ordered, KernelImage(executable.image), start, place)
        else:
            outcome = driver.run(core, ordered, executable.instruction_bytes)
        self.counters = outcome.counters
        return outcome
