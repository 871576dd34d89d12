"""gemm, matmul, conv and pool, against arithmetic written out here."""

import itertools

import numpy as np
import pytest

import opendpu.schedule
from opendpu import Context, DeviceError, InvalidError, NotSupportedError
from opendpu.calls import wide_windows
from tb.api import nearest, sample, upload


@pytest.fixture(scope="module", params=["model:tiny", "sim:tiny", "sim:m256"])
def ctx(request):
    with Context(request.param) as context:
        yield context


@pytest.fixture
def model():
    with Context("model") as context:
        yield context


def int8(*shape):
    return np.random.default_rng(shape).integers(-128, 128, shape, np.int8)


def through_buffer(ctx, shape, dtype, call):
    """What `call` writes to a buffer, having left the guard bytes behind the result alone."""
    guarded = np.full(np.prod(shape) + 64, 0x55, dtype)
    out = upload(ctx, guarded)
    assert call(out) is None
    ctx.memcpy(guarded, out)
    assert np.all(guarded[-64:] == 0x55)
    return guarded[:-64].reshape(shape)


def gemm(ctx, a, b, **options):
    (m, k), n = a.shape, b.shape[1]
    operands, dtype = (upload(ctx, a), upload(ctx, b)), np.int8 if "scale" in options else np.int32
    return through_buffer(ctx, (m, n), dtype, lambda c: ctx.gemm(*operands, c, m=m, n=n, k=k, **options))


def convolve(x, filters, stride=(1, 1), dilation=(1, 1), padding=(0, 0, 0, 0)):
    x = np.pad(x.astype(float if x.dtype.kind == "f" else int), (padding[0::2], padding[1::2], (0, 0)))
    rows, columns = ((filters.shape[axis] - 1) * dilation[axis] + 1 for axis in (0, 1))
    return np.array(
        [
            [
                np.tensordot(x[i : i + rows : dilation[0], j : j + columns : dilation[1]], filters, 3)
                for j in range(0, x.shape[1] - columns + 1, stride[1])
            ]
            for i in range(0, x.shape[0] - rows + 1, stride[0])
        ]
    )


def assert_rounds(actual, real):
    """Two roundings put an int8 result within 3/4 of a step; these scales are small, so nearer 1/2."""
    assert actual.dtype == np.int8 and len(np.unique(actual)) > 20
    np.testing.assert_allclose(actual, np.clip(real, -128, 127), rtol=0, atol=0.51)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (17, 33, 65), (1, 700, 90), (300, 5, 3), (3, 5, 1100)])
def test_matmul(ctx, m, k, n):
    a, b, used = int8(m, k), int8(n, k).T, ctx.used_bytes
    np.testing.assert_array_equal(ctx.matmul(a, b), a.astype(np.int32) @ b, strict=True)
    assert ctx.used_bytes == used


@pytest.mark.parametrize(("m", "k", "n"), [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
def test_matmul_of_empty_matrices(model, m, k, n):
    np.testing.assert_array_equal(
        model.matmul(int8(m, k), int8(k, n)), np.zeros((m, n), np.int32), strict=True
    )


def test_sums_never_wrap(model):
    def extreme(k):
        return np.full((1, k), -128, np.int8), np.full((k, 1), -128, np.int8)

    assert model.matmul(*extreme(131_071)) == 2**31 - 16384
    assert gemm(model, *extreme(131_071), bias=16383) == 2**31 - 1
    with pytest.raises(InvalidError, match="2,147,483,648 in magnitude"):
        model.matmul(*extreme(131_072))
    with pytest.raises(InvalidError, match="2,147,483,648 in magnitude"):
        gemm(model, *extreme(131_072))
    with pytest.raises(InvalidError, match="2,147,483,648 in magnitude"):
        gemm(model, *extreme(131_071), bias=16384)
    with pytest.raises(InvalidError, match="could overflow"):
        model.conv(int8(1, 1, 70_000), int8(1, 1, 70_000, 1), input_zero_point=127)
    a, b = int8(2, 140_000), int8(140_000, 3)
    np.testing.assert_array_equal(model.matmul(a, b), a.astype(np.int32) @ b, strict=True)


def test_gemm_to_int32(ctx):
    a, b, bias = int8(9, 21), int8(21, 13), np.arange(-6, 7, dtype=np.int32) * 5000
    sums = a.astype(np.int32) @ b + bias
    np.testing.assert_array_equal(gemm(ctx, a, b, bias=bias), sums)
    np.testing.assert_array_equal(gemm(ctx, a, b, bias=upload(ctx, bias), activation="relu"), sums.clip(0))


@pytest.mark.parametrize(
    ("options", "slope"),
    [
        ({}, 1),
        ({"activation": "relu"}, 0),
        ({"activation": "leaky_relu", "slope": 0.1}, 0.1),
        ({"activation": "leaky_relu", "slope": np.linspace(-1, 2, 13)}, np.linspace(-1, 2, 13)),
    ],
)
def test_gemm_to_int8(ctx, options, slope):
    a, b, bias, scale = int8(30, 21), int8(21, 13), list(range(0, 13_000, 1000)), np.linspace(1e-3, 4e-3, 13)
    sums = a.astype(np.int32) @ b + bias
    actual = gemm(ctx, a, b, bias=bias, scale=scale, zero_point=-7, **options)
    assert_rounds(actual, np.where(sums < 0, sums * slope, sums) * scale - 7)


@pytest.mark.parametrize(
    ("options", "meaning"),
    [
        ({}, {}),
        ({"stride": 2, "padding": 1}, {"stride": (2, 2), "padding": (1, 1, 1, 1)}),
        ({"dilation": (2, 3), "padding": (2, 0)}, {"dilation": (2, 3), "padding": (2, 0, 2, 0)}),
        ({"stride": (1, 3), "padding": (0, 1, 2, 3)}, {"stride": (1, 3), "padding": (0, 1, 2, 3)}),
    ],
)
def test_conv_windows(ctx, options, meaning):
    x, filters = int8(9, 11, 5), int8(3, 2, 5, 7)
    expected = convolve(x.astype(int) - 3, filters, **meaning)
    np.testing.assert_array_equal(ctx.conv(x, filters, input_zero_point=3, **options), expected)


def test_conv_of_a_batch_in_buffers(ctx):
    x, filters = int8(3, 5, 7, 3), int8(3, 3, 3, 5)
    expected = np.array([convolve(frame, filters) for frame in x]) + 99
    operands = upload(ctx, x), upload(ctx, filters)
    options = {
        "shape": x.shape,
        "filter_shape": filters.shape,
        "bias": 99,
        "scale": 0.002,
        "activation": "relu",
    }
    actual = through_buffer(ctx, expected.shape, np.int8, lambda out: ctx.conv(*operands, out, **options))
    assert_rounds(actual, expected.clip(0) * 0.002)


def test_depthwise_conv_sees_filters_change(ctx):
    x = int8(6, 7, 10)
    for filters in (int8(3, 3, 1, 10), ~int8(3, 3, 1, 10)):
        expected = convolve(x, filters * np.eye(10, dtype=int))
        np.testing.assert_array_equal(ctx.conv(x, filters, groups=10), expected)
        actual = ctx.conv(x, upload(ctx, filters), filter_shape=filters.shape, groups=10)
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("mode", ["max", "average"])
@pytest.mark.parametrize(
    ("options", "kernel", "stride", "padding"),
    [
        ({"kernel": 2}, (2, 2), (2, 2), 0),
        ({"kernel": (3, 4), "stride": (2, 1), "padding": 1}, (3, 4), (2, 1), 1),
        ({"kernel": "global"}, (11, 13), (1, 1), 0),
    ],
)
def test_pool(ctx, mode, options, kernel, stride, padding):
    x = int8(11, 13, 6)
    tops, lefts = (range(-padding, x.shape[n] + padding - kernel[n] + 1, stride[n]) for n in (0, 1))
    cells = [
        x[max(i, 0) : i + kernel[0], max(j, 0) : j + kernel[1]] for i, j in itertools.product(tops, lefts)
    ]
    real = np.array([cell.max((0, 1)) if mode == "max" else cell.mean((0, 1)) for cell in cells], float)
    expected = np.trunc(real + np.copysign(0.5, real)).astype(np.int8).reshape(len(tops), len(lefts), 6)
    np.testing.assert_array_equal(ctx.pool(x, mode=mode, **options), expected, strict=True)
    source = upload(ctx, x)
    actual = through_buffer(
        ctx, expected.shape, np.int8, lambda out: ctx.pool(source, out, shape=x.shape, mode=mode, **options)
    )
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("dtype", ["int16", "float16", "float32"])
@pytest.mark.parametrize("groups", [1, 5])
def test_conv_of_wider_types(model, monkeypatch, dtype, groups):
    monkeypatch.setattr(wide_windows, "BAND", 1500)
    x, filters, bias = sample(dtype, 2, 9, 11, 5), sample(dtype, 3, 2, 5 // groups, 5), sample(dtype, 5)
    window = {"stride": (2, 1), "dilation": (1, 3), "padding": (0, 1, 2, 3)}
    dense = filters * np.eye(5, dtype=dtype) if groups > 1 else filters
    expected = (np.array([convolve(frame, dense, **window) for frame in x]) + bias).clip(0)
    options = {"groups": groups, "bias": bias, "activation": "relu", **window}
    actual = model.conv(x, filters, **options)
    assert actual.dtype == (np.int64 if dtype == "int16" else dtype) and bool(model.last_call.jobs) == (
        groups == 1
    )
    np.testing.assert_allclose(
        actual, expected, rtol=0 if dtype == "int16" else np.finfo(dtype).eps, atol=1e-5
    )

    operands = upload(model, x[0]), upload(model, filters)
    options |= {"shape": x.shape[1:], "filter_shape": filters.shape, "dtype": dtype}
    alone = through_buffer(
        model, actual.shape[1:], actual.dtype, lambda out: model.conv(*operands, out, **options)
    )
    np.testing.assert_allclose(alone, actual[0], rtol=1e-3, atol=1e-5)


def test_conv_of_bytes_with_a_smooth_activation(ctx):
    x, filters = int8(6, 7, 3) >> 6, int8(3, 3, 3, 4) >> 6
    actual = ctx.conv(x, filters, activation="tanh", scale=100, bias=-6.5)
    np.testing.assert_array_equal(
        actual, nearest(100 * np.tanh(convolve(x, filters) - 6.5), "i1"), strict=True
    )


@pytest.mark.parametrize("dtype", ["int16", "float16", "float32"])
@pytest.mark.parametrize("mode", ["max", "average"])
def test_pool_of_wider_types(model, dtype, mode):
    x = sample(dtype, 2, 11, 13, 3)
    reduce = np.max if mode == "max" else np.mean
    cells = [[x[:, max(i, 0) : i + 3, max(j, 0) : j + 4] for j in range(-2, 11, 3)] for i in range(-1, 9, 2)]
    real = np.moveaxis([[reduce(cell.astype(float), (1, 2)) for cell in row] for row in cells], 2, 0)
    actual = model.pool(x, mode=mode, kernel=(3, 4), stride=(2, 3), padding=(1, 2, 0, 1))
    np.testing.assert_array_equal(
        actual, nearest(real, dtype) if dtype == "int16" else real.astype(dtype), strict=True
    )
    whole = model.pool(upload(model, x), shape=x.shape[1:], dtype=dtype, mode=mode, kernel="global")
    np.testing.assert_allclose(
        whole[0, 0], reduce(x[0].astype(float), (0, 1)), atol=0.5 if dtype == "int16" else 1e-3
    )


def test_a_repeated_call_is_not_scheduled_again(model, monkeypatch):
    calls, real = [], opendpu.schedule.schedule_with_places
    monkeypatch.setattr(opendpu.schedule, real.__name__, lambda *args: calls.append(args) or real(*args))
    a, b = int8(7, 19), int8(19, 23)
    for x, bias in ((a, 1), (~a, 1), (a, 2), (~a, 1)):
        np.testing.assert_array_equal(gemm(model, x, b, bias=bias), x.astype(np.int32) @ b + bias)
    assert len(calls) == 1


def test_a_call_that_runs_out_of_memory_keeps_none():
    with Context("model", memory_bytes=3 * 4096) as ctx:
        with pytest.raises(DeviceError, match="out of device memory"):
            ctx.matmul(int8(32, 128), int8(128, 32))
        assert ctx.used_bytes == 0


def test_a_want_of_host_memory_has_a_status(model):
    with pytest.raises(DeviceError, match="out of host memory"):
        model.conv(sample("f4", 2, 2, 1), sample("f4", 1, 1, 1, 1), padding=10**8)


def test_a_mask_on_an_array_is_ignored(model):
    masked = np.ma.array([1, -2], "f4", mask=[False, True])
    assert model.activation("relu", masked).tolist() == [1, 0]


X, FILTERS, SQUARE = int8(4, 4, 2), int8(3, 3, 2, 4), int8(4, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ctx: ctx.matmul(SQUARE.astype(np.uint8), SQUARE), "a is an array of uint8"),
        (lambda ctx: ctx.matmul(SQUARE, [[1]]), "b is a list"),
        (lambda ctx: ctx.matmul(SQUARE, SQUARE[:3]), r"\(4, 4\) and \(3, 4\)"),
        (lambda ctx: ctx.gemm(SQUARE, SQUARE, SQUARE, m=4, n=4, k=4), "a is a ndarray"),
        (lambda ctx: ctx.gemm(*map(ctx.malloc, (16, 16, 63)), m=4, n=4, k=4), "c has 63 bytes, but 64"),
        (lambda ctx: ctx.gemm(*map(ctx.malloc, (16, 15, 64)), m=4, n=4, k=4), "b has 15 bytes"),
        (lambda ctx: ctx.gemm(*map(ctx.malloc, (16, 16, 64)), m=4, n=0, k=4), "n is 0"),
        (lambda ctx: gemm(ctx, SQUARE, SQUARE, bias=[1, 2]), "one number or 4"),
        (lambda ctx: gemm(ctx, SQUARE, SQUARE, bias=0.5), "integers"),
        (lambda ctx: gemm(ctx, SQUARE, SQUARE, bias=2**32), "overflow"),
        (lambda ctx: gemm(ctx, SQUARE, SQUARE, activation="gelu"), "'gelu'"),
        (lambda ctx: gemm(ctx, SQUARE, SQUARE, scale=1, slope=0.1), "go together"),
        (lambda ctx: gemm(ctx, SQUARE, SQUARE, zero_point=1), "give a scale"),
        (lambda ctx: gemm(ctx, SQUARE, SQUARE, scale=1, zero_point=128), "from -128 to 127"),
        (lambda ctx: gemm(ctx, SQUARE, SQUARE, scale=float("nan")), "above zero"),
        (lambda ctx: ctx.conv(SQUARE, FILTERS), "3 or 4 entries"),
        (lambda ctx: ctx.conv(X[..., :1], FILTERS), "x has 1 channels, but the filters take 2"),
        (lambda ctx: ctx.conv(X, FILTERS, dilation=2), "spans 5x5"),
        (lambda ctx: ctx.conv(X, FILTERS, stride=0), "stride is 0"),
        (lambda ctx: ctx.conv(X, FILTERS, padding="same"), "padding is 'same'"),
        (lambda ctx: ctx.conv(X, FILTERS, shape=(2, 8, 2)), r"x has shape \(4, 4, 2\)"),
        (lambda ctx: ctx.conv(X, FILTERS, ctx.malloc(63)), "out has 63 bytes"),
        (lambda ctx: ctx.conv(upload(ctx, X), FILTERS), "give shape"),
        (lambda ctx: ctx.conv(upload(ctx, X), FILTERS, shape=(5, 4, 2)), "x has 32 bytes"),
        (lambda ctx: ctx.pool(X, mode="min", kernel=2), "'min'"),
        (lambda ctx: ctx.pool(X, mode="average", kernel=2, padding=2), "smaller than the kernel"),
    ],
)
def test_bad_arguments_are_named(model, call, message):
    with pytest.raises(InvalidError, match=message):
        call(model)


def test_groups_between_one_and_depthwise_are_not_supported(model):
    with pytest.raises(NotSupportedError, match="groups is 2"):
        model.conv(int8(4, 4, 4), FILTERS, groups=2)
