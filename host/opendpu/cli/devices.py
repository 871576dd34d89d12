"""`opendpu devices`: lists devices and the configuration, memory and load of open ones, or tests one."""

import argparse
import dataclasses
import json
import os
import textwrap
from typing import TYPE_CHECKING

from ..errors import InvalidError

if TYPE_CHECKING:
    from opendpu_hdl.config import Config

    from ..monitor import OpenDevice


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "devices", help="list the devices and their load, or test one", description=__doc__
    )
    parser.add_argument("--device", metavar="D", help="describe this device, given by name or number")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--self-test",
        action="store_true",
        help="check the link, the memory and a GEMM of D, or of the one board",
    )
    choice.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(handler=_handle)


def _handle(arguments: argparse.Namespace) -> None:
    from ..device_list import device_name, list_devices
    from ..monitor import open_devices

    name = arguments.device
    if name is not None and name.isdecimal():
        name = device_name(int(name))
    if arguments.self_test:
        _self_test(_lone_board() if name is None else name)
        return
    listed = [each for each in list_devices() if name is None or _plain(name) == _plain(each.name)]
    opened = [each for each in open_devices() if name is None or _plain(name) == _plain(each.name)]
    board = ""
    if name is not None and not opened:
        idle, board = _open_briefly(name)
        opened = [idle]
    if arguments.json:
        print(
            json.dumps(
                {
                    "devices": [each._asdict() for each in listed],
                    "open": list(map(dataclasses.asdict, opened)),
                }
            )
        )
        return
    if name is None:
        _print_list()
    for device in opened:
        print(_described(device) + board)


def _plain(name: str) -> str:
    """The same for all names of one piece of hardware: its links, and with a baud rate or a buffer."""
    from ..devices import HARDWARE
    from ..devices.serial import path_of

    kind, _, place = name.partition(":")
    return os.path.realpath(path_of(place).partition(",")[0]) if kind in HARDWARE else name


def _print_list() -> None:
    from serial.tools import list_ports

    from ..device_list import list_devices

    known = list_devices()
    for each in known:
        print(f"{each.number} {each.name}: {each.description}")
    # A board of the user's own may have any bridge.
    for port in sorted(port for port in list_ports.comports() if port.vid is not None):
        if all(each.name != f"serial:{port.device}" for each in known):
            print(f"  serial:{port.device}: {port.description}")


def _described(device: OpenDevice) -> str:
    cores = enumerate(zip(device.load, device.jobs, strict=True))
    lines = [
        f"{device.name}, " + (f"open in process {device.pid}" if device.pid else "not in use"),
        _settings(device.config),
        f"  memory: {device.used_bytes:,} bytes in use, of {device.memory_bytes >> 20:,} MiB",
        "  load: " + "; ".join(f"core {n} {load:.0%}, jobs: {jobs:,}" for n, (load, jobs) in cores),
    ]
    return "\n".join(lines)


def _settings(config: Config) -> str:
    pairs = " ".join(f"{key}={json.dumps(value)}" for key, value in dataclasses.asdict(config).items())
    return textwrap.fill(pairs, 100, initial_indent="  configuration: ", subsequent_indent="    ")


def _open_briefly(name: str) -> tuple[OpenDevice, str]:
    from ..context import Context
    from ..monitor import OpenDevice

    with Context(name) as context:
        memory_bytes, cores = context.device.memory_bytes, context.config.cores
        idle = OpenDevice(name, None, context.config, memory_bytes, 0, (0,) * cores, (0.0,) * cores)
        return idle, _board(context.device)


def _board(device: object) -> str:
    """A further line, for a device that is a board."""
    identity = getattr(device, "identity", None)
    return (
        f"\n  {identity.name} at {identity.clock_hz / 1e6:g} MHz and {identity.baud:,} baud"
        if identity
        else ""
    )


def _lone_board() -> str:
    from ..device_list import list_devices

    boards = [each.name for each in list_devices(hardware=True)]
    if len(boards) != 1:
        found = f"{' and '.join(boards)} may each be a board" if boards else "no board is plugged in"
        raise InvalidError(f"{found}; name the device to test, as in --device serial:/dev/ttyUSB0")
    return boards[0]


def _self_test(name: str) -> None:
    from ..context import Context
    from ..self_test import CHECKS

    with Context(name) as context:
        device = context.device
        print(
            f"{name}: {context.config.macs} MACs per cycle, {device.memory_bytes >> 20} MiB{_board(device)}"
        )
        for title, check in CHECKS.items():
            print(f"  {title}: {check(context)}", flush=True)
