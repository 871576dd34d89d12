"""Listing devices, opening one by its number, and the driver's version."""

import importlib.metadata

import numpy as np
import pytest
from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

import opendpu
from opendpu import Config, Context, InvalidError, device_list, list_devices


@pytest.fixture
def ports(tmp_path, monkeypatch):
    """A machine with no hardware, until the test adds some."""
    found = []
    monkeypatch.setattr(list_ports, "comports", lambda: found)
    monkeypatch.setattr(device_list, "SYSFS", tmp_path)
    monkeypatch.setattr(device_list, "DEV", tmp_path)
    return found


def test_hardware_comes_first_and_a_filter_keeps_the_numbers(ports, tmp_path):
    for name, vid, pid, description in (("b", 0x0403, 0x6015, "ULX3S FPGA 85K"), ("a", 0x2341, 0x43, "Uno")):
        ports.append(port := ListPortInfo(f"{tmp_path}/{name}", skip_link_detection=True))
        port.vid, port.pid, port.description = vid, pid, description
    for number, node in ((10, "second"), (0, "gpio"), (2, "npu@a0000000")):
        (folder := tmp_path / f"class/uio/uio{number}").mkdir(parents=True)
        (folder / "name").write_text(f"{node}\n")
    for node in ("npu", "second"):
        (tmp_path / f"{node}-buffer").touch()

    def numbers(*match, **options):
        return [info.number for info in list_devices(*match, **options)]

    hardware = [f"linux:{tmp_path}/uio2", f"linux:{tmp_path}/uio10", f"serial:{tmp_path}/b"]
    assert [info.name for info in list_devices()] == [*hardware, "sim", "model"]
    assert numbers(hardware=True) == [0, 1, 2] and numbers(hardware=False) == [3, 4]
    assert numbers("ulx3s*85") == numbers("serial:") == [2] and numbers("numpy", hardware=True) == []
    assert numbers("[sim]") == []


def test_a_number_opens_that_device(ports):
    with Context(1, Config.preset("tiny"), memory_bytes=8192) as ctx:
        assert not ctx.device.counts_cycles and ctx.device.memory_bytes == 8192 and ctx.config.macs == 32
    for device in (np.int64(1), *list_devices("numpy")):
        assert not Context(device).device.counts_cycles
    with pytest.raises(InvalidError, match="device is None"):
        Context(None)
    for number in (2, -1, True):
        with pytest.raises(InvalidError, match=r"the devices are 0 \(sim\), 1 \(model\)"):
            Context(number)


def test_the_drivers_version_is_the_packages():
    assert opendpu.driver_version() == importlib.metadata.version("opendpu")
