"""AXI's rules for either side of a bus. Sections are those of Arm IHI 0022H.

The rules of the side that is being proven are asserted, and those of the other side are assumed.
"""

import functools

from amaranth import Cat, Mux, Signal

from opendpu_hdl.registers import PAGE_BYTES
from opendpu_hdl.rtl import read_port, write_port
from opendpu_hdl.rtl.plumbing import log2

from .bench import implies
from .queues import History

INCR = 0b01
# The most bursts that a core has offered and that are not yet answered.
OPEN_READS, OPEN_WRITES = read_port.OPEN_BURSTS + 3, write_port.MOST_OPEN


class Channel:
    """Has an attribute for each of its signals. `offer` marks the first cycle of each VALID."""

    def __init__(self, bench, claim, name, *, handshake, fields):
        self.name, self.valid, self.ready = name, bench[f"{handshake}valid"], bench[f"{handshake}ready"]
        names = {wire.removeprefix(fields) for wire in bench.netlist.wires if wire.startswith(fields)}
        payload = {name: bench[fields + name] for name in sorted(names - {"valid", "ready"})}
        vars(self).update(payload)
        self.fire, self.stalled = bench.wire(self.valid & self.ready), Signal()
        self.offer = bench.wire(self.valid & ~self.stalled)
        bench.m.d.sync += self.stalled.eq(self.valid & ~self.ready)
        # A3.2.1
        held = Cat(payload.values())
        claim("control", f"{name} is stable", implies(self.stalled, self.valid, held == bench.past(held)))
        # A3.1.2. The reset is synchronous, so it acts from the first edge on.
        quiet = implies(bench.past(~bench.running), ~self.valid)
        claim("control", f"{name} is low in reset", quiet, in_reset=True)


class Bus:
    """The channels whose names begin with `prefix`. The IP is its "master" or its "slave".

    Pins have flat names, as in `m_axi_arlen`; inside the IP that would be `...__ar__payload.len`.
    """

    def __init__(self, bench, name, prefix, *, ip_is):
        self.bench, self.name, self._prefix = bench, name, prefix
        self.master, self.slave = (
            functools.partial(self._claim, side == ip_is) for side in ("master", "slave")
        )

    def _claim(self, proven, stage, name, *conditions, **options):
        self.bench.claim(stage if proven else "assumption", f"{self.name} {name}", *conditions, **options)

    def channel(self, name):
        driver = self.slave if name in ("r", "b") else self.master
        start = self._prefix + name
        handshake, fields = (f"{start}__", f"{start}__payload.") if "__" in start else (start, start)
        return Channel(self.bench, driver, name, handshake=handshake, fields=fields)


def page(burst):
    return burst.addr[log2(PAGE_BYTES) :]


def stays_within(block_bytes, beat_bytes, burst):
    return burst.addr[: log2(block_bytes)] + (burst.len + 1) * beat_bytes <= block_bytes


def is_plain(beat_bytes, burst):
    """Aligned, incrementing, of full width and not exclusive. ID 0 throughout keeps the answers in order."""
    aligned = burst.addr[: log2(beat_bytes)] == 0
    return (
        aligned & (burst.size == log2(beat_bytes)) & (burst.burst == INCR) & ~Cat(burst.lock, burst.id).any()
    )


class Bursts:
    """One direction of a bus. A burst counts as `open` from the cycle after its address is first offered."""

    def __init__(self, bus, address, data, burst_bytes, most):
        self.address, self.data, self.most = bus.channel(address), bus.channel(data), most
        self._sizes = burst_bytes, len(self.data.data) // 8
        self.longest = burst_bytes // self._sizes[1]
        self.length = self.address.len[: max(1, log2(self.longest))]
        self.lengths = History(bus.bench, most, self.address.offer, self.length)
        self.ending = bus.bench.wire(self.data.fire & self.data.last)
        self.beat = bus.bench.count(self.longest, self.data.fire, clear=self.ending)
        bus.bench.control(
            f"{bus.name} {address} is recorded", implies(self.address.stalled, self.lengths[0] == self.length)
        )
        # A3.4.1
        for rule, kept in (
            ("stays in 4 KiB", stays_within(PAGE_BYTES, self._sizes[1], self.address)),
            ("is no longer than configured", stays_within(*self._sizes, self.address)),
            ("is plain", is_plain(self._sizes[1], self.address)),
        ):
            bus.master("control", f"{address} {rule}", implies(self.address.valid, kept))

    def is_legal(self, burst):
        return stays_within(*self._sizes, burst) & is_plain(self._sizes[1], burst)


class Reads(Bursts):
    def __init__(self, bus, burst_bytes, most=OPEN_READS):
        super().__init__(bus, "ar", "r", burst_bytes, most)
        bench, ar, r = bus.bench, self.address, self.data
        self.open = bench.count(most, ar.offer, self.ending)
        self.idle = bench.wire((self.open == 0) & ~ar.valid)
        length = self.lengths.oldest_of(self.open)
        bus.master("counting", "opens few reads", self.open <= most)
        # A3.3.1 and A3.2.2
        bus.slave("counting", "r answers a request", implies(r.valid, self.open > ar.stalled))
        bus.slave("counting", "r marks its last beat", implies(r.valid, r.last == (self.beat == length)))
        bench.counting(
            f"{bus.name} reads are counted",
            self.open >= ar.stalled,
            self.beat <= Mux(self.open > ar.stalled, length, 0),
        )


class Writes(Bursts):
    """`lead` is the bursts whose address was offered, less those whose data has ended.

    Data may come first (A3.3), by `data_ahead` bursts at most; `early` then has their lengths.
    """

    def __init__(self, bus, burst_bytes, most=OPEN_WRITES, data_ahead=0):
        super().__init__(bus, "aw", "w", burst_bytes, most)
        bench, aw, w = bus.bench, self.address, self.data
        self.answer = b = bus.channel("b")
        self.open, self.written = (bench.count(most, start, b.fire) for start in (aw.offer, self.ending))
        self.lead = lead = bench.wire(self.open - self.written)
        self.idle = bench.wire(
            (self.open == 0) & (self.written == 0) & (self.beat == 0) & ~aw.valid & ~w.valid
        )
        self.early = History(bench, max(1, data_ahead), self.ending, self.beat)

        # A3.2.2 and A3.4.1
        length = Mux(lead > 0, self.lengths.oldest_of(lead), aw.len)
        addressed = (lead > 0) | ((lead == 0) & aw.offer)
        bus.master(
            "counting",
            "w marks its last beat",
            implies(addressed, self.beat <= length, implies(w.valid, w.last == (self.beat == length))),
            implies((lead < 0) & aw.offer, aw.len == self.early.oldest_of(-lead)),
        )
        bus.master(
            "counting",
            "w belongs to an address",
            lead >= -data_ahead,
            self.beat < self.longest,
            implies(w.valid | (self.beat != 0), lead + aw.offer > -data_ahead),
        )
        bus.master("counting", "opens few writes", self.open <= most, self.written <= most)
        bus.master("counting", "takes b at once", implies(b.valid, b.ready))
        # A3.3.1
        bus.slave(
            "counting", "b answers a request", implies(b.valid, self.open > aw.stalled, self.written > 0)
        )
        bench.counting(f"{bus.name} writes are counted", self.open >= aw.stalled)
