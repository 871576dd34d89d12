"""The whole of gemm: layouts, factors, activations and types."""

import itertools
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opendpu.schedule
from opendpu import Context, ErrorStatus, InvalidError, NotSupportedError, board_fit, schedule_cache
from opendpu.memory_timing import memory_of
from opendpu_boards import board
from tb.api import download, nearest, open_context, sample, upload

RESULTS = {"int8": "int32", "int16": "int64", "float16": "float16", "float32": "float32"}
FUNCTIONS = {
    None: lambda x: x,
    "relu": lambda x: x.clip(0),
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "tanh": np.tanh,
}


@pytest.fixture
def model():
    with Context("model") as context:
        yield context


@pytest.fixture
def scheduled(monkeypatch):
    schedule_cache._schedule.cache_clear()
    calls, real = [], opendpu.schedule.schedule_with_places
    monkeypatch.setattr(opendpu.schedule, real.__name__, lambda *args: calls.append(args) or real(*args))
    return calls


def laid_out(matrix, by_columns, spare):
    """The matrix as BLAS stores it, ending with its last element, and its leading dimension."""
    lines = matrix.T if by_columns else matrix
    padded = np.pad(lines, ((0, 0), (0, spare)), constant_values=77)
    return padded.ravel()[: padded.size - spare], padded.shape[1]


def gemm(ctx, a, b, c, order="C", trans_a=False, trans_b=False, spare=(0, 0, 0), **options):
    """The new C, having checked that the gaps of the old are as they were."""
    (m, k), n, by_columns = a.shape, b.shape[1], order == "F"
    stored = [
        laid_out(*each)
        for each in zip(
            (a, b, c), (by_columns != trans_a, by_columns != trans_b, by_columns), spare, strict=True
        )
    ]
    used, buffers = ctx.used_bytes, [upload(ctx, flat) for flat, _ in stored]
    options |= {f"ld{name}": ld for name, (_, ld), extra in zip("abc", stored, spare, strict=True) if extra}
    ctx.gemm(*buffers, m=m, n=n, k=k, dtype=a.dtype, order=order, trans_a=trans_a, trans_b=trans_b, **options)
    lines = np.append(download(ctx, buffers[2], c.dtype), np.full(spare[2], 77, c.dtype)).reshape(
        -1, stored[2][1]
    )
    lines, gaps = np.split(lines, [lines.shape[1] - spare[2]], 1)
    assert np.all(gaps == 77)
    for buffer in buffers:
        ctx.free(buffer)
    assert ctx.used_bytes == used
    return lines.T if by_columns else lines


@pytest.mark.parametrize("device", ["model:tiny", "linked model:tiny"])
@pytest.mark.parametrize("dtype", RESULTS)
@settings(max_examples=25)
@given(
    shape=st.sampled_from([(1, 1, 1), (1, 9, 5), (6, 1, 1), (29, 41, 23)]),
    order=st.sampled_from("CF"),
    trans=st.tuples(st.booleans(), st.booleans()),
    spare=st.tuples(*[st.sampled_from([0, 3, 70])] * 3),
    factors=st.sampled_from([(1, 0), (1, 0), (-3, 0), (2, 1), (0, -2)]),
    biased=st.booleans(),
    activation=st.sampled_from([None, None, "relu"]),
)
def test_every_layout(device, dtype, shape, order, trans, spare, factors, biased, activation):
    (m, k, n), (alpha, beta), result = shape, factors, RESULTS[dtype]
    a, b, small = sample(dtype, m, k), sample(dtype, k, n, seed=1), "int16" if "int" in dtype else dtype
    c, bias = sample(small, m, n).astype(result), sample(small, n) * biased
    wide = float if "float" in dtype else int
    exact = alpha * (a.astype(wide) @ b) + beta * c.astype(wide) + bias
    with open_context(device) as ctx:
        actual = gemm(
            ctx, a, b, c, order, *trans, spare, alpha=alpha, beta=beta, bias=bias, activation=activation
        )
    limits = {"rtol": np.finfo(dtype).eps, "atol": 1e-4} if "float" in dtype else {"rtol": 0}
    np.testing.assert_allclose(actual, FUNCTIONS[activation](exact), **limits)


@pytest.mark.parametrize("device", ["sim:tiny", "linked sim:tiny"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_layouts_on_the_rtl(device, dtype):
    a, b, bias = sample(dtype, 29, 41), sample(dtype, 41, 23), np.arange(23) * 999
    with open_context(device) as ctx:
        for order, trans_a in (("F", False), ("C", True)):
            c = np.zeros((29, 23), RESULTS[dtype])
            actual = gemm(ctx, a, b, c, order, trans_a, not trans_a, (3, 70, 5), bias=bias)
            np.testing.assert_array_equal(actual, a.astype(int) @ b + bias)


def test_with_beta_zero_c_is_never_read(model, monkeypatch):
    a, b = sample("f4", 5, 6), sample("f4", 6, 7)
    x, w, c = upload(model, a), upload(model, b), upload(model, np.full((5, 7), np.nan, "f4"))
    read, starts = model.device.read_memory, []
    monkeypatch.setattr(model.device, "read_memory", lambda at, size: starts.append(at) or read(at, size))
    model.gemm(x, w, c, m=5, n=7, k=6, dtype="float32")
    assert x.address in starts and c.address not in starts
    np.testing.assert_allclose(download(model, c, "f4", (5, 7)), a @ b, atol=1e-5)
    actual = gemm(model, a, b, np.full((5, 7), np.nan, "f4"), "F", spare=(0, 0, 2))
    np.testing.assert_allclose(actual, a @ b, atol=1e-5)


@pytest.mark.parametrize("activation", FUNCTIONS)
def test_activations(model, activation):
    a, b, c, bias = sample("f4", 9, 8), sample("f4", 8, 7), sample("f4", 9, 7), sample("f4", 7)
    a[0] *= 1000
    actual = gemm(model, a, b, c, alpha=0.3, beta=-0.5, bias=upload(model, bias), activation=activation)
    expected = FUNCTIONS[activation](0.3 * a.astype(float) @ b - 0.5 * c + bias)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("activation", FUNCTIONS)
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_scaled_integer_results(model, dtype, activation):
    a, b, c, most = sample(dtype, 9, 8), sample(dtype, 8, 7), sample(dtype, 9, 7), np.iinfo(dtype).max
    alpha, scale, bias = 1.1 / most**2, np.linspace(0.3, 0.9, 7) * most, np.linspace(-1, 1, 7)
    real = FUNCTIONS[activation](alpha * (a.astype(int) @ b) + 0.25 * (c + 5.0) / scale + bias)
    options = {"alpha": alpha, "beta": 0.25, "bias": bias, "activation": activation}
    actual = gemm(model, a, b, c, scale=scale, zero_point=-5, **options)
    np.testing.assert_array_equal(actual, nearest(real * scale - 5, dtype))


def test_integers_to_floats_and_fractions_of_integers(model):
    a, b = sample("i1", 9, 8), sample("i1", 8, 7)
    sums = a.astype(int) @ b
    actual = gemm(model, a, b, np.zeros((9, 7), "f4"), out_dtype="float32", alpha=1e-4, activation="tanh")
    np.testing.assert_array_equal(actual, np.tanh(sums * 1e-4).astype("f4"))
    np.testing.assert_array_equal(
        gemm(model, a, b, np.zeros((9, 7), "i4"), alpha=0.5), nearest(sums / 2, "i4")
    )


@pytest.mark.parametrize(
    ("low", "high"), [(-32768, 32767), (-32768, 32639), (32640, 32767), (-128, 127), (0, 0)]
)
def test_int16_is_exact_up_to_its_limits(model, low, high):
    rng = np.random.default_rng(0)
    a = rng.choice([low, high, (low + high) // 2, low + (high - low) // 3], (9, 40)).astype("i2")
    for b in (a.T, sample("i2", 40, 9) >> 1):
        np.testing.assert_array_equal(model.matmul(a, b), a.astype(int) @ b, strict=True)
        np.testing.assert_array_equal(model.matmul(b.T, a.T), b.T.astype(int) @ a.T, strict=True)


def test_int16_that_fits_a_byte_takes_one_pass(model):
    a = sample("i1", 9, 40).astype("i2")
    model.matmul(a, a.T)
    assert model.last_call.macs == 9 * 40 * 9


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_long_sums_are_exact_or_refused(model, dtype):
    lowest, k = int(np.iinfo(dtype).min), 140_000
    a, b = np.full((2, k), lowest, dtype), np.full((k, 1), lowest, dtype)
    assert np.all(
        gemm(model, a, b, np.zeros((2, 1), "i8"), out_dtype="int64", spare=(1, 0, 0)) == k * lowest**2
    )
    assert np.all(gemm(model, a, b, np.zeros((2, 1), dtype), scale=1) == -lowest - 1)
    c = upload(model, np.array([5, 6], "i4"))
    with pytest.raises(InvalidError, match=f"{k * lowest**2:,} in magnitude, which overflows int32"):
        model.gemm(upload(model, a), upload(model, b), c, m=2, n=1, k=k, dtype=dtype, out_dtype="int32")
    assert download(model, c, "i4").tolist() == [5, 6]


def test_factors_never_wrap(model):
    one, edge = np.ones((1, 1), "i2"), np.array([[2**63 - 2]])
    assert gemm(model, one, one, edge, beta=1) == 2**63 - 1
    assert gemm(model, one, one, edge, beta=2, alpha=-(2.0**63)) == 2**63 - 4
    assert gemm(model, one, one, edge, alpha=2**53 + 1) == 2**53 + 1
    for options in ({"alpha": 2, "beta": 1}, {"beta": 4}, {"alpha": 1e30}, {"alpha": 0.5, "beta": 1.5}):
        with pytest.raises(InvalidError, match="overflows int64"):
            gemm(model, one, one, edge, **options)


@pytest.mark.parametrize("options", [{"alpha": 1e12}, {"activation": "leaky_relu", "slope": 1e12}])
def test_factors_beyond_the_output_stage_saturate(model, options):
    a = np.array([[-1], [0]], "i1")
    assert gemm(model, a, np.ones((1, 1), "i1"), a, scale=1, **options).tolist() == [[-128], [0]]


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_blocks_of_one_matrix(model, dtype):
    """The result lies between the rows of an operand."""
    whole, item = sample(dtype, 40, 40), np.dtype(dtype).itemsize
    buffer = upload(model, whole)
    a, b, c = buffer.view(20 * 40 * item), buffer.view(20 * item), buffer.view((20 * 40 + 20) * item)
    options = {"scale": 2.0**-9} if dtype == "int8" else {}
    model.gemm(a, b, c, m=20, n=20, k=20, lda=40, ldb=40, ldc=40, dtype=dtype, **options)
    expected = whole.astype(float)
    expected[20:, 20:] = expected[20:, :20] @ expected[:20, 20:] * options.get("scale", 1)
    limits = (-128, 127) if options else (None, None)
    np.testing.assert_allclose(
        download(model, buffer, dtype, (40, 40)), expected.clip(*limits), atol=0.51 if options else 1e-5
    )


@pytest.mark.parametrize("device", ["model:tiny", "model:m256", "model:m2048"])
@pytest.mark.parametrize(("m", "k", "n"), [(3, 11, 1), (70, 13, 67), (2, 3001, 131)])
def test_other_biases_and_scales_are_not_scheduled_again(scheduled, device, m, k, n):
    with Context(device) as ctx:
        for seed in range(3):
            a, b, bias = (
                sample("i1", m, k, seed=seed),
                sample("i1", k, n, seed=seed),
                sample("i2", n, seed=seed),
            )
            sums, scale = a.astype(int) @ b, np.linspace(1, 2, n) * 0.004 / (seed + 1) / k**0.5
            np.testing.assert_array_equal(gemm(ctx, a, b, np.zeros((m, n), "i4"), bias=bias), sums + bias)
            options = {"scale": scale, "activation": "leaky_relu", "slope": -0.3 * seed}
            for terms, real in (({"bias": bias}, sums + bias), ({"alpha": 0.5 + seed}, sums * (0.5 + seed))):
                actual = gemm(ctx, a, b, np.zeros((m, n), "i1"), **options, **terms)
                expected = np.where(real < 0, real * -0.3 * seed, real) * scale
                np.testing.assert_allclose(actual, expected.clip(-128, 127), rtol=0, atol=0.51)
            if seed:
                assert not scheduled
            scheduled.clear()


@pytest.mark.parametrize("dtype", RESULTS)
def test_other_data_and_factors_are_not_scheduled_again(model, scheduled, dtype):
    c = np.ones((11, 13), RESULTS[dtype])
    gemm(model, np.ones((11, 37), dtype), np.ones((37, 13), dtype), c)
    assert scheduled
    scheduled.clear()
    for seed, (alpha, beta) in enumerate(itertools.product((1, -2), (0, 3))):
        a, b = sample(dtype, 11, 37, seed=seed), sample(dtype, 37, 13, seed=seed)
        if dtype == "float32":
            a *= 2.0 ** (sample("i1", 11, 37) // 4 * (seed % 2))
        gemm(model, a, b, c, alpha=alpha, beta=beta, bias=seed)
    assert not scheduled


def test_a_board_is_scheduled_for_its_own_memory(scheduled):
    target = board.find("ulx3s-85f")
    for name in ("model:m256", "linked model:m256"):
        open_context(name).matmul(sample("i1", 3, 43), sample("i1", 43, 5))
    simulated, real = (config for _, config in scheduled)
    assert real == board_fit.scheduling_config(target) and memory_of(real) != memory_of(simulated)


def test_few_bytes_cross_a_link():
    with open_context("linked model") as ctx:
        size = 128 * 128
        a, b, c = upload(ctx, sample("i1", size)), upload(ctx, sample("i1", size)), ctx.malloc(4 * size)
        ctx.device.moved = 0
        ctx.gemm(a, b, c, m=128, n=128, k=128, trans_b=True, bias=np.arange(128))
        assert ctx.device.moved < size

        x, w = upload(ctx, sample("f4", 8, 2048)), upload(ctx, sample("f4", 2048, 8))
        ctx.device.moved = 0
        ctx.gemm(x, w, c, m=8, n=8, k=2048, dtype="float32")
        # Three slices and the magnitudes go out, and the operands do not come back.
        assert ctx.device.moved < 1.1 * 4 * 2 * size


def test_many_threads(model):
    def work(seed):
        a, b = sample("i2", 5, 9, seed=seed), sample("i2", 9, 7, seed=seed)
        np.testing.assert_array_equal(model.matmul(a, b), a.astype(int) @ b)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(60)))
    assert model.used_bytes == 0


def test_the_column_major_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["sgemm.py", "model"])
    runpy.run_path(Path(__file__).parents[2] / "examples/sgemm.py", run_name="__main__")
    assert "7 passes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lda": 3}, "lda is 3, but 4 elements"),
        ({"lda": 1, "trans_a": True}, "lda is 1, but 2 elements"),
        ({"lda": 1, "order": "F"}, "lda is 1, but 2 elements"),
        ({"ldb": 2}, "ldb is 2, but 3 elements"),
        ({"ldb": 3, "order": "F"}, "ldb is 3, but 4 elements"),
        ({"ldb": 2, "order": "F", "trans_b": True}, "ldb is 2, but 3 elements"),
        ({"ldc": 2}, "ldc is 2, but 3 elements"),
        ({"ldc": 14}, "c has 64 bytes, but 68"),
        ({"order": "R"}, "order is 'R'"),
        ({"trans_a": "N"}, "trans_a is 'N'"),
        ({"dtype": "single precision"}, "a type of number"),
        ({"alpha": float("nan")}, "alpha is nan"),
        ({"beta": "1"}, "beta is '1'"),
        ({"activation": "tanh"}, "give a scale, or out_dtype"),
        ({"dtype": "float32", "scale": 2}, "scale applies to"),
        ({"dtype": "float32", "slices": 0}, "slices is 0"),
        ({"slices": 2}, "applies to floats"),
        ({"scale": 1, "bias": float("nan")}, "bias is not finite"),
    ],
)
def test_bad_arguments_are_named(model, options, message):
    with pytest.raises(InvalidError, match=message) as caught:
        model.gemm(*map(model.malloc, (64, 64, 64)), m=2, n=3, k=4, **options)
    assert caught.value.status is ErrorStatus.INVALID


@pytest.mark.parametrize(
    "options", [{"dtype": "float64"}, {"dtype": "uint8"}, {"dtype": "f4", "out_dtype": "i4"}]
)
def test_other_types_are_not_supported(model, options):
    with pytest.raises(NotSupportedError) as caught:
        model.gemm(*map(model.malloc, (64, 64, 64)), m=1, n=1, k=1, **options)
    assert caught.value.status is ErrorStatus.NOT_SUPPORTED


def test_floats_are_not_taken_for_bytes_by_default(model):
    a, c = upload(model, sample("f4", 4, 4)), model.malloc(64)
    with pytest.raises(InvalidError, match="a was filled with float32"):
        model.gemm(a, a, c, m=4, n=4, k=4)
    ones = upload(model, np.ones((4, 4), "i1"))
    model.gemm(ones, ones, a, m=4, n=4, k=4, scale=1)
    model.gemm(a, a, c, m=4, n=4, k=4)
    assert np.all(download(model, c, "i4") == 64)


@pytest.mark.parametrize("device", ["model", "linked model"])
def test_other_wide_elements_are_not_misread(device):
    with open_context(device) as ctx:
        small, floats = upload(ctx, np.ones(1024, "i1")), upload(ctx, sample("f4", 1024))
        sums, turned, c = ctx.malloc(4096), ctx.malloc(4096), ctx.malloc(4096)
        ctx.gemm(small, small, sums, m=4, n=4, k=4)
        ctx.transpose(turned, floats, m=32, n=32, dtype="float32")
        for wide in (floats.view(64), turned, sums, upload(ctx, np.arange(16))):
            with pytest.raises(InvalidError, match=r"b was filled with .* read as int8; give dtype"):
                ctx.gemm(small, wide, c, m=4, n=4, k=4)
        with pytest.raises(InvalidError, match="b was filled with float32, but would be read as float16"):
            ctx.elementwise("add", sample("f2", 4), floats)
        with pytest.raises(InvalidError, match="bias was filled with int64, but would be read as int32"):
            ctx.gemm(small, small, c, m=4, n=4, k=4, bias=upload(ctx, np.arange(4)))
        ctx.memcpy(floats, small, 16, dst_offset=64)
        ctx.gemm(small, floats.view(64), c, m=4, n=4, k=4, bias=sums)
        assert np.all(download(ctx, c, "i4")[:16] == 8)


def test_a_ragged_bias(model):
    a, c = model.malloc(4), model.malloc(16)
    with pytest.raises(InvalidError, match="bias is ragged"):
        model.gemm(a, a, c, m=2, n=2, k=2, bias=[1, [2, 3]])
