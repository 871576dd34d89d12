"""The one AXI master that several cores, and their clusters, share."""

from collections.abc import Sequence
from typing import Any

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from . import axi, read_port, write_port
from .buffers import Fifo, Skid
from .links import ReadLink, WriteLink
from .plumbing import Wire, fire, join, log2


class Arbiter(wiring.Component):
    """Takes bursts in turn: one that waits lets each other core go first once at most.

    `order` gives the core of each burst, in the order of `o`; no more are taken while `open_bursts` of
    those are unread. Latency: 2 cycles at most on a free bus. Throughput: 1 burst a cycle.
    """

    def __init__(self, payload: Any, cores: int, open_bursts: int) -> None:
        self._depth = 1 << log2(open_bursts)
        super().__init__(
            {
                "i": In(stream.Signature(payload)).array(cores),
                "o": Out(stream.Signature(payload)),
                "order": Out(stream.Signature(range(cores))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, cores = Module(), len(self.i)
        m.submodules.out = out = Skid(self.o.p.shape())
        m.submodules.order = order = Fifo(range(cores), self._depth)
        join(m, out.o, self.o)
        join(m, order.o, self.order)
        turn = Signal(range(cores))
        m.d.comb += [order.i.valid.eq(out.i.valid), order.i.p.eq(turn)]
        for core, bursts in enumerate(self.i):
            with m.If(turn == core):
                m.d.comb += out.i.p.eq(bursts.p)
                with m.If(out.i.ready & order.i.ready):
                    m.d.comb += [bursts.ready.eq(1), out.i.valid.eq(bursts.valid)]
                    with m.If(bursts.valid):
                        m.d.sync += turn.eq((core + 1) % cores)
                    # The last assignment wins, which is to the nearest core that waits.
                    for other in ((core + step) % cores for step in range(cores - 1, 0, -1)):
                        with m.If(self.i[other].valid):
                            m.d.sync += turn.eq(other)
        return m


class SharedPort(wiring.Component):
    """Joins the cores' masters, `readers` and `writers`, into `read` and `write`.

    Every burst has ID 0, so the slave answers in order, and a queue of cores' numbers says whose each
    answer is. On a free bus a read takes 5 or 6 cycles longer than from a lone core, and a write waits
    for its last beat. Throughput: 1 beat a cycle each way.
    """

    def __init__(self, config: Config, clusters: Sequence[Config] = ()) -> None:
        """`clusters` describes further masters, whose ports are `cluster_readers` and `cluster_writers`."""
        self._buses = [*[config] * config.cores, *clusters]
        narrow = clusters[0] if clusters else config
        super().__init__(
            {
                "readers": In(axi.read_channels(config)).array(config.cores),
                "writers": In(axi.write_channels(config)).array(config.cores),
                "cluster_readers": In(axi.read_channels(narrow)).array(len(clusters)),
                "cluster_writers": In(axi.write_channels(narrow)).array(len(clusters)),
                "read": Out(axi.read_channels(config, config.axi_width_factor)),
                "write": Out(axi.write_channels(config, config.axi_width_factor)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, read, write = Module(), self.read, self.write
        readers, writers = (
            self._link(m, "read", ReadLink, [*self.readers, *self.cluster_readers]),
            self._link(m, "write", WriteLink, [*self.writers, *self.cluster_writers]),
        )
        reading = self._arbitrate(m, "read", [each.ar for each in readers], read.ar, read_port.OPEN_BURSTS)
        _answer(m, read.r, [each.r for each in readers], reading, read.r.p.last)

        open_bursts = write_port.OPEN_BURSTS
        writing = self._arbitrate(m, "write", [each.aw for each in writers], write.aw, open_bursts)
        m.submodules.data = data = Skid(write.w.p.shape())
        # Room for all that can be open: AXI lets no burst's data wait for the answer to another.
        depth = 1 << log2(write_port.MOST_OPEN * len(writers))
        m.submodules.unanswered = unanswered = Fifo(writing.p.shape(), depth)
        join(m, data.o, write.w)
        for core, writer in enumerate(writers):
            with m.If(writing.valid & unanswered.i.ready & (writing.p == core)):
                join(m, writer.w, data.i)
        sent = fire(data.i) & data.i.p.last
        m.d.comb += [writing.ready.eq(sent), unanswered.i.valid.eq(sent), unanswered.i.p.eq(writing.p)]
        _answer(m, write.b, [each.b for each in writers], unanswered.o, 1)
        return m

    def _link(
        self, m: Module, name: str, kind: type[ReadLink | WriteLink], masters: Sequence[Wire]
    ) -> list[Wire]:
        links = [kind(bus) for bus in self._buses]
        for core, (link, master) in enumerate(zip(links, masters, strict=True)):
            m.submodules[f"{name}_link{core}"] = link
            wiring.connect(m, wiring.flipped(master), link.core)
        return [link.port for link in links]

    def _arbitrate(self, m: Module, name: str, sources: Sequence[Wire], sink: Wire, open_bursts: int) -> Wire:
        """Gives the stream of the cores whose bursts went to `sink`."""
        m.submodules[f"{name}_arbiter"] = arbiter = Arbiter(
            sink.p.shape(), len(sources), open_bursts * len(sources)
        )
        for source, port in zip(sources, arbiter.i, strict=True):
            join(m, source, port)
        join(m, arbiter.o, sink)
        return arbiter.order


def _answer(m: Module, answers: Wire, cores: Sequence[Wire], order: Wire, last: Wire) -> None:
    """Gives each answer to the core at the head of `order`, which moves on after a burst's `last`."""
    m.d.comb += order.ready.eq(fire(answers) & last)
    for number, core in enumerate(cores):
        m.d.comb += core.p.eq(answers.p)
        with m.If(order.valid & (order.p == number)):
            m.d.comb += [core.valid.eq(answers.valid), answers.ready.eq(core.ready)]
