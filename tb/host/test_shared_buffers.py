"""Results that share a buffer with their operands, or with another thread's result."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opendpu import Context
from opendpu_hdl.registers import REGISTERS, Control
from tb.api import download, open_context, sample, upload


@pytest.mark.parametrize("device", ["model:tiny", "linked model:tiny"])
@pytest.mark.parametrize(
    ("dtype", "options"),
    [("i1", {"scale": 2.0**-10}), ("i1", {"scale": 2.0**-10, "order": "F"}), ("f4", {"beta": 1})],
)
def test_a_product_in_place(device, dtype, options):
    with open_context(device) as ctx:
        a, c = (upload(ctx, sample(dtype, 70, 70)) for _ in range(2))
        for result in (c, a):
            ctx.gemm(a, a, result, m=70, n=70, k=70, dtype=dtype, trans_b=True, **options)
        np.testing.assert_array_equal(download(ctx, a, dtype), download(ctx, c, dtype))


@pytest.mark.parametrize("dtype", ["i1", "f4"])
def test_windows_in_place(dtype):
    x, filters = sample(dtype, 2, 20, 20, 4), sample(dtype, 3, 3, 4, 8)
    with Context("model:tiny") as ctx:
        for call, operands, options in (
            (ctx.conv, [filters], {"padding": 1}),
            (ctx.pool, [], {"mode": "max", "kernel": 3, "stride": 1, "padding": 1}),
        ):
            expected = call(x, *operands, **options)
            ctx.memcpy(buffer := ctx.malloc(expected.nbytes), x)
            call(buffer, *operands, buffer, shape=x.shape, dtype=dtype, **options)
            np.testing.assert_array_equal(download(ctx, buffer, expected.dtype, expected.shape), expected)


@pytest.mark.parametrize("dtype", ["i1", "f4"])
@pytest.mark.parametrize("m", [5, 300])
def test_nothing_is_written_between_the_rows(monkeypatch, dtype, m):
    """Before each write of the host, another party changes the right half of C."""
    a, b = sample("i1", m, 3), sample("i1", 3, 4)
    with Context("model:tiny") as ctx:
        c, write, latest = ctx.malloc(m * 32), ctx.device.write_memory, [0]

        def interfering(address, data):
            if c.address <= address < c.address + c.nbytes or not latest[0]:
                latest[0] += 1
                for row in range(m):
                    write(c.address + 32 * row + 16, bytes([latest[0]]) * 16)
            write(address, data)

        operands = [upload(ctx, each.astype(dtype)) for each in (a, b)]
        monkeypatch.setattr(ctx.device, "write_memory", interfering)
        ctx.gemm(*operands, c, m=m, n=4, k=3, ldc=8, dtype=dtype)
        left, right = np.hsplit(download(ctx, c, "i4" if dtype == "i1" else dtype, (m, 8)), 2)
    np.testing.assert_array_equal(left, a.astype(int) @ b)
    assert np.all(right.view("u1") == latest[0])


def test_threads_compute_blocks_of_one_matrix():
    a, b = sample("i1", 600, 5), sample("i1", 5, 12)
    with Context("model") as ctx, ThreadPoolExecutor(6) as pool:
        x, w, c = upload(ctx, a), upload(ctx, b), ctx.malloc(600 * 12 * 4)

        def block(place):
            (top, m), left = place
            result = c.view(4 * (12 * top + left))
            ctx.gemm(x.view(5 * top), w.view(left), result, m=m, n=4, k=5, ldb=12, ldc=12)

        list(pool.map(block, [(rows, left) for left in (0, 4, 8) for rows in ((0, 500), (500, 100))]))
        np.testing.assert_array_equal(download(ctx, c, "i4", (600, 12)), a.astype(int) @ b)


@pytest.mark.parametrize(("m", "ldc"), [(1, 3), (304, 4)])
def test_the_host_keeps_off_cache_lines_that_a_job_is_writing(monkeypatch, m, ldc):
    with Context("model:tiny") as ctx:
        ones, c = upload(ctx, np.ones(m * 3, "i1")), ctx.malloc(m * 16)
        other = threading.Thread(target=ctx.memset, args=(c, 9, 4), kwargs={"offset": 12})
        write, starts, waited = ctx.device.write_register, [], []

        def starting(offset, value):
            if (offset, value) == (REGISTERS["CONTROL"].offset, Control.START):
                starts.append(offset)
                if len(starts) == 1 + (m > 1):  # a strided C gets a second job, which copies
                    other.start()
                    other.join(0.05)
                    waited.append(other.is_alive())
            write(offset, value)

        monkeypatch.setattr(ctx.device, "write_register", starting)
        ctx.gemm(ones, ones, c, m=m, n=3, k=1, ldc=ldc)
        other.join()
        assert waited == [True] and download(ctx, c, "i4")[:4].tolist() == [1, 1, 1, 0x09090909]
