"""The AXI4-Lite slave."""

import functools
import itertools
import operator
import types

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from .. import registers
from ..config import Config
from . import axi
from .plumbing import Wire, delay, fire, log2, register, split


def _port_name(name: str, core: int) -> str:
    return f"{name.lower()}_{core}" if core else name.lower()


class RegisterFile(wiring.Component):
    """Has a port for each register that is not a constant, under its name in lower case.

    Those of further cores end in the core's number, as in `status_1`.
    A write-only register shows its value for one cycle. Unmapped offsets read as zero and ignore
    writes. Latency: 3 cycles for a write or a read; one of each at a time.
    """

    def __init__(self, config: Config) -> None:
        self._constants, self._cores = registers.constants(config), config.cores
        self._map = registers.present(config)
        self._names = [name for name in self._map if name not in self._constants]
        ports = {
            _port_name(name, core): (In if self._map[name].access == "r" else Out)(
                registers.bits(config, name), init=registers.RESET_VALUES.get(name, 0)
            )
            for core in range(config.cores)
            for name in self._names
        }
        super().__init__({"bus": In(axi.LITE), **ports})

    def of_core(self, core: int) -> Wire:
        """One core's ports, under the names that the first core's have."""
        return types.SimpleNamespace(
            **{name.lower(): getattr(self, _port_name(name, core)) for name in self._names}
        )

    def _words(self, *accesses: str) -> dict[int, Wire]:
        """The 32-bit words of these kinds of register, by offset over 4."""
        words: dict[int, Wire] = {}
        for core, (name, entry) in itertools.product(range(self._cores), self._map.items()):
            if entry.access in accesses:
                value = (
                    Const(self._constants[name], 32)
                    if name in self._constants
                    else getattr(self, _port_name(name, core))
                )
                words.update(enumerate(split(value, 32), entry.offset_in(core) // 4))
        return words

    def elaborate(self, platform: object) -> Module:
        m, bus = Module(), self.bus

        has_address, has_data = Signal(), Signal()
        index, write = register(registers.ADDRESS_BITS - 2, "write_index"), register(bus.w.p.shape(), "write")
        m.d.comb += [bus.aw.ready.eq(~has_address), bus.w.ready.eq(~has_data)]
        with m.If(fire(bus.aw)):
            m.d.sync += [has_address.eq(1), index.eq(bus.aw.p.addr[2:])]
        with m.If(fire(bus.w)):
            m.d.sync += [has_data.eq(1), write.eq(bus.w.p)]
        writing = Signal()
        m.d.sync += writing.eq(has_address & has_data & ~writing & ~bus.b.valid)
        with m.If(writing):
            m.d.sync += [bus.b.valid.eq(1), has_address.eq(0), has_data.eq(0)]
        with m.Elif(bus.b.ready):
            m.d.sync += bus.b.valid.eq(0)

        m.d.sync += [word.eq(0) for word in self._words("w").values()]
        for at, word in self._words("w", "rw").items():
            chosen = writing & delay(m, index == at, name="chosen")
            for byte, value, strobe in zip(split(word, 8), split(write.data, 8), write.strb, strict=False):
                with m.If(chosen & strobe):
                    m.d.sync += byte.eq(value)

        # The read multiplexer is cut in two by the low bits of the index.
        reading, read_index = Signal(), register(registers.ADDRESS_BITS - 2, "read_index")
        m.d.comb += bus.ar.ready.eq(~reading)
        with m.If(fire(bus.ar)):
            m.d.sync += [reading.eq(1), read_index.eq(bus.ar.p.addr[2:])]
        groups: dict[int, list[Wire]] = {}
        group_bits = log2(8)
        for at, word in self._words("r", "rw").items():
            groups.setdefault(at >> group_bits, []).append(Mux(read_index[:group_bits] == at % 8, word, 0))
        parts = [
            delay(
                m,
                Mux(read_index[group_bits:] == group, functools.reduce(operator.or_, words), 0),
                name="part",
            )
            for group, words in groups.items()
        ]
        with m.If(delay(m, fire(bus.ar), 2, reset=True)):
            m.d.sync += [bus.r.valid.eq(1), bus.r.p.data.eq(functools.reduce(operator.or_, parts))]
        with m.If(fire(bus.r)):
            m.d.sync += Cat(bus.r.valid, reading).eq(0)
        return m
