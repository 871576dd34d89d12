"""Deals the weight stream out to the array's next tile and to the drain."""

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from .. import isa
from ..config import Config
from . import weight_buffer
from .buffers import Skid, room_counter
from .odometer import Loop, Odometer
from .plumbing import delay, delay_flow, fire, flow, layout, log2, register
from .systolic import WeightRow
from .walker import pass_shape


class WeightLoader(wiring.Component):
    """Loads one tile ahead of the array, also across instructions. Rows past a run's end get zeros.

    `loaded` rises after a tile's last row, and `swap` clears it. Both are in step with the array's
    reads: a row appears in `load` `latency` cycles after its turn.
    Throughput: a row or a plane each cycle, so a pass takes at least `config.rows + 1` cycles.
    An instruction with interleaved weights begins once all of them have landed.
    """

    def __init__(self, config: Config, latency: int) -> None:
        self._config, self._latency = config, latency
        super().__init__(
            {
                "i": In(stream.Signature(layout(isa.Array, config))),
                "weights": Out(weight_buffer.signature(config)),
                "loaded": Out(1),
                "swap": In(1),
                "load": Out(WeightRow(config.rows, config.columns)),
                "planes": Out(flow(8 * config.sum_columns)),
                "plane_freed": In(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config, weights = Module(), self._config, self.weights
        row_item = {"plane": 1, "zero": 1, "last": 1, "row": log2(config.rows), "zero_point": signed(8)}
        # A wide plane is two words.
        halves = dict.fromkeys(("first_half", "second_half"), config.tiers - 1)
        tile_item = data.StructLayout(row_item | halves)
        item = data.StructLayout({"tile": tile_item, "step": len(weights.step), "rewind": 1, "release": 1})
        m.submodules.items = items = Skid(item)

        held, start = register(self.i.p.shape(), "held"), Signal()
        depth, columns = pass_shape(config, held)
        nest = {
            "group": Loop(held.output.channels, columns),
            "kernel_row": Loop(held.window.kernel_rows),
            "kernel_column": Loop(held.window.kernel_columns),
            "run": Loop(held.run_bytes, depth),
            "row": Loop(config.rows, sums={"index": (0, 1, log2(config.rows))}),
        }
        wide = held.split == 0 if config.tiers > 1 else Const(0)
        planes = held.output.planes << wide if config.tiers > 1 else held.output.planes
        loops = Odometer(m, nest, start=start, advance=items.i.ready, prelude=(planes, "kernel_row"))

        # `level` is exact once no word has left for a while.
        waiting, settled = Signal(), Signal(3)
        enough = delay(m, weights.level >= held.stream_words, name="enough")
        m.d.sync += settled.eq(Mux(waiting & ~items.o.valid, Cat(1, settled), 0))
        m.d.comb += self.i.ready.eq(~start & ~loops.running & ~waiting)
        m.d.sync += start.eq(0)
        with m.If(self.i.ready):
            interleaved = self.i.p.interleave.any()
            m.d.sync += [held.eq(self.i.p), waiting.eq(self.i.valid & interleaved)]
            m.d.sync += start.eq(self.i.valid & ~interleaved)
        with m.Elif(waiting & settled[-1] & enough):
            m.d.sync += [waiting.eq(0), start.eq(1)]

        odd = Signal()
        with m.If(fire(items.i) & loops.in_prelude):
            m.d.sync += odd.eq(~odd & wide)
        row, tile = loops.sums["row"]["index"], items.i.p.tile
        short = loops.ends("run") & ~held.whole_tiles.any()
        m.d.comb += [
            items.i.valid.eq(loops.running),
            tile.plane.eq(loops.in_prelude),
            tile.zero.eq(short & (row >= loops.left["run"][: len(row) + 1])),
            tile.last.eq(loops.ends("row")),
            tile.row.eq(row),
            tile.zero_point.eq(held.weight_zero_point),
            tile.first_half.eq(wide & ~odd),
            tile.second_half.eq(odd),
            items.i.p.step.eq(held.interleave),
            items.i.p.rewind.eq(loops.ends(*list(nest)[1:])),
            items.i.p.release.eq(loops.done | ~held.interleave.any()),
        ]

        now, moved = items.o.p.tile, fire(items.o)
        ends_plane = moved & now.plane & ~now.first_half.any()
        room = room_counter(m, config.plane_depth, take=ends_plane, give=self.plane_freed)
        allowed = Mux(now.plane, room, ~self.loaded)
        m.d.comb += [
            weights.take.eq(items.o.valid & allowed & ~now.zero),
            weights.step.eq(items.o.p.step),
            weights.rewind.eq(moved & items.o.p.rewind),
            weights.release.eq(moved & items.o.p.release),
            items.o.ready.eq(allowed & (weights.available | now.zero)),
        ]
        m.d.sync += self.loaded.eq(Mux(self.loaded, ~self.swap, moved & now.last))

        valid, later = delay_flow(m, moved, now, self._latency - 1)
        word = delay(m, weights.word, self._latency - weight_buffer.LATENCY - 1, name="word")
        load = register(self.load.shape(), "load")
        m.d.comb += [self.load.eq(load), self.planes.p.eq(load.data)]
        m.d.sync += [
            load.rows.eq((valid & ~later.plane) << later.row),
            self.planes.valid.eq(valid & later.plane & ~later.first_half.any()),
            load.data.eq(word),
            load.zero.eq(later.zero),
            load.zero_point.eq(later.zero_point),
        ]
        if config.tiers > 1:
            first = register(len(word), "first_half")
            with m.If(valid & ~later.second_half):
                m.d.sync += first.eq(word)
            m.d.comb += self.planes.p.eq(Cat(first, load.data))
        return m
