"""malloc, free and memcpy."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opendpu import Context, DeviceError, ErrorStatus, InvalidError
from opendpu.devices import open_device


@pytest.fixture(params=["model", "sim"])
def ctx(request):
    with Context(f"{request.param}:tiny", memory_bytes=1 << 20) as context:
        yield context


def test_copies_in_all_three_directions_with_offsets(ctx):
    a, b = ctx.malloc(16), ctx.malloc(20)
    ctx.memcpy(a, bytes(range(16)))
    ctx.memcpy(b, b"\xff" * 20)
    ctx.memcpy(b, a, 4, dst_offset=1, src_offset=10)
    ctx.memcpy(b, a, dst_offset=7, src_offset=14)
    ctx.memcpy(b, b"xyz", dst_offset=9, src_offset=2)
    ctx.memcpy(seen := bytearray(13), b, dst_offset=2)
    assert list(seen) == [0, 0, 255, 10, 11, 12, 13, 255, 255, 14, 15, ord("z"), 255]


@pytest.mark.parametrize(("to", "start"), [(2, 0), (0, 2)])
def test_long_overlapping_copies_move_the_old_bytes(ctx, to, start):
    expected = np.random.default_rng(0).integers(0, 256, 700_002, np.uint8)
    ctx.memcpy(buffer := ctx.malloc(expected.nbytes), expected)
    ctx.memcpy(buffer, buffer, 700_000, dst_offset=to, src_offset=start)
    expected[to : to + 700_000] = expected[start : start + 700_000].copy()
    ctx.memcpy(seen := np.empty_like(expected), buffer)
    np.testing.assert_array_equal(seen, expected)


def test_arrays_travel_in_row_major_order(ctx):
    source = np.arange(24, dtype=np.int32).reshape(4, 6).T[::-2]
    ctx.memcpy(buffer := ctx.malloc(source.nbytes), source)
    ctx.memcpy(seen := np.empty(source.shape, np.int32), buffer)
    np.testing.assert_array_equal(seen, source)


def test_a_column_is_filled_in_place(ctx):
    """NumPy calls it contiguous, whatever its last stride."""
    ctx.memcpy(buffer := ctx.malloc(512), b"\x07" * 512)
    for column in (np.zeros(512, np.int8)[:, None], np.zeros((1, 512), np.int8).T):
        ctx.memcpy(column, buffer)
        assert np.all(column == 7)


def test_nothing_can_be_allocated_and_copied(ctx):
    ctx.memcpy(buffer := ctx.malloc(0), np.zeros((0, 3)))
    assert buffer.address != ctx.malloc(0).address


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ctx, b: ctx.malloc(-1), "nbytes is -1"),
        (lambda ctx, b: ctx.malloc(8.0), "whole number"),
        (lambda ctx, b: ctx.free(b.address), "must be a buffer"),
        (lambda ctx, b: ctx.memcpy(b, bytes(9)), "dst has 8 bytes, but 9 are needed"),
        (lambda ctx, b: ctx.memcpy(b, bytes(8), dst_offset=1), "from offset 1"),
        (lambda ctx, b: ctx.memcpy(b, bytes(4), 5), "src has 4 bytes"),
        (lambda ctx, b: ctx.memcpy(b, bytes(4), src_offset=5), "src has 4 bytes"),
        (lambda ctx, b: ctx.memcpy(b, bytes(4), dst_offset=-1), "dst_offset is -1"),
        (lambda ctx, b: ctx.memcpy(bytearray(9), b), "src has 8 bytes"),
        (lambda ctx, b: ctx.memcpy(bytes(8), b), "writable"),
        (lambda ctx, b: ctx.memcpy(np.zeros(16, np.int8)[::2], b), "contiguous"),
        (lambda ctx, b: ctx.memcpy(b, np.array([None])), "type object"),
        (lambda ctx, b: ctx.memcpy(b, np.zeros(2, ">i4")), "byte order"),
        (lambda ctx, b: ctx.memcpy(b, [1, 2]), "is a list"),
        (lambda ctx, b: ctx.memcpy(bytearray(1), bytes(1)), "neither"),
        (lambda ctx, b: (ctx.free(b), ctx.free(b)), "has been freed"),
        (lambda ctx, b: (ctx.free(b), ctx.malloc(8), ctx.memcpy(b, bytes(8))), "has been freed"),
        (lambda ctx, b: Context("model").memcpy(b, bytes(8)), "another context"),
        (lambda ctx, b: (ctx.close(), ctx.memcpy(b, bytes(8))), "context is closed"),
    ],
)
def test_misuse_is_refused(call, message):
    with Context("model:tiny") as ctx, pytest.raises(InvalidError, match=message) as caught:
        call(ctx, ctx.malloc(8))
    assert caught.value.status is ErrorStatus.INVALID


def test_all_memory_is_usable_and_no_more(ctx):
    everything = ctx.malloc(1 << 20)
    ctx.memcpy(everything, np.ones(1 << 20, np.int8))
    with pytest.raises(DeviceError, match="out of device memory"):
        ctx.malloc(1)
    ctx.free(everything)
    assert ctx.used_bytes == 0


def test_threads_share_memory_without_touching_each_others_bytes():
    def work(seed):
        for size in np.random.default_rng(seed).integers(1, 5000, 300):
            ctx.memcpy(buffer := ctx.malloc(size), bytes([seed]) * size)
            ctx.memcpy(seen := bytearray(size), buffer)
            ctx.free(buffer)
            assert seen == bytes([seed]) * size

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with Context(open_device("model:tiny")) as ctx, ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
            assert ctx.used_bytes == 0
    finally:
        sys.setswitchinterval(interval)
