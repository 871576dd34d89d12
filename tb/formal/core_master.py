"""A core's AXI master, with its job control and all that makes its bursts.

The registers and the engines are cut away. So any instruction, base, window, START, RESET or fault may
come in any cycle.
"""

from amaranth import Mux

from opendpu_hdl.rtl import activations, store_reader
from opendpu_hdl.rtl.address_channel import tag_layout
from opendpu_hdl.rtl.plumbing import log2
from opendpu_hdl.rtl.write_port import chunk_bytes

from .axi_rules import Bus
from .bench import implies, total
from .ports import Reader, Writer
from .queues import Fifo, Tally

CUT = ("registers", "sequencer", "*_relay", "activations", "array", "vector", "output_stage", "ram", "loaded")
UNREAD = ("*_buffer",)
SPLITTER_OFFERS = 5


def reads(bench, config):
    bus = Bus(bench, "pins", "m_axi_", ip_is="master")
    port = Reader(bus, config, "read_port", "control", ("fetch", "load", "weights"))
    _splitters(port, "fetcher.splitter", "load_splitter", "weights_splitter")
    granted, burst = (bench[f"core.weight_buffer.granted__{each}"] for each in ("valid", "payload"))
    bench.control("weights come in legal bursts", implies(granted, port.fits(burst)))


def writes(bench, config):
    port = Writer(Bus(bench, "pins", "m_axi_", ip_is="master"), config, "write_port", "control")
    _splitters(port, "store_splitter")
    _store_reader(bench, config, port)
    # A3.3 and A3.3.1: not for AWREADY or WREADY, and not for an answer to any other burst.
    bench.ends_within(activations.SHARED_LATENCY + 7, "w does not wait", port.owes_data)


def _splitters(port, *names):
    for name in names:
        valid, state, burst = (
            port.bench[f"core.{name}.{each}"] for each in ("o__valid", "fsm_state", "burst")
        )
        port.bench.control(
            f"{name} offers legal bursts", implies(valid, state == SPLITTER_OFFERS, port.fits(burst))
        )


def _store_reader(bench, config, port):
    """It reads just the chunks that the write port's tags call for."""
    path, lengths = "core.store_reader", port.bursts.lengths
    orders, buffer = Fifo(bench, f"{path}.order_queue", tag_layout(config)), Fifo(bench, f"{path}.buffer")
    # Its unnamed registers are the stages of a read, and one that returns a credit.
    last_stage, freed, *stages = bench.namesakes(f"{path}.r")
    read = bench.wire(total([bench[f"{path}.read__valid"], *stages, last_stage]) + buffer.level)
    credits = bench[f"{path}.credits"].as_signed() + 1
    bench.control(
        "chunks have room",
        bench[f"{path}.replica"] == port.stop,
        implies(bench.past(port.stop), orders.level == 0, orders.ready, read == 0),
        implies(orders.offered & ~port.stop, orders.has_room),
        credits >= 0,
        credits + read + freed == store_reader.DEPTH,
    )
    bench.contents("orders are kept", implies(~port.stop, orders.holds(lambda tag: tag.extra_beats, lengths)))

    shift = log2(chunk_bytes(config) // config.beat_bytes)
    chunks = Tally("chunks", lengths, lambda length: (length >> shift) + 1, port.bursts.longest)
    unread = chunks.of_newest(orders.level) + Mux(orders.ready, 0, bench[f"{path}.left"] + 1)
    owed = chunks.of_newest(port.tags) - (port.index >> shift)
    in_step = orders.level <= port.tags, unread + read == owed, (owed > 0) == (port.tags > 0)
    bench.counting("chunks match tags", implies(~port.stop, *in_step))
