"""Adds two vectors on the cluster's workers, with the kernel in vector_add.c, and checks the result."""

import argparse
from pathlib import Path

import numpy as np

import opendpu


def vector_add(ctx: opendpu.Context, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, int | None]:
    with ctx.create_program(Path(__file__).with_suffix(".c")) as program:
        a, b, c = (ctx.malloc(x.nbytes) for _ in range(3))
        ctx.memcpy(a, x)
        ctx.memcpy(b, y)
        launch = program.launch(a=a, b=b, c=c, n=len(x))
        ctx.memcpy(result := np.empty_like(x), c)  # waits for the kernel
    for buffer in (a, b, c):
        ctx.free(buffer)
    return result, launch.cycles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[100, 1_000_000])
    parser.add_argument("--device", default="sim:m64w4", help="one with workers, such as serial:/dev/ttyUSB0")
    arguments = parser.parse_args()
    with opendpu.Context(arguments.device) as ctx:
        for size in arguments.sizes:
            x, y = np.random.default_rng(size).integers(-(2**30), 2**30, (2, size), np.int32)
            result, cycles = vector_add(ctx, x, y)
            if not np.array_equal(result, x + y):
                raise SystemExit(f"{np.count_nonzero(result != x + y):,} of {size:,} sums are wrong")
            print(f"all {size:,} sums are right" + (f", in {cycles:,} cycles" if cycles else ""))


if __name__ == "__main__":
    main()
