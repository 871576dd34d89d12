"""One open device: its memory, its operations and its programs."""

from typing import Any

import numpy as np

from opendpu_hdl.config import Config

from .calls.copies import CopyCalls
from .calls.gemm import GemmCalls
from .calls.kernels import KernelCalls
from .calls.pointwise import PointwiseCalls
from .calls.register_calls import RegisterCalls
from .calls.windows import WindowCalls
from .device import Device
from .device_list import DeviceInfo, device_name
from .errors import InvalidError


class Context(CopyCalls, GemmCalls, KernelCalls, PointwiseCalls, RegisterCalls, WindowCalls):
    """A device, named as "sim", "model:m2048", "serial:/dev/ttyUSB0" and so on, or one from
    `list_devices` or its number, or given already open.

    Where the name has no suffix, `config` applies; without that, the first program's configuration,
    or the default preset if anything else needs the device first. `options` go to the device.
    """

    def __init__(
        self, device: int | str | DeviceInfo | Device = "sim", config: Config | None = None, **options: Any
    ) -> None:
        if isinstance(device, DeviceInfo):
            device = device.name
        elif isinstance(device, int | np.integer):
            device = device_name(device)
        elif not isinstance(device, str) and not hasattr(device, "read_register"):
            raise InvalidError(f"device is {device!r}; it must be a name, such as 'sim', or a number")
        super().__init__(device, config, **options)
