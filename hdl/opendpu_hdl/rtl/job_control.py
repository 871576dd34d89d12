"""A job's life: start, end, faults and the watchdog."""

from amaranth import ClockDomain, DomainRenamer, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..isa import COUNT_BITS
from ..registers import OVERDUE_FACTOR, Control, Fault, Status
from .plumbing import Wire, delay, log2

# Cycles for `running` to reach the ports, and for their `idle` to be true of that.
SETTLE_CYCLES = 7


class Failure(data.Struct):
    fault: Fault
    queue: 3
    index: COUNT_BITS


class JobControl(wiring.Component):
    """The core runs only while `running`; otherwise it is in reset and the bus ports wind down.

    The watchdog ends a job after `timeout` cycles without `progress`, or `OVERDUE_FACTOR` times as many in
    which no instruction has `retired`.

    A job stays busy until the bus is `idle`. If the bus never answers, the watchdog still ends the job
    with an error, and BUSY stays.
    """

    control: In(len(Control))
    timeout: In(32)
    progress: In(1)
    retired: In(1)
    finished: In(1)
    failure: In(Failure)
    idle: In(1)

    starting: Out(1)
    running: Out(1)
    status: Out(len(Status))
    report: Out(Failure)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        start, reset, _ = self.control
        busy, done, error = self.status
        announce, settling = Signal(), Signal(SETTLE_CYCLES)

        # `expired` stays, since a failure may come long after the bus has died.
        quiet, expired = Signal(32), Signal()
        m.d.sync += [quiet.eq(quiet + 1), expired.eq(busy & (expired | (quiet == self.timeout)))]
        with m.If(delay(m, self.progress | ~busy)):
            m.d.sync += [quiet.eq(0), expired.eq(0)]

        # An instruction's loops all end, but damaged counts could make that take years.
        waited, overdue = Signal(len(self.timeout) + log2(OVERDUE_FACTOR)), Signal()
        m.d.sync += [waited.eq(waited + 1), overdue.eq(waited[log2(OVERDUE_FACTOR) :] == self.timeout)]
        with m.If(delay(m, self.retired | ~self.running)):
            m.d.sync += waited.eq(0)

        def end(fault: Wire) -> None:
            m.d.sync += [self.running.eq(0), announce.eq(1), self.report.fault.eq(fault)]

        m.d.sync += [self.starting.eq(0), settling.eq(settling << 1 | self.running)]
        with m.If(self.control.any()):
            m.d.sync += [done.eq(0), error.eq(0)]

        with m.If(reset):
            m.d.sync += [self.running.eq(0), announce.eq(0)]
        with m.Elif(start & busy):
            end(Fault.START_WHILE_BUSY)
        with m.Elif(start):
            m.d.sync += [self.running.eq(1), self.starting.eq(1), busy.eq(1), self.report.eq(0)]
        with m.Elif(self.running):
            with m.If(self.failure.fault != Fault.NONE):
                m.d.sync += self.report.eq(self.failure)
                end(self.failure.fault)
            with m.Elif(self.finished):
                end(Fault.NONE)
            with m.Elif(expired | overdue):
                end(Fault.TIMEOUT)
        with m.Elif(settling == 0):
            with m.If(self.idle):
                m.d.sync += busy.eq(0)
            with m.If(announce & (self.idle | expired)):
                m.d.sync += [announce.eq(0), done.eq(1), error.eq(self.report.fault != Fault.NONE)]
        return m


def run_under(m: Module, control: JobControl, name: str, block: Wire, clock: Wire) -> Wire:
    """Adds a block whose only reset is its `stopping`, which is high between jobs. Gives that signal."""
    stopping, domain = Signal(init=1), ClockDomain(name, local=True, reset_less=True)
    m.domains += domain
    m.submodules[name] = DomainRenamer(name)(block)
    m.d.sync += stopping.eq(~control.running)
    m.d.comb += [domain.clk.eq(clock), block.stopping.eq(stopping)]
    return stopping
