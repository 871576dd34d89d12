"""Runs kernel_gemm.c, whose master alternates between the array and the workers, and checks it with NumPy."""

import argparse
from pathlib import Path

import numpy as np

import opendpu


def on_device(ctx: opendpu.Context, state: np.ndarray, weights: np.ndarray, steps: int) -> np.ndarray:
    size = len(state)
    with ctx.create_program(Path(__file__).with_suffix(".c"), defines={"SIZE": size}) as program:
        buffers = {
            "state": ctx.malloc(size**2),
            "weights": ctx.malloc(size**2),
            "sums": ctx.malloc(4 * size**2),
        }
        ctx.memcpy(buffers["state"], state)
        ctx.memcpy(buffers["weights"], weights)
        program.launch(buffers, product=ctx.gemm_program(m=size, n=size, k=size), steps=steps)
        ctx.memcpy(result := np.empty_like(state), buffers["state"])
    return result


def in_numpy(state: np.ndarray, weights: np.ndarray, steps: int) -> np.ndarray:
    for _ in range(steps):
        sums = np.maximum(state.astype(np.int32) @ weights.astype(np.int32), 0)
        state = (sums >> max(int(sums.max()).bit_length() - 7, 0)).astype(np.int8)
    return state


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="sim:m64w4")
    parser.add_argument("--size", type=int, default=30)
    parser.add_argument("--steps", type=int, default=3)
    arguments = parser.parse_args()
    shape = (2, arguments.size, arguments.size)
    state, weights = np.random.default_rng(0).integers(-128, 128, shape, np.int8)
    with opendpu.Context(arguments.device) as ctx:
        result = on_device(ctx, state, weights, arguments.steps)
    if not np.array_equal(result, in_numpy(state, weights, arguments.steps)):
        raise SystemExit("the result differs from NumPy's")
    print(f"the result matches NumPy's; {np.count_nonzero(result):,} of its values are not zero")


if __name__ == "__main__":
    main()
