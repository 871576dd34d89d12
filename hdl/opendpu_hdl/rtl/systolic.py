"""One block of the systolic array: two multiply-accumulates for each multiplier."""

from amaranth import Cat, Module, Mux, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ..config import Config
from . import multiply
from .plumbing import Wire, delay, log2, register, replica, split

# A weight less its zero point.
WEIGHT = signed(9)
CELL_LATENCY = 3


def sum_shape(rows: int) -> Wire:
    """Holds a pass's sum with its weight term: at most rows * (128 * 255 + 255 * 255 / 2)."""
    return signed(17 + log2(rows))


def _group_columns(config: Config) -> int:
    # Activations hop once for each group of columns, which keeps the de-skewing registers few.
    return max(4, config.block_columns // 4)


def latency(config: Config) -> int:
    return config.block_rows // 2 + config.block_columns // _group_columns(config) + CELL_LATENCY + 1


class WeightRow(data.StructLayout):
    """One row of the next tile: bytes for every column, or zeros."""

    def __init__(self, rows: int, columns: int) -> None:
        super().__init__({"rows": rows, "data": 8 * columns, "zero_point": signed(8), "zero": 1})


class Column(wiring.Component):
    """One column's cells. Cell n works n cycles after cell 0, on `x[2n]` and `x[2n + 1]`."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "x": In(signed(8)).array(config.block_rows),
                "swap": In(config.block_rows // 2),
                "load": In(config.block_rows),
                "weight": In(WEIGHT),
                "sum": Out(sum_shape(config.block_rows)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        weights = []
        for row in range(self._config.block_rows):
            waiting, active = register(WEIGHT, f"next{row}"), register(WEIGHT, f"weight{row}")
            with m.If(self.load[row]):
                m.d.sync += waiting.eq(self.weight)
            with m.If(self.swap[row // 2]):
                m.d.sync += active.eq(waiting)
            weights.append(active)

        above = None
        for row in range(0, self._config.block_rows, 2):
            first = delay(m, self.x[row] + weights[row + 1], name=f"first{row}")
            second = delay(m, self.x[row + 1] + weights[row], name="second")
            product = delay(m, first * second, name="product")
            total = register(self.sum.shape(), "sum")
            m.d.sync += total.eq(product if above is None else above + product)
            above = total
        m.d.comb += self.sum.eq(above)
        return m


class SystolicArray(wiring.Component):
    """Weight-stationary cells that compute (x0 + w1) * (x1 + w0), after Winograd's inner product.

    x0 * x1 is taken out here, so column c gives the sum of x[r] * w[r][c] over the rows, plus
    w0 * w1 for each pair of rows. `load` writes the rows in its mask of the next tile; `swap` makes
    that the current tile, starting with the `x` of the same cycle. The last load may come a cycle
    before the swap, and the loads of the following tile from the cycle after, in the order of rows.

    Latency: `latency(config)`. Throughput: 1 `x` a cycle. It never stalls.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "x": In(8 * config.block_rows),
                "swap": In(1),
                "load": In(WeightRow(config.block_rows, config.block_columns)),
                "sums": Out(sum_shape(config.block_rows)).array(config.block_columns),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        pairs, group_columns = config.block_rows // 2, _group_columns(config)
        groups = config.block_columns // group_columns
        inputs = [byte.as_signed() for byte in split(self.x, 8)]

        products = [
            multiply.multiply(m, a, b, soft=config.soft_multipliers)
            for a, b in zip(inputs[::2], inputs[1::2], strict=True)
        ]
        slack = latency(config) - 1 - multiply.LATENCY - log2(pairs)
        x_term = delay(m, multiply.add_tree(m, products), slack, name="x_term")

        # `x` passes one register more than loads and swaps, so a tile is in place when its first arrives.
        x = [delay(m, byte, 1 + row // 2, name="skew") for row, byte in enumerate(inputs)]
        swap, load = self.swap, self.load.rows
        # Columns that share a lane of the output stage lie side by side.
        order = sorted(range(config.block_columns), key=lambda index: index % config.output_lanes)
        for group in range(groups):
            x, load = [delay(m, byte, name="x") for byte in x], delay(m, load, name="load")
            swaps = [swap := replica(m, swap)]
            for _ in range(pairs - 1):
                swaps.append(replica(m, swaps[-1]))
            for index in order[group * group_columns : (group + 1) * group_columns]:
                m.submodules[f"column{index}"] = column = Column(config)
                byte = self.load.data.word_select(index, 8).as_signed()
                weight = Mux(self.load.zero, 0, byte - self.load.zero_point)
                m.d.comb += [
                    *(port.eq(byte) for port, byte in zip(column.x, x, strict=True)),
                    column.swap.eq(Cat(swaps)),
                    column.load.eq(load),
                    column.weight.eq(delay(m, weight, 1 + group, name="weight")),
                ]
                total = register(sum_shape(config.block_rows), "total")
                m.d.sync += total.eq(delay(m, column.sum, groups - 1 - group, name="deskew") - x_term)
                m.d.comb += self.sums[index].eq(total)
        return m
