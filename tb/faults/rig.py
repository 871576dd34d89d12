"""A simulator under a user's `Context`, with guard bytes round its window and a job on a second core."""

import dataclasses
import re

import numpy as np

from opendpu import Context, DeviceError
from opendpu.devices.mishaps import Mishaps
from opendpu.devices.model import ModelDevice
from opendpu.executable import IMAGE_REGION
from opendpu.register_access import Registers, count_cores
from opendpu_hdl.registers import CORE_STRIDE, OVERDUE_FACTOR, PAGE_BYTES, Control, Fault, Status

from .programs import program

TIMEOUT = 600
WINDOW_BYTES = 32 * PAGE_BYTES
GUARD_BYTES = 2 * PAGE_BYTES
# Guard, the window, guard, the neighbour's window, guard.
MEMORY_BYTES = 2 * WINDOW_BYTES + 3 * GUARD_BYTES
# A job that takes longer has hung.
MOST_CYCLES = 10 * OVERDUE_FACTOR * TIMEOUT


@dataclasses.dataclass(frozen=True)
class Ending:
    """As the user sees it: "right", "wrong", "reset", "refused" by `model`, or a fault's name."""

    name: str
    queue: str | None = None
    index: int | None = None
    message: str = dataclasses.field(default="", compare=False)

    def among(self, *names):
        assert self.name in names, f"{self}, not {' or '.join(names)}"
        return self


def ending(ctx, job):
    try:
        with ctx.prepare(job.executable) as prepared:
            outputs = prepared.run(job.inputs)
    except DeviceError as error:
        pattern = r"the job failed with (\w+)(?: at instruction (\d+) of (?:queue (\w+)|the program))?: "
        if found := re.match(pattern, message := str(error)):
            return Ending(found[1], found[3], found[2] and int(found[2]), message)
        for words, name in (("no job is running", "reset"), ("the IP cannot run", "refused")):
            if words in message:
                return Ending(name, message=message)
        raise
    return Ending("right" if all(np.array_equal(outputs[k], v) for k, v in job.outputs.items()) else "wrong")


class View:
    """A device that is a part of a simulator's memory, with `core` as its first. Closing it does nothing.

    If `intrusion` is (cycles, function), the next wait calls that after so many cycles.
    """

    counts_cycles, memory_bytes = True, WINDOW_BYTES

    def __init__(self, device, core):
        self._device, self._swap = device, core * CORE_STRIDE
        self.memory_start = device.memory_start + GUARD_BYTES
        self.read_memory, self.write_memory = device.read_memory, device.write_memory
        self.intrusion, self.deadline = None, 0

    def read_register(self, offset):
        return self._device.read_register(self._swapped(offset))

    def write_register(self, offset, value):
        self._device.write_register(self._swapped(offset), value)

    def advance(self):
        assert self._device.cycle < self.deadline, "the job hangs"
        if self.intrusion is None:
            return self._device.advance()
        (cycles, intrude), self.intrusion = self.intrusion, None
        return self._device.tick(cycles) or intrude()

    def close(self):
        pass

    def _swapped(self, offset):
        return offset ^ self._swap if offset < 2 * CORE_STRIDE else offset


class Neighbour:
    """Runs a job on another core, in a window of its own, where the driver does not see it."""

    def __init__(self, device, core, job):
        self._device, self._own, self._job = device, Registers(device, core), job
        start, executable = device.memory_start + WINDOW_BYTES + 2 * GUARD_BYTES, job.executable
        self.window = range(start, start + WINDOW_BYTES)
        self._bases = (start + np.cumsum([0, *executable.region_bytes[:-1]])).tolist()
        device.write_memory(self._bases[IMAGE_REGION], executable.image)
        for name, binding in executable.inputs.items():
            device.write_memory(self._address(binding), job.inputs[name].tobytes())
        for name, value in {
            **{"WINDOW_START": self.window[0], "WINDOW_END": self.window[-1], "IRQ_ENABLE": 0},
            **{f"BASE{n}": base for n, base in enumerate(self._bases)},
            **{"PROGRAM_BYTES": executable.instruction_bytes, "CONTROL": Control.START},
        }.items():
            self._own.write(name, value)

    def check(self, failed_address):
        deadline = self._device.cycle + MOST_CYCLES
        while not self._own.read("STATUS") & Status.DONE:
            assert self._device.cycle < deadline, "the other core hangs"
            self._device.tick(500)
        if failed_address in self.window:
            assert self._own.read("FAULT") == Fault.BUS_ERROR
            return
        assert self._own.read("STATUS") == Status.DONE, "the other core failed"
        for name, binding in self._job.executable.outputs.items():
            result = self._device.read_memory(self._address(binding), binding.tensor.nbytes)
            assert result == self._job.outputs[name].tobytes(), "the other core's result is wrong"

    def _address(self, binding):
        return self._bases[binding.region] + binding.offset


class Rig:
    """`job` is the program to spoil. It has run once, with `counters` and `traffic` as the result."""

    def __init__(self, device, rng, programs):
        self.device, self.rng, self._programs = device, rng, programs
        self._core = rng.randrange(2) if count_cores(device) > 1 else 0
        self.view, self.neighbour, self.failed_address = View(device, self._core), None, 0
        self.suffer()
        self.ctx = Context(self.view)
        self.config = self.ctx.config
        self.ctx.write_register("TIMEOUT", TIMEOUT)
        device.write_memory(device.memory_start, rng.randbytes(MEMORY_BYTES))
        self._guards = self._read_guards()

        self.job = self._any_program()
        self._run(self.job).among("right")
        self.counters, self.traffic = self.ctx.counters, device.traffic

    def suffer(self, **mishaps):
        start = self.view.memory_start
        end = start + WINDOW_BYTES + (GUARD_BYTES + WINDOW_BYTES) * (count_cores(self.device) > 1)
        self.device.suffer(Mishaps(fence_start=start, fence_end=end, **mishaps))

    def run(self, job=None, *, intrusion=None, **mishaps):
        """Runs `job` beside a neighbour, if there is a core for one."""
        if self.config.cores > 1:
            self.neighbour = Neighbour(self.device, 1 - self._core, self._any_program())
        self.suffer(**mishaps)
        self.view.intrusion = intrusion
        try:
            return self._run(job or self.job)
        finally:
            self.failed_address = self.device.traffic.failed_address

    def on_model(self, job):
        with Context(ModelDevice(self.config, WINDOW_BYTES)) as ctx:
            ctx.write_register("TIMEOUT", TIMEOUT)
            return ending(ctx, job)

    def window(self):
        return self.device.read_memory(self.view.memory_start, WINDOW_BYTES)

    def check_recovery(self):
        """The memory mends, and the next job starts at once."""
        self.suffer()
        self._run(self._any_program()).among("right")
        if self.neighbour:
            self.neighbour.check(self.failed_address)
        assert self._read_guards() == self._guards, "bytes outside the window have changed"
        assert self.ctx.used_bytes == 0

    def _any_program(self):
        # So that configurations with one core and with several share their schedules.
        config = dataclasses.replace(self.config, cores=1, axi_width_factor=1)
        return program(config, self.rng.randrange(self._programs))

    def _run(self, job):
        # No earlier result may pass for this job's.
        self.device.write_memory(self.view.memory_start, self.rng.randbytes(WINDOW_BYTES))
        self.view.deadline = self.device.cycle + MOST_CYCLES
        return ending(self.ctx, job)

    def _read_guards(self):
        memory = self.device.read_memory(self.device.memory_start, MEMORY_BYTES)
        between = GUARD_BYTES + WINDOW_BYTES
        stop = between + GUARD_BYTES if self.config.cores > 1 else MEMORY_BYTES
        return memory[:GUARD_BYTES], memory[between:stop], memory[-GUARD_BYTES:]
