"""The devices of this machine, and the driver's version. Listing opens no device."""

import fnmatch
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .errors import InvalidError

# The USB bridges of the catalog's boards: FTDI's FT231X, and the iCELink.
BRIDGES = {(0x0403, 0x6015), (0x1D50, 0x602B)}
SYSFS, DEV = Path("/sys"), Path("/dev")
_SOFTWARE = (("sim", "the Verilog in Verilator"), ("model", "the instructions in NumPy"))


class DeviceInfo(NamedTuple):
    """`Context` takes this, its `number` or its `name`."""

    number: int
    name: str
    description: str
    hardware: bool


def list_devices(match: str = "", *, hardware: bool | None = None) -> list[DeviceInfo]:
    """Hardware first, then `sim` and `model`. A filter changes no device's number.

    `match` must occur in the name or the description, in any letter case; `*` and `?` are wildcards.
    """
    if not isinstance(match, str):
        raise InvalidError(f"match is {match!r}; it must be a string, such as 'serial'")
    found = [(*each, True) for each in (*_beside_the_cpu(), *_boards())]
    found += [(*each, False) for each in _SOFTWARE]
    pattern = f"*{match.lower().replace('[', '[[]')}*"
    return [
        info
        for info in (DeviceInfo(number, *each) for number, each in enumerate(found))
        if hardware in (None, info.hardware)
        and any(fnmatch.fnmatchcase(text.lower(), pattern) for text in (info.name, info.description))
    ]


def device_name(number: int) -> str:
    names = [info.name for info in list_devices()]
    if isinstance(number, bool) or not 0 <= number < len(names):
        listed = ", ".join(f"{n} ({name})" for n, name in enumerate(names))
        raise InvalidError(f"there is no device {number}; the devices are {listed}")
    return names[number]


def driver_version() -> str:
    import importlib.metadata

    return importlib.metadata.version("opendpu")


def _beside_the_cpu() -> Iterator[tuple[str, str]]:
    """UIO devices that have a DMA buffer called after them, as the `linux` device expects."""
    for folder in sorted((SYSFS / "class/uio").glob("uio*"), key=lambda each: (len(each.name), each.name)):
        node = (folder / "name").read_text().strip().partition("@")[0]
        if (DEV / f"{node}-buffer").exists():
            yield f"linux:{DEV / folder.name}", node


def _boards() -> Iterator[tuple[str, str]]:
    from serial.tools import list_ports

    for port in sorted(list_ports.comports()):
        if (port.vid, port.pid) in BRIDGES:
            yield f"serial:{port.device}", port.description
