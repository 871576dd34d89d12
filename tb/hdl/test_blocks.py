"""The array engine with several blocks, fed by its weight buffer, against the NumPy model."""

import dataclasses
import random

import cocotb
import numpy as np
from amaranth import Module
from amaranth.lib import wiring

from opendpu.schedule import packing
from opendpu_hdl import isa
from opendpu_hdl.rtl.activations import ARRAY_LATENCY
from opendpu_hdl.rtl.array_engine import ArrayEngine
from opendpu_hdl.rtl.weight_buffer import WeightBuffer

from . import draw, transfers, windows
from .bench import Bench
from .engine import Harness, chain
from .output_model import random_planes

ENGINE_PORTS, BUFFER_PORTS = ("i", "read", "read_data", "o"), ("wanted", "granted", "beats")


class BufferedEngine(wiring.Component):
    def __init__(self, config):
        self._engine, self._buffer = ArrayEngine(config), WeightBuffer(config)
        owners = dict.fromkeys(ENGINE_PORTS, self._engine) | dict.fromkeys(BUFFER_PORTS, self._buffer)
        self._signature = wiring.Signature(
            {name: own.signature.members[name] for name, own in owners.items()}
        )
        vars(self).update({name: getattr(own, name) for name, own in owners.items()})

    @property
    def signature(self):
        return self._signature

    def elaborate(self, platform):
        m = Module()
        m.submodules.engine, m.submodules.buffer = self._engine, self._buffer
        wiring.connect(m, self._engine.weights, self._buffer.o)
        return m


bench = Bench(BufferedEngine, "2_blocks", "4_blocks", "8_blocks")
test_blocks = bench.pytest_test(slow=["verilator"])


def stream_of(body, config):
    """int8 (groups, words, columns)."""
    (depth, lanes), output = isa.pass_shape(config, body.split), body.output
    taps, groups = body.window.kernel_rows * body.window.kernel_columns, -(-output.channels // lanes)
    words = taps * (-(-body.run_bytes // depth) * config.rows if body.whole_tiles else body.run_bytes)
    weights = draw.array(groups, words, config.columns)
    if not output.planes:
        return weights
    planes = random_planes(output.channels, 20_000 * (taps * body.run_bytes) ** 0.5)[: output.planes]
    planes = packing.grouped(planes, lanes, max(lanes, config.columns))
    return np.concatenate([planes.reshape(groups, -1, config.columns), weights], 1)


async def run(block, bodies, *, stall=0.0):
    config, streams = block.config, []
    harness = Harness(block, config.reach_bytes, ARRAY_LATENCY, stall)
    for body in bodies:
        stream = stream_of(body, config)
        if body.interleave:
            stream = stream.swapaxes(0, 1)
            body = dataclasses.replace(body, stream_words=stream.size // config.columns)
        harness.expect(body, stream)
        streams.append(stream.tobytes())
    memory = b"".join(streams)
    cocotb.start_soon(transfers.feed_weights(block, memory, [(0, len(memory))], stall))
    await harness.run()


def random_sum(config, split, groups, parts, *, most_taps=2, **fields):
    """Instructions that add up to one output. Unless `fields` say so, each block reads where it likes."""
    depth, lanes = isa.pass_shape(config, split)
    rows, columns = random.choice([(1, 1), (1, 2), (3, 1), (1, 5)])
    channels = groups * lanes - random.randrange(lanes)
    output = windows.random_output(config, rows, columns, channels, raw=draw.flag())

    def part():
        run_bytes = random.randint(1, 2 * depth)
        offsets = (
            random.randint(0, config.reach_bytes - config.block_rows) for _ in range(config.array_blocks)
        )
        kernel = random.sample([1, most_taps], 2)
        window = windows.random_window(config, run_bytes)
        return isa.Array(
            window=dataclasses.replace(window, kernel_rows=kernel[0], kernel_columns=kernel[1]),
            output=output,
            run_bytes=run_bytes,
            weight_zero_point=draw.number(8) * draw.flag(),
            measure=draw.flag(),
            split=split,
            **{"offsets": isa.pack_offsets(config, offsets), "whole_tiles": 1} | fields,
        )

    return chain([part() for _ in range(parts)], -1)


def plain_sum(config, groups, parts, **fields):
    split = config.tiers - 1
    offsets = isa.plain_offsets(config, split)
    return random_sum(config, split, groups, parts, offsets=offsets, whole_tiles=0, **fields)


@bench.test
async def each_shape_with_any_offsets(block):
    config = block.config
    splits = range(config.array_blocks.bit_length())
    order = [*splits, *splits[::-2], 0]
    sums = [random_sum(config, split, 1 + n % 2, 1 + (n % 3 == 0)) for n, split in enumerate(order)]
    await run(block, [body for bodies in (*sums, plain_sum(config, 2, 2)) for body in bodies], stall=0.2)


@bench.test
async def held_sums_fill_the_accumulators(block):
    config, bodies = block.config, []
    for split in (0, 1):
        pixels = config.accumulator_depth // max(1, isa.pass_shape(config, split)[1] // config.columns)
        output = {"rows": 1, "columns": pixels // 2, "ring_bytes": 0}
        bodies += (
            windows.with_output(body, **output) for body in random_sum(config, split, 2, 2, most_taps=1)
        )
    await run(block, bodies)


@bench.test
async def interleaved_weights_among_others(block):
    config, bodies = block.config, []
    for groups, parts in ((2, 2), (1, 1), (3, 1)):
        interleaved = plain_sum(config, groups, parts, most_taps=1, interleave=groups)
        bodies += (dataclasses.replace(body, run_bytes=min(body.run_bytes, 7)) for body in interleaved)
        bodies += plain_sum(config, 1, 1, most_taps=1)
    await run(block, bodies, stall=0.4)
