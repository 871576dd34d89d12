"""What a repeated `gemm` costs for each type and kind of data: passes, jobs, error and the host's time.

It runs on `model`, and leaves the time that the model itself takes out of the host's.
"""

import time

import numpy as np

import opendpu
from opendpu.devices.model import ModelDevice

RANDOM = np.random.default_rng(0)
SHAPES = (17, 65, 33), (512, 128, 1024)


class TimedModel(ModelDevice):
    seconds = 0.0

    def write_register(self, offset: int, value: int) -> None:
        """The model runs a whole job within the write that starts it."""
        start = time.process_time()
        super().write_register(offset, value)
        self.seconds += time.process_time() - start


def cases(m: int, n: int, k: int) -> dict[str, tuple[list[np.ndarray], str, int | None]]:
    def powers(bits: int, *shape: int) -> np.ndarray:
        return 2.0 ** RANDOM.integers(-bits, bits + 1, shape)

    a, b = normal = [RANDOM.standard_normal(shape) for shape in ((m, k), (k, n))]
    return {
        "int8": ([25 * a, 25 * b], "int8", None),
        "int16": ([6000 * a, 6000 * b], "int16", None),
        "normal": (normal, "float32", None),
        "positive": ([abs(a), abs(b)], "float32", None),
        "rows and columns times 2^±50": ([a * powers(50, m, 1), b * powers(50, n)], "float32", None),
        "elements times 2^±20": ([a * powers(20, m, k), b * powers(20, k, n)], "float32", None),
        "normal, slices=2": (normal, "float32", 2),
        "normal, slices=1": (normal, "float32", 1),
    }


def measure(operands: list[np.ndarray], dtype: str, slices: int | None) -> str:
    a, b = (operand.astype(dtype) for operand in operands)
    (m, k), n = a.shape, b.shape[1]
    c = np.empty((m, n), {"int8": "int32", "int16": "int64"}.get(dtype, dtype))
    with opendpu.Context(device := TimedModel(opendpu.Config.preset("m256"))) as ctx:
        buffers, seconds = [ctx.malloc(each.nbytes) for each in (a, b, c)], []
        ctx.memcpy(buffers[0], a)
        ctx.memcpy(buffers[1], b)
        for _ in range(5):
            start = time.process_time() - device.seconds
            ctx.gemm(*buffers, m=m, n=n, k=k, dtype=dtype, slices=slices)
            seconds.append(time.process_time() - device.seconds - start)
        ctx.memcpy(c, buffers[2])
    x, w = a.astype(np.float64), b.astype(np.float64)
    error = (np.abs(c - x @ w) / (np.abs(x) @ np.abs(w))).max() * 2**24
    work = ctx.last_call
    return f"{work.macs // (m * n * k):6} {work.jobs:4} {error:9.1f} {1000 * min(seconds):7.2f}"


if __name__ == "__main__":
    for shape in SHAPES:
        print(f"{f'm, n, k = {shape}':30} passes jobs     error host ms")
        for name, case in cases(*shape).items():
            print(f"{name:30} {measure(*case)}")
