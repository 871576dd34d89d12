"""A seeded few of the cases that `make faults` runs, and faults that chance would seldom bring."""

import contextlib
from unittest import mock

import pytest

from opendpu import Context, DeviceError, driver
from opendpu.devices import open_device
from opendpu.devices.mishaps import FOR_EVER, Channel, Mishaps
from opendpu_hdl import isa
from opendpu_hdl.config import PRESETS
from opendpu_hdl.registers import PAGE_BYTES

from . import cases
from .programs import program
from .rig import TIMEOUT, ending

TINY = PRESETS["tiny"]
MEMORY_BYTES = 4 * PAGE_BYTES


def code(*bodies):
    return b"".join(isa.encode(isa.Instruction(body), TINY) for body in bodies)


def store(offset, nbytes):
    return isa.Store(span=isa.Span(base=0, offset=offset, run_bytes=nbytes), local=0)


def run(own, address, instructions, length=None):
    own.shared.write_memory(address, instructions)
    with own.turns.core() as core:
        own.run(core, [address], length or len(instructions))


@pytest.mark.parametrize(
    "seed",
    range(len(cases.CONFIGS) * len(cases.KINDS)),
    ids=lambda seed: f"{cases.kind(seed).__name__}-{seed}",
)
def test_a_fault_ends_as_it_should_and_the_next_job_is_right(seed):
    with contextlib.closing(cases.power_up(seed)) as device:
        cases.run(seed, device, programs=8)


def test_the_rams_do_power_up_random():
    def contents(seed):
        device = open_device("sim:tiny", memory_bytes=MEMORY_BYTES, seed=seed)
        run(driver.Driver(device, "sim"), device.memory_start, code(store(PAGE_BYTES, TINY.activation_bytes)))
        return device.read_memory(device.memory_start + PAGE_BYTES, TINY.activation_bytes)

    assert contents(1) == contents(1) != contents(2) and len(set(contents(1))) == 256


def test_the_fence_catches_a_burst_beyond_it():
    device = open_device("sim:tiny", memory_bytes=MEMORY_BYTES)
    own, start = driver.Driver(device, "sim"), device.memory_start
    device.suffer(Mishaps(fence_start=start, fence_end=start + PAGE_BYTES))
    run(own, start, code(store(PAGE_BYTES - 8, 8)))
    with pytest.raises(DeviceError, match="AW burst leaves the window"):
        run(own, start, code(store(PAGE_BYTES - 8, 9)))


@pytest.mark.parametrize("kind", ["sim", "model"])
@pytest.mark.parametrize("fault", ["OUTSIDE_WINDOW", "BUS_ERROR"])
def test_a_failed_fetch_names_the_first_instruction_that_lacks_a_word(kind, fault):
    device = open_device(f"{kind}:tiny", memory_bytes=MEMORY_BYTES)
    end = device.memory_start + MEMORY_BYTES
    device.memory_bytes += PAGE_BYTES * (fault == "BUS_ERROR")
    own = driver.Driver(device, kind)
    # These are so slow that their queue is full after some 40.
    window, output = isa.Window(address=0, row_bytes=0, kernel_rows=500), isa.Output(address=0, channels=1)
    slow = code(isa.Vector(window=window, output=output, mode=isa.Mode.SUM, lanes=1))
    for inside in range(0, 64 * len(slow), 5 * 64):
        message = f"{fault} at instruction {inside // len(slow)} of the program"
        with pytest.raises(DeviceError, match=message):
            run(own, end - inside, (64 * slow)[:inside], 64 * len(slow))


def test_a_write_that_the_bus_held_up_does_not_land_on_later_data():
    device = open_device("sim:tiny", memory_bytes=MEMORY_BYTES)
    own, start = driver.Driver(device, "sim"), device.memory_start
    own.registers[0].write("TIMEOUT", TIMEOUT)
    device.suffer(Mishaps(channels=Channel.B, stall_cycles=FOR_EVER))
    with (
        mock.patch.object(driver, "RESET_SECONDS", 0),
        pytest.raises(DeviceError, match=r"TIMEOUT.*still busy"),
    ):
        run(own, start, code(store(PAGE_BYTES, 8)))
    device.suffer(Mishaps())
    own.shared.write_memory(start + PAGE_BYTES, b"new data")
    device.tick(TIMEOUT)
    assert device.read_memory(start + PAGE_BYTES, 8) == b"new data"


@pytest.mark.slow
def test_a_dead_memory_with_every_default():
    with Context("sim:tiny") as ctx:
        ctx.device.suffer(Mishaps(channels=Channel.R, stall_cycles=FOR_EVER))
        ending(ctx, program(TINY, 0)).among("TIMEOUT")
        ctx.device.suffer(Mishaps())
        ending(ctx, program(TINY, 1)).among("right")
