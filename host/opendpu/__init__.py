"""Compiler, driver and golden model of the OpenDPU accelerator."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import DeviceError, ErrorStatus, InvalidError, KernelError, NotSupportedError, OpenDpuError

if TYPE_CHECKING:
    from opendpu_hdl.config import Config

    from .context import Context
    from .detection.detector import Detector
    from .device_group import DeviceGroup
    from .device_list import DeviceInfo, driver_version, list_devices
    from .job import Job
    from .kernels.operators import OperatorKernel
    from .memory import Buffer

__version__ = "0.3.0"
__all__ = [
    "Buffer",
    "Config",
    "Context",
    "Detector",
    "DeviceError",
    "DeviceGroup",
    "DeviceInfo",
    "ErrorStatus",
    "InvalidError",
    "Job",
    "KernelError",
    "NotSupportedError",
    "OpenDpuError",
    "OperatorKernel",
    "driver_version",
    "list_devices",
]

# Imported on first use, so that `opendpu --help` does not wait for NumPy.
_LAZY = {
    "Buffer": ".memory",
    "Config": "opendpu_hdl.config",
    "Context": ".context",
    "Detector": ".detection.detector",
    "DeviceInfo": ".device_list",
    "DeviceGroup": ".device_group",
    "Job": ".job",
    "OperatorKernel": ".kernels.operators",
    "driver_version": ".device_list",
    "list_devices": ".device_list",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
