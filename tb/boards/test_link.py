"""The `serial` device against the simulated board, through pyserial and a pseudo-terminal."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opendpu import Context, DeviceError, InvalidError
from opendpu.devices.board_sim import SimulatedBoard
from opendpu_boards import protocol
from opendpu_boards.protocol import Operation
from opendpu_hdl.registers import REGISTERS

from .conftest import QUICK, connect

RANDOM = np.random.default_rng(0)
BASE0 = REGISTERS["BASE0"].offset


@given(st.lists(st.sampled_from([0, 1, 2, 253, 254, 255, 508]), max_size=5))
def test_a_frame_decodes_to_its_request(runs):
    request = b"\0".join(b"x" * length for length in runs)
    frame = protocol.frame(request)
    assert frame[0] == frame[-1] == 0 and 0 not in frame[1:-1]
    decoded, rest = b"", frame[1:-1]
    while rest:
        code, block, rest = rest[0], rest[1 : rest[0]], rest[rest[0] :]
        decoded += block + b"\0" * (code < 255 and bool(rest))
    assert decoded == request + protocol.crc(request)


def test_the_board_says_what_it_is(ctx):
    assert (ctx.device.identity, ctx.config) == (QUICK.identity, QUICK.config)


def test_any_range_is_written_and_read_with_its_neighbours_untouched(simulated, ctx):
    last = QUICK.memory_bytes - 12
    for address, nbytes in ((4, 0), (5, 1), (1023, 2), (4093, 1001), (0x12345, 254), (last, 8)):
        for data in (RANDOM.bytes(nbytes), bytes(nbytes)):
            simulated.poke(address - 4, b"\xa5" * (nbytes + 8))
            ctx.device.write_memory(address, data)
            expected = b"\xa5" * 4 + data + b"\xa5" * 4
            assert ctx.device.read_memory(address - 4, nbytes + 8) == expected
            assert simulated.peek(address - 4, nbytes + 8) == expected
    with pytest.raises(InvalidError, match="outside the device's memory"):
        ctx.device.write_memory(last, bytes(13))


def test_large_transfers_keep_the_line_busy(simulated, ctx):
    """Replies are held back as long, in bytes of the line, as by an FTDI bridge's 16 ms at 3 Mbaud."""
    simulated.latency_seconds = 0.016 * 3e6 / QUICK.baud
    data, byte_cycles = RANDOM.bytes(30_000), protocol.BITS_PER_BYTE * QUICK.clock_hz / QUICK.baud

    def share_of_line_rate(transfer):
        start = simulated.cycle
        transfer()
        ctx.device.link.flush()
        cycles = simulated.cycle - start - simulated.latency_seconds * QUICK.clock_hz
        return len(data) * byte_cycles / cycles

    assert share_of_line_rate(lambda: ctx.device.write_memory(0, data)) >= 0.9
    assert share_of_line_rate(lambda: ctx.device.read_memory(0, len(data))) >= 0.9


def test_damage_on_the_line_changes_nothing():
    with SimulatedBoard(QUICK, error_rate=0.01) as simulated, connect(simulated) as ctx:
        for n in range(30):
            data = RANDOM.bytes(50)
            ctx.device.write_memory(n, data)
            ctx.device.write_register(BASE0, n)
            assert ctx.device.read_memory(n, 50) == data
            assert ctx.device.read_register(BASE0) == n
        assert ctx.device.link.resent > 20


def test_a_write_that_arrives_again_is_not_carried_out_again(simulated, ctx):
    port, frames = ctx.device.link._port, []
    write = port.write
    port.write = lambda frame: (frames.append(frame), write(frame))
    ctx.device.write_register(BASE0, 1)
    port.write = write
    ctx.device.write_register(BASE0, 2)
    port.write(frames[0])
    assert ctx.device.read_register(BASE0) == 2


@pytest.mark.parametrize(
    "request_bytes",
    [b"\1\0", protocol.REQUEST.pack(Operation.WRITE, 255, 500, 0, b"tag!"), bytes(range(1, 256)) * 12],
    ids=["short header", "short payload", "longer than the buffer"],
)
def test_a_malformed_request_does_not_block_the_next(ctx, request_bytes):
    ctx.device.write_register(BASE0, 7)
    ctx.device.link._port.write(protocol.frame(request_bytes))
    assert ctx.device.read_register(BASE0) == 7


def test_the_link_recovers_from_a_host_killed_in_mid_frame(simulated):
    script = f"""
import os, signal, opendpu
device = opendpu.Context("serial:{simulated.port}", timeout=120).device
device.write_memory(0, b"1" * 3000)
port = device.link._port
write = port.write
port.write = lambda frame: len(frame) > 100 and (write(frame[:300]), os.kill(os.getpid(), signal.SIGKILL))
device.write_memory(0, b"2" * 1000)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    with connect(simulated) as ctx:
        assert ctx.device.read_memory(0, 1000) == b"1" * 1000
        a = RANDOM.integers(-128, 128, (8, 8), np.int8)
        np.testing.assert_array_equal(ctx.matmul(a, a), a.astype(np.int32) @ a)


def test_a_board_that_was_reset_is_noticed(ctx):
    ctx.device.link.flush()
    ctx.device.link._done += 100
    with pytest.raises(DeviceError, match="was reset"):
        ctx.device.read_register(BASE0)
    ctx.device.link._done -= 100
    ctx.device.link._unfinished.clear()


def test_a_silent_port_is_reported_with_the_remedy():
    terminal, port = os.openpty()
    started = time.monotonic()
    with pytest.raises(
        DeviceError, match=r"no OpenDPU answers .* 3,000,000 or 1,000,000 baud.*opendpu flash"
    ):
        Context(f"serial:{os.ttyname(port)}", timeout=0.3)
    assert os.read(terminal, 1) == b"\0" and time.monotonic() - started >= 0.3
    os.close(terminal)
    os.close(port)


def test_a_bad_port_is_named(tmp_path):
    with pytest.raises(DeviceError, match="no such port"):
        Context(f"serial:{tmp_path / 'ttyUSB0'}")
    with pytest.raises(InvalidError, match="baud rate after @ is 'fast'"):
        Context(f"serial:{tmp_path / 'ttyUSB0'}@fast")
    with pytest.raises(InvalidError, match="say where the device is"):
        Context("serial")
