"""Kernels that several tests run, and the way from arrays to buffers and back."""

import runpy
from pathlib import Path

import numpy as np

HEADER = '#include "opendpu_kernel.h"\n'


def example(name):
    return runpy.run_path(Path(__file__).parents[2] / "examples" / f"{name}.py")


def run(ctx, source, options=None, **arguments):
    """Arrays become buffers, and get what those hold at the end. Gives the launch."""
    arrays = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    buffers = {name: ctx.malloc(array.nbytes) for name, array in arrays.items()}
    try:
        for name, array in arrays.items():
            ctx.memcpy(buffers[name], array)
        with ctx.create_program(HEADER + source, **(options or {})) as program:
            launch = program.launch(arguments | buffers)
            for name, array in arrays.items():
                ctx.memcpy(array, buffers[name])
        return launch
    finally:
        for buffer in buffers.values():
            ctx.free(buffer)


# In each round a worker owns other bytes, scattered over every line, and reads what others wrote before.
SCATTER = """
uint8_t *bytes;
uint32_t *sums;
int rounds, count, stride, steps;

static void scatter(void) {
    uint32_t sum = 0, seed = core_id() + 1;
    for (int round = 0; round < rounds; round++) {
        for (int step = 0; step < steps; step++) {
            seed = seed * 1664525 + 1013904223;
            const uint32_t at = (seed >> 8) % count * stride + (seed >> 26);
            const uint32_t own = at - at % core_count() + (core_id() + round / 2) % core_count();
            if (round % 2)
                sum = sum * 3 + bytes[at];
            else
                bytes[own] = seed >> 25 & 1 ? bytes[own] + (seed >> 4) : sum + step;
        }
        barrier();
    }
    sums[core_id()] = sum;
}

int main(void) { parallel_start(scatter); }
"""


def scattered(values, workers, rounds, count, stride, steps):
    values, sums, seeds = values.tolist(), [0] * workers, list(range(1, workers + 1))
    for number in range(rounds):
        for worker in range(workers):
            for step in range(steps):
                seed = seeds[worker] = (seeds[worker] * 1664525 + 1013904223) % 2**32
                at = (seed >> 8) % count * stride + (seed >> 26)
                own = at - at % workers + (worker + number // 2) % workers
                if number % 2:
                    sums[worker] = (sums[worker] * 3 + values[at]) % 2**32
                else:
                    values[own] = (values[own] + (seed >> 4) if seed >> 25 & 1 else sums[worker] + step) % 256
    return values, sums


def check_scatter(ctx, count, stride, steps=60, rounds=4, workers=None):
    workers = workers or ctx.config.workers
    values = np.random.default_rng(count).integers(0, 256, count * stride + 128, np.uint8)
    sums, sizes = (
        np.zeros(workers, np.uint32),
        {"rounds": rounds, "count": count, "stride": stride, "steps": steps},
    )
    expected = scattered(values, workers, **sizes)
    launch = run(ctx, SCATTER, {"workers": workers}, bytes=values, sums=sums, **sizes)
    assert (values.tolist(), sums.tolist()) == expected
    return launch
