"""The weight buffer, between a memory and an array of any speeds."""

import random

import cocotb
import numpy as np

from opendpu_hdl.rtl import weight_buffer

from . import transfers
from .bench import Bench
from .clock import tick, until
from .ports import lanes
from .streams import flicker, gaps, pipeline

bench = Bench(weight_buffer.WeightBuffer, "tiny", "odd")
test_weight_buffer = bench.pytest_test()


def supply(block, run_lengths, idle):
    """Starts a DMA that brings these runs. Gives their words, the last of each run cut short."""
    config, memory = block.config, random.randbytes(4 * block.config.weight_bytes)
    runs, words = [(random.randrange(config.weight_bytes), run_bytes) for run_bytes in run_lengths], []
    for address, run_bytes in runs:
        run = np.frombuffer(memory, np.int8, run_bytes, address).tolist()
        words += [run[at : at + config.columns] for at in range(0, run_bytes, config.columns)]
    cocotb.start_soon(transfers.feed_weights(block, memory, runs, idle))
    return words


async def consume(block, words):
    """Checks the words as `take` draws them, and gives the cycles in which it did."""
    due, cycles, cycle, block.o.release.value = {}, [], 0, 1
    while due or len(cycles) < len(words):
        await tick()
        cycle += 1
        if block.o.take.value and block.o.available.value:
            due[cycle + weight_buffer.LATENCY] = words[len(cycles)]
            cycles.append(cycle)
        if word := due.pop(cycle, None):
            assert lanes(block.o.word.value, len(word)) == word
    assert not block.o.available.value
    return cycles


def random_lengths(config):
    return [*range(1, 2 * config.columns + 2), *(random.randint(1, config.weight_bytes) for _ in range(6))]


@bench.test
async def slow_array(block):
    cocotb.start_soon(flicker(block.o.take, 0.7))
    await consume(block, supply(block, random_lengths(block.config), idle=0))


@bench.test
async def slow_memory(block):
    block.o.take.value = 1
    await consume(block, supply(block, random_lengths(block.config), idle=0.7))


@bench.test
async def fills_ahead_then_gives_a_word_a_cycle(block):
    config = block.config
    await tick(4)
    assert block.starving.value
    words = supply(block, [2 * config.weight_bytes], idle=0)
    await tick(2 * config.weight_bytes // config.beat_bytes)
    assert not block.starving.value
    block.o.take.value = 1
    cycles = await consume(block, words)
    assert set(gaps(cycles[: config.weight_bytes // 2 // config.columns])) == {1}


@bench.test
async def interleaved_words_leave_by_group_and_stay_until_released(block):
    config, port, rows = block.config, block.o, 5
    counts = [random.randint(1, 4) for _ in range(20)]
    words = supply(block, [rows * groups * config.columns for groups in counts], idle=0)
    for groups in counts:
        await tick(3)
        await until(lambda groups=groups: port.level.value >= rows * groups)
        own, words = words[: rows * groups], words[rows * groups :]
        stimuli = []
        for group, row in np.ndindex(groups, rows):
            ends = {port.rewind: row == rows - 1, port.release: (group, row) == (groups - 1, rows - 1)}
            stimuli.append({port.take: 1, port.step: groups, **ends})
        stimuli.append({port.take: 0, port.rewind: 0, port.release: 0})
        seen = await pipeline(stimuli, lambda: lanes(port.word.value, config.columns), weight_buffer.LATENCY)
        assert seen[:-1] == [word for group in range(groups) for word in own[group::groups]]
        port.take.value = port.rewind.value = port.release.value = 0
