"""The part of a context that opens its device, loads programs and closes."""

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

if TYPE_CHECKING:
    from .program import Program
    from .runtime import LoadedProgram


class ContextBase:
    """What the calls in `opendpu.calls` stand on: they use `_driver`, `_memory` and `Job`."""

    def __init__(self, device: str | Device = "sim", config: Config | None = None, **options: Any) -> None:
        self._options = options
        self._opened: tuple[Driver, Memory] | None = None
        self._config: Config | None = None
        self._closed = False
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

    def close(self) -> None:
        """Free all memory and close the device."""
        if self._opened and not self._closed:
            driver, memory = self._opened
            memory.forget_all()
            driver.device.close()
        self._closed = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def prepare(self, executable: Executable) -> Job:
        """Upload an executable once, to run it on many frames."""
        self._config = self._config or executable.config
        return Job(self._driver, self._memory, executable)

    def load(self, program: "str | Path | Program") -> "LoadedProgram":
        """Upload a compiled network, from a `.dpu` file or as read from one."""
        from .program import Program
        from .runtime import LoadedProgram

        program = program if isinstance(program, Program) else Program.load(program)
        self._config = self._config or program.config
        if program.executables and program.memory_bytes > (
            free := self.device.memory_bytes - self.used_bytes
        ):
            raise DeviceError(
                f"the program needs {program.memory_bytes:,} bytes of device memory, and {free:,} are free"
            )
        return LoadedProgram(self, program)

    @property
    def _driver(self) -> Driver:
        return self._open()[0]

    @property
    def _memory(self) -> Memory:
        return self._open()[1]

    def _open(self) -> tuple[Driver, Memory]:
        if self._closed:
            raise InvalidError("the context is closed")
        return self._opened or self._attach(open_device(self._kind, self.config, **self._options))

    def _attach(self, device: Device) -> tuple[Driver, Memory]:
        try:
            driver = Driver(device)
        except BaseException:
            device.close()
            raise
        self._config, self._opened = driver.config, (driver, Memory(device))
        return self._opened
