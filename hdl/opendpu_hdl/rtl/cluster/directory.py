"""The shared cache's tags: what each request finds, and what must be done for it."""

import enum

from amaranth import Cat, Const, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ...config import Config
from ...registers import BASES, PAGE_BYTES
from ..address_channel import window_layout
from ..buffers import Fifo, room_counter
from ..plumbing import Wire, copy_fields, delay, flow, join, log2, ram, register
from .addresses import LINE_WORDS, OFFSET_BITS, SETS, is_forbidden, line_bits, line_of, set_of
from .processor import Request

QUEUED_TASKS = 16
# A tag that is written shows to lookups that enter this many cycles later.
TAG_LAG = 4
# Cycles from a lookup to its verdict.
LATENCY = 4


class Kind(enum.Enum):
    REQUEST = 0
    ARRIVED = 1  # a line that a miss asked for is in place
    FLUSH = 2
    DISCARD = 3
    PREFETCH = 4


def lookup_layout(config: Config) -> data.StructLayout:
    """A processor's `request`, or else something to be done to the set of `line`."""
    return data.StructLayout(
        {
            "kind": Kind,
            "processor": range(config.workers + 1),
            "request": Request,
            "line": line_bits(config),
            "blank": 1,
            "awaited": 1,
        }
    )


def task_layout(config: Config) -> data.StructLayout:
    """To `serve` a load from a set; or to `evict` its `victim`, to `allocate` it to `line`, or both.

    A line that is allocated for a store starts `blank`: it is not read from memory. One that is
    prefetched is not `awaited`.
    """
    return data.StructLayout(
        {
            "set": log2(SETS),
            "serve": 1,
            "processor": range(config.workers + 1),
            "word": log2(LINE_WORDS),
            "evict": 1,
            "victim": line_bits(config),
            "allocate": 1,
            "line": line_bits(config),
            "blank": 1,
            "awaited": 1,
        }
    )


class Verdict(data.Struct):
    """A lookup that is neither `taken` nor `forbidden` must be made again."""

    taken: 1
    forbidden: 1


class Store(data.Struct):
    address: log2(SETS * LINE_WORDS)
    data: 32
    strobe: 4


class Directory(wiring.Component):
    """A direct-mapped, write-back cache that never stalls: what it cannot do at once, it turns down.

    So misses of all processors overlap. An awaited line is pinned until its first use, or two
    processors could take a set from each other for ever. Each load `suggests` the line after its own.
    Latency: `LATENCY` cycles to `judged`, `verdict` and `stores`. Throughput: 1 lookup a cycle.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "bases": In(config.axi_address_bits).array(BASES),
                "window": In(window_layout(config)),
                "lookups": In(flow(lookup_layout(config))),
                "judged": Out(flow(lookup_layout(config))),
                "verdict": Out(Verdict),
                "suggests": Out(flow(line_bits(config))),
                "stores": Out(flow(Store)),
                "tasks": Out(stream.Signature(task_layout(config))),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        flags = dict.fromkeys(("valid", "busy", "pinned", "dirty", "blank"), 1)
        tag_layout = data.StructLayout({"line": line_bits(config), **flags})
        m.submodules.tags = tags = ram(tag_layout.size, SETS)
        m.submodules.tasks = tasks = Fifo(task_layout(config), QUEUED_TASKS)
        reader, writer = tags.read_port(), tags.write_port()
        join(m, tasks.o, self.tasks)

        request, located = self.lookups.p.request, register(self.lookups.p.shape(), "located")
        pointer = Cat(Const(0, 2), request.word)
        m.d.sync += located.eq(self.lookups.p)
        with m.If(self.lookups.p.kind == Kind.REQUEST):
            m.d.sync += located.line.eq(line_of(pointer, self.bases))
        m.d.comb += reader.addr.eq(set_of(located.line))
        page = located.line[log2(PAGE_BYTES) - OFFSET_BITS :]
        outside = (page < self.window.first) | (page > self.window.last)
        wild = is_forbidden(pointer, request.store) & (self.lookups.p.kind == Kind.REQUEST)
        forbidden = delay(m, delay(m, wild) | outside, 2, name="forbidden")

        valid, lookup = delay(m, self.lookups.valid, 3, reset=True), delay(m, located, 2, name="lookup")
        tag, early_set = tag_layout(delay(m, reader.data, name="tag")), delay(m, reader.addr, name="set")
        sets, written, stale = [delay(m, early_set, name="set")], writer.en, Const(0)
        for _ in range(TAG_LAG - 1):
            stale |= written & delay(m, early_set == sets[-1], name="same_set")
            written = delay(m, written, reset=True)
            sets.append(delay(m, sets[-1], name="set"))

        # A task is counted a cycle after it is decided on.
        room = room_counter(m, QUEUED_TASKS - 1, take=tasks.i.valid, give=tasks.o.valid & tasks.o.ready)
        new_tag, task = register(tag_layout, "new_tag"), register(task_layout(config), "task")
        m.d.comb += [
            writer.addr.eq(sets[1]),
            writer.data.eq(new_tag),
            tasks.i.p.eq(task),
            self.stores.p.address.eq(Cat(task.word, task.set)),
            *copy_fields(self.stores.p, self.judged.p.request, "data", "strobe"),
            self.judged.p.eq(delay(m, lookup, name="judged")),
            self.idle.eq(tasks.empty & ~tasks.i.valid),
        ]
        m.d.sync += [
            self.judged.valid.eq(valid),
            Cat(self.verdict, self.stores.valid, tasks.i.valid, writer.en).eq(0),
            new_tag.eq(0),
            new_tag.line.eq(lookup.line),
            task.eq(0),
            task.set.eq(sets[0]),
            task.word.eq(lookup.request.word),
            task.victim.eq(tag.line),
            task.blank.eq(lookup.request.store),
            task.awaited.eq(lookup.kind == Kind.REQUEST),
            self.suggests.valid.eq(tasks.i.valid & task.awaited & ~task.blank),
            self.suggests.p.eq(task.line + 1),
            *copy_fields(task, lookup, "processor", "line"),
        ]
        with m.If(valid):
            self._judge(m, lookup, tag, forbidden, stale | tag.busy, room, new_tag, task, writer, tasks.i)
        return m

    def _judge(
        self,
        m: Module,
        lookup: Wire,
        tag: Wire,
        forbidden: Wire,
        unsettled: Wire,
        room: Wire,
        new_tag: Wire,
        task: Wire,
        writer: Wire,
        tasks: Wire,
    ) -> None:
        store, hit, taken = lookup.request.store, Signal(), self.verdict.taken
        m.d.comb += hit.eq(tag.valid & (tag.line == lookup.line) & (store | ~tag.blank))
        with m.Switch(lookup.kind):
            with m.Case(Kind.DISCARD):
                m.d.sync += Cat(taken, writer.en).eq(-1)
            with m.Case(Kind.ARRIVED):
                m.d.sync += Cat(taken, writer.en, new_tag.valid).eq(-1)
                m.d.sync += [new_tag.blank.eq(lookup.blank), new_tag.pinned.eq(lookup.awaited)]
            with (
                m.Case(Kind.PREFETCH),
                m.If(~forbidden & ~unsettled & ~hit & ~tag.pinned & ~tag.dirty & room),
            ):
                m.d.sync += Cat(writer.en, tasks.valid, new_tag.busy, task.allocate).eq(-1)
            with m.Case(Kind.FLUSH), m.If(~unsettled & (room | ~tag.dirty)):
                m.d.sync += [Cat(taken, writer.en, task.evict).eq(-1), tasks.valid.eq(tag.dirty)]
            with m.Case(Kind.REQUEST):
                m.d.sync += [
                    self.verdict.forbidden.eq(forbidden),
                    Cat(new_tag.valid, task.serve).eq(hit.replicate(2)),
                    Cat(new_tag.busy, task.allocate).eq(~hit.replicate(2)),
                    new_tag.dirty.eq(hit & (tag.dirty | store)),
                    new_tag.blank.eq(tag.blank),
                    task.evict.eq(~hit & tag.dirty),
                ]
                with m.If(~forbidden & ~unsettled):
                    with m.If(hit & (store | room)):
                        m.d.sync += [taken.eq(1), self.stores.valid.eq(store), tasks.valid.eq(~store)]
                        m.d.sync += writer.en.eq(tag.pinned | (store & ~tag.dirty))
                    with m.Elif(~hit & ~tag.pinned & room):
                        m.d.sync += Cat(writer.en, tasks.valid).eq(-1)
