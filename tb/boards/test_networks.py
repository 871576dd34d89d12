"""Whole networks on the simulated boards, over the link."""

import dataclasses

import numpy as np
import pytest

from opendpu import Context, DeviceError
from opendpu.compiler import compile_model
from opendpu.devices.board_sim import SimulatedBoard
from opendpu.runtime import run_golden
from opendpu_boards import board

from . import pins
from .conftest import QUICK, connect


def compiled(data, name, target):
    program = compile_model(data / "tflite" / f"{name}_int8.tflite", target.config)
    return program, np.load(data / "samples" / f"{name}_int8.npz")["input"][:2]


def check(network, inputs):
    outputs = network.run(inputs)
    for name, expected in run_golden(network.program.pipeline, inputs).items():
        np.testing.assert_array_equal(outputs[name], expected)


def test_a_noisy_line_gives_the_golden_bytes_and_starts_each_job_once(data):
    program, inputs = compiled(data, "kws_dscnn", QUICK)
    with SimulatedBoard(QUICK, record=True) as simulated, connect(simulated) as ctx:
        network = ctx.load(program)
        ctx.device.link.flush()
        before = pins.reads_of(simulated, ctx.device.memory_start)
        simulated.error_rate = 0.002
        check(network, np.concatenate([inputs, inputs]))
        assert simulated.errors > 5 and ctx.device.link.resent
    # The program is the first allocation, and a job fetches its first word once.
    assert pins.reads_of(simulated, 0) - before == 4


def test_weights_are_sent_once_and_stay(data, simulated):
    program, inputs = compiled(data, "kws_dscnn", QUICK)
    (image,) = (executable.image for executable in program.executables)
    simulated.poke(0, image[:-1] + bytes([image[-1] ^ 1]))
    sent = []
    for _ in range(2):
        before = simulated.bytes_in
        with connect(simulated) as ctx:
            check(ctx.load(program), inputs[:1])
        sent.append(simulated.bytes_in - before)
        assert simulated.peek(0, len(image)) == image
    assert sent[1] < len(image) / 4


def test_a_program_too_large_is_refused_before_anything_is_sent(data):
    program, _ = compiled(data, "kws_dscnn", QUICK)
    with Context("model") as roomy, roomy.load(program):
        needed = roomy.used_bytes
    with Context("model", QUICK.config, memory_bytes=16384) as ctx:
        ctx.device.write_memory = None
        with pytest.raises(DeviceError, match=rf"needs {needed:,} bytes .* 16,384"):
            ctx.load(program)


@pytest.mark.slow
@pytest.mark.parametrize("error_rate", [0, 1e-4])
@pytest.mark.parametrize("name", ["kws_dscnn", "ic_resnet8"])
def test_the_ulx3s_85f(data, name, error_rate):
    """Keyword spotting on a clean line has the board's real baud rate, which makes it four times as long."""
    target = board.find("ulx3s-85f")
    if (name, error_rate) != ("kws_dscnn", 0):
        target = dataclasses.replace(target, baud=target.clock_hz // board.FEWEST_CYCLES_PER_BIT)
    program, inputs = compiled(data, name, target)
    with SimulatedBoard(target, error_rate=error_rate) as simulated, connect(simulated) as ctx:
        check(ctx.load(program), inputs)
        assert bool(simulated.errors) == bool(error_rate)
