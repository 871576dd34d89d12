"""The accuracy of float products, and the passes that it takes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opendpu import Context
from tb.api import download, sample, upload

U = 2.0**-24
SMALLEST = 2.0**-149


@pytest.fixture(scope="module")
def model():
    with Context("model") as context:
        yield context


def spread(rng, bits, *shape):
    return 2.0 ** rng.integers(-bits, bits + 1, shape)


KINDS = {
    "normal": lambda rng, a, b: (a, b),
    "positive": lambda rng, a, b: (abs(a), abs(b)),
    # Every error has the same sign, so none cancel.
    "constant": lambda rng, a, b: (a * 0 + a[0, 0], b * 0 + b[0, 0]),
    "constant beside a peak": lambda rng, a, b: (
        np.where(np.arange(len(b)) == 0, spread(rng, 12, len(a), 1), a[:, :1]),
        np.where(np.arange(len(b))[:, None] == len(b) - 1, spread(rng, 12, 1, b.shape[1]), b[:1]),
    ),
    "rows and columns": lambda rng, a, b: (a * spread(rng, 55, len(a), 1), b * spread(rng, 55, b.shape[1])),
    "large meets small": lambda rng, a, b: (a * (d := spread(rng, 100, len(b))), b / d[:, None]),
    "wide": lambda rng, a, b: (a * spread(rng, 20, *a.shape), b * spread(rng, 20, *b.shape)),
    "very wide": lambda rng, a, b: (a * spread(rng, 58, *a.shape), b * spread(rng, 58, *b.shape)),
    "sparse and wide": lambda rng, a, b: (
        a * (rng.random(a.shape) < 0.2) * spread(rng, 30, *a.shape),
        b * (rng.random(b.shape) < 0.2) * spread(rng, 30, *b.shape),
    ),
    "triangular": lambda rng, a, b: (np.triu(a), np.triu(b)),
    "subnormal": lambda rng, a, b: (a * 2.0**-140, b * 2.0**120),
    "whole range": lambda rng, a, b: (a * spread(rng, 135, *a.shape) * 2.0**-15, b * 2.0**-8),
    "cancelling": lambda rng, a, b: (np.hstack([a, a]), np.vstack([b, -b * (1 + 2.0**-20)])),
    "nearly powers of two": lambda rng, a, b: (np.sign(a) * (1 - abs(a) / 128), np.sign(b) * (1 - U)),
    "zero": lambda rng, a, b: (a * 0, b),
}


def operands(kind, m, k, n, seed=0):
    rng = np.random.default_rng(seed)
    a, b = KINDS[kind](rng, rng.standard_normal((m, k)), rng.standard_normal((k, n)))
    return a.astype(np.float32), b.astype(np.float32)


def passes(ctx, a, b):
    return ctx.last_call.macs / (a.size * b.shape[1])


def check_bound(ctx, a, b, alpha=1.0, beta=0.0, biased=False):
    (m, k), n = a.shape, b.shape[1]
    x, w = a.astype(float), b.astype(float)
    size = np.abs(x) @ np.abs(w)
    # Of the product's own magnitude, or they would hide its error.
    c, bias = (size * sample("f4", m, n)).astype("f4"), (size.min(0) * biased).astype("f4")
    buffers = [upload(ctx, each) for each in (a, b, c)]
    ctx.gemm(*buffers, m=m, n=n, k=k, dtype="float32", alpha=alpha, beta=beta, bias=bias)
    exact = alpha * (x @ w) + beta * c.astype(float) + bias
    bound = (k + 3) * U * (abs(alpha) * size + np.abs(beta * c.astype(float)) + np.abs(bias))
    assert np.all(np.abs(download(ctx, buffers[2], "f4", (m, n)) - exact) <= bound + SMALLEST / 2)
    for buffer in buffers:
        ctx.free(buffer)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=12)
@given(
    shape=st.sampled_from(
        [(1, 1, 1), (5, 2, 3), (1, 40, 9), (9, 7, 1), (24, 3, 24), (20, 33, 30), (6, 600, 12)]
    ),
    seed=st.integers(0, 2**32),
    alpha=st.sampled_from([1.0, -0.1, 3e-5]),
    beta=st.sampled_from([0.0, 0.7]),
    biased=st.booleans(),
)
def test_the_error_is_within_that_of_float32(model, kind, shape, seed, alpha, beta, biased):
    check_bound(model, *operands(kind, *shape, seed), alpha, beta, biased)
    assert model.used_bytes == 0


@pytest.mark.parametrize("kind", ["normal", "rows and columns", "wide", "triangular"])
def test_the_rtl_gives_the_models_bytes(kind):
    a, b = operands(kind, 9, 21, 13)
    with Context("sim:tiny") as sim, Context("model:tiny") as model:
        check_bound(sim, a, b)
        assert sim.matmul(a, b).tobytes() == model.matmul(a, b).tobytes()
        assert sim.last_call.cycles >= sim.last_call.macs / sim.config.macs


@pytest.mark.parametrize("kind", ["wide", "constant beside a peak", "large meets small"])
def test_what_is_left_out_is_within_the_tighter_tolerance(model, kind):
    for seed, k in enumerate([2, 5, 17, 100] * 10):
        a, b = (each.astype(float) for each in operands(kind, 7, k, 8, seed))
        error = np.abs(model.matmul(a.astype("f4"), b.astype("f4")) - a @ b)
        assert np.all(error <= (min(0.49 * k, 4 * k**0.5) + 1.001) * U * (np.abs(a) @ np.abs(b)))


def test_a_sum_too_long_for_int32(model):
    a = np.full((2, 140_000), 127 + 127 / 256, np.float32)
    check_bound(model, a, -a.T)


def test_typical_errors_are_near_those_of_numpy(model):
    a, b = operands("normal", 48, 1024, 48)
    exact = a.astype(float) @ b
    assert np.std(model.matmul(a, b) - exact) < 4 * np.std(a @ b - exact)


@pytest.mark.parametrize("kind", ["normal", "very wide"])
def test_a_permutation_changes_no_bit(model, kind):
    b, order = operands(kind, 1, 48, 48)[1], np.random.default_rng(0).permutation(48)
    np.testing.assert_array_equal(model.matmul(np.eye(48, dtype="f4")[order], b), b[order])
    np.testing.assert_array_equal(model.matmul(b, np.eye(48, dtype="f4")[:, order]), b[:, order])


@settings(max_examples=60)
@given(
    seed=st.integers(0, 2**32), share=st.sampled_from([0.02, 0.1, 0.6]), dtype=st.sampled_from(["f2", "f4"])
)
def test_nan_and_infinity_spread_as_in_numpy(model, seed, share, dtype):
    rng, (a, b) = (
        np.random.default_rng(seed),
        (each.astype(dtype) for each in operands("normal", 6, 5, 7, seed)),
    )
    for each in (a, b):
        special = rng.random(each.shape) < share
        each[special] = rng.choice([np.nan, np.inf, np.inf, -np.inf, 0, 0], special.sum())
    with np.errstate(invalid="ignore"):
        expected = (a.astype(float)[..., None] * b).sum(1)
    np.testing.assert_allclose(model.matmul(a, b), expected, rtol=np.finfo(dtype).eps, atol=1e-5)


def test_a_result_beyond_the_range_is_infinite(model):
    for dtype in ("f2", "f4"):
        a = np.array([[1], [-1]], dtype) * np.finfo(dtype).max
        assert model.matmul(a, np.full((1, 1), 2, dtype)).tolist() == [[np.inf], [-np.inf]]


@pytest.mark.parametrize(
    ("kind", "expected"), [("normal", 7), ("positive", 6), ("rows and columns", 7), ("zero", 0)]
)
def test_the_data_decide_the_passes(model, kind, expected):
    a, b = operands(kind, 48, 1024, 48)
    model.matmul(a, b)
    assert passes(model, a, b) == expected and model.last_call.jobs <= 4


@pytest.mark.parametrize("kind", ["large meets small", "triangular"])
def test_structure_costs_few_passes(model, kind):
    a, b = operands(kind, 96, 96, 96)
    model.matmul(a, b)
    assert passes(model, a, b) <= 12


def test_small_whole_numbers_take_one_exact_pass(model):
    a, b = sample("i1", 20, 33).clip(-127), sample("i1", 33, 30).clip(-127)
    np.testing.assert_array_equal(model.matmul(a.astype("f4"), b.astype("f4")), a.astype(int) @ b)
    assert passes(model, a, b) == 1


def test_fewer_slices_trade_accuracy_for_passes(model):
    a, b = operands("normal", 20, 33, 30)
    peaks = np.outer(np.abs(a).max(1), np.abs(b).max(0))
    for slices in (1, 2, 3):
        error = np.abs(model.matmul(a, b, slices=slices) - a.astype(float) @ b) / (33 * peaks)
        assert passes(model, a, b) == slices * (slices + 1) / 2
        assert 256.0**-slices / 100 < error.max() <= 5 * (slices + 1) * 256.0**-slices


def test_float16_is_summed_like_float32_and_rounded_once(model):
    a, b = sample("f2", 20, 33), sample("f2", 33, 30)
    exact, size = a.astype(float) @ b, np.abs(a.astype(float)) @ np.abs(b)
    narrow, wide = model.matmul(a, b), model.matmul(a, b, out_dtype="float32")
    assert (narrow.dtype, wide.dtype) == (np.float16, np.float32)
    assert np.all(np.abs(wide - exact) <= 36 * U * size)
    assert np.all(np.abs(narrow - exact) <= 36 * U * size + np.spacing(np.abs(narrow)).astype(float) / 2)


def test_floats_need_only_numpy(modules_after):
    code = "import numpy, opendpu\na = numpy.ones((2, 2), 'f4')\nopendpu.Context('model').matmul(a, a)"
    assert modules_after(code) == {"numpy"}
