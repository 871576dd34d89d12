"""Carries out the processors' calls, and ends a kernel."""

from amaranth import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...cluster import CALL_BITS, MASTER, Call
from ...config import Config
from ...registers import BASES, COUNTER_BITS, KernelFault, Status
from ..plumbing import Wire, delay, flow, register
from .addresses import OFFSET_BITS, line_of
from .processor import Request


def ending_layout(config: Config) -> data.StructLayout:
    return data.StructLayout({"fault": KernelFault, "processor": range(config.workers + 1), "address": 32})


def outward_ports(config: Config) -> dict[str, wiring.Member]:
    """Those to the array and the job's control, which the cluster passes on."""
    return {
        "array_bases": Out(config.axi_address_bits).array(BASES),
        "array_program_bytes": Out(32),
        "array_start": Out(1),
        "array_status": In(len(Status)),
        "halted": Out(1),
        "ended": Out(1),
        "ending": Out(ending_layout(config)),
    }


class Calls(wiring.Component):
    """At the master's EXIT or the first fault, the processors are `halted` and the cache is flushed.

    So what a kernel printed reaches memory also if it fails. `ended` follows, with the `ending`.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "calls": In(stream.Signature(Request)).array(config.workers + 1),
                "active": In(config.workers + 1),
                "forbidden": In(flow(ending_layout(config))),
                "cycle_limit": In(COUNTER_BITS),
                "bases": In(config.axi_address_bits).array(BASES),
                "flush": Out(1),
                "flushed": In(1),
                **outward_ports(config),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, master = Module(), self.calls[MASTER]
        # A call is seen a cycle late, and so not in the two cycles after its answer.
        seen = Cat(delay(m, port.valid & ~port.ready, reset=True) & ~port.ready for port in self.calls)

        def making(call: Call) -> Wire:
            return seen & delay(m, Cat(port.p.word[:CALL_BITS] == call for port in self.calls))

        barrier, rendezvous, traps = making(Call.BARRIER), making(Call.RENDEZVOUS), making(Call.TRAP)
        absent = ~self.active
        passed, met = (barrier | absent)[1:].all(), (rendezvous | absent).all()
        answers = (
            making(Call.IDENTIFY)
            | (barrier & passed.replicate(len(seen)))
            | (rendezvous & met.replicate(len(seen)))
        )
        m.d.sync += Cat(port.ready for port in self.calls).eq(answers)

        # `flushed` answers this very flush once it has been low.
        flushing = making(Call.FLUSH)[MASTER]
        with m.If(~self.flush & ~self.flushed):
            m.d.sync += self.flush.eq(flushing | self.halted)
        with m.Elif(self.flush & self.flushed):
            m.d.sync += [self.flush.eq(0), master.ready.eq(flushing)]
        final = Signal()
        with m.If(~self.flush):
            m.d.sync += final.eq(self.halted)
        with m.If(final & self.flush & self.flushed):
            m.d.sync += self.ended.eq(1)

        array_failed = self._drive_array(m, seen[MASTER])
        left, begun = register(COUNTER_BITS + 1, "left"), Signal()
        m.d.sync += [begun.eq(1), left.eq(left - 1)]
        with m.If(~begun):
            m.d.sync += left.eq(self.cycle_limit)

        def end(condition: Wire, fault: KernelFault, processor: Wire = MASTER) -> None:
            with m.If(condition):
                m.d.sync += [
                    self.halted.eq(1),
                    self.ending.fault.eq(fault),
                    self.ending.processor.eq(processor),
                ]

        stuck = (barrier | rendezvous | absent)[1:].all() & barrier[1:].any() & rendezvous[1:].any()
        with m.If(~self.halted):
            m.d.sync += self.ending.address.eq(self.forbidden.p.address)
            end(making(Call.EXIT)[MASTER], KernelFault.NONE)
            end(begun & left[-1], KernelFault.CYCLE_LIMIT)
            end(delay(m, stuck, reset=True), KernelFault.DEADLOCK)
            end(array_failed, KernelFault.ARRAY)
            for processor, trapped in reversed(list(enumerate(traps))):
                end(trapped, KernelFault.TRAP, processor)
            end(self.forbidden.valid, KernelFault.BAD_ADDRESS, self.forbidden.p.processor)
        return m

    def _drive_array(self, m: Module, seen: Wire) -> Wire:
        """The result is high when a program on the array has failed."""
        master, running, failed = self.calls[MASTER], Signal(), Signal()
        call, value = delay(m, master.p.word[:CALL_BITS], name="call"), delay(m, master.p.data, name="value")
        acting = seen & (call >= Call.ARRAY_WAIT) & ~running & ~failed
        address = delay(m, Cat(value[:OFFSET_BITS], line_of(value, self.bases)), name="address")
        chosen = delay(m, Cat(acting & (call == Call.ARRAY_BASE + n) for n in range(BASES)), reset=True)
        for base, writing in zip(self.array_bases, chosen, strict=True):
            with m.If(writing):
                m.d.sync += base.eq(address)

        # The array takes some cycles to clear the DONE of its last job.
        starting = Signal(4)
        _, done, error = self.array_status
        m.d.comb += self.array_start.eq(starting[0])
        m.d.sync += starting.eq(starting << 1)
        with m.If(running & (starting == 0) & done):
            m.d.sync += [running.eq(0), failed.eq(error)]
        with m.If(acting):
            m.d.sync += master.ready.eq(1)
            with m.If(call == Call.ARRAY_START):
                m.d.sync += [running.eq(1), starting.eq(1), self.array_program_bytes.eq(value)]
        return failed
