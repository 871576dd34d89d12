"""A checker in Amaranth that watches the wires of a netlist."""

import dataclasses
import functools
import operator
import re

from amaranth import Cat, ClockDomain, Module, Signal, Value
from amaranth.back import rtlil

# Fewer than the 16 that an integrator is asked for.
RESET_CYCLES = 3


@dataclasses.dataclass(frozen=True)
class Claim:
    """`kind` is the stage of the proof that it belongs to, "assumption", "cover" or "earlier".

    Claims are the rules at the pins, and the lemmas about the IP's inside that induction needs. A stage
    takes the earlier ones as given, which keeps each problem small:

    - `control`: what follows from the last few cycles, whatever the queues hold
    - `contents`: that a queue holds what the checker recorded
    - `counting`: that bursts, beats and answers add up
    - `progress`: that something happens in time

    A claim that is `alone` gets its own run of the solver, since hard ones take far longer together.
    The claims of a stage may need each other, so each has an "earlier" twin: that it held a cycle ago.
    """

    kind: str
    name: str
    holds: Signal
    alone: bool = False


def implies(condition, *consequences):
    return ~Value.cast(condition).bool() | every(consequences)


def every(conditions):
    return Cat(Value.cast(each).bool() for each in conditions).all()


def total(values):
    return functools.reduce(operator.add, values)


class Bench:
    """Holds `aresetn` low for the first cycles. The IP starts in any state, so that covers later resets."""

    def __init__(self, netlist):
        self.netlist, self.m, self.claims = netlist, Module(), []
        self._watched, self._free = {}, []
        self.m.domains.sync = domain = ClockDomain()
        age = Signal(range(RESET_CYCLES + 1), reset_less=True)
        self.running = self.wire(age >= RESET_CYCLES)
        self.m.d.comb += [domain.clk.eq(self["aclk"]), domain.rst.eq(~self.running)]
        self.m.d.sync += age.eq(age + ~self.running)
        self.claim("assumption", "reset", self["aresetn"] == self.running, in_reset=True)

    def __getitem__(self, name):
        return self.namesakes(name)[0]

    def namesakes(self, name):
        """The IP's signals of one name, in the order in which its source first uses them."""
        return [self._watched.setdefault(wire, Signal(width)) for wire, width in self.netlist.wires[name]]

    def selector(self, name):
        return self._watched.setdefault(self.netlist.selector(name), Signal())

    def free(self, width):
        """Any value, in each cycle anew."""
        self._free.append(Signal(width))
        return self._free[-1]

    def wire(self, value):
        signal = Signal(Value.cast(value).shape())
        self.m.d.comb += signal.eq(value)
        return signal

    def past(self, value, cycles=1):
        for _ in range(cycles):
            earlier = Signal(Value.cast(value).shape(), reset_less=True)
            self.m.d.sync += earlier.eq(value)
            value = earlier
        return value

    def count(self, most, up, down=0, clear=0):
        """From 0 after the reset."""
        count = Signal(range(most + 2))
        self.m.d.sync += count.eq(count + up - down)
        with self.m.If(clear):
            self.m.d.sync += count.eq(0)
        return count

    def lasts(self, condition, cycles):
        """`condition` holds now, and held in as many cycles before, all after the reset."""
        now, earlier = self.wire(condition), Signal(cycles)
        self.m.d.sync += earlier.eq(Cat(now, earlier))
        return now & earlier.all()

    def claim(self, kind, name, *conditions, in_reset=False, alone=False):
        holds = every(conditions)
        if not in_reset:
            holds = self.running & holds if kind == "cover" else implies(self.running, holds)
        name, holds = re.sub(r"\W+", "_", name), self.wire(holds)
        self.claims.append(Claim(kind, name, holds, alone))
        if kind in ("control", "counting"):
            self.claims.append(Claim(f"earlier {kind}", f"{name}_earlier", self.wire(~self.past(~holds))))

    control = functools.partialmethod(claim, "control")
    contents = functools.partialmethod(claim, "contents", alone=True)
    counting = functools.partialmethod(claim, "counting")
    cover = functools.partialmethod(claim, "cover")

    def names(self, *kinds):
        return [claim.name for claim in self.claims if claim.kind in kinds]

    def ends_within(self, cycles, name, waiting):
        """`waiting` holds for so many cycles in a row at most."""
        self.claim("progress", name, ~self.lasts(waiting, cycles))

    def rtlil(self, cells):
        """The netlist with the checker in it. `cells` has "assert", "assume" or "cover" for some claims."""
        lines = [self.netlist.text.rstrip().removesuffix("end")]
        for n, signal in enumerate(self._free):
            lines += [f"wire width {len(signal)} \\free{n}", f"cell $anyseq $free{n}"]
            lines += [f"parameter \\WIDTH {len(signal)}", f"connect \\Y \\free{n}", "end"]
        lines += [f"wire \\{claim.name}.holds" for claim in self.claims]
        for name, cell in cells.items():
            lines += [f"cell ${cell} \\{name}", f"connect \\A \\{name}.holds", "connect \\EN 1'1", "end"]
        lines += [
            "cell \\checker \\checker",
            *(f"connect \\port{n} \\{wire}" for n, wire in enumerate(self._ports)),
        ]
        return "\n".join([*lines, "end", "end", self._checker])

    @functools.cached_property
    def _ports(self):
        free = {f"free{n}": signal for n, signal in enumerate(self._free)}
        return self._watched | free | {f"{claim.name}.holds": claim.holds for claim in self.claims}

    @functools.cached_property
    def _checker(self):
        ports = [(f"port{n}", signal, None) for n, signal in enumerate(self._ports.values())]
        return rtlil.convert(self.m, "checker", ports=ports, emit_src=False)
