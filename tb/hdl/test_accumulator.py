"""The accumulator, with each pixel revisited as soon as it allows."""

import random

import numpy as np

from opendpu_hdl import isa
from opendpu_hdl.rtl import accumulator, systolic

from . import draw, windows
from .bench import Bench
from .clock import now, tick
from .ports import lanes
from .streams import pipeline, watch_announced

LATENCY = 3
LONGEST_SUM = 2**17 - 1

bench = Bench(accumulator.Accumulator, "m256")
test_accumulator = bench.pytest_test()


def instruction(config, passes, pixels, groups, *, measure=0, **output):
    return isa.Array(
        window=isa.Window(address=0, row_bytes=0),
        output=isa.Output(address=0, columns=pixels, channels=groups * config.columns, **output),
        run_bytes=passes * config.rows,
        measure=measure,
    )


async def accumulate(block, steps):
    """Gives the totals that (step, sums) pairs emit, and checks when they come."""
    stimuli, pixels, emitted = [], 0, watch_announced(block.coming, block.totals)
    emitting, start = [], now() + 1
    for step, _ in steps:
        if step.emit:
            emitting.append(start + len(stimuli) + LATENCY)
        stimuli.append({block.step.valid: 1, block.step.p: step})
        pixels += not step.prelude
        if step.get("last_pixel"):
            stimuli += [{block.step.valid: 0} for _ in range(accumulator.TURNAROUND - pixels)]
            pixels = 0
    cycles = [cycle for cycle, stimulus in enumerate(stimuli) if stimulus[block.step.valid]]
    stimuli += [{block.step.valid: 0} for _ in range(accumulator.LEAD)]
    previous = None
    for cycle, (_, sums) in zip(cycles, steps, strict=True):
        if sums is not previous:
            stimuli[cycle + accumulator.LEAD] |= dict(zip(block.sums, previous := sums, strict=True))

    await pipeline(stimuli, lambda: None, LATENCY)
    await tick()
    assert list(emitted) == emitting
    return [lanes(totals, block.config.columns, 32) for totals in emitted.values()]


@bench.test
async def passes_groups_preludes_and_held_sums(block):
    config, steps, expected = block.config, [], []
    bits = systolic.sum_shape(config.rows).width - 1
    for _ in range(25):
        groups, pixels, parts = random.randint(1, 3), random.choice([1, 2, 3, 4, 10]), random.randint(1, 3)
        totals = np.zeros((groups, pixels, config.columns), int)
        for part in range(parts):
            passes, measure = random.randint(1, 3), draw.flag()
            flags = {"measure": measure, "hold": part < parts - 1, "resume": part > 0}
            taps = iter(windows.taps(instruction(config, passes, pixels, groups, **flags), config))
            for group, _, pixel in np.ndindex(groups, passes, measure + pixels):
                step, sums = next(taps).step, np.array([draw.number(bits) for _ in range(config.columns)])
                steps.append((step, sums))
                if pixel == 0:
                    offset = sums * measure
                if not step.prelude:
                    totals[group, pixel - measure] += sums - offset
                if step.emit:
                    expected.append(totals[group, pixel - measure].tolist())
    assert await accumulate(block, steps) == expected


@bench.test(most_cycles=50_000)
async def the_longest_sum_of_extremes(block):
    config = block.config
    products = np.resize([-128 * -128, -128 * 127], config.columns)
    passes, rest = divmod(LONGEST_SUM, config.rows)
    first, middle, last = (tap.step for tap in windows.taps(instruction(config, 3, 1, 1), config))
    whole = products * config.rows
    steps = [(first, whole), *[(middle, whole)] * (passes - 1), (last, products * rest)]
    assert await accumulate(block, steps) == [(products * LONGEST_SUM).tolist()]
