"""A frame with kernels is one job, which runs as any other does."""

import dataclasses
import gc
import subprocess
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opendpu import Config, Context, KernelError, NotSupportedError
from opendpu.devices.board_sim import SimulatedBoard
from opendpu.devices.model import ModelDevice
from opendpu.program import Program
from opendpu.runtime import run_golden
from opendpu_boards import board
from opendpu_hdl import header
from opendpu_hdl.registers import ALL_REGISTERS, Control
from tb.boards.conftest import connect
from tb.compiled import assert_golden
from tb.firmware import native
from tb.firmware.test_export import in_c

from .models import CLUSTER, OPERATORS, first_frame


class Counting(ModelDevice):
    def __init__(self, config):
        super().__init__(config)
        self.calls = []

    def write_register(self, offset, value):
        is_start = offset == ALL_REGISTERS["CONTROL"].offset and value & Control.START
        self.calls += ["start"] * bool(is_start or offset == ALL_REGISTERS["LAUNCH"].offset)
        super().write_register(offset, value)

    def wait_for_interrupt(self):
        self.calls.append("interrupt")
        super().wait_for_interrupt()

    def write_memory(self, address, data):
        self.calls.append(("write", len(data)))
        super().write_memory(address, data)

    def read_memory(self, address, nbytes):
        self.calls.append(("read", nbytes))
        return super().read_memory(address, nbytes)


def test_a_frame_is_one_start_and_one_interrupt(normalized):
    program, inputs = normalized
    with Context(device := Counting(CLUSTER)) as context, context.load(program) as network:
        device.calls.clear()
        network.run(first_frame(inputs))
        (result,) = program.executables[0].outputs.values()
        records = 32 * (1 + CLUSTER.workers)
        assert device.calls == [
            ("write", 3 * 6 * 5),
            "start",
            "interrupt",
            ("read", records),
            ("read", result.tensor.nbytes),
        ]


def test_the_rtl_gives_the_golden_bytes_and_counts_all_cycles(normalized):
    program, inputs = normalized
    with Context("sim", stalls=0.05) as context, context.load(program) as network:
        np.testing.assert_array_equal(network.run(inputs)["y"], run_golden(program.pipeline, inputs)["y"])
        assert network.usage.cycles / network.usage.frames == pytest.approx(program.estimated_cycles, rel=0.3)
        assert context.counters["array_cycles"] > 0


@pytest.mark.parametrize("device", ["model", "sim"])
def test_printf_and_traps(printing, device, capsys):
    program, inputs = printing
    line = next(n for n, text in enumerate(OPERATORS.read_text().splitlines(), 1) if "the trap" in text)
    x = inputs["x"][:1]
    with Context(device) as context, context.load(program) as network:
        with pytest.raises(KernelError, match=rf"at operators\.c:{line}, worker \d called abort"):
            network.run(x + 100)
        capsys.readouterr()
        np.testing.assert_array_equal(network.run(x)["y"], run_golden(program.pipeline, x)["y"])
    assert capsys.readouterr().out == "mix on 4\n"


def test_threads_and_streams_on_two_cores(normalized):
    program, inputs = normalized
    frames, expected = inputs["x"][:, None], run_golden(program.pipeline, inputs)["y"]
    with Context("model", dataclasses.replace(CLUSTER, cores=2)) as context:
        with context.load(program) as network, ThreadPoolExecutor(3) as pool:
            futures = [network.submit(x) for x in frames]
            for results in (
                network.stream(frames),
                pool.map(network.run, frames),
                (f.result() for f in futures),
            ):
                np.testing.assert_array_equal(np.concatenate([each["y"] for each in results]), expected)
        assert context.used_bytes == 0


@pytest.mark.parametrize(("scheduled", "present"), [(1, 1), (7, 7), (3, 5), (5, 2)])
def test_other_arrays_and_workers(printing, scheduled, present, capsys):
    (program, inputs), tiny = printing, Config.preset("tiny")
    again = Program.scheduled(program.pipeline, dataclasses.replace(tiny, workers=scheduled))
    assert_golden(again, ModelDevice(dataclasses.replace(tiny, workers=present)), first_frame(inputs))
    assert capsys.readouterr().out == f"mix on {min(scheduled, present)}\n"


def test_the_interpreter_lets_go_of_the_device(normalized):
    program, inputs = normalized
    gc.disable()
    try:
        device = ModelDevice(CLUSTER)
        memory = weakref.ref(device._memory)
        assert_golden(program, device, first_frame(inputs))
        del device
        assert memory() is None
    finally:
        gc.enable()


def test_a_device_without_workers_is_refused(normalized):
    with Context("model", dataclasses.replace(CLUSTER, workers=0)) as context:
        with pytest.raises(NotSupportedError, match="the device has no cluster"):
            context.load(normalized[0])
        assert context.used_bytes == 0


def test_exported_c_runs_it(normalized, tmp_path):
    program, inputs = normalized
    (results,) = in_c(program, zip(inputs["x"]), tmp_path, nbytes=1 << 20)
    np.testing.assert_array_equal(results, run_golden(program.pipeline, inputs)["y"])


def test_exported_c_does_not_build_with_the_header_of_an_ip_without_workers(normalized, tmp_path, capfd):
    sources = native.export(normalized[0], tmp_path)
    (tmp_path / "opendpu.h").write_text(header.generate(dataclasses.replace(CLUSTER, workers=0)))
    with pytest.raises(subprocess.CalledProcessError):
        native.build(sources)
    assert "an IP with no workers" in capfd.readouterr().err


@pytest.mark.slow
def test_over_the_serial_link(printing, capsys):
    (program, inputs), target = printing, board.find("ulx3s-85f-w4")
    x = inputs["x"][:1]
    with SimulatedBoard(target) as simulated, connect(simulated) as context:
        result = context.load(Program.scheduled(program.pipeline, target.config)).run(x)
    np.testing.assert_array_equal(result["y"], run_golden(program.pipeline, x)["y"])
    assert capsys.readouterr().out == "mix on 4\n"


@pytest.mark.slow
def test_two_clusters_of_the_rtl_work_at_once(normalized):
    (program, inputs), tiny = normalized, Config.preset("tiny")
    program = Program.scheduled(program.pipeline, dataclasses.replace(tiny, cores=2, workers=2))
    with Context("sim") as context, context.load(program) as network:
        np.testing.assert_array_equal(network.run(inputs)["y"], run_golden(program.pipeline, inputs)["y"])
        assert network.usage.elapsed_cycles < 0.7 * network.usage.cycles
