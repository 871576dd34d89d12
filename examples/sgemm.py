"""A float32 GEMM in explicit device memory, with BLAS's column-major conventions.

This is the problem that Baidu's Polaris library opens with: C = A @ B.T, over a C that nothing has
initialised. Usage: python examples/sgemm.py [DEVICE]
"""

import argparse

import numpy as np

import opendpu

M, N, K = 512, 128, 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", nargs="?", default="sim")
    random = np.random.default_rng(0)

    with opendpu.Context(parser.parse_args().device) as ctx:
        # A column-major (M, K) matrix has the bytes of a row-major (K, M) array.
        a, b, c = (ctx.malloc_host(shape, "float32") for shape in ((K, M), (K, N), (N, M)))
        a[:], b[:] = random.standard_normal(a.shape), random.standard_normal(b.shape)

        dev_a, dev_b, dev_c = ctx.malloc(a.nbytes), ctx.malloc(b.nbytes), ctx.malloc(c.nbytes)
        ctx.memcpy(dev_a, a)
        ctx.memcpy(dev_b, b)
        ctx.gemm(
            dev_a, dev_b, dev_c, m=M, n=N, k=K, dtype="float32",
            order="F", trans_b=True, lda=M, ldb=N, ldc=M, alpha=1, beta=0,
        )  # fmt: skip
        ctx.memcpy(c, dev_c)
        work = ctx.last_call

    left, right = a.T.astype(np.float64), b.astype(np.float64)
    roundoffs = (np.abs(c.T - left @ right) / (np.abs(left) @ np.abs(right))).max() * 2**24
    cycles = "" if work.cycles is None else f" and {work.cycles:,} cycles"
    print(f"{work.macs // (M * N * K)} passes over the int8 array, in {work.jobs} jobs{cycles}")
    print(f"largest error: {roundoffs:.1f} * 2^-24 of |A| @ |B|; float32 allows {K + 3}")
    if not roundoffs <= K + 3:
        raise SystemExit("the result is wrong")


if __name__ == "__main__":
    main()
