"""The array with all that feeds and drains it: runs ARRAY instructions."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from .. import isa
from ..config import Config
from . import accumulator, activations, blocks, drain, systolic, weight_buffer
from .buffers import Skid, room_counter
from .plumbing import (
    copy_fields,
    delay,
    delay_flow,
    fire,
    join,
    layout,
    long_delay,
)
from .walker import Step, Walker, apply_padding, pass_shape
from .weight_loader import WeightLoader


class ArrayEngine(wiring.Component):
    """Reads a tap only when its tile is loaded and its result has room, so nothing stalls after that.

    Throughput: 1 pixel of a pass each cycle. The `*_stall` outputs say why a waiting tap was not read.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(layout(isa.Array, config))),
                "read": Out(stream.Signature(activations.request_layout(config))),
                "read_data": In(8 * config.reach_bytes),
                "weights": Out(weight_buffer.signature(config)),
                "o": Out(drain.signature(config)),
                **{name: Out(1) for name in ("active", "weight_stall", "output_stall", "bank_stall")},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        depth, feed = config.accumulator_depth // config.tiers, activations.ARRAY_LATENCY + 1
        m.submodules.walker = walker = Walker(config, isa.Array)
        m.submodules.loader = loader = WeightLoader(config, feed)
        several = config.array_blocks > 1
        m.submodules.cells = cells = (blocks.BlockArray if several else systolic.SystolicArray)(config)
        m.submodules.accumulator = sums = accumulator.Accumulator(config)
        m.submodules.drain = results = drain.Drain(config, config.sum_columns, depth, planes_in_band=False)

        # The loader takes each instruction first, so it loads a tile while the walker ends the last.
        loading = Signal()
        m.d.sync += loading.eq(Mux(loading, ~self.i.ready, fire(loader.i)))
        m.d.comb += [
            loader.i.valid.eq(self.i.valid & ~loading),
            self.i.ready.eq(loading & walker.i.ready & results.jobs.ready),
            *(port.valid.eq(self.i.ready) for port in (walker.i, results.jobs)),
            *(port.p.eq(self.i.p) for port in (walker.i, loader.i)),
            results.jobs.p.output.eq(self.i.p.output),
            results.jobs.p.lanes.eq(pass_shape(config, self.i.p)[1]),
            loader.plane_freed.eq(results.plane_freed),
        ]

        tap = data.StructLayout(
            {
                "read": self.read.p.shape(),
                "keep": config.reach_bytes,
                "pad": signed(8),
                "step": Step,
                "swap": 1,
                "arrangement": blocks.arrangement_layout(config),
            }
        )
        m.submodules.taps = taps = Skid(tap)
        step = walker.o.p.step
        m.d.comb += [
            taps.i.valid.eq(walker.o.valid),
            walker.o.ready.eq(taps.i.ready),
            *activations.request(config, taps.i.p.read, walker.o.p.address, config.reach_bytes),
            *copy_fields(taps.i.p, walker.o.p, "keep", "step"),
            *copy_fields(taps.i.p.arrangement, walker.held, "split", "offsets"),
            taps.i.p.pad.eq(walker.held.window.pad),
            taps.i.p.swap.eq(Mux(walker.held.measure, step.prelude, step.first_pixel)),
        ]

        # After a pass of very few pixels, the next must not overtake the sums on their way to the RAM.
        now, issued = taps.o.p, fire(self.read)
        recent_pixels, cooling = Signal(accumulator.TURNAROUND - 2), Signal(accumulator.TURNAROUND)
        m.d.sync += cooling.eq(cooling >> 1)
        with m.If(issued):
            m.d.sync += recent_pixels.eq(Cat(now.step.first_pixel, recent_pixels))
            with m.If(now.step.last_pixel & (now.step.first_pixel | recent_pixels.any())):
                m.d.sync += cooling.eq(-1)

        room = room_counter(m, depth, take=issued & now.step.emit, give=results.freed)
        has_weights, has_room = ~now.swap | (loader.loaded & ~cooling[0]), ~now.step.emit | room
        m.d.comb += [
            self.read.valid.eq(taps.o.valid & has_weights & has_room),
            self.read.p.eq(now.read),
            taps.o.ready.eq(self.read.ready & has_weights & has_room),
            loader.swap.eq(issued & now.swap),
        ]
        m.d.sync += [
            self.active.eq(issued),
            self.weight_stall.eq(taps.o.valid & ~has_weights),
            self.output_stall.eq(taps.o.valid & has_weights & ~has_room),
            self.bank_stall.eq(self.read.valid & ~self.read.ready),
        ]

        read = long_delay(m, Cat(now.keep, now.pad), activations.ARRAY_LATENCY)
        keep, pad = read[:-8], read[-8:].as_signed()
        to_sums = feed + blocks.latency(config) - accumulator.LEAD
        valid, step = delay_flow(m, issued, now.step, to_sums)
        m.d.comb += [
            cells.x.eq(delay(m, Cat(apply_padding(self.read_data, keep, pad)), name="x")),
            cells.swap.eq(delay(m, loader.swap, feed, name="swap")),
            cells.load.eq(loader.load),
            sums.step.valid.eq(valid),
            sums.step.p.eq(step),
            *(port.eq(column) for port, column in zip(sums.sums, cells.sums, strict=True)),
        ]
        m.d.comb += [results.coming.eq(sums.coming), results.sums.eq(sums.totals)]
        if several:
            m.d.comb += cells.arrangement.eq(long_delay(m, now.arrangement, feed))
        if config.tiers > 1:
            m.d.comb += sums.wide.eq(delay(m, now.arrangement.split == 0, to_sums, name="wide"))
        wiring.connect(m, loader.weights, wiring.flipped(self.weights))
        join(m, loader.planes, results.planes)
        wiring.connect(m, results.o, wiring.flipped(self.o))
        return m
