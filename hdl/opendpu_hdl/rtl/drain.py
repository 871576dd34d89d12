"""Buffers an engine's sums, and feeds them to the output stage with their addresses."""

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from .. import isa
from ..config import Config
from .buffers import Fifo, credit_counter
from .odometer import Loop, Odometer
from .plumbing import (
    Wire,
    below,
    copy_fields,
    delay,
    delay_flow,
    flow,
    join,
    layout,
    log2,
    ram,
    register,
    replica,
    select,
    shallow,
    split,
)

LATENCY = 3
# A drain that does not wait for its turn claims it this many cycles ahead.
NOTICE = 2


def slices(config: Config) -> int:
    """Beats that the wider engine needs for a pixel."""
    return max(config.sum_columns, config.vector_lanes) // config.output_lanes


def control_layout(config: Config) -> data.StructLayout:
    return data.StructLayout(
        {
            "address": config.address_bits,
            "keep": config.output_lanes,
            "slice": max(1, log2(slices(config))),
            # Instead of sums, the beat has one byte of this plane in each lane.
            "is_plane": 1,
            "plane": 4,
            "raw": 1,
            "quarter": 2,  # of the raw sums' bytes
            "two_slopes": 1,
            "zero_point": signed(8),
            "minimum": signed(8),
            "maximum": signed(8),
            "last": 1,
        }
    )


def signature(config: Config) -> wiring.Signature:
    """A drain sends a beat in a cycle with `grant`, says so in `sent` a cycle later, and the beat comes
    `LATENCY` cycles after that grant. Between beats its sums are zero."""
    beat = data.StructLayout({"control": control_layout(config), "sums": 32 * config.output_lanes})
    return wiring.Signature({"grant": In(1), "sent": Out(1), "beat": Out(flow(beat))})


def job_layout(config: Config, width: int) -> data.StructLayout:
    return data.StructLayout({"output": layout(isa.Output, config), "lanes": width.bit_length()})


class Drain(wiring.Component):
    """Holds `depth` pixels of `width` sums; the engine must keep to that, counting `freed`.

    For each group of a job it sends the planes, then the pixels. Planes come from `planes`, at most
    `config.plane_depth` ahead of `plane_freed`, or with
    `planes_in_band`, as the low bytes of sums. A job that holds its sums takes one dummy pixel, which
    tells that the engine has read all its inputs. `coming` is a cycle ahead of its `sums`. With
    `planes_in_band` the beats come `NOTICE` cycles later, in which the other drain is told to keep clear.

    Throughput: `output_lanes` bytes a cycle, and 5 idle cycles a group. Stalls only at `grant`.
    """

    def __init__(self, config: Config, width: int, depth: int, *, planes_in_band: bool) -> None:
        self._config, self._width, self._depth, self._in_band = config, width, depth, planes_in_band
        super().__init__(
            {
                "jobs": In(stream.Signature(job_layout(config, width))),
                "coming": In(1),
                "sums": In(32 * width),
                "freed": Out(1),
                "o": Out(signature(config)),
                **({} if planes_in_band else {"planes": In(flow(8 * width)), "plane_freed": Out(1)}),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config, lanes = Module(), self._config, self._config.output_lanes
        m.submodules.job_queue = jobs = Fifo(self.jobs.p.shape(), 4)
        join(m, self.jobs, jobs.i)
        job = register(self.jobs.p.shape(), "job")
        output = job.output

        size = output.address.shape()
        start, in_planes, last_group = Signal(), Signal(), register(1, "last_group")
        channels, group_address = register(size, "channels"), register(size, "group_address")
        rows, columns = register(size, "rows"), register(size, "columns")
        group_lanes, pixel_bytes = register(len(job.lanes)), register(len(job.lanes) + 2, "pixel_bytes")
        nest = {
            "row": Loop(rows, sums={"address": (group_address, output.row_step, size)}),
            "column": Loop(columns, sums={"address": (0, output.pixel_step, size), "plane": (0, 1, 4)}),
            "beat": Loop(pixel_bytes, lanes, {"index": (0, 1, log2(slices(config)) + 2)}),
        }
        sent = Signal()
        loops = Odometer(m, nest, start=start, advance=sent)

        m.d.sync += start.eq(0)
        with m.FSM():
            with m.State("idle"):
                m.d.comb += jobs.o.ready.eq(1)
                m.d.sync += [job.eq(jobs.o.p), channels.eq(jobs.o.p.output.channels)]
                m.d.sync += group_address.eq(jobs.o.p.output.address)
                with m.If(jobs.o.valid):
                    m.next = "group"
            with m.State("group"):
                fits = channels <= job.lanes
                m.d.sync += [last_group.eq(fits), channels.eq(channels - job.lanes), in_planes.eq(1)]
                m.d.sync += [each.eq(Mux(fits, channels, job.lanes)) for each in (group_lanes, pixel_bytes)]
                m.d.sync += [rows.eq(1), columns.eq(output.planes), start.eq(output.planes != 0)]
                m.next = "planes"
            with m.State("planes"):
                with m.If(~start & ~loops.running):
                    m.d.sync += [in_planes.eq(0), start.eq(last_group | ~output.hold)]
                    m.d.sync += [
                        rows.eq(Mux(output.hold, 1, output.rows)),
                        columns.eq(Mux(output.hold, 1, output.columns)),
                    ]
                    m.d.sync += pixel_bytes.eq(
                        Mux(output.hold, 1, Mux(output.raw, group_lanes << 2, group_lanes))
                    )
                    m.next = "pixels"
            with m.State("pixels"):
                with m.If(~start & ~loops.running):
                    m.d.sync += group_address.eq(group_address + pixel_bytes)
                    m.next = "group"
                    with m.If(last_group):
                        m.next = "idle"

        popped = sent & loops.last["beat"]
        consumed = popped if self._in_band else popped & ~in_planes
        present = credit_counter(m, self._depth, start=0, take=consumed, give=self.coming)
        if not self._in_band:
            arrived = delay(m, self.planes.valid, reset=True)
            has_plane = credit_counter(m, config.plane_depth, start=0, take=popped & in_planes, give=arrived)
            present = Mux(in_planes, has_plane, present)
            m.d.sync += self.plane_freed.eq(popped & in_planes)
        m.d.comb += sent.eq(shallow(m, loops.running & present & self.o.grant))
        m.d.sync += [self.freed.eq(consumed), self.o.sent.eq(sent)]

        index, raw = loops.sums["beat"]["index"], output.raw & ~in_planes
        now = Signal(control_layout(config))
        count = Mux(loops.last["beat"], loops.left["beat"][: lanes.bit_length()], lanes)
        m.d.comb += [
            now.keep.eq(Mux(in_planes | output.hold, 0, below(count, lanes))),
            now.slice.eq(Mux(raw, index >> 2, index)),
            now.is_plane.eq(in_planes),
            now.plane.eq(loops.sums["column"]["plane"]),
            now.quarter.eq(index),
            now.last.eq(loops.done & last_group & ~in_planes),
            *copy_fields(now, output, "raw", "two_slopes", "zero_point", "minimum", "maximum"),
        ]
        row = loops.sums["row"]["address"]
        wraps = delay(m, row >= output.ring_end, name="wraps")
        row = delay(m, (delay(m, row) - Mux(wraps, output.ring_bytes, 0))[: size.width], name="row")
        within = delay(m, (loops.sums["column"]["address"] + index.shift_left(log2(lanes)))[: size.width], 2)

        latency = LATENCY + NOTICE * self._in_band
        valid, control = delay_flow(m, sent, now, LATENCY)
        placed = Signal.like(control)
        m.d.comb += [placed.eq(control), placed.address.eq(delay(m, row + within, name="address"))]
        valid, control = delay_flow(m, valid, placed, latency - LATENCY)
        beat = self.o.beat
        m.d.comb += [
            beat.valid.eq(valid),
            beat.p.control.eq(control),
            beat.p.sums.eq(self._buffer(m, sent, consumed, now, latency)),
        ]
        return m

    def _plane(self, m: Module) -> Wire:
        """The plane of the beat that was sent two cycles ago."""
        m.submodules.plane_ram = cells = ram(len(self.planes.p), self._config.plane_depth)
        writer, reader = cells.write_port(), cells.read_port()
        head, tail = Signal.like(reader.addr), Signal.like(reader.addr)
        m.d.sync += [tail.eq(tail + self.planes.valid), head.eq(head + self.plane_freed)]
        m.d.comb += [
            writer.en.eq(self.planes.valid),
            writer.addr.eq(tail),
            writer.data.eq(self.planes.p),
            reader.addr.eq(head),
        ]
        return reader.data

    def _buffer(self, m: Module, sent: Wire, consumed: Wire, now: Wire, latency: int) -> Wire:
        """The sums of the beat `now`, `latency` cycles later. Each output lane has a RAM of its own."""
        lanes = self._config.output_lanes
        head, tail = Signal(range(self._depth)), Signal(range(self._depth))
        m.d.sync += tail.eq(tail + self.coming)
        with m.If(consumed):
            m.d.sync += head.eq(head + 1)

        # The deep buffer is block RAM, which takes a cycle to read; the shallow one takes none.
        choice = delay(m, Cat(sent, now.is_plane, now.slice), latency - 2, name="choice")
        address = delay(m, head, latency - 2 - (not self._in_band), name="head")
        planes = [] if self._in_band else split(self._plane(m), 8)
        results = []
        for lane in range(lanes):
            words = split(self.sums, 32)[lane::lanes]
            m.submodules[f"lane{lane}"] = cells = ram(32 * len(words), self._depth)
            writer, reader = cells.write_port(), cells.read_port(domain="comb" if self._in_band else "sync")
            m.d.comb += [
                Cat(writer.en, writer.addr).eq(replica(m, Cat(self.coming, tail))),
                writer.data.eq(Cat(words)),
                reader.addr.eq(replica(m, address)),
            ]
            wanted, is_plane, *part = replica(m, choice)
            word = select(part, split(reader.data, 32))
            if planes:
                word = Cat(Mux(is_plane, select(part, planes[lane::lanes]), word[:8]), word[8:])
            results.append(delay(m, Mux(wanted, word, 0), name="sum"))
        return Cat(results)
