"""One processor, with the queue of its requests."""

from amaranth import Cat, ClockSignal, Const, Instance, Module, Mux, ResetInserter, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ... import vexriscv
from ...cluster import CALL_ADDRESS, CALL_BITS, CODE_BASE, region_address
from ..buffers import Fifo
from ..plumbing import Wire, fire, flow, register

# A load fills one line of a processor's own cache.
LOAD_WORDS = 8
# Enough for the stores with which a function saves its registers.
QUEUED = 16


class Request(data.Struct):
    """`word` is an address over 4. A `call` goes to the cluster's control, and all else to its cache."""

    word: 30
    data: 32
    strobe: 4
    store: 1
    call: 1


class Processor(wiring.Component):
    """Runs from the start of the code once `halted` falls.

    `requests` are in the program's order, and stores do not wait for theirs to be taken. The words of a
    load come in `words`, after it is taken. A call that loads gets `identity` when it is taken.
    """

    halted: In(1)
    identity: In(16)
    requests: Out(stream.Signature(Request))
    words: In(flow(32))

    def elaborate(self, platform: object) -> Module:
        m, halted = Module(), Signal(init=1)
        m.d.sync += halted.eq(self.halted)
        fetch, access, loaded = _wishbone("fetch"), _wishbone("access"), register(32, "loaded")
        m.submodules.cpu = Instance(
            vexriscv.MODULE,
            *_pins("iBusWishbone", fetch, loaded),
            *_pins("dBusWishbone", access, loaded),
            i_externalResetVector=Const(region_address(CODE_BASE), 32),
            i_timerInterrupt=Const(0, 1),
            i_softwareInterrupt=Const(0, 1),
            i_externalInterruptArray=Const(0, 32),
            i_clk=ClockSignal(),
            i_reset=halted,
        )

        queue, state = Fifo(Request, QUEUED), Module()
        m.submodules.queue = ResetInserter(halted)(queue)
        m.submodules.state = ResetInserter(halted)(state)
        wiring.connect(m, queue.o, wiring.flipped(self.requests))

        # One load is open at a time, and nothing follows it into the queue.
        loading, fetching, calling, answered = Signal(), Signal(), Signal(), Signal()
        count, request = Signal(range(LOAD_WORDS)), queue.i.p
        m.d.comb += [
            queue.i.valid.eq((access["STB"] | fetch["STB"]) & ~loading),
            request.word.eq(Mux(access["STB"], access["ADR"], fetch["ADR"])),
            request.data.eq(access["DAT_MOSI"]),
            request.strobe.eq(access["SEL"]),
            request.store.eq(access["STB"] & access["WE"]),
            request.call.eq(access["STB"] & (access["ADR"][CALL_BITS:] == CALL_ADDRESS >> 2 + CALL_BITS)),
            fetch["ACK"].eq(answered & fetching),
            access["ACK"].eq((answered & ~fetching) | (queue.i.ready & ~loading & request.store)),
        ]
        returned = fire(queue.o) & queue.o.p.call & ~queue.o.p.store
        m.d.sync += loaded.eq(Mux(calling, self.identity, self.words.p))
        state.d.sync += answered.eq(self.words.valid | returned)
        with state.If(~loading):
            state.d.sync += [
                loading.eq(fire(queue.i) & ~request.store),
                fetching.eq(~access["STB"]),
                calling.eq(request.call),
                count.eq(0),
            ]
        with state.Elif(answered):
            state.d.sync += [count.eq(count + 1), loading.eq(~Cat(calling, count.all()).any())]
        return m


_OUTPUTS = {"CYC": 1, "STB": 1, "WE": 1, "ADR": 30, "DAT_MOSI": 32, "SEL": 4, "CTI": 3, "BTE": 2}


def _wishbone(name: str) -> dict[str, Wire]:
    return {
        pin: Signal(width, name=f"{name}_{pin.lower()}") for pin, width in (_OUTPUTS | {"ACK": 1}).items()
    }


def _pins(prefix: str, bus: dict[str, Wire], loaded: Wire) -> list[tuple[str, str, Wire]]:
    wires = bus | {"DAT_MISO": loaded, "ERR": Const(0, 1)}
    return [("o" if pin in _OUTPUTS else "i", f"{prefix}_{pin}", wire) for pin, wire in wires.items()]
