"""One core with all that is its own: job control and bus ports."""

from amaranth import Module, Mux, Signal

from ..config import Config
from ..isa import Opcode
from ..registers import BASES, Fault
from .address_channel import window_of
from .bursts import Client
from .core import EVENTS, Core
from .counters import Events
from .job_control import Failure, JobControl, run_under
from .plumbing import Wire, delay, fire, join, replica
from .read_port import ReadPort
from .write_port import WritePort

# Cycles for the beats before a bus fault to be counted, so that the count names the failing instruction.
FAULT_LAG = 4


class Shell:
    """`reader.axi` and `writer.axi` are its master, as `bus` describes it.

    It is built into a module of the caller's, so that a lone core's blocks lie directly under the top,
    where the boards' floorplans name them.
    """

    def __init__(self, config: Config) -> None:
        self.bus = config
        self.reader, self.writer = ReadPort(config), WritePort(config)

    def build(self, m: Module, registers: Wire, clock: Wire) -> Events:
        """Joins the blocks to the core's `registers`, but for the counters."""
        core = Core(self.bus)
        m.submodules.control = control = JobControl()
        m.submodules.read_port = reader = self.reader
        m.submodules.write_port = writer = self.writer
        stopping = run_under(m, control, "core", core, clock)

        for source, sink in (
            (core.fetch, reader.fetch),
            (core.load, reader.load),
            (core.weights, reader.weights),
            (reader.beats, core.beats),
            (core.store, writer.bursts),
            (writer.orders, core.orders),
            (core.chunks, writer.chunks),
        ):
            join(m, source, sink)
        for port in (reader, writer):
            m.d.comb += [port.stop.eq(replica(m, stopping)), port.window.eq(window_of(registers))]

        read_beat, write_beat = (delay(m, fire(port), reset=True) for port in (reader.axi.r, writer.axi.w))
        m.d.comb += [
            *(core.bases[n].eq(getattr(registers, f"base{n}")) for n in range(BASES)),
            core.program_words.eq(registers.program_bytes[2:]),
            core.stored.eq(writer.finished),
            reader.weights_urgent.eq(core.weights_urgent),
            control.control.eq(registers.control),
            control.timeout.eq(registers.timeout),
            control.progress.eq(core.progress | read_beat | write_beat),
            control.retired.eq(core.retired),
            control.finished.eq(core.done),
            control.failure.eq(self._failure(m, core)),
            control.idle.eq(reader.idle & writer.idle),
            registers.status.eq(control.status),
            registers.fault.eq(control.report.fault),
            registers.fault_queue.eq(control.report.queue),
            registers.fault_index.eq(control.report.index),
        ]

        gains = {name: getattr(core, name) for name in EVENTS}
        gains |= {"cycles": control.status[0], "read_bytes": read_beat, "write_bytes": write_beat}
        return Events(gains, control.starting)

    def _failure(self, m: Module, core: Core) -> Wire:
        """The fault of whichever part has one, with the instruction that it happened in."""
        failure, finished = Signal(Failure), dict(zip(Opcode, core.finished, strict=True))
        reader, writer = self.reader, self.writer
        faults = (Mux(core.landing, Fault.NONE, reader.fault), writer.fault)
        read_fault, write_fault = (delay(m, fault, FAULT_LAG, reset=True) for fault in faults)

        def blame(fault: Wire, queue: Opcode | None) -> None:
            index = core.index if queue is None else finished[queue]
            m.d.sync += [failure.fault.eq(fault), failure.queue.eq(queue or 0), failure.index.eq(index)]

        blame(core.fault, None)
        with m.If(write_fault != Fault.NONE):
            blame(write_fault, Opcode.STORE)
        with m.If(read_fault != Fault.NONE):
            with m.If(reader.fault_client == Client.LOAD):
                blame(read_fault, Opcode.LOAD)
            with m.Elif(reader.fault_client == Client.WEIGHTS):
                blame(read_fault, Opcode.WEIGHTS)
            with m.Elif(core.skimmed):
                blame(read_fault, None)
        m.d.sync += core.fetch_failed.eq((read_fault != Fault.NONE) & (reader.fault_client == Client.FETCH))
        return failure
