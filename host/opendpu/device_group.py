"""Several devices behind one queue of frames."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from .context import Context
from .context_base import load_on
from .device import Device
from .errors import InvalidError

if TYPE_CHECKING:
    from .program import Program
    from .runtime import LoadedProgram


class DeviceGroup:
    """Devices as `Context` takes them, or contexts, which then close with the group."""

    def __init__(self, *devices: int | str | Device | Context) -> None:
        if not devices or any(isinstance(device, list | tuple) for device in devices):
            raise InvalidError('give one or more devices, each as an argument: DeviceGroup("sim", "sim")')
        with contextlib.ExitStack() as stack:
            self.contexts = tuple(
                stack.enter_context(device if isinstance(device, Context) else Context(device))
                for device in devices
            )
            self._closing = stack.pop_all()

    def load(self, program: str | Path | Program) -> LoadedProgram:
        """Upload a network to every device. Its frames then spread over all their cores."""
        return load_on(self.contexts, program)

    def close(self) -> None:
        self._closing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._closing.__exit__(*exception)
