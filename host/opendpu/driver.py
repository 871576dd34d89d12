"""Runs jobs on the cores of any device, through its registers."""

import dataclasses
import time
from collections.abc import Sequence
from typing import NamedTuple

from opendpu_hdl import registers
from opendpu_hdl.config import Config
from opendpu_hdl.isa import Opcode
from opendpu_hdl.registers import PAGE_BYTES, Control, Fault, KernelFault, Status

from .device import Device, Simulator, guarding_writes, shareable
from .errors import DeviceError, InvalidError
from .monitor import Monitor, MonitoredMemory
from .register_access import Registers
from .turns import Turns
from .waiting import Lock
from .workspaces import Workspaces

RESET_SECONDS = 10
_DAMAGED = "the program is damaged, or its memory was overwritten"
_CAUSES = {
    Fault.ILLEGAL_INSTRUCTION: _DAMAGED,
    Fault.UNMET_DEPENDENCY: _DAMAGED,
    Fault.OUTSIDE_WINDOW: "an address is not in the device's memory",
    Fault.BUS_ERROR: "the memory answered with an error",
    Fault.TIMEOUT: "the memory stalls, the program is damaged, or the TIMEOUT register is too low",
    Fault.START_WHILE_BUSY: "something else started the core",
    Fault.KERNEL: "a kernel failed",
}

Counters = dict[str, int | None]


class KernelStart(NamedTuple):
    workers: int
    cycles: int


class KernelEnding(NamedTuple):
    """Of a kernel that failed by its own doing."""

    fault: KernelFault
    processor: int
    address: int
    array_fault: str


@dataclasses.dataclass
class Outcome:
    """Of one job. `span` is when it was set up and when its end was seen, if the device has a `cycle`."""

    counters: Counters = dataclasses.field(default_factory=dict)
    span: tuple[int | None, int | None] = (None, None)
    fault: str = ""
    kernel: KernelStart | None = None
    kernel_ending: KernelEnding | None = None


class Driver:
    """Safe from many threads. It has none of its own: one of those that wait looks after all the cores.

    `shared` is `device`, made safe from many threads if it is not. It writes no memory while an abandoned
    job still could.
    """

    def __init__(self, device: Device, name: str) -> None:
        self._stopping: set[int] = set()
        self._stopping_lock = Lock()
        self.device, threadsafe = device, shareable(device)
        self.shared = guarding_writes(threadsafe, self._await_stopped)
        self.config = _read_config(Registers(device))
        _check_window(device, self.config)
        self.counters: Counters = {}
        self.registers = [Registers(threadsafe, core) for core in range(self.config.cores)]
        for core, own in enumerate(self.registers):
            self.reset(core)  # an earlier process may have left a job running
            own.write("WINDOW_START", device.memory_start)
            own.write("WINDOW_END", device.memory_start + device.memory_bytes - 1)
            own.write("IRQ_ENABLE", 1)
        self._simulator = self.shared if isinstance(self.shared, Simulator) else None
        self.emulated = self._simulator is not None or not device.counts_cycles
        self._outcomes: dict[int, Outcome] = {}
        self._monitor = Monitor(name, self.config, device.memory_bytes)
        self.turns = Turns(self.config.cores, simulated=self._simulator is not None)
        self.memory = MonitoredMemory(self.shared, self._monitor)
        self.workspaces = Workspaces(self.memory, self.config.cores)

    def reset(self, core: int) -> None:
        """Abandon the core's job, and wait until its DMA is quiet."""
        with self._stopping_lock:
            self._stopping.add(core)
            self.registers[core].write("CONTROL", Control.RESET)
        self._await_stopped()

    def run(
        self, core: int, bases: Sequence[int], instruction_bytes: int, kernel: KernelStart | None = None
    ) -> Outcome:
        """Run the instructions or the `kernel` at `bases[0]` on a core from `turns`.

        After any failure that core is idle, unless the memory does not answer. A failure is raised, but for
        one that the outcome tells of in `kernel_ending`.
        """
        self._await_stopped()
        own, turns = self.registers[core], self.turns
        self._outcomes[core] = outcome = Outcome(span=(self._cycle(), None), kernel=kernel)
        for n, address in enumerate(bases):
            own.write(f"BASE{n}", address)
        own.write(*(("KERNEL_CYCLES", kernel.cycles) if kernel else ("PROGRAM_BYTES", instruction_bytes)))
        try:
            self._monitor.start(core)
            own.write(*(("LAUNCH", kernel.workers) if kernel else ("CONTROL", Control.START)))
            turns.started(core)
            while turns.watch(core):
                self._look_after_cores()
                turns.unwatch(core)
            if outcome.kernel_ending:
                self.reset(core)
            elif outcome.fault:
                raise DeviceError(outcome.fault)
        except BaseException:
            with turns.changed:
                turns.running.discard(core)
                turns.unwatch(core)
            self.counters = {}
            # The caller is about to give up the job's memory, also on Ctrl-C.
            try:
                self.reset(core)
            except DeviceError as error:
                raise DeviceError("; then ".join(filter(None, (outcome.fault, str(error))))) from error
            raise
        finally:
            self._monitor.end(core)
        self.counters = outcome.counters
        return outcome

    def close(self) -> None:
        """Stop all jobs, free all memory and close the device."""
        self.turns.close()
        self.workspaces.close()
        self.memory.forget_all()
        self._monitor.close()
        self.shared.close()

    def _await_stopped(self) -> None:
        """A write that the bus has held up would land in memory that has since been given to others."""
        with self._stopping_lock:
            deadline = time.monotonic() + RESET_SECONDS
            while any(self.registers[core].read("STATUS") & Status.BUSY for core in self._stopping):
                if time.monotonic() > deadline:
                    raise DeviceError(
                        f"the device is still busy {RESET_SECONDS} s after a reset; reset its bus"
                    )
            self._stopping.clear()

    def _look_after_cores(self) -> None:
        if self._simulator is None:
            self.shared.wait_for_interrupt()
        elif not self._simulator.advance():
            return
        # Under the lock, so that no core passes to another job between reading its STATUS and acknowledging.
        with self.turns.changed:
            for core in sorted(self.turns.running):
                if (status := self.registers[core].read("STATUS")) & Status.DONE:
                    self._collect(
                        self.registers[core], self._outcomes[core], failed=bool(status & Status.ERROR)
                    )
                    self.turns.running.remove(core)
                    self.registers[core].write("CONTROL", Control.ACKNOWLEDGE)
                elif not status & Status.BUSY:
                    self._outcomes[core].fault = "no job is running: something else has reset the core"
                    self.turns.running.remove(core)

    def _collect(self, own: Registers, outcome: Outcome, *, failed: bool) -> None:
        if failed:
            fault, queue, index = own.read_all(["FAULT", "FAULT_QUEUE", "FAULT_INDEX"])
            outcome.fault = _describe(fault, queue, index)
            if outcome.kernel:
                cause, *place = own.read_all(["KERNEL_FAULT", "KERNEL_PROCESSOR", "KERNEL_ADDRESS"])
                if fault == Fault.KERNEL or cause == KernelFault.ARRAY:
                    outcome.kernel_ending = KernelEnding(
                        KernelFault(cause), place[0], place[1], outcome.fault
                    )
                outcome.fault = f"the kernel failed with {Fault(fault).name} on the way to memory"
        else:
            names = list(registers.COUNTERS)
            counters = outcome.counters
            counters.update(zip(map(str.lower, names), own.read_all(names), strict=True))
            if not self.device.counts_cycles:
                counters["cycles"] = None
            elif self.config.cores == 1:
                # A simulator's harness counts from outside, so its figure includes the start command itself.
                counters["cycles"] = getattr(self.device, "job_cycles", counters["cycles"])
        outcome.span = outcome.span[0], self._cycle()

    def _cycle(self) -> int | None:
        return getattr(self.device, "cycle", None)


def _describe(code: int, queue: int, index: int) -> str:
    fault, place = Fault(code), ""
    if fault not in (Fault.TIMEOUT, Fault.START_WHILE_BUSY):
        place = f" at instruction {index} of " + (f"queue {Opcode(queue).name}" if queue else "the program")
    return f"the job failed with {fault.name}{place}: {_CAUSES[fault]}"


def _read_config(first: Registers) -> Config:
    identity, version = first.read_all(["IDENTITY", "VERSION"])
    if identity != registers.IDENTITY:
        raise DeviceError(f"the device is not an OpenDPU: its IDENTITY register reads {identity:#010x}")
    if version != registers.INTERFACE_VERSION:
        raise DeviceError(
            f"the device has interface version {version} and this driver {registers.INTERFACE_VERSION}; "
            "generate the IP again with this release"
        )
    fields = dataclasses.fields(Config)
    values = first.read_all([f"CONFIG_{field.name.upper()}" for field in fields])
    return Config(
        **{field.name: field.type(value) for field, value in zip(fields, values, strict=True)}  # type: ignore[operator]
    )


def _check_window(device: Device, config: Config) -> None:
    """The IP would drop address bits that it lacks, and write to other memory."""
    start, size, bits = device.memory_start, device.memory_bytes, config.axi_address_bits
    if start % PAGE_BYTES or size % PAGE_BYTES or not size:
        raise InvalidError(f"the memory is {size:,} bytes at {start:#x}; it must be whole pages of 4 KiB")
    if start + size > 1 << bits:
        raise InvalidError(
            f"the memory ends at {start + size - 1:#x}, beyond the IP's {bits} address bits; "
            "move it lower, or generate the IP with more axi_address_bits"
        )
