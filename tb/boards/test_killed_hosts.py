"""A board serves one process at a time, and the next one whatever became of the last."""

import json
import os
import signal
from pathlib import Path
from random import Random

import numpy as np
import pytest

from opendpu import Context, DeviceError
from opendpu.cli import _stopping_like_ctrl_c
from opendpu.devices.serial import SerialDevice
from opendpu.register_access import Registers
from opendpu_hdl.registers import Status
from tb import victims
from tb.victims import Points

from .conftest import QUICK, TIMEOUT_SECONDS, connect

A, B = np.random.default_rng(0).integers(-128, 128, (2, 4, 300), np.int8)


def multiply(ctx):
    np.testing.assert_array_equal(ctx.matmul(A, B.T), A.astype(np.int32) @ B.T)


@pytest.mark.parametrize(
    ("number", "count"),
    [(signal.SIGINT, 1), *(pytest.param(each, 10, marks=pytest.mark.slow) for each in victims.SIGNALS)],
)
def test_a_signal_within_any_frame(simulated, number, count):
    """The victim of Ctrl-C goes on with its own context."""

    def work(points):
        with connect(simulated) as ctx:
            port = ctx.device.link._port
            write, read = port.write, port.read

            def write_in_two(frame):
                write(frame[: (cut := random.randrange(len(frame) + 1))])
                points.passed()
                write(frame[cut:])

            def read_and_drop(size):
                if data := read(size):
                    points.passed()
                return data

            port.write, port.read = write_in_two, read_and_drop
            try:
                while True:
                    multiply(ctx)
            except KeyboardInterrupt:
                multiply(ctx)
                raise

    random = Random(number)
    for point in random.sample(range(40), count):
        assert victims.finish(victims.start(lambda: work(Points(number, point)))) == 128 + number  # noqa: B023
        with connect(simulated) as ctx:
            multiply(ctx)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_within_a_job(simulated, number):
    """A command stops its job if it can. Otherwise the next process does, before it writes anything."""

    def work():
        with _stopping_like_ctrl_c(), connect(simulated) as ctx:
            ctx.device.wait_for_interrupt = lambda: ctx.device.link.flush() or signal.raise_signal(number)
            ctx.memset(ctx.malloc(1 << 19), 1)

    status = victims.finish(victims.start(work))
    assert status == 128 + (signal.SIGKILL if number == signal.SIGKILL else signal.SIGINT)
    device = SerialDevice(simulated.port, TIMEOUT_SECONDS)
    assert bool(Registers(device).read("STATUS") & Status.BUSY) == (number == signal.SIGKILL)
    with Context(device) as ctx:
        assert not Registers(device).read("STATUS") & Status.BUSY
        multiply(ctx)


def test_a_second_process_is_refused_under_any_name_and_disturbs_nothing(simulated, ctx, command):
    def second():
        for name in names:
            with pytest.raises(DeviceError, match="another program is using it"):
                Context(name)
            assert "another program is using it" in command(f"devices --self-test --device {name}", 2)
            (shown,) = json.loads(command(f"devices --json --device {name}"))["open"]
            assert shown["pid"] == os.getppid()

    Path("by-id").symlink_to(simulated.port)
    names = [f"serial:{each}" for each in (simulated.port, "by-id", f"by-id@{QUICK.baud}")]
    ctx.device.link.flush()
    received = simulated.bytes_in
    assert victims.finish(victims.start(second)) == 0
    assert simulated.bytes_in == received
    multiply(ctx)
