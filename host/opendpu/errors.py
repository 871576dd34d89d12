"""The exceptions that users see."""

import enum


class ErrorStatus(enum.Enum):
    INVALID = "invalid"
    NOT_SUPPORTED = "not supported"
    RUNTIME = "runtime"


class OpenDpuError(Exception):
    """A failure whose message names the cause, and the remedy where there is one."""

    status: ErrorStatus


class InvalidError(OpenDpuError, ValueError):
    """An argument or a file is wrong."""

    status = ErrorStatus.INVALID


class NotSupportedError(OpenDpuError):
    """The request is well formed, but past what the product does."""

    status = ErrorStatus.NOT_SUPPORTED


class DeviceError(OpenDpuError, RuntimeError):
    """The device or a tool failed, or ran out of memory."""

    status = ErrorStatus.RUNTIME


class KernelError(DeviceError):
    """A user's kernel failed. `output` is what it had printed."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output
