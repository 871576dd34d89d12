"""Deals a program's instructions out to five queues, which start them when their waits are met."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from .. import isa
from ..config import Config
from ..isa import COUNT_BITS, WAITED, Opcode
from ..registers import Fault
from . import field_checker
from .buffers import Fifo, credit_counter
from .plumbing import delay, delay_flow, fire, flow, join, layout, register, select

QUEUE_WORDS = 512
# Words that may still arrive after a queue has said that it has no room.
IN_FLIGHT = 6


class InstructionQueue(wiring.Component):
    """Gathers words into instructions, and offers each once the `finished` counts reach its waits.

    It offers none from 2 cycles after `halt`.
    Throughput: a word a cycle and 4 cycles more, behind the instruction that is running.
    """

    def __init__(self, config: Config, kind: type) -> None:
        self._words = isa.words(kind, config)
        super().__init__(
            {
                "words": In(flow(32)),
                "room": Out(1),
                "halt": In(1),
                "finished": In(COUNT_BITS).array(len(WAITED)),
                "o": Out(stream.Signature(layout(kind, config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.fifo = fifo = Fifo(32, QUEUE_WORDS)
        valid, word = delay_flow(m, self.words.valid, self.words.p)
        m.d.comb += [fifo.i.valid.eq(valid), fifo.i.p.eq(word)]

        gathered, count = register(32 * self._words, "gathered"), Signal(range(self._words))
        full, whole = Signal(), Signal(3)
        m.d.comb += [fifo.o.ready.eq(~full), self.o.p.eq(gathered[32 * len(WAITED) :])]
        arriving, word = delay(m, fire(fifo.o), reset=True), delay(m, fifo.o.p, name="word")
        spare = QUEUE_WORDS - IN_FLIGHT
        m.d.comb += self.room.eq(credit_counter(m, QUEUE_WORDS, start=spare, take=valid, give=arriving))
        with m.If(arriving):
            m.d.sync += gathered.eq(Cat(gathered[32:], word))
        with m.If(fire(fifo.o)):
            m.d.sync += count.eq(count + 1)
            with m.If(count == self._words - 1):
                m.d.sync += [count.eq(0), full.eq(1)]

        met = delay(
            m, Cat(done >= gathered.word_select(n, 32)[:COUNT_BITS] for n, done in enumerate(self.finished))
        )
        allowed = delay(m, ~self.halt, name="allowed")
        m.d.sync += [whole.eq(Cat(full, whole)), self.o.valid.eq(whole[1] & met.all() & allowed)]
        with m.If(fire(self.o)):
            m.d.sync += [full.eq(0), whole.eq(0), self.o.valid.eq(0)]
        return m


class Sequencer(wiring.Component):
    """Checks each instruction, and counts what every queue was given and has finished.

    An instruction may wait only for earlier ones, so waits cannot deadlock. `done` rises when the
    program has `ended` and all of it has finished. A `fault` stays, with its instruction in `index`;
    that one never starts. With `skimming`, words are checked and counted, but go to no queue.
    Throughput: 1 word a cycle. Stalls while any queue is full, unless `skimming`.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        queues = {
            op.name.lower(): Out(stream.Signature(layout(kind, config))) for op, kind in isa.BODIES.items()
        }
        super().__init__(
            {
                "words": In(stream.Signature(32)),
                "ended": In(1),
                "skimming": In(1),
                **queues,
                # Both by opcode, from LOAD on.
                "finishing": In(len(Opcode)),
                "finished": Out(COUNT_BITS).array(len(Opcode)),
                "done": Out(1),
                "fault": Out(Fault),
                "index": Out(COUNT_BITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        lengths = {op: isa.words(kind, config) for op, kind in isa.BODIES.items()}
        word, taken = self.words.p, fire(self.words)
        top = word[COUNT_BITS:]

        # `header` marks the position of the next word, if that is in a header.
        header, left = Signal(len(WAITED), init=1), Signal(range(field_checker.longest_words(config)))
        target, closing = Signal(len(Opcode)), Signal()
        m.d.sync += closing.eq(taken & ~header[0] & (left == 1))
        with m.If(taken):
            m.d.sync += [header.eq(Cat(~header[0] & (left == 1), header)), left.eq(left - 1)]
            with m.If(header[0]):
                m.d.sync += target.eq(Cat(top == op for op in Opcode))
                for op in Opcode:
                    with m.If(top[:3] == op):
                        m.d.sync += left.eq(lengths[op] - 1)
        valid, held, held_header = delay(m, taken, reset=True), delay(m, word, name="word"), delay(m, header)

        m.submodules.field_checker = checker = field_checker.FieldChecker(config)
        m.d.comb += [
            checker.words.valid.eq(valid),
            checker.words.p.eq(held),
            checker.target.eq(target),
            checker.left.eq(left),
        ]

        given = {op: Signal(COUNT_BITS, name=f"given_{op.name.lower()}") for op in Opcode}
        finished = dict(zip(Opcode, self.finished, strict=True))
        rooms = []
        for n, op in enumerate(Opcode):
            m.submodules[f"{op.name.lower()}_queue"] = queue = InstructionQueue(config, isa.BODIES[op])
            join(m, queue.o, getattr(self, op.name.lower()))
            m.d.comb += [
                queue.words.valid.eq(valid & target[n] & (self.fault == Fault.NONE) & ~self.skimming),
                queue.words.p.eq(held),
                queue.halt.eq(checker.refused),
            ]
            m.d.comb += [
                port.eq(finished[waited]) for port, waited in zip(queue.finished, WAITED, strict=True)
            ]
            m.d.sync += [
                given[op].eq(given[op] + (closing & target[n])),
                finished[op].eq(finished[op] + delay(m, self.finishing[n], reset=True)),
            ]
            rooms.append(queue.room)
        m.d.sync += self.words.ready.eq(delay(m, Cat(rooms), reset=True).all() | self.skimming)

        # A cycle after `held`, when the instruction before has been counted.
        position = delay(m, Cat(held_header[1] | held_header[3], held_header[2] | held_header[3]))
        limit = delay(m, select(position, [given[op] for op in WAITED]), name="limit")
        checking = delay(m, valid & held_header.any(), 2, reset=True)
        unmet = delay(m, checking & (delay(m, held[:COUNT_BITS], 2) > limit), reset=True)
        bad_header = valid & Mux(held_header[0], target == 0, held_header.any() & held[COUNT_BITS:].any())
        # All that is illegal shows equally late, and an instruction counts once its last word has passed.
        malformed = delay(m, bad_header | (self.ended & ~header[0]), field_checker.LATENCY, reset=True)
        passed = delay(m, closing, field_checker.LATENCY + 1, reset=True)
        with m.If(self.fault == Fault.NONE):
            m.d.sync += self.index.eq(self.index + passed)
            with m.If(malformed | checker.refused):
                m.d.sync += self.fault.eq(Fault.ILLEGAL_INSTRUCTION)
            with m.Elif(unmet):
                m.d.sync += self.fault.eq(Fault.UNMET_DEPENDENCY)

        caught_up = delay(m, Cat(given[op] == finished[op] for op in Opcode), name="caught_up")
        settled = delay(m, self.ended, 3, reset=True)
        m.d.sync += self.done.eq(settled & caught_up.all() & (self.fault == Fault.NONE))
        return m
