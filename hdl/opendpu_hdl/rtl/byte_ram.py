"""RAM that is written at any byte address."""

from amaranth import Cat, Module, Mux
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..config import LANE_BYTES
from .plumbing import (
    Wire,
    delay,
    flow,
    log2,
    ram,
    rotate_left,
    split,
    zero_extend,
)

LANE_BITS = 8 * LANE_BYTES
READ_LATENCY = 2
WRITE_LATENCY = 3


def write_layout(address_bits: int, nbytes: int) -> data.StructLayout:
    """Byte n of `data` goes to `address + n` if bit n of `keep` is set."""
    return data.StructLayout({"address": address_bits, "data": 8 * nbytes, "keep": nbytes})


def lane_rows(address: Wire, row_bytes: int) -> list[Wire]:
    """For each lane, the row that holds its part of the bytes from `address` on."""
    row, first_lane = address[log2(row_bytes) :], address[log2(LANE_BYTES) : log2(row_bytes)]
    following = (row + 1)[: len(row)]
    return [Mux(first_lane > lane, following, row) for lane in range(row_bytes // LANE_BYTES)]


class Lane(wiring.Component):
    """One lane of each bank. A write's row has its bank in the high bits.

    With several banks there is a second write, which has the banks in `seconds` to itself.
    Latency: `WRITE_LATENCY - 1` until a write can be read, and `READ_LATENCY`. It never stalls.
    """

    def __init__(self, rows: int, banks: int) -> None:
        self._rows, self._banks, writes = rows, banks, min(banks, 2)
        super().__init__(
            {
                "rows": In(log2(banks * rows)).array(writes),
                "words": In(LANE_BITS).array(writes),
                "keeps": In(LANE_BYTES).array(writes),
                "seconds": In(banks),
                "read_rows": In(log2(rows)).array(banks),
                "read_data": Out(LANE_BITS).array(banks),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, bits = Module(), log2(self._rows)
        for bank in range(self._banks):
            m.submodules[f"bank{bank}"] = cells = ram(LANE_BITS, self._rows)
            writer, reader = cells.write_port(granularity=8), cells.read_port()
            options = [
                Cat(row[:bits], word, Mux(row[bits:] == bank, keep, 0))
                for row, word, keep in zip(self.rows, self.words, self.keeps, strict=True)
            ]
            write = Mux(self.seconds[bank], *options[::-1]) if self._banks > 1 else options[0]
            m.d.comb += [
                Cat(writer.addr, writer.data, writer.en).eq(delay(m, write, name="write")),
                reader.addr.eq(self.read_rows[bank]),
                self.read_data[bank].eq(delay(m, reader.data, name="read")),
            ]
        return m


class ByteRam(wiring.Component):
    """`banks` banks of `rows` rows, each row a line of 32-bit lanes with their own read addresses.

    A write takes `write_bytes`, from a lane to half a row, at any address; with `fill` it is repeated
    over a whole row. Latency: `WRITE_LATENCY` until a write can be read, and `READ_LATENCY` from
    `read_rows[bank][lane]` to `read_data[bank][lane]`. It never stalls.

    With several banks there is a `second` write, which has the banks in `second_banks` to itself.
    """

    def __init__(self, *, row_bytes: int, rows: int, write_bytes: int, banks: int = 1) -> None:
        self._row_bytes, self._rows, self._write_bytes, self._banks = row_bytes, rows, write_bytes, banks
        lanes = row_bytes // LANE_BYTES
        write = In(flow(write_layout(log2(banks * rows * row_bytes), write_bytes)))
        super().__init__(
            {
                "write": write,
                **({"second": write, "second_banks": In(banks)} if banks > 1 else {}),
                "fill": In(1),
                "read_rows": In(log2(rows)).array(banks, lanes),
                "read_data": Out(LANE_BITS).array(banks, lanes),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        writes, seconds = [self._spread(m, self.write)], 0
        if self._banks > 1:
            writes.append(self._spread(m, self.second))
            seconds = delay(m, self.second_banks, name="seconds")

        for n, sources in enumerate(zip(*writes, strict=True)):
            m.submodules[f"lane{n}"] = lane = Lane(self._rows, self._banks)
            m.d.comb += lane.seconds.eq(seconds)
            for at, (row, word, keep) in enumerate(sources):
                m.d.comb += [lane.rows[at].eq(row), lane.words[at].eq(word), lane.keeps[at].eq(keep)]
            for bank in range(self._banks):
                m.d.comb += [
                    lane.read_rows[bank].eq(self.read_rows[bank][n]),
                    self.read_data[bank][n].eq(lane.read_data[bank]),
                ]
        return m

    def _spread(self, m: Module, port: Wire) -> list[tuple[Wire, Wire, Wire]]:
        """A cycle later, each lane's row, word and bytes to write."""
        write, row_bytes = port.p, self._row_bytes
        turned = rotate_left(write.data, write.address[: log2(self._write_bytes)], 8)
        words = split(delay(m, turned, name="words"), LANE_BITS)
        keep = rotate_left(zero_extend(write.keep, row_bytes), write.address[: log2(row_bytes)], 1)
        keep = Mux(port.valid, keep | self.fill.replicate(row_bytes), 0)
        keeps = split(delay(m, keep, name="keep"), LANE_BYTES)
        rows = lane_rows(write.address, row_bytes)
        return [(delay(m, row, name="row"), words[n % len(words)], keeps[n]) for n, row in enumerate(rows)]
