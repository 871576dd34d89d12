"""All that a job's end resets: sequencer, engines and on-chip memories."""

from amaranth import Cat, Module, ResetInserter
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import ACTIVATION_BANKS, Config
from ..isa import COUNT_BITS, Opcode, Target
from ..registers import BASES, Fault
from . import weight_buffer
from .activations import ActivationMemory, banks_of
from .address_channel import tag_layout
from .array_engine import ArrayEngine
from .buffers import Relay, Skid
from .bursts import Client, Splitter, beat_layout, burst_layout
from .fetcher import Fetcher
from .output_stage import OutputStage
from .plumbing import Wire, copy_fields, delay, fire, join, replica
from .sequencer import Sequencer
from .store_reader import StoreReader
from .vector_engine import VectorEngine
from .write_port import chunk_bytes

EVENTS = ("array_cycles", "weight_stalls", "output_stalls", "bank_stalls", "vector_cycles")
# From the fetcher's `empty` until the sequencer's `index` and `fault` are true of the last word.
SKIM_CYCLES = 4


class Core(wiring.Component):
    """Runs the program at base 0 from the end of its reset until `done` or a `fault`.

    Each block is reset a cycle after `stopping`, through a register of its own.
    Its bursts go to the read port and the write port, which outlive its reset.
    After `fetch_failed` it counts the words that did come; once `skimmed`, `index` names the instruction
    that lacks one.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        bursts = Out(stream.Signature(burst_layout(config)))
        super().__init__(
            {
                "bases": In(config.axi_address_bits).array(BASES),
                "program_words": In(30),
                "stopping": In(1),
                **dict.fromkeys(("fetch", "load", "weights", "store"), bursts),
                "weights_urgent": Out(1),
                "beats": In(stream.Signature(beat_layout(config))),
                "landing": Out(1),  # a beat was taken but is not yet counted
                "orders": In(stream.Signature(tag_layout(config))),
                "chunks": Out(stream.Signature(8 * chunk_bytes(config))),
                "stored": In(1),
                "fetch_failed": In(1),
                "skimmed": Out(1),
                "done": Out(1),
                "fault": Out(Fault),
                "index": Out(COUNT_BITS),
                "finished": Out(COUNT_BITS).array(len(Opcode)),
                "progress": Out(1),
                "retired": Out(1),  # an instruction has finished
                **dict.fromkeys(EVENTS, Out(1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config

        def add(name: str, block: Wire) -> Wire:
            m.submodules[name] = ResetInserter(replica(m, self.stopping))(block)
            return block

        def relayed(name: str) -> Wire:
            queue = getattr(sequencer, name)
            relay = add(f"{name}_relay", Relay(queue.p.shape()))
            join(m, queue, relay.i)
            return relay.o

        fetcher = add("fetcher", Fetcher(config))
        sequencer = add("sequencer", Sequencer(config))
        weights = add("weight_buffer", weight_buffer.WeightBuffer(config))
        memory = add("activations", ActivationMemory(config))
        array = add("array", ArrayEngine(config))
        vector = add("vector", VectorEngine(config))
        output = add("output_stage", OutputStage(config))
        store = add("store_reader", StoreReader(config))
        loaded = add(
            "loaded", Skid(data.StructLayout({"beat": beat_layout(config), "banks": ACTIVATION_BANKS}))
        )

        for name, sink, limit_bytes in (
            ("load", self.load, config.burst_bytes),
            ("weights", weights.wanted, config.weight_burst_bytes),
            ("store", self.store, config.burst_bytes),
        ):
            splitter = add(f"{name}_splitter", Splitter(config, limit_bytes))
            m.d.comb += [port.eq(base) for port, base in zip(splitter.bases, self.bases, strict=True)]
            join(m, relayed(name), splitter.i)
            join(m, splitter.o, sink)

        for source, sink in (
            (fetcher.bursts, self.fetch),
            (fetcher.words, sequencer.words),
            (weights.granted, self.weights),
            (relayed("array"), array.i),
            (relayed("vector"), vector.i),
            (array.read, memory.array),
            (vector.read, memory.vector),
            (store.read, memory.store),
            (output.write, memory.output),
            (self.orders, store.orders),
            (store.chunks, self.chunks),
        ):
            join(m, source, sink)
        wiring.connect(m, array.weights, weights.o)
        wiring.connect(m, array.o, output.array)
        wiring.connect(m, vector.o, output.vector)

        beat = loaded.o.p.beat
        is_load = beat.client == Client.LOAD
        to_memory = is_load & (beat.target == Target.ACTIVATIONS)
        m.d.comb += [
            loaded.i.valid.eq(self.beats.valid),
            loaded.i.p.beat.eq(self.beats.p),
            loaded.i.p.banks.eq(banks_of(config, self.beats.p.address, config.beat_bytes)),
            self.beats.ready.eq(loaded.i.ready),
            memory.load.p.banks.eq(loaded.o.p.banks),
            memory.load.valid.eq(loaded.o.valid & to_memory),
            *copy_fields(memory.load.p, beat, "address", "data", "keep"),
            loaded.o.ready.eq(memory.load.ready | ~to_memory),
            self.landing.eq(loaded.o.valid),
        ]
        later = delay(m, beat, name="beat")
        for port, wanted in (
            (fetcher.beats, beat.client == Client.FETCH),
            (weights.beats, beat.client == Client.WEIGHTS),
            (vector.constants, is_load & ~to_memory),
        ):
            m.d.comb += [port.valid.eq(delay(m, loaded.o.valid & wanted, reset=True)), port.p.eq(later)]

        ending = fire(loaded.o) & beat.last
        finishing = (
            ending & is_load,
            ending & (beat.client == Client.WEIGHTS),
            output.array_done,
            output.vector_done,
        )
        skimming = delay(m, self.fetch_failed, name="skimming")
        events = (array.active, array.weight_stall, array.output_stall, array.bank_stall, vector.active)
        m.d.comb += [
            fetcher.base.eq(self.bases[0]),
            fetcher.program_words.eq(self.program_words),
            sequencer.ended.eq(fetcher.ended),
            sequencer.skimming.eq(skimming),
            self.skimmed.eq(delay(m, skimming & fetcher.empty, SKIM_CYCLES, name="skimmed")),
            self.retired.eq(delay(m, delay(m, sequencer.finishing).any(), name="retired")),
            sequencer.finishing.eq(Cat(*finishing, self.stored)),
            self.weights_urgent.eq(weights.starving),
            array.read_data.eq(memory.array_data),
            vector.read_data.eq(memory.shared_data),
            store.read_data.eq(memory.shared_data),
            *copy_fields(self, sequencer, "done", "fault", "index"),
            *(port.eq(count) for port, count in zip(self.finished, sequencer.finished, strict=True)),
            *(getattr(self, name).eq(event) for name, event in zip(EVENTS, events, strict=True)),
        ]
        m.d.sync += self.progress.eq(array.active | vector.active | output.write.valid)
        return m
