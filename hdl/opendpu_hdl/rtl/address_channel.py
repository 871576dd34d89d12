"""The half of the AXI master that reads and writes share: the window check and the address channel."""

from amaranth import Cat, Const, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from ..registers import PAGE_BYTES
from . import axi
from .bursts import Client, burst_layout
from .plumbing import Wire, below, copy_fields, fire, log2, register


def window_layout(config: Config) -> data.StructLayout:
    """The first and the last 4 KiB page that the DMA may touch."""
    bits = config.axi_address_bits - log2(PAGE_BYTES)
    return data.StructLayout({"first": bits, "last": bits})


def window_of(registers: Wire) -> Wire:
    return Cat(edge[log2(PAGE_BYTES) :] for edge in (registers.window_start, registers.window_end))


def tag_layout(config: Config) -> data.StructLayout:
    """A burst under way: `extra_beats + 1` beats, whose first belongs at `local` on chip."""
    byte = log2(config.beat_bytes)
    return data.StructLayout(
        {
            "local": config.local_bits + 1,
            "extra_beats": log2(config.burst_bytes) - byte,
            "first_byte": byte,
            "final_byte": byte,
            "client": Client,
            "target": 2,
            "ends_run": 1,
            "last": 1,
        }
    )


class BeatCounter:
    """Follows the beats of the burst in `tag`. `keep` marks the current beat's bytes."""

    def __init__(self, m: Module, config: Config, tag: Wire, advance: Wire) -> None:
        self.index, first = Signal(len(tag.extra_beats), name="beat_index"), Signal(init=1, name="first_beat")
        self.last = Signal(name="last_beat")
        later_last = register(1, "later_last")
        m.d.comb += self.last.eq((first & (tag.extra_beats == 0)) | (~first & later_last))
        with m.If(advance):
            m.d.sync += [first.eq(self.last), later_last.eq(self.index + 1 == tag.extra_beats)]
            m.d.sync += self.index.eq(self.index + 1)
            with m.If(self.last):
                m.d.sync += self.index.eq(0)
        size = config.beat_bytes
        self.final_byte = tag.final_byte | (~self.last).replicate(len(tag.final_byte))
        skipped = below(tag.first_byte, size) & first.replicate(size)
        self.keep = Cat(1, below(self.final_byte, size - 1)) & ~skipped


class AddressChannel(wiring.Component):
    """Puts bursts on AR or AW, each with a tag for the data channel, if they lie inside the window.

    One that does not stays here with `refused` high. `stop` drops it, and any burst not yet on the bus.
    Latency: 3 cycles. Throughput: a burst in 3 cycles.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(stream.Signature(burst_layout(config))),
                "client": In(Client),
                "window": In(window_layout(config)),
                "stop": In(1),
                "bus": Out(axi.read_channels(config).members["ar"].signature),
                # `ready` must not wait for `valid`, which lasts one cycle.
                "tags": Out(stream.Signature(tag_layout(config))),
                "refused": Out(1),
                "refused_client": Out(Client),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        byte_bits = log2(config.beat_bytes)
        burst, client = register(self.i.p.shape(), "burst"), register(Client, "client")
        tag, inside = register(self.tags.p.shape(), "tag"), register(1, "inside")
        address, length = register(len(burst.address) - byte_bits), register(len(tag.extra_beats))

        first_byte, page = burst.address[:byte_bits], burst.address[log2(PAGE_BYTES) :]
        m.d.sync += [
            inside.eq((page >= self.window.first) & (page <= self.window.last)),
            Cat(tag.final_byte, tag.extra_beats).eq(burst.extra + first_byte),
            tag.first_byte.eq(first_byte),
            tag.local.eq(burst.local - first_byte),
            tag.client.eq(client),
            *copy_fields(tag, burst, "target", "ends_run", "last"),
        ]
        m.d.comb += [
            self.tags.p.eq(tag),
            self.refused_client.eq(client),
            self.bus.p.addr.eq(Cat(Const(0, byte_bits), address)),
            self.bus.p.len.eq(length),
            self.bus.p.size.eq(byte_bits),
            self.bus.p.burst.eq(axi.INCREMENTING),
            self.bus.p.cache.eq(axi.CACHE),
            self.bus.p.prot.eq(axi.PROTECTION),
        ]
        with m.If(fire(self.bus)):
            m.d.sync += self.bus.valid.eq(0)
        with m.If(~self.bus.valid):
            m.d.sync += [address.eq(burst.address[byte_bits:]), length.eq(tag.extra_beats)]

        m.d.sync += self.tags.valid.eq(0)
        with m.FSM():
            with m.State("idle"):
                m.d.comb += self.i.ready.eq(1)
                m.d.sync += [burst.eq(self.i.p), client.eq(self.client)]
                with m.If(self.i.valid):
                    m.next = "check"
            with m.State("check"):
                m.next = "issue"
            with m.State("issue"):
                m.d.comb += self.refused.eq(~inside)
                with m.If(self.stop):
                    m.next = "idle"
                with m.Elif(inside & ~self.bus.valid & self.tags.ready):
                    m.d.sync += [self.bus.valid.eq(1), self.tags.valid.eq(1)]
                    m.next = "idle"
        return m
