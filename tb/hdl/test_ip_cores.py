"""Several cores in the whole IP: they run at once, and what befalls one leaves the others alone."""

from cocotbext.axi.axil_channels import AxiLiteAWTransaction, AxiLiteWTransaction

from opendpu_hdl import isa
from opendpu_hdl.registers import PAGE_BYTES, REGISTERS, Control, Fault, Status
from opendpu_hdl.rtl.top import OpenDpu

from .bench import Bench
from .chip import FAILED, Chip, both_engines
from .clock import tick, until

JOB_PAGES = 12

bench = Bench(OpenDpu, "tiny_2_cores_2_wide")
test_ip_cores = bench.pytest_test(slow=["verilator"])


async def open_cores(block):
    chip = Chip(block, stall=0.2, pages=2 * JOB_PAGES + 2)
    cores = [chip.of_core(core) for core in range(block.config.cores)]
    for core in cores:
        await core.set_up()
    return cores


async def ending(core):
    """STATUS and FAULT, once the core is done."""
    while not (status := await core.registers.read("STATUS")) & Status.DONE:
        pass
    return status, await core.registers.read("FAULT")


async def is_busy(core):
    return await core.registers.read("STATUS") == Status.BUSY


def stray_store(core, address):
    span = isa.Span(base=1, offset=0, run_bytes=8)
    return core.program_job(isa.Instruction(isa.Store(span=span, local=0)), bases=[address])


@bench.test
async def two_jobs_at_once_and_one_interrupt(block):
    cores = await open_cores(block)
    jobs = [core.graph_job(both_engines(), n * JOB_PAGES) for n, core in enumerate(cores)]
    for core, job in zip(cores, jobs, strict=True):
        await core.start(job)
    assert [await is_busy(core) for core in cores] == [True, True] and not block.irq.value
    for core, job in zip(cores, jobs, strict=True):
        assert await ending(core) == (Status.DONE, Fault.NONE)
        core.expect(job)
    cores[0].memory.check()
    for core, raised in zip(cores, (1, 0), strict=True):
        await core.registers.write("CONTROL", Control.ACKNOWLEDGE)
        await tick(3)
        assert block.irq.value == raised


@bench.test
async def a_core_stays_inside_its_window_and_fails_alone(block):
    cores = await open_cores(block)
    for failing, working in (cores, cores[::-1]):
        job = working.graph_job(both_engines(), JOB_PAGES)
        await working.set_up()
        await failing.registers.write("WINDOW_END", failing.memory.window.start + PAGE_BYTES - 1)
        await working.start(job)
        await failing.start(stray_store(failing, job.bases[0]))
        assert await ending(failing) == (FAILED, Fault.OUTSIDE_WINDOW)
        assert await is_busy(working)
        assert await ending(working) == (Status.DONE, Fault.NONE)
        working.check(job)


@bench.test
async def only_the_lowest_byte_of_control_is_a_command(block):
    for number, core in enumerate(await open_cores(block)):
        bus = core.registers.master.write_if
        await bus.aw_channel.send(AxiLiteAWTransaction(awaddr=REGISTERS["CONTROL"].offset_in(number)))
        await bus.w_channel.send(AxiLiteWTransaction(wdata=0x01010101 * Control.START, wstrb=0b1110))
        await bus.b_channel.recv()
        assert await core.registers.read("STATUS") == 0


@bench.test
async def a_soft_reset_stops_one_core_only(block):
    stopped, working = await open_cores(block)
    abandoned, job = stopped.graph_job(both_engines()), working.graph_job(both_engines(), JOB_PAGES)
    await stopped.start(abandoned)
    await working.start(job)
    await until(
        lambda: any(burst.addr >= job.bases[0] - PAGE_BYTES for burst in working.memory.transfers["ar"])
    )
    assert await is_busy(stopped)
    await stopped.registers.write("CONTROL", Control.RESET)
    await stopped.until_idle()
    assert await is_busy(working) and not block.irq.value
    await stopped.start(abandoned)
    for core, each in ((stopped, abandoned), (working, job)):
        assert await ending(core) == (Status.DONE, Fault.NONE)
        core.expect(each)
    working.memory.check()
