"""The window generator: turns an ARRAY or VECTOR instruction into reads of activation memory."""

from amaranth import Cat, Const, Module, Mux, Shape, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from .. import isa
from ..config import Config
from .odometer import Loop, Odometer
from .plumbing import Wire, below, fire, layout, register, split

TAPS = ("kernel_row", "kernel_column")
PIXELS = ("row", "column")


class Step(data.Struct):
    prelude: 1  # not a tap: the array's measuring pixel, or one of the vector engine's planes
    first_tap: 1
    last_tap: 1
    restart: 1  # the sum starts afresh
    emit: 1  # the sum goes to the drain
    first_pixel: 1
    last_pixel: 1
    last: 1  # of the instruction


def apply_padding(read: Wire, keep: Wire, pad: Wire) -> list[Wire]:
    """The signed bytes of a read, with `pad` where they lie outside the input."""
    return [Mux(inside, byte.as_signed(), pad) for inside, byte in zip(keep, split(read, 8), strict=False)]


def pass_shape(config: Config, body: Wire) -> tuple[Wire, Wire]:
    """`isa.pass_shape` of an ARRAY instruction."""
    if config.array_blocks == 1:
        return config.rows, config.columns
    depth = Const(config.block_rows) << body.split
    return depth[: config.reach_bytes.bit_length()], Const(config.sum_columns) >> body.split


class Walker(wiring.Component):
    """Gives each tap's address, and a mask of its bytes that lie inside the input.

    For the array, pixels are the inner loop, and a tap's run is cut into passes. For the vector engine
    taps are the inner loop. `held` is the instruction that `o` belongs to.

    Latency: 7 cycles. Throughput: 1 tap a cycle. It takes the next instruction once it is empty.
    Stalls: all stages stop with `o.ready`, which should come from a register.
    """

    def __init__(self, config: Config, kind: type[isa.Array] | type[isa.Vector]) -> None:
        self._config, self._array = config, kind is isa.Array
        self._width = config.reach_bytes if self._array else config.vector_lanes
        tap = data.StructLayout({"address": config.address_bits, "keep": self._width, "step": Step})
        super().__init__(
            {
                "i": In(stream.Signature(layout(kind, config))),
                "held": Out(layout(kind, config)),
                "o": Out(stream.Signature(tap)),
            }
        )

    def _loops(self) -> dict[str, Loop]:
        held, window, output = self.held, self.held.window, self.held.output
        address, position = window.address.shape(), window.left.shape()
        taps = {
            "kernel_row": Loop(
                window.kernel_rows,
                sums={
                    "row": (window.address, window.row_tap, address),
                    "y": (window.top, window.y_tap, position),
                },
            ),
            "kernel_column": Loop(window.kernel_columns, sums={"x": (window.left, window.x_tap, position)}),
        }
        pixels = {
            "row": Loop(
                output.rows, sums={"row": (0, window.row_step, address), "y": (0, window.y_step, position)}
            ),
            "column": Loop(output.columns, sums={"x": (0, window.x_step, position)}),
        }
        if self._array:
            depth, columns = pass_shape(self._config, held)
            run = Loop(held.run_bytes, depth, {"x": (0, depth, position)})
            return {"group": Loop(output.channels, columns), **taps, "run": run, **pixels}
        return {
            "group": Loop(output.channels, held.lanes, {"x": (0, held.lanes, position)}),
            **pixels,
            **taps,
        }

    def elaborate(self, platform: object) -> Module:
        m, width = Module(), self._width
        held = register(self.held.shape(), "held")
        window, output = held.window, held.output
        start, busy = Signal(), Signal()
        m.d.comb += [self.held.eq(held), self.i.ready.eq(~busy)]
        m.d.sync += start.eq(fire(self.i))
        with m.If(~busy):
            m.d.sync += [held.eq(self.i.p), busy.eq(self.i.valid)]
        with m.Elif(fire(self.o) & self.o.p.step.last):
            m.d.sync += busy.eq(0)

        moving = self.o.ready
        prelude = (held.measure if self._array else output.planes, "row")
        loops = Odometer(m, self._loops(), start=start, advance=moving, prelude=prelude)
        taps = (*TAPS, "run") if self._array else TAPS

        def stage(value: Wire, cycles: int = 1, *, reset: bool = False) -> Wire:
            for _ in range(cycles):
                later = Signal(value.shape(), name="stage", reset_less=not reset)
                with m.If(moving):
                    m.d.sync += later.eq(value)
                value = later
            return value

        step = Signal(Step)
        m.d.comb += [
            step.prelude.eq(loops.in_prelude),
            step.first_tap.eq(loops.begins(*taps)),
            step.last_tap.eq(loops.ends(*taps)),
            step.restart.eq(step.first_tap & ~output.resume),
            step.emit.eq(Mux(output.hold, loops.done, step.last_tap)),
            step.first_pixel.eq(loops.begins(*PIXELS)),
            step.last_pixel.eq(loops.ends(*PIXELS)),
            step.last.eq(loops.done),
        ]

        sums, address_bits, position = loops.sums, len(window.address), window.left.shape()
        pixel_row, pixel_x = sums["row"]["row"], sums["column"]["x"]
        if self._array:
            inner_x = sums["run"]["x"]
            short = loops.last["run"] & ~held.whole_tiles.any()
            limit = Mux(short, loops.left["run"][: width.bit_length()], width)
        else:
            inner_x, limit = sums["group"]["x"], width
            still = held.broadcast & ~loops.first["kernel_row"]
            pixel_row, pixel_x = Mux(still, 0, pixel_row), Mux(still, 0, pixel_x)

        row = stage((sums["kernel_row"]["row"] + pixel_row)[:address_bits])
        y = stage(_wrap(sums["kernel_row"]["y"] + sums["row"]["y"], position))
        tap_x = stage(_wrap(sums["kernel_column"]["x"] + inner_x, position))

        x = stage(_wrap(tap_x + stage(pixel_x), position))
        wraps, inside = stage(row >= window.ring_end), stage(y.as_unsigned() < window.rows)

        row = stage((stage(row) - Mux(wraps, window.ring_bytes, 0))[: address_bits - 1])
        before, after = stage(-x), stage(window.row_bytes - x)

        address = stage((row + stage(x))[: address_bits - 1])
        low, high = stage(_clamp(before, width)), stage(Mux(stage(inside), _clamp(after, width), 0))
        limit = stage(Mux(loops.in_prelude, 0, limit), 4)

        m.d.comb += [
            self.o.valid.eq(stage(loops.running, 5, reset=True)),
            self.o.p.address.eq(stage(address)),
            self.o.p.keep.eq(stage(below(high, width) & below(limit, width) & ~below(low, width))),
            self.o.p.step.eq(stage(step, 5)),
        ]
        return m


def _wrap(value: Wire, shape: Shape) -> Wire:
    return value[: shape.width].as_signed()


def _clamp(value: Wire, most: int) -> Wire:
    """0 for a negative value, else the value, or something from `most` up if it is larger."""
    bits = most.bit_length() - 1
    return Mux(value[-1], 0, Cat(value[:bits], value[bits:-1].any()))
