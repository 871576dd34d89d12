"""The C runtime's checks, hooks and recovery, against the RTL."""

import dataclasses

import numpy as np
import pytest

from opendpu.devices.model import ModelDevice
from opendpu.devices.sim import SimDevice
from opendpu.runtime import run_golden
from opendpu_hdl.registers import REGISTERS, Fault, Status

from . import native

OK = "no error"


@pytest.fixture(scope="module")
def library(classifier, tmp_path_factory):
    return native.build(native.export(classifier[0], tmp_path_factory.mktemp("runtime")))


@pytest.fixture
def device(classifier):
    device = SimDevice(classifier[0].config, stalls=0.2)
    yield device
    device.close()


@pytest.fixture
def is_right(classifier):
    """Whether an application gives the golden model's results on two frames."""
    program, inputs = classifier
    expected = run_golden(program.pipeline, inputs[:2])["y"]

    def run(application):
        results = [application.run([x], program.pipeline.outputs)[0] for x in inputs[:2]]
        return np.allclose(np.concatenate(results), expected, rtol=1e-6, atol=0)

    return run


@pytest.mark.parametrize("without", [None, "wait"])
def test_by_interrupt_and_by_polling(library, device, is_right, without):
    application = native.Application(library, device, without=without)
    assert application.load() == OK
    assert is_right(application)
    assert application.job.cycles == device.read_register(REGISTERS["CYCLES"].offset) > 0


def test_the_cache_matters(library, device, is_right, classifier):
    application = native.Application(library, device, without="invalidate")
    assert application.load() == OK and not is_right(application)

    application = native.Application(
        library, device, address=device.memory_start + (1 << 20), without="clean"
    )
    assert application.load() == application.start([classifier[1]]) == OK
    assert "job failed" in application.finish([])
    assert application.job.fault == Fault.ILLEGAL_INSTRUCTION


def test_a_fault_and_then_a_good_job(library, device, is_right, classifier):
    application = native.Application(library, device)
    application.memory.bus_address = device.memory_start + device.memory_bytes
    assert application.load() == application.start([classifier[1]]) == OK
    assert "job failed" in application.finish([]) and application.job.fault == Fault.BUS_ERROR
    application.memory.bus_address = device.memory_start
    assert application.load() == OK and is_right(application)


def test_calls_out_of_order(library, device, is_right, classifier):
    other = native.Application(library, device, address=device.memory_start + (1 << 20))
    application, inputs = native.Application(library, device), [classifier[1]]
    assert "opendpu_load has not" in application.start(inputs)
    assert application.load() == other.load() == OK
    assert "not started" in application.finish([])
    assert application.start(inputs) == OK
    assert "not finished" in application.start(inputs)
    device.wait_for_interrupt()
    assert "not finished" in other.start(inputs)
    assert other.load() == OK
    assert "abandoned" in application.finish([])
    assert application.start(inputs) == other.load() == other.start(inputs) == OK
    assert "abandoned" in application.finish([])
    assert other.finish([np.zeros(4, np.float32)]) == OK
    assert is_right(application) and is_right(other)


def test_a_job_on_each_core_at_once(classifier, tmp_path):
    program, inputs = classifier
    (tmp_path / "cores.c").write_text(
        '#include "opendpu_runtime.h"\n'
        "uintptr_t registers_of(int n) { return (uintptr_t)OPENDPU_CORE((volatile uint32_t *)0x7000, n); }\n"
    )
    library = native.build(native.export(program, tmp_path))
    device = SimDevice(dataclasses.replace(program.config, cores=2, axi_width_factor=2), stalls=0.2)
    *applications, absent = (
        native.Application(
            library,
            device,
            address=device.memory_start + (n << 20),
            without="wait",
            registers=library.registers_of(n),
        )
        for n in range(3)
    )
    assert "address and core" in absent.load()
    for application, x in zip(applications, inputs, strict=False):
        assert application.load() == application.start([x]) == OK
    assert [device.read_register(REGISTERS["STATUS"].offset_in(n)) for n in range(2)] == [Status.BUSY] * 2
    results = np.zeros((2, 4), np.float32)
    for n in (1, 0):
        assert applications[n].finish([results[n]]) == OK
    np.testing.assert_allclose(results, run_golden(program.pipeline, inputs[:2])["y"], rtol=1e-6)


def test_the_device_must_share_the_programs_settings(library, classifier):
    application = native.Application(
        library, ModelDevice(dataclasses.replace(classifier[0].config, weight_bytes=1024))
    )
    assert "another configuration" in application.load()
    assert application.job.mismatch[0] == b"weight_bytes"
    assert "opendpu_load has not" in application.start([classifier[1]])


def test_other_bus_settings_and_memory_above_4_gib(library, classifier, is_right):
    config = dataclasses.replace(classifier[0].config, axi_address_bits=40, axi_id_bits=6, max_burst_beats=64)
    application = native.Application(library, ModelDevice(config, 4 << 30), address=(1 << 32) + 4096)
    assert application.load() == OK and is_right(application)


@pytest.mark.parametrize(
    ("register", "message"), [("IDENTITY", "not an OpenDPU"), ("VERSION", "one release")]
)
def test_a_stranger_is_not_written_to(library, device, register, message):
    application, written = native.Application(library, device), []
    native.connect(
        library,
        lambda offset: device.read_register(offset) + (offset == REGISTERS[register].offset),
        lambda *access: written.append(access),
    )
    assert message in application.load() and not written


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("bytes", 1000, "smaller than"),
        ("bus_address", 0x1000_0040, "multiple of 4 KiB"),
        ("bus_address", 1 << 32, "axi_address_bits"),
    ],
)
def test_unfit_memory(library, device, field, value, message):
    application = native.Application(library, device)
    setattr(application.memory, field, value)
    assert message in application.load()
