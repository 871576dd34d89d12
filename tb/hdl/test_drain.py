"""Both kinds of drain: what goes where, and how fast."""

import dataclasses
import random
from collections import deque

import cocotb
import numpy as np

from opendpu_hdl import isa
from opendpu_hdl.rtl import drain

from . import draw, windows
from .bench import Bench
from .clock import tick, until
from .output_model import OutputModel, random_planes
from .streams import Sink, flicker, gaps, respond, send, watch

DEPTH = 4
IDLE_CYCLES = 5


def array_drain(config):
    return drain.Drain(config, config.columns, DEPTH, planes_in_band=False)


def vector_drain(config):
    return drain.Drain(config, config.columns, DEPTH, planes_in_band=True)


array_bench, vector_bench = Bench(array_drain, "odd"), Bench(vector_drain, "tiny")
test_array_drain, test_vector_drain = array_bench.pytest_test(), vector_bench.pytest_test()


class Engine:
    """Feeds a drain with raw jobs, keeping to its depth."""

    def __init__(self, block):
        self._block, self._freed, self._given, self._rows = block, watch(block.freed), 0, deque()
        cocotb.start_soon(
            respond(block.sums, 1, lambda: self._rows.popleft() if block.coming.value else None)
        )

    async def give(self, rows):
        for row in rows:
            if self._given - len(self._freed) == DEPTH:
                await until(lambda: self._given - len(self._freed) < DEPTH)
            self._given += 1
            self._rows.append(row)
            self._block.coming.value = 1
            await tick()
            self._block.coming.value = 0

    async def run(self, output, lanes):
        """Gives the bytes that the job must write, by address."""
        block, width, expected = self._block, self._block.config.columns, {}
        await send(block.jobs, [{"output": isa.pack(output, block.config), "lanes": lanes}])
        for channel in range(0, output.channels, lanes):
            planes = random_planes(width, 2**20)[: output.planes]
            if hasattr(block, "planes"):
                await send(block.planes, planes)
            else:
                await self.give(planes.astype(np.int32))
            for r, c in np.ndindex((0, 0) if output.hold else (output.rows, output.columns)):
                sums = draw.array(width, dtype=np.int32)
                await self.give([sums])
                biased = sums + np.ascontiguousarray(planes.T).view("<i4")[:, 0]
                pixel = windows.in_ring(output.address + r * output.row_step, output) + c * output.pixel_step
                kept = biased[: min(lanes, output.channels - channel)].view(np.int8).tolist()
                expected.update(enumerate(kept, pixel + 4 * channel))
        await self.give([0] * output.hold)
        return expected


async def check_writes(block):
    config, engine, sink = block.config, Engine(block), Sink(block.o.beat)
    model, granted, sent = OutputModel(config), watch(block.o.grant), watch(block.o.sent)
    cocotb.start_soon(flicker(block.o.grant, 0.3))
    for hold in [0, 0, 1] * 6:
        lanes = random.randint(1, config.columns)
        shape = random.randint(1, 3), random.randint(1, 2), random.randint(1, 3 * lanes)
        output = windows.random_output(config, *shape, raw=1)
        sink.items.clear()
        expected = await engine.run(dataclasses.replace(output, hold=hold, planes=isa.BIAS_PLANES), lanes)
        await until(lambda: sink.items and sink.items[-1].control.last)
        assert sum(beat.control.last for beat in sink.items) == 1
        written = [pair for beat in sink.items for pair in model.write(beat).items()]
        assert sorted(written) == sorted(expected.items()), output
    latency = drain.LATENCY + (0 if hasattr(block, "planes") else drain.NOTICE)
    assert sink.cycles == [cycle - 1 + latency for cycle in sent]
    assert {cycle - 1 for cycle in sent} <= set(granted)


@array_bench.test
async def array_sums_reach_their_addresses(block):
    await check_writes(block)


@vector_bench.test
async def vector_sums_reach_their_addresses(block):
    await check_writes(block)


@array_bench.test
async def a_beat_each_cycle_but_between_groups(block):
    config, sink, engine = block.config, Sink(block.o.beat), Engine(block)
    groups, pixels, planes = 3, 10, 9
    output = isa.Output(address=0, columns=pixels, channels=groups * config.columns, planes=planes)
    block.o.grant.value, freed = 1, watch(block.plane_freed)

    async def give_planes():
        for n in range(groups * planes):
            if n - len(freed) == block.config.plane_depth:
                await until(lambda n=n: n - len(freed) < block.config.plane_depth)
            await send(block.planes, [n])

    cocotb.start_soon(give_planes())
    await send(block.jobs, [{"output": isa.pack(output, config), "lanes": config.columns}])
    await engine.give(range(groups * pixels))
    group_beats = (planes + pixels) * config.columns // config.output_lanes
    _, cycles = await sink.take(groups * group_beats)
    assert gaps(cycles[::group_beats]) == [group_beats + IDLE_CYCLES] * (groups - 1)
