"""The `model` device reports the faults that the IP reports."""

import pytest

from opendpu.devices.model import ModelDevice
from opendpu.driver import Driver
from opendpu.errors import DeviceError
from opendpu_hdl import isa
from opendpu_hdl.config import PRESETS

CONFIG = PRESETS["tiny"]
MEMORY_BYTES = 1 << 16


def encoded(kind, offset, *waits):
    body = kind(span=isa.Span(base=0, offset=offset, run_bytes=5), local=3)
    return isa.encode(isa.Instruction(body, waits or (0, 0, 0, 0)), CONFIG)


GOOD = encoded(isa.Load, 0) + encoded(isa.Store, 1001, 1, 0, 0, 0)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (GOOD + bytes(40), "ILLEGAL_INSTRUCTION at instruction 2 of the program"),
        (GOOD[:-4], "ILLEGAL_INSTRUCTION at instruction 1 of the program"),
        (encoded(isa.Store, 1001, 1, 0, 0, 0), "UNMET_DEPENDENCY at instruction 0 of the program"),
        (GOOD + encoded(isa.Store, MEMORY_BYTES - 4), "OUTSIDE_WINDOW at instruction 1 of queue"),
    ],
)
def test_a_fault_and_then_a_good_job(program, message):
    device = ModelDevice(CONFIG, MEMORY_BYTES)
    driver, start = Driver(device, "model"), device.memory_start
    device.write_memory(start, program)
    with pytest.raises(DeviceError, match=message), driver.turns.core() as core:
        driver.run(core, [start], len(program))

    device.write_memory(start, GOOD + bytes(2000))
    with driver.turns.core() as core:
        driver.run(core, [start], len(GOOD))
    assert device.read_memory(start + 1000, 7) == b"\0" + GOOD[:5] + b"\0"


@pytest.mark.parametrize("output", [{"columns": 2, "channels": 1}, {"channels": 2}])
def test_the_lanes_resume_no_more_than_they_hold(output):
    def summing(**flags):
        window, where = isa.Window(address=0, row_bytes=0), isa.Output(address=0, **output, **flags)
        body = isa.Vector(window=window, output=where, mode=isa.Mode.SUM, lanes=1)
        return isa.encode(isa.Instruction(body), CONFIG)

    device, program = ModelDevice(CONFIG, MEMORY_BYTES), summing(hold=1) + summing(resume=1)
    driver = Driver(device, "model")
    device.write_memory(device.memory_start, program)
    with pytest.raises(DeviceError, match="only one pixel of one group"), driver.turns.core() as core:
        driver.run(core, [device.memory_start], len(program))
