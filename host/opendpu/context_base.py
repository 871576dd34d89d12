"""The part of a context that opens its device, loads programs and closes."""

import contextlib
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from opendpu_hdl.config import DEFAULT_PRESET, Config

from .device import Device
from .devices import open_device, parse_device
from .driver import Counters, Driver
from .errors import DeviceError, InvalidError
from .executable import Executable
from .job import Job
from .memory import Memory
from .waiting import Lock
from .workspaces import memory_needed

if TYPE_CHECKING:
    from .kernels.program import KernelProgram
    from .program import Program
    from .runtime import LoadedProgram


class ContextBase:
    """What the calls in `opendpu.calls` stand on: they use `_driver`, `_memory` and `Job`."""

    def __init__(self, device: str | Device = "sim", config: Config | None = None, **options: Any) -> None:
        self._options = options
        self._opened: tuple[Driver, Memory] | None = None
        self._config: Config | None = None
        self._closed = False
        self._name = device if isinstance(device, str) else type(device).__name__
        self._opening = Lock()
        # A program with frames in its queue is kept alive by those.
        self._programs: weakref.WeakSet[LoadedProgram | KernelProgram] = weakref.WeakSet()
        if isinstance(device, str):
            self._kind, suffix = parse_device(device, config, options)
            if isinstance(suffix, str):
                self._attach(open_device(device, **options))
            else:
                self._config = suffix
        elif config is not None or options:
            raise InvalidError("a device that is already open takes no configuration and no options")
        else:
            self._attach(device)

    @property
    def config(self) -> Config:
        return self._config or Config.preset(DEFAULT_PRESET)

    @property
    def device(self) -> Device:
        return self._driver.device

    @property
    def counters(self) -> Counters:
        """The performance counters of the last job on the device."""
        return self._opened[0].counters if self._opened else {}

    @property
    def used_bytes(self) -> int:
        """Device memory that buffers and programs hold."""
        return self._memory.allocator.used_bytes

    def close(self, *, abandon: bool = False) -> None:
        """Finish queued frames, or with `abandon` cancel them; free all memory; close the device."""
        with self._opening:
            programs = list(self._programs)
        with contextlib.ExitStack() as stack:
            stack.callback(self._close_device)
            # These also follow Ctrl-C while a program finishes.
            for program in programs:
                stack.callback(program.close, abandon=True)
            for program in [] if abandon else programs:
                program.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self.close(abandon=failure is not None)

    def prepare(self, executable: Executable) -> Job:
        """Upload an executable once, to run it on many frames."""
        self._config = self._config or executable.config
        return Job(self._driver, self._memory, executable)

    def load(self, program: str | Path | Program) -> LoadedProgram:
        """Upload a compiled network, from a `.dpu` file or as read from one."""
        return load_on([self], program)

    @property
    def _driver(self) -> Driver:
        return self._open()[0]

    @property
    def _memory(self) -> Memory:
        return self._open()[1]

    def _open(self) -> tuple[Driver, Memory]:
        with self._opening:
            if self._closed:
                raise InvalidError("the context is closed")
            return self._opened or self._attach(open_device(self._kind, self.config, **self._options))

    def _attach(self, device: Device) -> tuple[Driver, Memory]:
        try:
            driver = Driver(device, self._name)
        except BaseException:
            device.close()
            raise
        self._config, self._opened = driver.config, (driver, driver.memory)
        return self._opened

    def _close_device(self) -> None:
        with self._opening:
            was_closed, self._closed = self._closed, True
        if self._opened and not was_closed:
            self._opened[0].close()

    def _check_room(self, program: Program) -> None:
        """Refuses a program that cannot fit, before its weights are sent over a link."""
        driver = self._driver
        needed = memory_needed(program.executables, driver.config.cores, driver.workspaces.nbytes)
        free = driver.device.memory_bytes - self.used_bytes
        if needed > free:
            raise DeviceError(f"the program needs {needed:,} bytes of device memory, and {free:,} are free")


def load_on(contexts: Sequence[ContextBase], program: str | Path | Program) -> LoadedProgram:
    """Upload a network to each of the devices. Closing any of them closes it."""
    from .program import Program
    from .runtime import LoadedProgram

    program = program if isinstance(program, Program) else Program.load(program)
    for context in contexts:
        context._config = context._config or program.config
    used = contexts if program.executables else []
    for context in used:
        context._check_room(program)
    loaded = LoadedProgram(program, [context._driver for context in used])
    for context in contexts:
        with context._opening:
            context._programs.add(loaded)
    return loaded
