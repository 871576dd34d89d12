"""The Verilator device: its cycle count, stalls, waveforms, failures and cache."""

import dataclasses
import shutil
import signal

import numpy as np
import pytest

import opendpu_hdl
from opendpu import Config, Context, DeviceError, InvalidError
from opendpu.devices import open_device, sim, sim_build
from opendpu.schedule import schedule
from opendpu_hdl.registers import REGISTERS, Status

from ..graphs import Builder, same

TINY = Config.preset("tiny")


def multiply(ctx, size=24):
    a, b = np.random.default_rng(0).integers(-128, 128, (2, size, size), np.int8)
    np.testing.assert_array_equal(ctx.matmul(a, b), a.astype(np.int32) @ b)
    return ctx.counters["cycles"]


def cycles(**options):
    with Context("sim:tiny", **options) as ctx:
        return multiply(ctx)


def test_the_harness_counts_a_little_more_than_the_ip():
    with Context("sim:tiny") as ctx:
        counted = multiply(ctx)
        assert counted == ctx.device.job_cycles == multiply(ctx)
        assert 0 <= counted - ctx.device.read_register(REGISTERS["CYCLES"].offset) <= 8
        assert counted > 24**3 / TINY.macs


def test_the_state_at_power_up_changes_nothing():
    assert len({cycles(seed=seed) for seed in range(12)}) == 1


def test_stalls_cost_cycles_and_follow_the_seed():
    first, again, other = (cycles(stalls=0.6, seed=seed) for seed in (1, 1, 2))
    assert cycles() < first == again != other


def test_two_simulators_live_side_by_side():
    with Context("sim:tiny") as first, Context("sim:m256") as second:
        with Context("sim:tiny") as third:
            assert multiply(first) == multiply(third) > multiply(second)
        multiply(first)


def test_a_waveform_has_the_whole_job(tmp_path):
    with Context("sim:tiny", waveform=tmp_path / "job.vcd") as ctx:
        count = multiply(ctx, 4)
    text = (tmp_path / "job.vcd").read_text()
    assert " m_axi_araddr " in text and text.count("\n#") > 2 * count


def test_ctrl_c_stops_a_job_and_the_next_is_right(monkeypatch, interruptible):
    with Context("sim:tiny") as ctx:
        library = ctx.device._library
        run = library.sim_run
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(library, "sim_run", lambda *args: (run(*args), signal.raise_signal(signal.SIGINT)))
            multiply(ctx, 256)
        assert ctx.device._state().cycle < 2 * sim.SLICE_CYCLES
        assert not ctx.device.read_register(REGISTERS["STATUS"].offset) & Status.BUSY
        assert ctx.used_bytes == 0
        multiply(ctx)


def test_a_job_that_leaves_the_bus_alone_ends_in_an_error(monkeypatch):
    monkeypatch.setattr(sim, "SLICE_CYCLES", 1)
    with pytest.raises(DeviceError, match="hangs: no interrupt and no transfer for 20 cycles"):
        cycles(hang_cycles=20)  # less than the memory takes to answer


def test_waiting_without_a_job_is_an_error():
    with pytest.raises(DeviceError, match="no job is running"):
        open_device("sim:tiny").wait_for_interrupt()


def test_an_address_past_the_memory_is_a_bus_error():
    device = open_device("sim:tiny", memory_bytes=8192)
    device.memory_bytes = 1 << 20  # the driver now opens the window wider than the memory is
    with Context(device) as ctx:
        a, b, c = ctx.malloc(4), ctx.malloc(4), ctx.malloc(1 << 16)
        with pytest.raises(DeviceError, match="BUS_ERROR"):
            ctx.gemm(a, b, ctx.malloc(c.nbytes), m=2, n=2, k=2)
        multiply(ctx, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stalls": 1}, "fraction"),
        ({"seed": -1}, "seed is -1"),
        ({"memory_bytes": 5000}, "multiple of 4096"),
        ({"memory_bytes": 1 << 32}, "memory_bytes is 4294967296"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InvalidError, match=message):
        open_device("sim:tiny", **options)


def test_a_closed_device_refuses_and_does_not_crash():
    device = open_device("sim:tiny")
    device.close()
    device.close()
    with pytest.raises(InvalidError, match="closed"):
        device.read_register(0)


def test_a_cached_simulator_loads_without_amaranth(modules_after):
    cycles()
    assert "amaranth" not in modules_after("import opendpu\nopendpu.Context('sim:tiny').malloc(1)")


def test_each_configuration_and_source_version_is_built_once(empty_cache, tmp_path, monkeypatch):
    sources = shutil.copytree(opendpu_hdl.__path__[0], tmp_path / "hdl")
    monkeypatch.setattr(opendpu_hdl, "__path__", [str(sources)])
    monkeypatch.setattr(sim_build, "HARNESS", shutil.copytree(sim_build.HARNESS, tmp_path / "harness"))
    builds = []
    monkeypatch.setattr(sim_build, "_build", lambda *arguments: builds.append(arguments))

    def builds_for(config=TINY, waveforms=False):
        builds.clear()
        sim_build.simulator_library(config, waveforms=waveforms)
        return len(builds)

    assert [builds_for(), builds_for(), builds_for(waveforms=True)] == [1, 0, 1]
    assert builds_for(dataclasses.replace(TINY, axi_id_bits=2)) == 1
    for source in (sources / "rtl/__init__.py", tmp_path / "harness/axi_memory.h"):
        source.write_text("changed")
        assert [builds_for(), builds_for()] == [1, 0]


@pytest.mark.slow
def test_the_largest_preset_gives_the_golden_bytes_from_shared_code():
    builder = Builder()
    x = builder.conv(builder.input((12, 12, 40)), 96, same(3))
    y = builder.conv(builder.depthwise(builder.conv(x, 300), same(3)), 96, slopes=True)
    result = builder.max_pool(builder.lookup(builder.sum(x, y)), same(3, 2))
    config = Config.preset("m2048")
    assert config.macs >= sim_build.SHARED_CODE_MACS
    with Context("sim", config) as ctx, ctx.prepare(schedule(builder.graph(), config)) as job:
        np.testing.assert_array_equal(job.run(builder.inputs)[result], builder.values[result])
