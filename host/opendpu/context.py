"""One open device: its memory, its operations and its programs."""

from typing import Any

from opendpu_hdl.config import Config

from .calls.copies import CopyCalls
from .calls.gemm import GemmCalls
from .calls.pointwise import PointwiseCalls
from .calls.register_calls import RegisterCalls
from .calls.windows import WindowCalls
from .device import Device
from .device_list import device_name


class Context(CopyCalls, GemmCalls, PointwiseCalls, RegisterCalls, WindowCalls):
    """A device, named as "sim", "model:m2048", "serial:/dev/ttyUSB0" and so on, or numbered as in
    `list_devices`, or given already open.

    Where the name has no suffix, `config` applies; without that, the first program's configuration,
    or the default preset if anything else needs the device first. `options` go to the device.
    """

    def __init__(
        self, device: int | str | Device = "sim", config: Config | None = None, **options: Any
    ) -> None:
        super().__init__(device_name(device) if isinstance(device, int) else device, config, **options)
