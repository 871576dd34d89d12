"""Views, memset, strided copies and transposition: by the host, and over a link by the device."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opendpu import Context, DeviceError, ErrorStatus, InvalidError
from tb.api import download, open_context, sample, upload

SIZE = 12_000


@pytest.fixture(scope="module", params=["model:tiny", "linked model:tiny", "linked sim:tiny"])
def ctx(request):
    with open_context(request.param) as context:
        yield context


@pytest.mark.parametrize(("offset", "nbytes"), [(0, None), (3, 0), (5, 100), (1, 9001), (SIZE, None)])
def test_memset(ctx, offset, nbytes):
    buffer = upload(ctx, expected := sample("i1", SIZE))
    ctx.memset(buffer, -2, nbytes, offset=offset)
    expected[offset:][:nbytes] = -2
    np.testing.assert_array_equal(download(ctx, buffer, "i1"), expected)
    ctx.memset(buffer)
    assert not download(ctx, buffer, "i1").any()


@settings(max_examples=40)
@given(
    blocks=st.sampled_from([(0, 5), (5, 0), (1, 7), (1, 5000), (2, 2500), (3, 4), (300, 1), (60, 33)]),
    gaps=st.tuples(st.sampled_from([0, 1, 30, 3000]), st.sampled_from([-5000, -2, 0, 9, 2100])),
    offsets=st.tuples(st.integers(0, 70), st.integers(0, 70)),
    sides=st.sampled_from(["to the device", "from the device", "between buffers", "within a buffer"]),
)
def test_memcpy_batch(ctx, blocks, gaps, offsets, sides):
    (count, nbytes), (to, start) = blocks, offsets
    dst_stride, src_stride = (min(max(nbytes + gap, 0), (SIZE - 70) // max(count, 1)) for gap in gaps)
    source = sample("u1", SIZE)
    target = source.copy() if sides == "within a buffer" else sample("u1", SIZE, seed=1)
    expected = target.copy()
    for n in range(count):
        expected[to + n * dst_stride :][:nbytes] = source[start + n * src_stride :][:nbytes]

    used = ctx.used_bytes
    a, b = upload(ctx, source), upload(ctx, target)
    dst = target if sides == "from the device" else b
    src = {"to the device": source, "within a buffer": b}.get(sides, a)
    ctx.memcpy_batch(
        dst,
        src,
        nbytes,
        count=count,
        dst_stride=dst_stride,
        src_stride=src_stride,
        dst_offset=to,
        src_offset=start,
    )
    np.testing.assert_array_equal(target if dst is target else download(ctx, b, "u1"), expected)
    ctx.free(a)
    ctx.free(b)
    assert ctx.used_bytes == used


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
@pytest.mark.parametrize(("m", "n"), [(1, 1), (1, 900), (900, 1), (3, 5), (37, 41), (2, 700)])
def test_transpose(ctx, dtype, m, n):
    matrix = sample(dtype, m, n)
    src, dst = upload(ctx, matrix), upload(ctx, np.full(m * n + 1, 7, dtype))
    ctx.transpose(dst, src, m=m, n=n, dtype=dtype)
    np.testing.assert_array_equal(download(ctx, dst, dtype), np.append(matrix.T, np.array(7, dtype)))
    ctx.transpose(dst, dst, m=n, n=m, dtype=dtype)
    np.testing.assert_array_equal(download(ctx, dst, dtype), np.append(matrix, np.array(7, dtype)))


def test_large_matrices_on_the_host():
    matrix = sample("i2", 301, 512)
    with Context("model") as ctx:
        ctx.transpose(buffer := upload(ctx, matrix), buffer, m=301, n=512, dtype="int16")
        np.testing.assert_array_equal(download(ctx, buffer, "i2", (512, 301)), matrix.T)
        ctx.memcpy_batch(buffer, buffer, 2, count=matrix.size // 2, dst_stride=4, src_stride=4, src_offset=2)
        np.testing.assert_array_equal(download(ctx, buffer, "i2"), matrix.T.ravel()[1::2].repeat(2))


@pytest.mark.parametrize(("to", "start"), [(1, 0), (0, 1), (6000, 3)])
def test_memcpy_between_views(ctx, to, start):
    buffer = upload(ctx, expected := sample("u1", SIZE))
    ctx.memcpy(buffer.view(to), buffer.view(start, 5000))
    expected[to : to + 5000] = expected[start : start + 5000].copy()
    np.testing.assert_array_equal(download(ctx, buffer, "u1"), expected)


def test_copies_within_the_device_spare_a_link():
    with open_context("linked model") as ctx:
        a, b = ctx.malloc(1 << 20), ctx.malloc(1 << 20)
        ctx.memset(a, 3)
        ctx.memcpy(b, a)
        ctx.memcpy_batch(a, b, 8, count=1 << 15, src_stride=32, dst_stride=16)
        ctx.transpose(b, a, m=4096, n=64, dtype="float32")
        ctx.memcpy_batch(seen := np.empty(1024, "u1"), b, 1, count=1024, src_stride=1024)
        assert np.all(seen == 3) and ctx.device.moved < 1 << 14


def test_a_link_fetches_only_what_has_changed():
    with open_context("linked model") as ctx:
        buffer = upload(ctx, expected := sample("u1", SIZE))
        ctx.device.write_memory(buffer.address + 5000, b"new")
        expected[5000:5003] = list(b"new")
        ctx.device.moved = 0
        np.testing.assert_array_equal(download(ctx, buffer, "u1"), expected)
        assert ctx.device.moved == 1024


def test_malloc_host(ctx):
    array = ctx.malloc_host((3, 5), "float32")
    assert array.ctypes.data % 4096 == 0 and not array.any() and ctx.malloc_host(7).nbytes == 7
    ctx.memcpy(array, upload(ctx, sample("f4", 3, 5)))
    np.testing.assert_array_equal(array, sample("f4", 3, 5), strict=True)
    with pytest.raises(DeviceError, match="out of host memory") as caught:
        ctx.malloc_host(1 << 70)
    assert caught.value.status is ErrorStatus.RUNTIME


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ctx, b: b.view(9), "has 8 bytes"),
        (lambda ctx, b: b.view(4).view(1, 4), "has 4 bytes"),
        (lambda ctx, b: b.view(-1), "offset is -1"),
        (lambda ctx, b: ctx.free(b.view(0)), "is a view"),
        (lambda ctx, b: (ctx.free(b), ctx.memset(b.view(2))), "has been freed"),
        (lambda ctx, b: ctx.memset(b, 256), "value is 256"),
        (lambda ctx, b: ctx.memset(b, 0, 8, offset=1), "from offset 1"),
        (lambda ctx, b: ctx.memset(bytearray(3)), "must be a buffer"),
        (lambda ctx, b: ctx.memcpy(b, ctx.malloc(9)), "dst has 8 bytes"),
        (lambda ctx, b: ctx.memcpy_batch(b, bytes(9), 2, count=3, dst_stride=4), "dst has 8 bytes, but 10"),
        (lambda ctx, b: ctx.memcpy_batch(b, bytes(9), 2, count=3, src_stride=4), "src has 9 bytes, but 10"),
        (lambda ctx, b: ctx.memcpy_batch(b, bytes(9), 2, count=3, dst_stride=1), "dst_stride is 1"),
        (lambda ctx, b: ctx.memcpy_batch(bytes(9), b, 2, count=3), "writable"),
        (lambda ctx, b: ctx.memcpy_batch(bytearray(9), bytes(9), 2, count=3), "neither"),
        (lambda ctx, b: ctx.transpose(b, ctx.malloc(12), m=2, n=3, dtype="int16"), "dst has 8 bytes"),
        (lambda ctx, b: ctx.transpose(b, b, m=1, n=1, dtype=object), "a type of number"),
        (lambda ctx, b: ctx.malloc_host(-1), "shape is -1"),
    ],
)
@pytest.mark.parametrize("device", ["model:tiny", "linked model:tiny"])
def test_misuse_is_refused(device, call, message):
    with open_context(device) as ctx, pytest.raises(InvalidError, match=message):
        call(ctx, ctx.malloc(8))
