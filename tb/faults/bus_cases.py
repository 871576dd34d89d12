"""What can befall a sound program. Each case takes a `Rig`, checks how its job ends, and gives that."""

import bisect
import contextlib
from unittest import mock

from opendpu import DeviceError, driver
from opendpu.devices.mishaps import DECODE_ERROR, FOR_EVER, SLAVE_ERROR, Channel
from opendpu_hdl import isa
from opendpu_hdl.registers import Control

from .rig import TIMEOUT, Ending

# A job that has more beats than this to write outlasts a few register accesses.
SURE_BEATS = 16


def power_up(rig):
    """The rig's own first job has met the RAMs as they powered up. This one has a neighbour too."""
    return rig.run().among("right")


def read_error(rig):
    return _error_response(rig, ("LOAD", "WEIGHTS"), read_beat=_any_of(rig, rig.traffic.read_beats))


def fetch_error(rig):
    """The first beats are all, or mostly, the program's."""
    beats = min(rig.traffic.read_beats, 8 * len(rig.job.code) // rig.config.port_data_bits)
    return _error_response(rig, ("LOAD", "WEIGHTS"), read_beat=_any_of(rig, beats))


def write_error(rig):
    return _error_response(rig, ("STORE",), write_burst=_any_of(rig, rig.traffic.write_bursts))


def _any_of(rig, count):
    return rig.rng.choice([1, count, *rig.rng.choices(range(1, count + 1), k=8)])


def _error_response(rig, queues, **mishap):
    end = rig.run(response=rig.rng.choice([SLAVE_ERROR, DECODE_ERROR]), **mishap)
    if rig.neighbour and rig.failed_address in rig.neighbour.window:
        end.among("right")
        return Ending("BUS_ERROR on the other core")
    end.among("BUS_ERROR")
    if (offset := rig.failed_address - rig.ctx.read_register("BASE0")) in range(len(rig.job.code)):
        assert (end.queue, end.index) == (None, bisect.bisect(rig.job.offsets, offset) - 1), end
    else:
        assert end.queue in queues, end
        span = rig.job.instructions[rig.job.numbers(isa.BODIES[isa.Opcode[end.queue]])[end.index]].body.span
        first = rig.ctx.read_register(f"BASE{span.base}") + span.offset - rig.failed_address
        starts = (first + run * span.stride_bytes for run in range(span.runs))
        beat_bytes = rig.config.port_data_bits // 8
        assert any(-span.run_bytes < start < beat_bytes for start in starts), f"{end} is not to blame"
    return end


def _stall(rig, cycles):
    channels = rig.rng.choice([*Channel, rig.rng.randint(1, sum(Channel))])
    after = rig.rng.randrange(rig.counters["cycles"])
    return rig.run(channels=channels, stall_after=after, stall_cycles=cycles)


def stall_within_the_timeout(rig):
    return _stall(rig, rig.rng.randint(TIMEOUT // 10, TIMEOUT // 2)).among("right")


def stall_past_the_timeout(rig):
    """The job may get by without the channels for that long."""
    return _stall(rig, rig.rng.randint(TIMEOUT, 10 * TIMEOUT)).among("TIMEOUT", "right")


def stall_for_ever(rig):
    """The job may be past its last use of the channels."""
    with mock.patch.object(driver, "RESET_SECONDS", 0):
        end = _stall(rig, FOR_EVER)
        if end.name != "right":
            assert end.name == "TIMEOUT" and "still busy" in end.message, end
            before = rig.window()
            with contextlib.suppress(DeviceError):
                rig.ctx.prepare(rig.job.executable)
            assert rig.window() == before, "the host wrote where a late burst may yet land"
    return end


def _intrude(rig, act, name):
    """Calls `act` at a random cycle of the job, which must then end in `name` unless it was all but done."""
    allowed = {name, "right"}

    def intrude():
        if (
            rig.counters["write_bytes"] - rig.ctx.read_register("WRITE_BYTES")
            > SURE_BEATS * rig.config.beat_bytes
        ):
            allowed.remove("right")
        return act()

    try:
        end = rig.run(intrusion=(rig.rng.randrange(rig.counters["cycles"]), intrude))
    except KeyboardInterrupt as interrupt:
        if interrupt.args != (name,):
            raise
        end = Ending(name)
    return end.among(*allowed)


def soft_reset(rig):
    def reset():
        rig.ctx.write_register("CONTROL", Control.RESET)
        # As if another core's interrupt came.
        return rig.rng.random() < 0.5 and not rig.device.tick(TIMEOUT)

    return _intrude(rig, reset, "reset")


def ctrl_c(rig):
    """The driver's own soft reset."""

    def interrupt():
        raise KeyboardInterrupt("interrupted")

    return _intrude(rig, interrupt, "interrupted")


def start_while_busy(rig):
    return _intrude(rig, lambda: rig.ctx.write_register("CONTROL", Control.START), "START_WHILE_BUSY")


CASES = (
    *(power_up, read_error, fetch_error, write_error),
    *(stall_within_the_timeout, stall_past_the_timeout, stall_for_ever),
    *(soft_reset, ctrl_c, start_while_busy),
)
