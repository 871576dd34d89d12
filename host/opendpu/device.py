"""What the driver needs of a device. All above this is the same for every device."""

import functools
import types
from collections.abc import Callable
from typing import Any, Protocol, cast, runtime_checkable

from opendpu_hdl.registers import ADDRESS_BITS

from .errors import InvalidError
from .waiting import Lock


class Device(Protocol):
    """One IP and its memory, `memory_bytes` long from the bus address `memory_start` (both 4 KiB-aligned).

    It gets one call at a time, from any thread. If it has a true attribute `thread_safe`, calls overlap:
    while one thread waits for the interrupt, others move memory and start jobs on other cores.
    """

    memory_start: int
    memory_bytes: int
    # False where the cycle and stall counters stay at zero.
    counts_cycles: bool

    def read_register(self, offset: int) -> int: ...

    def write_register(self, offset: int, value: int) -> None: ...

    def read_memory(self, address: int, nbytes: int) -> bytes: ...

    def write_memory(self, address: int, data: bytes) -> None: ...

    def wait_for_interrupt(self) -> None: ...

    def close(self) -> None: ...


@runtime_checkable
class Remote(Protocol):
    """What a device at the end of a slow link offers besides, to save round trips and bytes."""

    def read_registers(self, offset: int, count: int) -> list[int]: ...

    def differing(self, address: int, data: bytes) -> list[slice]:
        """The parts of `data` that memory does not hold from `address` on, judged by checksums."""


@runtime_checkable
class Simulator(Protocol):
    """What a device offers besides whose clock runs only during its calls."""

    def advance(self) -> bool:
        """Runs the clock for a while, to the interrupt at most, and tells whether that has come."""


def shareable(device: Device) -> Device:
    """The device, for any number of threads at once."""
    if getattr(device, "thread_safe", False):
        return device
    lock = Lock()

    def alone(name: str, *arguments: Any) -> Any:
        with lock:
            return getattr(device, name)(*arguments)

    return _through(device, alone)


def guarding_writes(device: Device, guard: Callable[[], None]) -> Device:
    """The device, with a call of `guard` before each write to its memory."""

    def guarded(name: str, *arguments: Any) -> Any:
        if name == "write_memory":
            guard()
        return getattr(device, name)(*arguments)

    return _through(device, guarded)


def _through(device: Device, call: Callable[..., Any]) -> Device:
    names = [name for kind in (Device, Remote, Simulator) for name in vars(kind) if not name.startswith("_")]
    calls = {name: functools.partial(call, name) for name in names if hasattr(device, name)}
    return cast(
        Device,
        types.SimpleNamespace(**calls, **{name: getattr(device, name) for name in Device.__annotations__}),
    )


def check_register(offset: int) -> None:
    if offset % 4 or not 0 <= offset < 1 << ADDRESS_BITS:
        raise InvalidError(f"register offset {offset:#x} is not a multiple of 4 below {1 << ADDRESS_BITS:#x}")
