"""A board at the end of a serial port."""

import contextlib
import errno
import functools
import time
from collections.abc import Iterator

import serial

from opendpu_boards import board, protocol
from opendpu_boards.protocol import Identity, Operation
from opendpu_hdl.registers import Status

from ..arguments import whole
from ..device import check_register
from ..errors import DeviceError, InvalidError
from ..register_access import count_cores, joint_status
from ..waiting import Lock
from .link import Link, LinkTimeoutError
from .window import offset_of

# How long the first try at each rate lasts. Later rounds take twice as long each.
GREETING_SECONDS = 0.25
# Between polls of a job, as a share of its time so far.
POLL_SHARE = 0.005
_MEMORY = Operation(0)
_IN_USE = (errno.EAGAIN, errno.EBUSY)
_REMEDIES = {
    errno.ENOENT: "there is no such port. Plug the board in; `opendpu devices` lists the ports",
    errno.EACCES: "permission denied. Join the group that owns the port, often dialout, and log in again",
    **dict.fromkeys(_IN_USE, "another program is using it"),
}


class SerialDevice:
    """`port` may end in `@` and a baud rate. Without one, the rates of the catalog's boards are tried.

    A call fails after `timeout` seconds with no answer.
    """

    counts_cycles = True
    memory_start = 0
    thread_safe = True

    def __init__(self, port: str, timeout: float = 10.0) -> None:
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise InvalidError(f"timeout is {timeout!r}; it must be a number of seconds above 0")
        _, at, rate = port.rpartition("@")
        if at and not rate.isdecimal():
            raise InvalidError(f"the baud rate after @ is {rate!r}; it must be a whole number")
        rates = [whole("the baud rate", int(rate), 1, 1 << 30)] if at else _catalog_rates()
        self._path, self._lock = path_of(port), Lock()
        with self._explained():
            self._port = serial.Serial(self._path, rates[0], exclusive=True, write_timeout=timeout)
        try:
            # An FTDI bridge otherwise holds short replies back for 16 ms. Other ports have no such setting.
            with contextlib.suppress(AttributeError, NotImplementedError, ValueError):
                self._port.set_low_latency_mode(True)
            with self._explained():
                self.link = self._greet(rates, timeout)
                identity = self.link.read(
                    Operation.REGISTERS, protocol.IDENTITY_ADDRESS, protocol.IDENTITY.size
                )
        except BaseException:
            self._port.close()
            raise
        self.identity = Identity.unpack(identity)
        self.memory_bytes = self.identity.memory_bytes

    def read_register(self, offset: int) -> int:
        return self.read_registers(offset, 1)[0]

    def read_registers(self, offset: int, count: int) -> list[int]:
        check_register(offset)
        with self._lock, self._explained():
            data = self.link.read(Operation.REGISTERS, offset, 4 * count)
        return [int.from_bytes(data[4 * n : 4 * n + 4], "little") for n in range(count)]

    def write_register(self, offset: int, value: int) -> None:
        check_register(offset)
        with self._lock, self._explained():
            self.link.write(Operation.REGISTERS, offset, value.to_bytes(4, "little"))

    def read_memory(self, address: int, nbytes: int) -> bytes:
        self._check_range(address, nbytes)
        with self._lock, self._explained():
            return self.link.read(_MEMORY, address, nbytes)

    def write_memory(self, address: int, data: bytes) -> None:
        self._check_range(address, len(data))
        with self._lock, self._explained():
            self.link.write(_MEMORY, address, data)

    def differing(self, address: int, data: bytes) -> list[slice]:
        self._check_range(address, len(data))
        with self._lock, self._explained():
            return self.link.differing(address, data)

    def wait_for_interrupt(self) -> None:
        started = time.monotonic()
        while not (status := joint_status(self, self._cores)) & Status.DONE:
            if not status & Status.BUSY:
                raise DeviceError("no interrupt will come: no job is running")
            time.sleep(POLL_SHARE * (time.monotonic() - started))

    def close(self) -> None:
        if self._port.is_open:
            with self._lock, contextlib.closing(self._port), self._explained():
                self.link.flush()

    @functools.cached_property
    def _cores(self) -> int:
        return count_cores(self)

    def _greet(self, rates: list[int], timeout: float) -> Link:
        patience, deadline = GREETING_SECONDS, time.monotonic() + timeout
        while (left := deadline - time.monotonic()) > 0:
            for self._port.baudrate in rates:
                with contextlib.suppress(LinkTimeoutError):
                    link = Link(self._port, min(patience, left / len(rates)))
                    link.timeout = timeout
                    return link
            patience *= 2
        raise DeviceError(
            f"no OpenDPU answers on {self._path} at {' or '.join(f'{rate:,}' for rate in rates)} baud. "
            f"Load the bitstream with `opendpu flash`, or give the rate, as in serial:{self._path}@115200"
        )

    def _check_range(self, address: int, nbytes: int) -> None:
        offset_of(address, nbytes, self.memory_start, self.memory_bytes)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except serial.PortNotOpenError:
            raise InvalidError("the device is closed") from None
        except OSError as error:
            raise DeviceError(f"{self._path}: {_REMEDIES.get(error.errno or 0, error)}") from error


def path_of(port: str) -> str:
    """Without its baud rate."""
    return port.rpartition("@")[0] or port


def in_use(path: str) -> bool:
    try:
        serial.Serial(path, exclusive=True).close()
    except OSError as error:
        return error.errno in _IN_USE
    return False


def _catalog_rates() -> list[int]:
    return sorted({board.find(name).baud for name in board.NAMES}, reverse=True)
