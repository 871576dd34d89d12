"""The engine for depthwise convolution, pooling, tables and element-wise work: runs VECTOR instructions."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from .. import isa
from ..config import TABLE_ROWS, Config
from ..isa import Mode
from . import activations, byte_ram, drain
from .buffers import Skid, room_counter
from .bursts import beat_layout
from .plumbing import (
    Wire,
    delay,
    delay_flow,
    fire,
    flow,
    layout,
    log2,
    long_delay,
    register,
    replica,
    split,
)
from .vector_lanes import ENTRY_LAG, LaneControl, VectorLanes
from .walker import Walker, apply_padding

RESULT_DEPTH = 16


class VectorEngine(wiring.Component):
    """Reads a tap only when its result has room, so nothing stalls after that.

    `constants` writes the constant RAM: weights, planes and tables. Planes pass through the lanes as
    weights times 1. Throughput: 1 tap of `lanes` channels each cycle.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(layout(isa.Vector, config))),
                "read": Out(stream.Signature(activations.request_layout(config))),
                "read_data": In(8 * config.vector_lanes),
                "constants": In(flow(beat_layout(config))),
                "o": Out(drain.signature(config)),
                "active": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        m.submodules.walker = walker = Walker(config, isa.Vector)
        m.submodules.lanes = lanes = VectorLanes(config)
        m.submodules.drain = results = drain.Drain(
            config, config.vector_lanes, RESULT_DEPTH, planes_in_band=True
        )
        m.d.comb += [
            self.i.ready.eq(walker.i.ready & results.jobs.ready),
            *(port.valid.eq(fire(self.i)) for port in (walker.i, results.jobs)),
            walker.i.p.eq(self.i.p),
            results.jobs.p.output.eq(self.i.p.output),
            results.jobs.p.lanes.eq(self.i.p.lanes),
        ]

        tap = data.StructLayout(
            {
                "read": self.read.p.shape(),
                "keep": config.vector_lanes,
                "pad": signed(8),
                "constant_row": log2(config.constant_rows),
                "control": LaneControl,
                "ends_lookups": 1,
                "skip": len(walker.held.skip),
            }
        )
        m.submodules.taps = taps = Skid(tap)
        m.d.comb += [
            taps.i.valid.eq(walker.o.valid),
            walker.o.ready.eq(taps.i.ready),
            *activations.request(config, taps.i.p.read, walker.o.p.address, config.vector_lanes),
            taps.i.p.keep.eq(walker.o.p.keep),
            taps.i.p.skip.eq(walker.held.skip),
        ]
        _decode(m, walker, taps.i.p)

        now, issued = taps.o.p, fire(self.read)
        room = room_counter(m, RESULT_DEPTH, take=issued & now.control.emit, give=results.freed)
        # A lookup reads the constant RAM later than other taps do, so the next group's must keep clear.
        cooling = Signal(ENTRY_LAG)
        m.d.sync += cooling.eq(Mux(issued & now.ends_lookups, -1, cooling >> 1))
        has_room = (~now.control.emit | room) & ~cooling[0]
        m.d.comb += [
            self.read.valid.eq(taps.o.valid & has_room),
            self.read.p.eq(now.read),
            taps.o.ready.eq(self.read.ready & has_room),
        ]
        m.d.sync += self.active.eq(issued)

        arrival = activations.SHARED_LATENCY
        padding = long_delay(m, Cat(now.keep, now.pad), arrival)
        x = Cat(apply_padding(self.read_data, padding[:-8], padding[-8:].as_signed()))
        x = _skipped(config, x, delay(m, now.skip, arrival, name="skip"))
        valid, control = delay_flow(m, issued, now.control, arrival - 1)
        m.d.comb += [
            lanes.control.valid.eq(valid),
            lanes.control.p.eq(control),
            lanes.x.eq(x),
            lanes.constants.eq(self._constants(m, now.constant_row, valid & control.lookup, x)),
            results.coming.eq(lanes.coming),
            results.sums.eq(lanes.totals),
        ]
        wiring.connect(m, results.o, wiring.flipped(self.o))
        return m

    def _constants(self, m: Module, row: Wire, looking_up: Wire, x: Wire) -> Wire:
        """The constant RAM. A tap's `row` is read for the cycle of its `x`. If `looking_up`, a cycle before
        that, the entries for `x` of the table there are read for `ENTRY_LAG` cycles after."""
        config, beat = self._config, self.constants.p
        row_bytes = config.constant_row_bytes
        m.submodules.constant_ram = cells = byte_ram.ByteRam(
            row_bytes=row_bytes, rows=config.constant_rows, write_bytes=config.beat_bytes
        )
        table = beat.target == isa.Target.TABLE
        table_address = beat.address.shift_right(log2(config.beat_bytes)).shift_left(log2(row_bytes))
        write = register(cells.write.p.shape(), "write")
        m.d.sync += [
            write.address.eq(Mux(table, table_address, beat.address)),
            write.data.eq(beat.data),
            write.keep.eq(beat.keep),
            cells.write.valid.eq(self.constants.valid),
            cells.fill.eq(table),
        ]
        m.d.comb += cells.write.p.eq(write)

        row = delay(m, row, activations.SHARED_LATENCY - ENTRY_LAG - 1, name="row")
        entry_bits, table_row = log2(TABLE_ROWS), delay(m, row, ENTRY_LAG, name="table_row")
        row = delay(m, Mux(looking_up, table_row, row), name="row")
        for port, byte in zip(cells.read_rows[0][: config.table_lanes], split(x, 8), strict=False):
            entry = Mux(replica(m, looking_up), byte, row[:entry_bits])
            m.d.comb += port.eq(replica(m, Cat(entry, row[entry_bits:])))
        return Cat(cells.read_data[0])


def _skipped(config: Config, x: Wire, skip: Wire) -> Wire:
    """`x`, with every other pixel moved into its lower half as `isa.Vector.skip` says."""
    lower, upper = split(x, len(x) // 2)
    for value in isa.skips(config):
        lower = Mux(skip == value, Cat(split(x, 16 << value)[::2]), lower)
    return Cat(lower, upper)


def _decode(m: Module, walker: Walker, tap: Wire) -> None:
    """Fill in what the lanes do with the walker's current tap, and its row of constants."""
    held, step, control = walker.held, walker.o.p.step, tap.control
    is_mode = {mode: delay(m, held.mode == mode, name=f"is_{mode.name.lower()}") for mode in Mode}

    # `group_row` is where the current group's weights start.
    row, group_row = register(len(tap.constant_row), "row"), register(len(tap.constant_row), "group_row")
    with m.If(delay(m, fire(walker.i), reset=True)):
        m.d.sync += [row.eq(held.constant_row), group_row.eq(held.constant_row)]
    with m.Elif(fire(walker.o) & (step.prelude | is_mode[Mode.DEPTHWISE])):
        m.d.sync += row.eq(Mux(step.last_tap & ~step.last_pixel, group_row, row + 1))
        with m.If(step.prelude | (step.last_tap & step.last_pixel)):
            m.d.sync += group_row.eq(row + 1)

    m.d.comb += tap.constant_row.eq(row)
    with m.If(step.prelude):
        m.d.comb += [tap.pad.eq(1), control.from_constants.eq(1), control.restart.eq(1), control.emit.eq(1)]
    with m.Else():
        replaces = is_mode[Mode.MAXIMUM] | is_mode[Mode.MINIMUM] | is_mode[Mode.PRODUCT]
        m.d.comb += [
            tap.pad.eq(held.window.pad),
            control.x_zero.eq(held.window.pad),
            control.w_zero.eq(held.weight_zero_point),
            control.from_constants.eq(is_mode[Mode.DEPTHWISE]),
            control.from_x.eq(is_mode[Mode.PRODUCT]),
            control.from_earlier.eq(is_mode[Mode.PRODUCT] & ~step.first_tap),
            control.lookup.eq(is_mode[Mode.LOOKUP]),
            control.restart.eq(step.restart | replaces),
            control.only_larger.eq(is_mode[Mode.MAXIMUM] & ~step.restart),
            control.only_smaller.eq(is_mode[Mode.MINIMUM] & ~step.restart),
            control.emit.eq(step.emit),
            tap.ends_lookups.eq(is_mode[Mode.LOOKUP] & step.last_tap & step.last_pixel),
        ]
        with m.If(is_mode[Mode.LOOKUP]):
            m.d.comb += tap.constant_row.eq(held.table_row + Mux(step.first_tap, 0, TABLE_ROWS))
