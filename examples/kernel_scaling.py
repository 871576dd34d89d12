"""Measures a compute-bound and a memory-bound kernel on more and more workers, in cycles of the RTL.

A figure is that of the whole launch, with its start-up and its flush. Every result is checked.
"""

import argparse
import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np

import opendpu

ROUNDS = 400
# Each element goes through many rounds of a multiply and a shift.
MIX = """
#include "opendpu_kernel.h"
const uint32_t *a, *b;
uint32_t *c;
int n;

static void mix(void) {
    for (int i = core_id(); i < n; i += core_count()) {
        uint32_t value = a[i];
        for (int round = 0; round < ROUNDS; round++) value = (value ^ value >> 15) * 0x2C1B3C6Du + b[i];
        c[i] = value;
    }
}

int main(void) { parallel_start(mix); }
"""


def mixed(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    for _ in range(ROUNDS):
        a = (a ^ a >> 15) * np.uint32(0x2C1B3C6D) + b
    return a


KERNELS: dict[str, tuple[str | Path, Callable[..., np.ndarray], int]] = {
    "compute-bound": (MIX, mixed, 256),
    "memory-bound": (Path(__file__).with_name("vector_add.c"), np.add, 50_000),
}


def cycles(ctx: opendpu.Context, kernel: str, workers: int, size: int | None = None) -> int:
    source, reference, default_size = KERNELS[kernel]
    x, y = np.random.default_rng(0).integers(0, 2**30, (2, size or default_size), np.uint32)
    buffers = {name: ctx.malloc(x.nbytes) for name in "abc"}
    ctx.memcpy(buffers["a"], x)
    ctx.memcpy(buffers["b"], y)
    ctx.memset(buffers["c"])
    with ctx.create_program(source, defines={"ROUNDS": ROUNDS}, workers=workers) as program:
        launch = program.launch(buffers, n=len(x))
        ctx.memcpy(result := np.empty_like(x), buffers["c"])
    for buffer in buffers.values():
        ctx.free(buffer)
    if not np.array_equal(result, reference(x, y)):
        raise SystemExit(f"the {kernel} kernel is wrong on {workers} workers")
    return launch.cycles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workers", nargs="*", type=int, default=[1, 2, 4, 8])
    parser.add_argument("--preset", default="m64w4", help="it is given as many workers as the largest count")
    arguments = parser.parse_args()
    config = dataclasses.replace(opendpu.Config.preset(arguments.preset), workers=max(arguments.workers))
    with opendpu.Context("sim", config) as ctx:
        table = {kernel: [cycles(ctx, kernel, count) for count in arguments.workers] for kernel in KERNELS}
    for kernel, row in table.items():
        cells = (
            f"{count}: {each:,} ({row[0] / each:.2f})"
            for count, each in zip(arguments.workers, row, strict=True)
        )
        print(f"{kernel:14}", *cells, sep="  ")


if __name__ == "__main__":
    main()
