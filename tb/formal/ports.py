"""A read port or a write port with its job control, as a core and a cluster both have them."""

from amaranth import Cat, Const, Mux

from opendpu_hdl.registers import PAGE_BYTES, Control, Fault
from opendpu_hdl.rtl.address_channel import tag_layout
from opendpu_hdl.rtl.axi import write_channels
from opendpu_hdl.rtl.bursts import burst_layout
from opendpu_hdl.rtl.plumbing import log2

from .axi_rules import Reads, Writes, page
from .bench import implies
from .queues import Fifo, Skid, Tally, payload_of, step_through

# From the window's registers to the first cycle of AxVALID.
WINDOW_LAG = 2
CHANNEL_IS_IDLE, CHANNEL_STATES = 0, 3


class Port:
    """`path` names the port, and `control` its job control. `tags` counts the bursts with beats to come."""

    def __init__(self, bench, config, path, control, bursts):
        self.bench, self.config, self.path, self.control, self.bursts = bench, config, path, control, bursts
        self.stop, self.index = self["stop"], self["beat_index"]
        self._queue = Fifo(bench, f"{path}.tag_queue", tag_layout(config))
        self._current = Skid(bench, f"{path}.tag", tag_layout(config))
        self.tags = bench.wire(self._queue.level + self._current.level)
        self._addresses()
        self._tags()

    def __getitem__(self, name):
        return self.bench[f"{self.path}.{name}"]

    def fits(self, burst):
        """What the port needs of each burst that it is given."""
        burst = burst_layout(self.config)(burst)
        return burst.address[: log2(self.config.burst_bytes)] + burst.extra < self.config.burst_bytes

    def _addresses(self):
        bench, address, bits = self.bench, self.bursts.address, log2(PAGE_BYTES)
        state = self["address.fsm_state"]
        held = implies(state != CHANNEL_IS_IDLE, self.fits(self["address.burst"]))
        bench.control("the address channel is sound", state < CHANNEL_STATES, held)

        start, end = (bench.past(bench[name], WINDOW_LAG) for name in ("window_start", "window_end"))
        lowest, highest = Cat(Const(0, bits), start[bits:]), Cat(Const(-1, bits), end[bits:])
        final = address.addr + (address.len + 1) * self.config.beat_bytes - 1
        inside = (address.addr >= lowest) & (final <= highest)
        bench.control(f"{address.name} is inside the window", implies(address.offer, inside))

        bench.cover("a burst ends the window", address.offer, address.len > 0, final == highest)
        bench.cover("a burst begins the window", address.offer, address.addr == lowest, page(address) > 0)
        bench.cover("the window moves off a stalled burst", address.stalled, ~inside)
        bench.cover("a burst is refused", self["fault"] == Fault.OUTSIDE_WINDOW)
        bench.cover("two bursts are open", self.bursts.open == 2, ~address.stalled)
        bench.cover("a burst fails", self["fault"] == Fault.BUS_ERROR)

    def _tags(self):
        bench, queue, current, address = self.bench, self._queue, self._current, self.bursts.address
        bench.control(
            "each address has a tag",
            queue.offered == address.offer,
            implies(queue.offered, queue.has_room, queue.incoming.extra_beats == address.len),
        )
        bench.contents(
            "tags are kept",
            queue.holds(lambda tag: tag.extra_beats, self.bursts.lengths),
            current.holds(lambda tag: tag.extra_beats, self.bursts.lengths, queue.level),
        )
        bench.control(
            "beats are counted",
            self["first_beat"] == (self.index == 0),
            self.index <= Mux(current.valid, current.front.extra_beats, 0),
            implies(current.valid, self["last_beat"] == (self.index == current.front.extra_beats)),
        )

    def _jobs(self, backlog):
        """`backlog` is what keeps the port from being idle."""
        bench, bursts = self.bench, self.bursts
        status, running, order, idle = (
            bench[f"{self.control}.{name}"] for name in ("status", "running", "control", "idle")
        )
        busy, drained = status[0], (backlog == 0) & ~bursts.address.offer
        bench.control("the port rests between jobs", implies(~busy, ~running, self.stop, drained))
        bench.control("a job begins with an empty port", implies(bench.past(self.stop) & ~self.stop, drained))
        bench.counting(f"{bursts.address.name} has nothing open unless busy", implies(~busy, bursts.idle))
        bench.ends_within(6, "the port falls idle", self.stop & bursts.idle & ~self["idle"])
        bench.ends_within(8, "busy falls", ~running & (order == 0) & idle & busy)

        is_reset = running & (order == Control.RESET.value) & ~bursts.idle
        bench.cover("a soft reset winds a burst down", bench.count(1, is_reset), ~busy)

    def _address_does_not_wait(self, cycles, wanted):
        """A3.3.1. READY is free to stay low."""
        waiting = wanted & ~self.stop & ~self["address.refused"] & self.bursts.idle
        self.bench.ends_within(cycles, f"{self.bursts.address.name} does not wait for ready", waiting)


class Reader(Port):
    def __init__(self, bus, config, path, control, clients):
        bench, bursts = bus.bench, Reads(bus, config.burst_bytes)
        super().__init__(bench, config, path, control, bursts)
        responses, out = Skid(bench, f"{path}.responses"), Skid(bench, f"{path}.out")
        self._jobs(self.tags + out.level)
        (unended, beat), sound = step_through(bench, bursts.lengths, (self.tags, self.index), responses)
        bench.counting("each beat has a tag", sound, unended == bursts.open, beat == bursts.beat)

        asked = Mux(bursts.address.offer, bursts.length + 1, 0)
        owed = bench.count((1 << len(self["open_beats"])) - 2, asked, out.push)
        beats = Tally("beats", bursts.lengths, lambda length: length + 1, bursts.longest)
        bench.control("open beats lag a cycle", self["open_beats"] == bench.past(Mux(bench.running, owed, 0)))
        bench.counting(
            "open beats are counted", owed == (beats.of_newest(self.tags) - self.index)[: len(owed)]
        )

        wanted, taking = Cat(self[f"{client}__valid"] for client in clients).any(), self["beats__ready"]
        self._address_does_not_wait(10, wanted & taking)
        bench.ends_within(4, "r is taken", (self.stop | taking) & bursts.data.valid & ~bursts.data.ready)
        for client in clients:
            bench.cover(f"{client} is read", self[f"{client}__valid"], self[f"{client}__ready"])


class Writer(Port):
    def __init__(self, bus, config, path, control):
        bench, bursts = bus.bench, Writes(bus, config.burst_bytes)
        super().__init__(bench, config, path, control, bursts)
        out = Skid(bench, f"{path}.out", payload_of(write_channels(config), "w"))
        start = bursts.lead, bursts.beat
        (unended, beat), sound = step_through(bench, bursts.lengths, start, out, lambda beat: beat.last)
        bench.counting("each beat has a tag", sound, unended == self.tags, beat == self.index)

        unanswered = Fifo(bench, f"{path}.unanswered")
        self._jobs(unanswered.level)
        bench.control("answers have room", implies(unanswered.offered, unanswered.has_room))
        bench.counting(
            "answers are awaited", unanswered.level == bursts.open, implies(bursts.written, unanswered.valid)
        )

        self._address_does_not_wait(6, self["bursts__valid"])
        self.owes_data = bench.wire((bursts.lead > 0) & ~bursts.data.valid)
        bench.cover("data passes its address", bursts.ending, bursts.address.stalled, bursts.lead == 1)
        bench.cover("a stopped burst ends with empty beats", bursts.ending, self.stop, bursts.data.strb == 0)
