"""Who may ask the shared cache's directory in each cycle."""

import functools
import operator

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ...config import Config
from ..plumbing import Wire, copy_fields, delay, flow, register
from .addresses import SETS, line_bits
from .directory import LATENCY, Kind, Verdict, lookup_layout
from .lines import arrival_layout
from .processor import Request


class Lookups(wiring.Component):
    """Arrived lines go first, then a sweep over all sets, then a prefetch, then the processors in turn.

    After a reset, a sweep discards whatever the tags hold. While `flush` is high, sweeps flush the sets
    until one has been turned down nowhere. Once the cache has `settled`, `flushed` is high until `flush`
    falls.
    Throughput: 1 lookup a cycle, and for each processor 1 in `LATENCY` + 3.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                "requests": In(stream.Signature(Request)).array(config.workers + 1),
                "arrived": In(stream.Signature(arrival_layout(config))),
                "suggested": In(flow(line_bits(config))),
                "flush": In(1),
                "settled": In(1),
                "flushed": Out(1),
                "lookups": Out(flow(lookup_layout(config))),
                "judged": In(flow(lookup_layout(config))),
                "verdict": In(Verdict),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, lookup = Module(), register(self.lookups.p.shape(), "lookup")
        sweeping, kind, index = self._sweep(m)
        # These two wait a cycle, in which no processor is granted the slot. A prefetch may be dropped.
        arriving, prefetching = self.arrived.valid & ~self.arrived.ready, Signal()
        m.d.sync += [self.arrived.ready.eq(arriving), prefetching.eq(self.suggested.valid & ~sweeping)]
        grant = self._grant(m, ~sweeping & ~arriving & ~self.suggested.valid)
        chosen = [Mux(bit, port.p.as_value(), 0) for bit, port in zip(grant, self.requests, strict=True)]
        m.d.comb += self.lookups.p.eq(lookup)
        m.d.sync += [
            self.lookups.valid.eq(self.arrived.ready | sweeping | prefetching | grant.any()),
            lookup.request.eq(_either(chosen)),
            lookup.processor.eq(_either([Mux(bit, n, 0) for n, bit in enumerate(grant)])),
            lookup.kind.eq(Kind.REQUEST),
            lookup.line.eq(delay(m, self.suggested.p, name="suggested")),
            *copy_fields(lookup, self.arrived.p, "blank", "awaited"),
        ]
        with m.If(self.arrived.ready):
            m.d.sync += [lookup.kind.eq(Kind.ARRIVED), lookup.line.eq(self.arrived.p.line)]
        with m.Elif(sweeping & ~grant.any()):
            m.d.sync += [lookup.kind.eq(kind), lookup.line.eq(index), index.eq(index + 1)]
            with m.If(index.all()):
                m.d.sync += sweeping.eq(0)
        with m.Elif(prefetching):
            m.d.sync += lookup.kind.eq(Kind.PREFETCH)
        return m

    def _grant(self, m: Module, allowed: Wire) -> Wire:
        """One bit for each processor. The next above the last one granted goes first."""
        count = len(self.requests)
        grant, asking, above = Signal(count), Signal(count), Signal(count)
        wanted = Cat(port.valid for port in self.requests) & ~asking
        candidates = Mux((wanted & above).any(), wanted & above, wanted)
        passed = Cat(candidates[:n].any() for n in range(count))
        winner = Mux(allowed, candidates & ~passed, 0)
        judged = delay(m, grant, LATENCY + 1, reset=True, name="judged")
        m.d.sync += [grant.eq(winner), asking.eq(winner | (asking & ~judged))]
        with m.If(allowed & wanted.any()):
            m.d.sync += above.eq(passed)
        m.d.comb += [port.ready.eq(judged[n] & self.verdict.taken) for n, port in enumerate(self.requests)]
        return grant

    def _sweep(self, m: Module) -> tuple[Wire, Wire, Wire]:
        sweeping, kind, index = Signal(init=1), Signal(Kind, init=Kind.DISCARD), Signal(range(SETS))
        # Not zero until a sweep's last verdict is in, and shows in `settled`.
        recent, clean = Signal(LATENCY + 3, init=1), Signal()
        m.d.sync += recent.eq(recent << 1 | sweeping)
        with m.If(~self.flush):
            m.d.sync += Cat(clean, self.flushed).eq(0)
        with m.Elif(~sweeping & (recent == 0)):
            m.d.sync += [sweeping.eq(~clean), clean.eq(1), kind.eq(Kind.FLUSH)]
            with m.If(clean & self.settled):
                m.d.sync += self.flushed.eq(1)
        with m.If(self.judged.valid & (self.judged.p.kind == Kind.FLUSH) & ~self.verdict.taken):
            m.d.sync += clean.eq(0)
        return sweeping, kind, index


def _either(values: list[Wire]) -> Wire:
    return functools.reduce(operator.or_, values)
