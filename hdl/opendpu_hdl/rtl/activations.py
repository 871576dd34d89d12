"""The activation memory: banks that the array, the vector engine and the DMA share."""

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..config import ACTIVATION_BANKS, LANE_BYTES, Config
from .byte_ram import LANE_BITS, READ_LATENCY, ByteRam, lane_rows, write_layout
from .plumbing import (
    Wire,
    copy_fields,
    delay,
    delay_flow,
    fire,
    flow,
    log2,
    register,
    select,
)

ARRAY_LATENCY = 5 + READ_LATENCY
SHARED_LATENCY = ARRAY_LATENCY + 1


def request_layout(config: Config) -> data.StructLayout:
    return data.StructLayout({"address": config.address_bits, "banks": ACTIVATION_BANKS})


def load_layout(config: Config) -> data.StructLayout:
    write = write_layout(config.address_bits, config.beat_bytes)
    return data.StructLayout({**write.members, "banks": ACTIVATION_BANKS})


def banks_of(config: Config, address: Wire, nbytes: int) -> Wire:
    """A mask of the one or two banks that `nbytes` from `address` touch."""
    ends = (address, address + (nbytes - 1))
    first, last = (end[config.address_bits - log2(ACTIVATION_BANKS) : config.address_bits] for end in ends)
    return Const(1) << first | Const(1) << last


def request(config: Config, target: Wire, address: Wire, nbytes: int) -> list[Wire]:
    """Assignments that fill in a read of `nbytes`."""
    return [target.address.eq(address), target.banks.eq(banks_of(config, address, nbytes))]


class ActivationMemory(wiring.Component):
    """Two read ports and two write ports, all at any byte address. Addresses wrap.

    The array reads `config.reach_bytes` bytes, `ARRAY_LATENCY` cycles after its request. The vector engine
    and the store engine share a port of a whole row, less the address's offset in its lane, with
    `SHARED_LATENCY`.
    Stalls: the store goes before the vector engine, and both before the array where they need the
    same bank. The output stage never stalls; a load waits for it where they need the same bank.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        read = stream.Signature(request_layout(config))
        super().__init__(
            {
                "array": In(read),
                "vector": In(read),
                "store": In(read),
                "array_data": Out(8 * config.reach_bytes),
                "shared_data": Out(8 * config.activation_row_bytes),
                "output": In(flow(write_layout(config.address_bits, config.output_lanes))),
                "load": In(stream.Signature(load_layout(config))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        row_bytes = config.activation_row_bytes
        rows = config.activation_bytes // ACTIVATION_BANKS // row_bytes
        m.submodules.ram = cells = ByteRam(
            row_bytes=row_bytes,
            rows=rows,
            write_bytes=max(config.output_lanes, config.beat_bytes),
            banks=ACTIVATION_BANKS,
        )

        writing, output = delay_flow(m, self.output.valid, self.output.p)
        written = banks_of(config, self.output.p.address, config.output_lanes)
        written = delay(m, Mux(self.output.valid, written, 0), reset=True, name="written")
        m.d.comb += self.load.ready.eq((self.load.p.banks & written) == 0)
        m.d.sync += cells.second_banks.eq(~written)
        for port, valid, source in (
            (cells.write, writing, output),
            (cells.second, fire(self.load), self.load.p),
        ):
            write = register(port.p.shape(), "write")
            m.d.sync += [port.valid.eq(valid), *copy_fields(write, source, "address", "data", "keep")]
            m.d.comb += port.p.eq(write)

        claimed = Signal(ACTIVATION_BANKS)
        shared = delay(m, Mux(self.store.valid, self.store.p.address, self.vector.p.address), name="shared")
        m.d.sync += claimed.eq(
            Mux(self.store.valid, self.store.p.banks, Mux(self.vector.valid, self.vector.p.banks, 0))
        )
        m.d.comb += [
            self.store.ready.eq(1),
            self.vector.ready.eq(~self.store.valid),
            self.array.ready.eq((self.array.p.banks & claimed) == 0),
        ]

        addresses = (self.array.p.address, shared)
        wanted = [[delay(m, row, name="row") for row in lane_rows(at, row_bytes)] for at in addresses]
        owner = delay(m, claimed, name="owner")
        for bank in range(ACTIVATION_BANKS):
            for lane, (own, other) in enumerate(zip(*wanted, strict=True)):
                row = Mux(owner[bank], other, own)[: log2(rows)]
                m.d.comb += cells.read_rows[bank][lane].eq(delay(m, row, name="address"))

        for result, address, port_rows in zip(
            (self.array_data, self.shared_data), addresses, wanted, strict=True
        ):
            words = []
            for lane, row in enumerate(port_rows):
                bank = delay(m, row[log2(rows) :], 1 + READ_LATENCY, name="bank")
                words.append(delay(m, select(bank, [each[lane] for each in cells.read_data]), name="word"))
            offset = delay(m, address[: log2(row_bytes)], 3 + READ_LATENCY, name="offset")
            m.d.comb += result.eq(_align(m, words, offset, len(result) // LANE_BITS))
        return m


def _align(m: Module, words: list[Wire], offset: Wire, count: int) -> Wire:
    """`count` words from byte `offset` of a row, two cycles later."""
    lanes, byte_bits = len(words), log2(LANE_BYTES)
    for bit in reversed(range(log2(lanes))):
        needed = min(lanes, count + (1 << bit))
        turned = offset[byte_bits + bit]
        words = [Mux(turned, words[(n + (1 << bit)) % lanes], words[n]) for n in range(needed)]
    words = [delay(m, word, name="turned") for word in words]
    shift = Cat(Const(0, 3), delay(m, offset[:byte_bits], name="byte"))
    pairs = (Cat(words[n], words[(n + 1) % lanes]) for n in range(count))
    return Cat(delay(m, (pair >> shift)[:LANE_BITS], name="aligned") for pair in pairs)
