"""Buffers for streams, and the credits that keep them from overflowing."""

from typing import Any

from amaranth import Module, Mux, Shape, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from .plumbing import Wire, delay, fire, ram, register


def credit_counter(m: Module, most: int, *, start: int, take: Wire, give: Wire) -> Wire:
    """Counts credits. The result comes straight from a register, and is high while one is left."""
    spare = Signal(range(-1, most), init=start - 1, name="credits")
    with m.If(take != give):
        m.d.sync += spare.eq(Mux(give, spare + 1, spare - 1))
    return ~spare[-1]


def room_counter(m: Module, depth: int, *, take: Wire, give: Wire) -> Wire:
    """High while a buffer of `depth` has room. It counts a cycle late, and holds back a credit for that."""
    take, give = (delay(m, event, reset=True) for event in (take, give))
    return credit_counter(m, depth, start=depth - 1, take=take, give=give)


class Skid(wiring.Component):
    """A stream register. Latency: 1 cycle. Throughput: 1 a cycle. Every output is a register."""

    def __init__(self, payload: Any) -> None:
        self._payload = payload
        super().__init__({"i": In(stream.Signature(payload)), "o": Out(stream.Signature(payload))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        front, spare, full = register(self._payload, "front"), register(self._payload, "spare"), Signal()
        m.d.comb += [self.i.ready.eq(~full), self.o.p.eq(front)]
        with m.If(~full):
            m.d.sync += spare.eq(self.i.p)
        with m.If(self.o.ready | ~self.o.valid):
            m.d.sync += [
                front.eq(Mux(full, spare, self.i.p)),
                self.o.valid.eq(full | self.i.valid),
                full.eq(0),
            ]
        with m.Elif(self.i.valid):
            m.d.sync += full.eq(1)
        return m


class Fifo(wiring.Component):
    """A queue of `depth` entries, a power of two, and an output register.

    Latency: 2 cycles. Throughput: 1 a cycle. Every output but `empty` is a register.
    """

    def __init__(self, payload: Any, depth: int) -> None:
        self._width, self._depth = Shape.cast(payload).width, depth
        super().__init__(
            {"i": In(stream.Signature(payload)), "o": Out(stream.Signature(payload)), "empty": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m, depth = Module(), self._depth
        m.submodules.ram = cells = ram(self._width, depth)
        writer, reader = cells.write_port(), cells.read_port()
        head, tail = (Signal.like(reader.addr, name=name) for name in ("head", "tail"))
        reading = Signal()
        stored = credit_counter(m, depth, start=0, take=reading, give=fire(self.i))
        moving = self.o.ready | ~self.o.valid
        m.d.comb += [
            self.i.ready.eq(credit_counter(m, depth, start=depth, take=fire(self.i), give=reading)),
            reading.eq(stored & moving),
            self.empty.eq(~stored & ~self.o.valid),
            writer.en.eq(fire(self.i)),
            writer.addr.eq(tail),
            writer.data.eq(self.i.p),
            reader.en.eq(reading),
            reader.addr.eq(head),
            self.o.p.eq(reader.data),
        ]
        with m.If(fire(self.i)):
            m.d.sync += tail.eq(tail + 1)
        with m.If(reading):
            m.d.sync += head.eq(head + 1)
        with m.If(moving):
            m.d.sync += self.o.valid.eq(stored)
        return m


class Relay(wiring.Component):
    """Carries a slow stream's handshake across the chip, through two registers each way.

    The payload is only wires. Latency: 2 cycles. Throughput: 1 in 5 cycles.
    """

    def __init__(self, payload: Any) -> None:
        super().__init__({"i": In(stream.Signature(payload)), "o": Out(stream.Signature(payload))})

    def elaborate(self, platform: object) -> Module:
        m, busy = Module(), Signal()
        seen, answered = (delay(m, event, reset=True) for event in (self.i.valid, self.i.ready))
        m.d.comb += self.o.p.eq(self.i.p)
        m.d.sync += [
            self.i.ready.eq(delay(m, fire(self.o), reset=True)),
            self.o.valid.eq(Mux(busy, self.o.valid & ~self.o.ready, seen)),
            busy.eq(Mux(busy, ~answered, seen)),
        ]
        return m
