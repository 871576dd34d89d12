"""The master that several cores share.

The cores are cut away, and assumed to keep just the rules that `core_master` proves of one. Towards them
the port is proven to be a slave that keeps the rules which that proof assumes.
"""

from amaranth import Cat, Const, Mux, Signal
from amaranth.lib import data

from opendpu_hdl.rtl import axi
from opendpu_hdl.rtl.plumbing import log2
from opendpu_hdl.rtl.read_port import OPEN_BURSTS

from .axi_rules import OPEN_WRITES, Bus, Reads, Writes, page
from .bench import every, implies, total
from .queues import Fifo, History, Skid, Tally, payload_of, step_through

CUT = ("shell*", "registers")
UNREAD = ("*_read_link*_beats",)
LINK_IS_IDLE, LINK_OFFERS = 0, 2


class Sharing:
    """The arbiter of one direction. `grants` has the length and the owner of each burst that it took."""

    def __init__(self, bench, config, direction, port, cores):
        self.bench, self.config, self.port, self.cores = bench, config, port, cores
        self.shift = log2(config.axi_width_factor)
        self.address_layout = payload_of(axi.read_channels(config), "ar")
        path, address = f"shared_port.{direction}_arbiter", port.address
        out, self.order = Skid(bench, f"{path}.out", self.address_layout), Fifo(bench, f"{path}.order")
        bits = len(port.length)
        self.grants = History(
            bench, port.most + 1, out.push, Cat(out.incoming.len[:bits], self.order.incoming)
        )
        self.lengths, self.owners = self.grants.field(slice(bits)), self.grants.field(slice(bits, None))
        self.head = self.owners.oldest_of(self.order.level)
        # Taken, and not yet counted as open.
        self.hidden = bench.wire(out.level - address.stalled)[0]

        # The page is any one, so the port touches only pages that some core has asked for.
        self._shunned = Signal(len(page(address)), reset_less=True)
        with bench.m.If(~bench.running):
            bench.m.d.sync += self._shunned.eq(bench.free(len(self._shunned)))
        for n, core in enumerate(cores):
            bench.claim(
                "assumption", f"core{n} shuns a page", implies(core.address.valid, self.shuns(core.address))
            )
        bench.control(
            f"{address.name} keeps to the cores' pages", implies(address.valid, self.shuns(address))
        )

        bench.control(
            "the arbiter is sound",
            out.all_are(self.may_go),
            out.level == address.stalled + self.hidden,
            out.push == self.order.push,
            bench[f"{path}.turn"] < len(cores),
        )
        bench.contents("the order is kept", self.order.holds(lambda owner: owner, self.owners))
        bench.contents(
            "addresses leave in order",
            out.holds(lambda burst: burst.len, self.lengths),
            *(
                length == self.lengths.older(age, self.hidden)
                for age, length in enumerate(port.lengths.items)
            ),
        )
        resting = every(core.idle for core in cores)
        bench.counting(f"{address.name} has nothing open unless a core has", implies(resting, port.idle))
        bench.cover("each core has a burst open", port.open == len(cores), self.owners[0] != self.owners[1])
        bench.cover("an address waits behind another", address.stalled, self.hidden)
        bench.cover("each core is answered", resting, self.owners[0] == 0, self.owners[1] == 1)

    def shuns(self, burst):
        return page(burst) != self._shunned

    def may_go(self, burst):
        return self.port.is_legal(burst) & self.shuns(burst)

    def first_lane(self, burst):
        return burst.addr[log2(self.config.beat_bytes) :][: self.shift]


def _buses(bench, config, direction):
    names = ((f"core{n}", f"shared_port.{direction}_link{n}.core__") for n in range(config.cores))
    return Bus(bench, "pins", "m_axi_", ip_is="master"), [Bus(bench, *name, ip_is="slave") for name in names]


def reads(bench, config):
    pins, links = _buses(bench, config, "read")
    port = Reads(pins, config.burst_bytes, config.cores * OPEN_BURSTS + 1)
    sharing = Sharing(bench, config, "read", port, [Reads(link, config.burst_bytes) for link in links])
    order = sharing.order
    bench.counting(
        "each address has an owner",
        order.level == port.open + sharing.hidden,
        implies(port.open, order.valid),
    )
    # A3.3: whatever any core does.
    bench.counting("r never stalls", implies(port.data.valid, port.data.ready))
    for n in range(config.cores):
        _read_link(bench, sharing, n)


def _read_link(bench, sharing, n):
    core, port, path = sharing.cores[n], sharing.port, f"shared_port.read_link{n}"
    ar, lane_bits = core.address, max(1, sharing.shift)
    bursts = Fifo(bench, f"{path}.bursts", data.StructLayout({"len": 8, "lane": lane_bits}))
    beats, state = Fifo(bench, f"{path}.beats"), bench[f"{path}.fsm_state"]
    wanted = sharing.address_layout(bench[f"{path}.wanted"])
    bench.control(
        f"link{n} wants a legal burst",
        state <= LINK_OFFERS,
        implies(state != LINK_IS_IDLE, sharing.may_go(wanted)),
    )

    bits = len(core.length)
    taken = History(bench, bursts.depth + 1, ar.fire, Cat(core.length, sharing.first_lane(ar)))
    bench.contents(
        f"link{n} keeps its bursts",
        bursts.holds(lambda burst: Cat(burst.len[:bits], burst.lane, burst.len[bits:]), taken),
        *(item[:bits] == core.lengths.older(age, ar.stalled) for age, item in enumerate(taken.items)),
    )
    bench.counting(
        f"link{n} counts beats",
        bursts.level == core.open - ar.stalled,
        bench[f"{path}.given"] == core.beat,
        bench[f"{path}.sent"] == core.beat[:lane_bits],
        implies(core.beat, bursts.valid),
    )

    # All in beats of the port.
    def width(burst):
        return ((burst[:bits] + burst[bits:]) >> sharing.shift) + 1

    asked = Tally(f"link{n} requests", taken, width, port.longest).of_newest(bursts.level)
    given = Mux(bursts.valid, (bursts.front.lane + core.beat) >> sharing.shift, 0)

    def own_beats(grant):
        return Mux(grant[len(port.length) :] == n, grant[: len(port.length)] + 1, 0)

    granted = Tally(f"link{n} grants", sharing.grants, own_beats, port.longest).of_newest(sharing.order.level)
    passed = bench[f"{path}.port__ar__valid"] & bench[f"{path}.port__ar__ready"]
    owed = bench.count(beats.depth, Mux(passed, wanted.len[: len(port.length)] + 1, 0), beats.push)
    held = Mux(state == LINK_IS_IDLE, 0, wanted.len[: len(port.length)] + 1)
    unread = bench.count(beats.depth, Mux(ar.fire, width(taken.incoming), 0), beats.valid & beats.ready)
    bench.counting(f"link{n} is owed its grants", owed == granted - Mux(sharing.head == n, port.beat, 0))
    bench.counting(f"link{n} owes its requests", unread == asked - given, (unread > 0) == (bursts.level > 0))
    bench.counting(f"link{n} loses no beat", unread == beats.level + owed + held)
    bench.counting(
        f"link{n} has room",
        bench[f"{path}.room"] + unread == beats.depth + Mux(state == LINK_OFFERS, 0, held),
    )
    bench.ends_within(6, f"link{n} does not wait for ready", (core.open > 0) & ~core.data.valid & port.idle)
    bench.cover(f"link{n} splits a beat", core.ending, core.beat == core.longest - 1, core.data.resp[1])


def writes(bench, config):
    pins, links = _buses(bench, config, "write")
    port = Writes(pins, config.burst_bytes, config.cores * OPEN_WRITES, data_ahead=1)
    sharing = Sharing(bench, config, "write", port, [Writes(link, config.burst_bytes) for link in links])
    order, beat_layout = sharing.order, payload_of(axi.write_channels(config, config.axi_width_factor), "w")
    out, unanswered = Skid(bench, "shared_port.data", beat_layout), Fifo(bench, "shared_port.unanswered")
    moved = bench.count(port.longest, out.push, clear=unanswered.push)

    unended = bench.wire(port.lead + sharing.hidden)
    place, sound = step_through(bench, sharing.lengths, (unended, port.beat), out, lambda beat: beat.last)
    bench.counting(
        "each beat has an owner",
        sound,
        unended >= 0,
        place[0] == order.level,
        place[1] == moved,
        port.beat <= Mux(unended > 0, sharing.lengths.oldest_of(unended), 0),
        implies(port.lead < 0, port.early[0] == sharing.lengths[0]),
        implies(moved, order.valid),
        implies(order.valid, order.front == sharing.head),
    )
    senders = History(bench, port.most, unanswered.push, unanswered.incoming)
    bench.contents("senders are kept", unanswered.holds(lambda owner: owner, senders))
    bench.counting(
        "each answer has an owner",
        unanswered.level == port.written + unended - order.level,
        implies(port.written, unanswered.valid),
    )
    held = []
    for n, core in enumerate(sharing.cores):
        gathered, granted = _write_link(bench, sharing, n, beat_layout, moved)
        own = (unanswered.push & (unanswered.incoming == n), core.answer.fire)
        sent = bench.count(port.most, *own)
        tally = Tally(f"link{n} answers", senders, lambda owner, n=n: owner == n, 1)
        bench.counting(
            f"link{n} is answered once",
            sent == tally.of_newest(unanswered.level),
            core.written == gathered + granted + sent,
        )
        held.append((granted, sent))
    granted, sent = map(total, zip(*held, strict=True))
    bench.counting("each burst has an owner", granted == order.level, sent == unanswered.level)

    # A3.3 and A3.3.1: not for AWREADY or WREADY, and not for an answer to any other burst.
    bench.ends_within(3, "w does not wait", (port.lead > 0) & ~port.data.valid)
    bench.counting("aw does not wait for w", implies(port.data.valid & (port.lead <= 0), port.address.valid))
    bench.cover("data comes before its address", port.lead < 0)


def _write_link(bench, sharing, n, beat_layout, moved):
    """`moved` beats of the oldest grant have left. Gives the link's whole bursts before and after a grant."""
    core, port, path, order = sharing.cores[n], sharing.port, f"shared_port.write_link{n}", sharing.order
    announced, gathered = (
        Fifo(bench, f"{path}.{name}", sharing.address_layout) for name in ("announced", "gathered")
    )
    beats = Fifo(bench, f"{path}.beats", beat_layout)
    for name, queue, is_legal in (
        ("announces", announced, core.is_legal),
        ("gathers", gathered, port.is_legal),
    ):
        bench.control(f"link{n} {name} legal bursts", queue.all_are(is_legal))
        bench.control(f"link{n} {name} the core's pages", queue.all_are(sharing.shuns), alone=True)
    bench.contents(
        f"link{n} keeps its bursts",
        announced.holds(lambda burst: burst.len, core.lengths, core.address.stalled),
    )

    # Counting beats from the newest back, each whole burst starts with its last.
    most = len(sharing.cores) * (beats.depth + 1)
    grants = [((age < order.level) & (sharing.owners[age] == n), sharing.lengths[age]) for age in range(most)]
    count = bench.wire(
        Mux(announced.valid, (sharing.first_lane(announced.front) + core.beat) >> sharing.shift, 0)
    )
    lasts, bits = Const(0), log2(2 * most * port.longest)
    waiting = [
        (used, length) for used, _, length in gathered.slots(lambda burst: burst.len[: len(port.length)])
    ]
    for used, length in waiting + grants:
        lasts = bench.wire(lasts | Cat(used & (count == age) for age in range(beats.depth + 1)))
        count = bench.wire((count + Mux(used, length + 1, 0))[:bits])
    bench.counting(
        f"link{n} counts beats",
        announced.level == core.lead - core.address.stalled,
        bench[f"{path}.sent"] == core.beat[: max(1, sharing.shift)],
        implies(core.beat, announced.valid),
    )
    granted = bench.count(
        most, gathered.valid & gathered.ready, order.valid & order.ready & (order.front == n)
    )
    bench.counting(
        f"link{n} counts grants",
        order.level <= most,
        granted == total(used for used, _ in grants),
        gathered.level + granted <= beats.level,
    )
    bench.counting(
        f"link{n} holds whole bursts",
        moved <= Mux(order.level > 0, sharing.lengths.oldest_of(order.level), 0),
        beats.level == count - Mux(sharing.head == n, moved, 0),
        alone=True,
    )
    marked = beats.slots(lambda beat: beat.last)
    bench.counting(
        f"link{n} marks them",
        *(implies(used, last == lasts.bit_select(age, 1)) for used, age, last in marked),
        alone=True,
    )
    bench.ends_within(4, f"link{n} does not wait for ready", (core.written > 0) & port.idle)
    bench.ends_within(2, f"link{n} takes data", core.data.valid & ~core.data.ready & (core.written == 0))
    return gathered.level, granted
