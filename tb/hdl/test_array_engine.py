"""The array engine, with its weight loader, against the NumPy model of ARRAY instructions."""

import random

import cocotb
import numpy as np

from opendpu.schedule import packing
from opendpu_hdl import isa
from opendpu_hdl.rtl import accumulator, weight_buffer
from opendpu_hdl.rtl.activations import ARRAY_LATENCY
from opendpu_hdl.rtl.array_engine import ArrayEngine

from . import draw, windows
from .bench import Bench
from .clock import tick
from .engine import Harness, chain
from .output_model import random_planes
from .ports import lanes
from .streams import Sink, flicker, gaps, respond, send, watch

bench = Bench(ArrayEngine, "tiny", "odd")
test_array_engine = bench.pytest_test()


async def run(block, bodies, *, stall=0.0, starve=0.0):
    config, harness, words = block.config, Harness(block, block.config.rows, ARRAY_LATENCY, stall), []
    for body in bodies:
        channels, terms = (
            body.output.channels,
            body.window.kernel_rows * body.window.kernel_columns * body.run_bytes,
        )
        planes = random_planes(channels, 20_000 * terms**0.5)[: body.output.planes]
        stream = packing.grouped(
            np.vstack([planes, draw.array(terms, channels)]), config.columns, config.columns
        )
        harness.expect(body, stream)
        words += list(stream.reshape(-1, config.columns))

    def take():
        return words.pop(0) if block.weights.take.value and block.weights.available.value else None

    cocotb.start_soon(respond(block.weights.word, weight_buffer.LATENCY, take))
    cocotb.start_soon(flicker(block.weights.available, starve))
    await harness.run()
    assert not words
    return harness


def random_sum(config):
    rows, columns = random.choice([(1, 1), (1, 2), (3, 1), (2, 2), (1, 5), (2, 4)])
    channels = random.randint(1, 2 * config.columns)
    output = windows.random_output(config, rows, columns, channels, raw=draw.flag())

    def part():
        run_bytes = random.randint(1, 2 * config.rows + 1)
        options = {"weight_zero_point": draw.number(8) * draw.flag(), "measure": draw.flag()}
        return isa.Array(
            window=windows.random_window(config, run_bytes), output=output, run_bytes=run_bytes, **options
        )

    planes_in = -1 if channels > config.columns else 0
    return chain([part() for _ in range(random.choice([1, 1, 2, 3]))], planes_in)


def plain(config, pixels, passes):
    return isa.Array(
        window=isa.Window(address=0, x_step=1, row_bytes=config.activation_bytes // 2),
        output=isa.Output(
            address=config.activation_bytes // 2,
            columns=pixels,
            pixel_step=4 * config.columns,
            channels=config.columns,
            raw=1,
            planes=isa.BIAS_PLANES,
        ),
        run_bytes=passes * config.rows,
    )


@bench.test
async def random_instructions(block):
    await run(block, [body for _ in range(6) for body in random_sum(block.config)])


@bench.test
async def random_instructions_with_stalls(block):
    active, bank_stalls = watch(block.active), watch(block.bank_stall)
    bodies = [body for _ in range(5) for body in random_sum(block.config)]
    harness = await run(block, bodies, stall=0.5, starve=0.3)
    assert (len(active), len(bank_stalls)) == (len(harness.reads), harness.refusals)


@bench.test
async def a_pixel_each_cycle_and_a_weight_row_each_cycle(block):
    config, passes, weight_stalls = block.config, 6, watch(block.weight_stall)
    # Shorter passes wait for their weights, or for the accumulator.
    enough = max(config.rows + 1, accumulator.TURNAROUND + 2)
    reads = (await run(block, [plain(config, enough, passes), plain(config, 1, passes)])).reads
    fast, slow = reads[: enough * passes], reads[enough * passes :]
    assert set(gaps(fast)) == {1}
    assert set(gaps(slow)) == {config.rows + 1}
    assert sum(cycle > slow[0] for cycle in weight_stalls) == slow[-1] - slow[0] + 1 - len(slow)


@bench.test
async def a_short_pass_does_not_overtake_a_stalled_one(block):
    await run(block, [plain(block.config, pixels, 60) for pixels in (2, 3)], stall=0.9)


@bench.test
async def waits_for_a_slow_output_stage(block):
    config, output_stalls = block.config, watch(block.output_stall)
    await run(block, [plain(config, config.accumulator_depth, 1)] * 3, stall=0.3)
    assert output_stalls


@bench.test(most_cycles=400_000, only="verilator")
async def the_longest_sum_of_extremes(block):
    config, terms, run_bytes = block.config, 2**17 - 1, 2048
    block.read_data.value = np.full(config.rows, -128, np.int8)
    # The product of each pair of rows' weights is in the sum too.
    block.weights.word.value = weights = np.resize(np.int8([-128, 127]), config.columns)
    expected = (-128 * terms + terms // 2 * weights.astype(int)) * weights
    block.read.ready.value = block.weights.available.value = block.o.grant.value = 1

    def part(taps, run_bytes, **flags):
        return isa.Array(
            window=isa.Window(address=0, row_bytes=run_bytes, kernel_rows=taps),
            output=isa.Output(address=0, channels=config.columns, **flags),
            run_bytes=run_bytes,
        )

    taps, rest = divmod(terms, run_bytes)
    await send(block.i, [isa.pack(part(taps, run_bytes, hold=1), config)])
    await block.o.sent.handle.rising_edge
    await tick(10)
    sink = Sink(block.o.beat)
    await send(block.i, [isa.pack(part(1, rest, resume=1), config)])
    beats, _ = await sink.take(config.columns // config.output_lanes)
    sums = [total for beat in beats for total in lanes(beat.sums, config.output_lanes, 32)]
    assert sums == expected.astype(np.int32).tolist()
