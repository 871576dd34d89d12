"""The AXI4-Lite slave, under any master that keeps the rules, and whatever the core reports."""

from amaranth import Cat, Mux

from opendpu_hdl.registers import PAGE_BYTES, REGISTERS
from opendpu_hdl.rtl.plumbing import log2, split

from .axi_rules import Bus
from .bench import implies
from .queues import History

CUT = ("core", "control*", "read_port", "write_port")
UNREAD = ()
OKAY = 0b00


def registers(bench, config):
    bus = Bus(bench, "pins", "s_axil_", ip_is="slave")
    aw, w, b, ar, r = map(bus.channel, ("aw", "w", "b", "ar", "r"))
    addresses, words = (bench.count(2, request.fire, b.fire) for request in (aw, w))
    reads = bench.count(1, ar.fire, r.fire)

    # A3.3.1: no answer without a request, and none waits for READY.
    bus.slave("control", "b answers a request", implies(b.valid, addresses > 0, words > 0), b.resp == OKAY)
    bus.slave("control", "r answers a request", implies(r.valid, reads > 0), r.resp == OKAY)
    bench.ends_within(2, "b does not wait for ready", (addresses > 0) & (words > 0) & ~b.valid)
    bench.ends_within(2, "r does not wait for ready", (reads > 0) & ~r.valid)
    for request, waiting in ((aw, addresses), (w, words), (ar, reads)):
        bus.slave(
            "control", f"{request.name} is taken when none is open", implies(waiting == 0, request.ready)
        )
    asked = bench.past(ar.fire & bench.running)
    bench.control(
        "requests are counted",
        addresses == ~aw.ready + b.valid,
        words == ~w.ready + b.valid,
        reads == ~ar.ready,
        reads == asked + bench.past(asked & bench.running) + r.valid,
    )

    address, data, strobes = (
        History(bench, 2, request.fire, value) for request, value in ((aw, aw.addr), (w, w.data), (w, w.strb))
    )
    bench.control(
        "requests are kept",
        implies(~aw.ready, bench["registers.write_index"] == address[0][2:]),
        implies(~w.ready, bench["registers.write"] == Cat(data[0], strobes[0])),
    )
    written = address.oldest_of(addresses)[2:], data.oldest_of(words), strobes.oldest_of(words)
    _window(bench, b, *written)

    bench.cover("data comes before its address", b.offer, bench.past(aw.fire & (words == 1), 3))
    bench.cover("an address comes before its data", b.offer, bench.past(w.fire & (addresses == 1), 3))
    bench.cover("a write waits behind an answer", b.stalled, addresses == 2, words == 2)
    bench.cover("both answers stall", b.stalled, r.stalled, r.data != 0)


def _window(bench, b, index, data, strobes):
    """It is empty after the reset. A write changes it in the first cycle of BVALID, and nothing else does."""
    start, end = bench["window_start"], bench["window_end"]
    has_pages = start[log2(PAGE_BYTES) :] <= end[log2(PAGE_BYTES) :]
    is_fresh = bench.past(~bench.running)
    bench.control("the window starts empty", implies(is_fresh, ~has_pages))
    for name, register in (("WINDOW_START", start), ("WINDOW_END", end)):
        expected = []
        for n, byte in enumerate(split(bench.past(register), 8)):
            chosen = b.offer & (index == REGISTERS[name].offset // 4 + n // 4) & strobes[n % 4]
            expected.append(Mux(chosen, split(data, 8)[n % 4], byte))
        bench.control(f"{name.lower()} is as written", implies(~is_fresh, register == Cat(expected)))
    bench.cover("the window opens", has_pages)
