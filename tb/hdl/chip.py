"""The whole IP on its buses, run as a driver would."""

import copy
import dataclasses
import random

from opendpu.executable import ALIGNMENT_BYTES, IMAGE_REGION, SCRATCH_REGION
from opendpu.schedule import schedule
from opendpu_hdl import isa
from opendpu_hdl.registers import PAGE_BYTES, Control, Fault, Status
from tb.graphs import same

from . import draw
from .buses import Memory, Registers
from .clock import until

FAILED = Status.DONE | Status.ERROR


@dataclasses.dataclass
class Job:
    """`results` are the bytes that it must write, by address; `scratch` is (address, bytes)."""

    bases: list[int]
    program: bytes
    results: dict[int, bytes] = dataclasses.field(default_factory=dict)
    scratch: tuple[int, int] | None = None


def both_engines():
    """A small graph that uses all five queues."""
    builder = draw.builder()
    builder.depthwise(builder.conv(builder.input((2, 3, 5)), 4), same(2))
    return builder


class Chip:
    def __init__(self, block, stall, pages=16):
        self.block, self.config = block, block.config
        self.memory, self.registers = Memory(block, stall, pages), Registers(block, stall)

    @classmethod
    async def open(cls, block, stall=0.2):
        chip = cls(block, stall)
        await chip.set_up()
        return chip

    def of_core(self, core):
        other = copy.copy(self)
        other.registers = self.registers.of_core(core)
        return other

    async def set_up(self):
        await self.registers.write("WINDOW_START", self.memory.window[0])
        await self.registers.write("WINDOW_END", self.memory.window[-1])
        await self.registers.write("IRQ_ENABLE", 1)

    def graph_job(self, builder, first_page=0):
        """Places a graph with each region across a 4 KiB boundary, and all but the image at any byte."""
        executable, bases = schedule(builder.graph(), self.config), []
        page = self.memory.window.start + first_page * PAGE_BYTES
        for nbytes in executable.region_bytes:
            page += PAGE_BYTES
            bases.append(page - random.randint(0, min(nbytes, PAGE_BYTES // 2)))
            page += (nbytes + PAGE_BYTES // 2) // PAGE_BYTES * PAGE_BYTES
        bases[IMAGE_REGION] &= -ALIGNMENT_BYTES

        def tensors(bindings):
            return {
                bases[at.region] + at.offset: builder.values[name].tobytes() for name, at in bindings.items()
            }

        for address, data in {bases[IMAGE_REGION]: executable.image, **tensors(executable.inputs)}.items():
            self.memory.write(address, data)
        scratch = bases[SCRATCH_REGION], executable.region_bytes[SCRATCH_REGION]
        return Job(
            bases, executable.image[: executable.instruction_bytes], tensors(executable.outputs), scratch
        )

    def program_job(self, *program, bases=()):
        """Places instructions, or their bytes, at the start of the window. `bases` are BASE1 and on."""
        code = b"".join(
            each if isinstance(each, bytes) else isa.encode(each, self.config) for each in program
        )
        self.memory.write(self.memory.window.start, code)
        return Job([self.memory.window.start, *bases], code)

    async def start(self, job):
        for n, address in enumerate(job.bases):
            await self.registers.write(f"BASE{n}", address)
        await self.registers.write("PROGRAM_BYTES", len(job.program))
        await self.registers.write("CONTROL", Control.START)

    async def outcome(self):
        """Waits for the interrupt and acknowledges it. Gives STATUS and FAULT."""
        if not self.block.irq.value:
            await self.block.irq.handle.value_change
        result = await self.registers.read("STATUS"), Fault(await self.registers.read("FAULT"))
        await self.registers.write("CONTROL", Control.ACKNOWLEDGE)
        await until(lambda: not self.block.irq.value)
        return result

    async def until_idle(self):
        while await self.registers.read("STATUS") & Status.BUSY:
            pass

    async def run(self, job):
        await self.start(job)
        assert await self.outcome() == (Status.DONE, Fault.NONE)
        self.check(job)

    def check(self, job, *, abandoned=False):
        self.expect(job, abandoned=abandoned)
        self.memory.check()

    def expect(self, job, *, abandoned=False):
        """An abandoned job may leave anything in its results, but nothing beyond them."""
        for address, data in job.results.items():
            self.memory.expect(address, self.memory.read(address, len(data)) if abandoned else data)
        if job.scratch:
            self.memory.accept(*job.scratch)
