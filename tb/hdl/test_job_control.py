"""A job's life, with the core and the bus ports played by the bench."""

from opendpu_hdl.registers import OVERDUE_FACTOR, Control, Fault, Status
from opendpu_hdl.rtl.job_control import SETTLE_CYCLES, JobControl

from .bench import Bench
from .clock import now, tick, until

TIMEOUT = 30
# Enough for any change to show.
SOON = SETTLE_CYCLES + 4
FAILED = Status.DONE | Status.ERROR
FAILURE = {"fault": Fault.BUS_ERROR, "queue": 5, "index": 0xABCDEF}


def make(_):
    return JobControl()


bench = Bench(make, "tiny")
test_job_control = bench.pytest_test()


async def pulse(port, value=1):
    port.value = value
    await tick()
    port.value = 0


async def start(block):
    block.timeout.value, block.idle.value = TIMEOUT, 0
    await pulse(block.control, Control.START)
    await tick()
    assert (block.starting.value, block.running.value, block.status.value) == (1, 1, Status.BUSY)
    assert not any(block.report.value.values())


async def settles_to(block, status, fault, cycles=SOON):
    await tick(cycles)
    assert (block.running.value, block.status.value, block.report.value.fault) == (0, status, fault)


@bench.test
async def a_job_is_busy_until_the_bus_is_idle(block):
    for port, value, status, fault in [
        (block.failure, FAILURE, FAILED, Fault.BUS_ERROR),
        (block.finished, 1, Status.DONE, Fault.NONE),
        (block.control, Control.START, FAILED, Fault.START_WHILE_BUSY),
        (block.control, Control.RESET, 0, Fault.NONE),
        (block.control, Control.RESET | Control.START, 0, Fault.NONE),
    ]:
        await start(block)
        await pulse(port, value)
        await settles_to(block, Status.BUSY, fault)
        block.idle.value = 1
        await settles_to(block, status, fault)


@bench.test
async def a_stale_idle_does_not_end_the_job(block):
    await start(block)
    block.idle.value = 1
    await pulse(block.finished)
    stopped = await until(lambda: not block.running.value)
    assert await until(lambda: block.status.value != Status.BUSY) - stopped > SETTLE_CYCLES


@bench.test
async def the_first_failure_stays_after_it_is_acknowledged(block):
    for command in (Control.ACKNOWLEDGE, Control.RESET):
        await start(block)
        await pulse(block.failure, FAILURE)
        block.idle.value = 1
        await pulse(block.failure, {"fault": Fault.OUTSIDE_WINDOW})
        await settles_to(block, FAILED, Fault.BUS_ERROR)
        await pulse(block.control, command)
        await settles_to(block, 0, Fault.BUS_ERROR)
        assert block.report.value == FAILURE


@bench.test
async def progress_holds_off_the_watchdog(block):
    await start(block)
    for _ in range(4):
        await pulse(block.progress)
        last = now()
        await tick(TIMEOUT - 1)
    assert TIMEOUT < await until(lambda: not block.running.value) - last < TIMEOUT + SOON
    await settles_to(block, Status.BUSY | FAILED, Fault.TIMEOUT)
    block.idle.value = 1
    await settles_to(block, FAILED, Fault.TIMEOUT)


@bench.test
async def endless_progress_is_a_timeout_too(block):
    await start(block)
    block.timeout.value, block.progress.value = 3, 1
    for _ in range(2):
        await tick(3 * OVERDUE_FACTOR - SOON)
        await pulse(block.retired)
    last = now()
    assert 0 < await until(lambda: not block.running.value) - last - 3 * OVERDUE_FACTOR < SOON
    # The bus is alive, so the job ends only when it has wound down.
    await settles_to(block, Status.BUSY, Fault.TIMEOUT)
    block.idle.value = 1
    await settles_to(block, FAILED, Fault.TIMEOUT)


@bench.test
async def a_dead_bus_hides_no_failure_whenever_it_comes(block):
    for cycles in range(1, TIMEOUT + 3 * SOON):
        await start(block)
        await tick(cycles)
        await pulse(block.control, Control.START)
        await settles_to(block, Status.BUSY | FAILED, Fault.START_WHILE_BUSY, TIMEOUT + SOON)
        block.idle.value = 1
        await tick(SOON)


@bench.test
async def a_timeout_does_not_outlive_its_job(block):
    await start(block)
    await settles_to(block, Status.BUSY | FAILED, Fault.TIMEOUT, TIMEOUT + 2 * SOON)
    await pulse(block.idle)
    await start(block)
    await tick(TIMEOUT - SOON)
    assert block.running.value
