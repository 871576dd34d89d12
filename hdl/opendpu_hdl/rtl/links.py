"""The buffers between a core's master and the shared port, which may be wider.

They let a core put no burst on the shared port that it could then hold up. So whatever a core does, or
fails to do, the others keep their share.
"""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from . import axi
from .buffers import Fifo
from .plumbing import Wire, copy_fields, fire, join, log2, register, select, split
from .read_port import OPEN_BEATS, OPEN_BURSTS

# Write bursts whose data is still to come, and those whose data waits for the port.
WAITING_BURSTS = 4


def _lane_bits(config: Config) -> int:
    """Never 0, which Verilog cannot declare."""
    return max(1, log2(config.axi_width_factor))


def _first_lane(config: Config, burst: Wire) -> Wire:
    """Where a core's burst begins within a beat of the port."""
    return burst.addr[log2(config.beat_bytes) :][: _lane_bits(config)] & config.axi_width_factor - 1


def _widened(m: Module, config: Config, burst: Wire) -> Wire:
    """The port's burst that covers a core's. It stays in the same 4 KiB page, so inside the window."""
    wide, byte_bits = Signal(burst.shape(), name="widened"), log2(config.port_data_bits // 8)
    m.d.comb += [
        wide.addr.eq(Cat(Const(0, byte_bits), burst.addr[byte_bits:])),
        wide.len.eq((burst.len + _first_lane(config, burst)) >> log2(config.axi_width_factor)),
        wide.size.eq(byte_bits),
        *copy_fields(wide, burst, "id", "burst", "lock", "cache", "prot"),
    ]
    return wide


def _lane(m: Module, config: Config, first_lane: Wire, beats: Wire) -> tuple[Wire, Wire]:
    """Where the current one of a core's `beats` lies in a beat of the port, and whether it ends that."""
    lane, sent = (Signal(_lane_bits(config), name=name) for name in ("lane", "sent"))
    m.d.comb += lane.eq(first_lane + sent & config.axi_width_factor - 1)
    with m.If(fire(beats)):
        m.d.sync += sent.eq(Mux(beats.p.last, 0, sent + 1))
    return lane, beats.p.last | (lane == config.axi_width_factor - 1)


class ReadLink(wiring.Component):
    """Asks the port for a burst only once it has room for all its beats, so `port.r` never stalls.

    An error in a beat of the port goes to each of the core's beats that lie in it.
    Latency: 2 cycles on AR, and 2 on R. Throughput: a burst in 3 cycles, and 1 beat a cycle on each side.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "core": In(axi.read_channels(config)),
                "port": Out(axi.read_channels(config, config.axi_width_factor)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config, core, port = Module(), self._config, self.core, self.port
        # As much as a core keeps open: it adds a burst while it waits for fewer than OPEN_BEATS.
        depth = 1 << log2(OPEN_BEATS // config.axi_width_factor + config.port_burst_beats)
        m.submodules.bursts = bursts = Fifo(
            data.StructLayout({"len": 8, "lane": _lane_bits(config)}), OPEN_BURSTS
        )
        m.submodules.beats = beats = Fifo(
            data.StructLayout({"data": config.port_data_bits, "resp": 2}), depth
        )

        wanted, room, reserving = (
            register(port.ar.p.shape(), "wanted"),
            Signal(range(depth + 1), init=depth, name="room"),
            Signal(),
        )
        m.d.comb += [
            port.ar.p.eq(wanted),
            bursts.i.valid.eq(fire(core.ar)),
            bursts.i.p.len.eq(core.ar.p.len),
            bursts.i.p.lane.eq(_first_lane(config, core.ar.p)),
        ]
        m.d.sync += room.eq(room + fire(beats.o) - Mux(reserving, wanted.len + 1, 0))
        widened = _widened(m, config, core.ar.p)
        with m.FSM():
            with m.State("idle"):
                m.d.comb += core.ar.ready.eq(bursts.i.ready)
                m.d.sync += wanted.eq(widened)
                with m.If(fire(core.ar)):
                    m.next = "reserve"
            with m.State("reserve"), m.If(room > wanted.len):
                m.d.comb += reserving.eq(1)
                m.next = "offer"
            with m.State("offer"):
                m.d.comb += port.ar.valid.eq(1)
                with m.If(port.ar.ready):
                    m.next = "idle"

        given = Signal.like(bursts.o.p.len)
        lane, ends_beat = _lane(m, config, bursts.o.p.lane, core.r)
        with m.If(fire(core.r)):
            m.d.sync += given.eq(Mux(core.r.p.last, 0, given + 1))
        m.d.comb += [
            beats.i.valid.eq(port.r.valid),
            *copy_fields(beats.i.p, port.r.p, "data", "resp"),
            port.r.ready.eq(beats.i.ready),
            core.r.valid.eq(beats.o.valid & bursts.o.valid),
            core.r.p.data.eq(select(lane, split(beats.o.p.data, config.axi_data_bits))),
            core.r.p.resp.eq(beats.o.p.resp),
            core.r.p.last.eq(given == bursts.o.p.len),
            beats.o.ready.eq(fire(core.r) & ends_beat),
            bursts.o.ready.eq(fire(core.r) & core.r.p.last),
        ]
        return m


class WriteLink(wiring.Component):
    """Asks the port for a burst only once it holds all its beats, so `port.w` has no gap within one.

    Lanes that the core's burst does not cover have no strobes and are zero.
    Latency: 2 cycles from a burst's last beat to its address. Throughput: 1 beat a cycle on each side.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "core": In(axi.write_channels(config)),
                "port": Out(axi.write_channels(config, config.axi_width_factor)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config, core, port = Module(), self._config, self.core, self.port
        m.submodules.announced = announced = Fifo(core.aw.p.shape(), WAITING_BURSTS)
        m.submodules.gathered = gathered = Fifo(port.aw.p.shape(), WAITING_BURSTS)
        # One burst fills while another leaves.
        m.submodules.beats = beats = Fifo(port.w.p.shape(), 2 * config.port_burst_beats)
        for source, sink in (
            (core.aw, announced.i),
            (gathered.o, port.aw),
            (beats.o, port.w),
            (port.b, core.b),
        ):
            join(m, source, sink)

        lane, ends_beat = _lane(m, config, _first_lane(config, announced.o.p), core.w)
        earlier, ends_burst = Signal(port.w.p.shape()), fire(core.w) & core.w.p.last
        with m.If(fire(core.w)):
            m.d.sync += earlier.eq(Mux(ends_beat, 0, beats.i.p))
        for name in ("data", "strb"):
            lanes = enumerate(split(earlier[name], len(core.w.p[name])))
            m.d.comb += beats.i.p[name].eq(Cat(Mux(lane == n, core.w.p[name], held) for n, held in lanes))
        m.d.comb += [
            core.w.ready.eq(announced.o.valid & beats.i.ready & gathered.i.ready),
            beats.i.valid.eq(fire(core.w) & ends_beat),
            beats.i.p.last.eq(core.w.p.last),
            announced.o.ready.eq(ends_burst),
            gathered.i.valid.eq(ends_burst),
            gathered.i.p.eq(_widened(m, config, announced.o.p)),
        ]
        return m
