"""A core's cluster with all that is its own: job control, bus ports and the way to the array."""

import types

from amaranth import Cat, Module, Mux, Signal

from ...config import Config
from ...registers import BASES, Fault, KernelFault
from ..address_channel import window_of
from ..counters import Events
from ..job_control import Failure, JobControl, run_under
from ..plumbing import Wire, delay, fire, join, log2, replica
from ..read_port import ReadPort
from ..shell import Shell
from ..write_port import WritePort
from .cluster import Cluster, WordBus

_REPORT = ("status", "fault", "fault_queue", "fault_index")


class ClusterShell:
    """A kernel is a job of the core, begun by LAUNCH in place of START, and the array is its own meanwhile.

    `reader.axi` and `writer.axi` are its master, as `bus` describes it.
    """

    def __init__(self, config: Config, array: Shell) -> None:
        self._config, self._array, self.bus = config, array, WordBus.of(config)
        self.reader, self.writer = ReadPort(self.bus), WritePort(self.bus)

    def build(self, m: Module, registers: Wire, clock: Wire) -> Events:
        """Builds the array's shell too, and stands between it and the core's `registers`."""
        cluster = Cluster(self._config)
        m.submodules.kernel_control = control = JobControl()
        m.submodules.cluster_read_port = reader = self.reader
        m.submodules.cluster_write_port = writer = self.writer
        stopping = run_under(m, control, "cluster", cluster, clock)

        for source, sink in (
            (cluster.reads, reader.load),
            (reader.beats, cluster.beats),
            (cluster.writes, writer.bursts),
        ):
            join(m, source, sink)
        read_word, write_word = (delay(m, fire(port), reset=True) for port in (reader.axi.r, writer.axi.w))
        array, bus_idle = self._steer(m, registers, control, cluster), reader.idle & writer.idle
        # The cycle limit ends a kernel that computes for ever. The watchdog is for a dead bus.
        progress = read_word | write_word | (bus_idle & ~cluster.halted)
        m.d.comb += [
            *(block.window.eq(window_of(registers)) for block in (reader, writer, cluster)),
            *(port.stop.eq(replica(m, stopping)) for port in (reader, writer)),
            *(cluster.bases[n].eq(getattr(registers, f"base{n}")) for n in range(BASES)),
            writer.orders.ready.eq(1),
            writer.chunks.valid.eq(cluster.evicted.valid),
            writer.chunks.p.eq(cluster.evicted.p.data),
            writer.strobes.eq(cluster.evicted.p.written),
            cluster.evicted.ready.eq(writer.chunks.ready),
            cluster.stored.eq(writer.finished),
            cluster.cycle_limit.eq(registers.kernel_cycles),
            control.timeout.eq(registers.timeout),
            control.progress.eq(progress),
            control.retired.eq(progress),
            control.finished.eq(delay(m, cluster.ended, reset=True)),
            control.failure.eq(self._failure(m, registers, control, cluster, array)),
            control.idle.eq(bus_idle & ~array.status[0]),
        ]

        gains, starting = self._array.build(m, array, clock)
        busy = control.status[0]
        gains["cycles"] |= busy
        for name, word in (("read_bytes", read_word), ("write_bytes", write_word)):
            words = Signal(log2(self._config.beat_bytes), name="words")
            with m.If(word):
                m.d.sync += words.eq(words + 4)
            gains[name] += word & (words == 0)
        return Events(gains, control.starting | (starting & ~busy))

    def _steer(self, m: Module, registers: Wire, control: JobControl, cluster: Cluster) -> Wire:
        """The registers as the array sees them. The host sees the report of whichever job it began last."""
        steered = {"program_bytes": cluster.array_program_bytes}
        steered |= {f"base{n}": base for n, base in enumerate(cluster.array_bases)}
        own = {
            name: Signal.like(getattr(registers, name), name=f"array_{name}")
            for name in ("control", *_REPORT)
        }
        busy, kernel_reports = control.status[0], Signal()
        for name, value in steered.items():
            own[name] = delay(m, Mux(busy, value, getattr(registers, name)), name=f"array_{name}")
        array = types.SimpleNamespace(**vars(registers) | own)

        (start, reset, acknowledge), launch = registers.control, registers.launch.any()
        array_busy, most = array.status[0], self._config.workers
        # A reset that stayed high would keep the array busy.
        ended = delay(m, control.running, reset=True) & ~control.running
        from_kernel = delay(m, Cat(cluster.array_start & control.running, ended), reset=True)
        m.d.comb += [
            control.control.eq(
                Cat(Mux(busy, start | launch, launch & ~array_busy), reset, acknowledge | start)
            ),
            array.control.eq(
                Mux(busy, from_kernel, Cat(start | (launch & array_busy), reset, acknowledge | launch))
            ),
            cluster.array_status.eq(delay(m, array.status)),
        ]
        workers = delay(m, Mux(registers.launch > most, most, registers.launch), name="workers")
        with m.If(control.starting):
            m.d.sync += cluster.workers.eq(workers)
        with m.If(~busy & ~array_busy & (start | launch)):
            m.d.sync += kernel_reports.eq(launch)
        report = (control.status, control.report.fault, control.report.queue, control.report.index)
        for name, value in zip(_REPORT, report, strict=True):
            m.d.comb += getattr(registers, name).eq(Mux(kernel_reports, value, getattr(array, name)))
        return array

    def _failure(
        self, m: Module, registers: Wire, control: JobControl, cluster: Cluster, array: Wire
    ) -> Wire:
        failure, ending = Signal(Failure), cluster.ending
        m.d.sync += failure.eq(0)
        with m.If(cluster.ended & (ending.fault == KernelFault.ARRAY)):
            m.d.sync += Cat(failure.queue, failure.index).eq(Cat(array.fault_queue[:3], array.fault_index))
            m.d.sync += failure.fault.eq(array.fault)
        with m.Elif(cluster.ended & (ending.fault != KernelFault.NONE)):
            m.d.sync += failure.fault.eq(Fault.KERNEL)
        for port in (self.reader, self.writer):
            with m.If(port.fault != Fault.NONE):
                m.d.sync += failure.fault.eq(port.fault)
        with m.If(control.running):
            m.d.sync += [
                registers.kernel_fault.eq(ending.fault),
                registers.kernel_processor.eq(ending.processor),
                registers.kernel_address.eq(ending.address),
            ]
        return failure
