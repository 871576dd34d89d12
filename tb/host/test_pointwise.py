"""Element-wise operations, and activations forward and backward."""

import numpy as np
import pytest

from opendpu import Context, InvalidError
from tb.api import download, nearest, sample, upload

OPERATIONS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "min": lambda a, b: np.where(a < b, a, b),
    "max": lambda a, b: np.where(a > b, a, b),
}
FUNCTIONS = {"relu": lambda x: x * (x > 0), "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2, "tanh": np.tanh}
TYPES = ["int8", "int16", "int32", "float16", "float32"]
EVERY_PAIR = np.mgrid[-128:128, -128:128].astype(np.int8)


@pytest.fixture(scope="module")
def model():
    with Context("model") as context:
        yield context


def check(actual, real, steps=0.5):
    if actual.dtype.kind == "f":
        np.testing.assert_allclose(actual, real, rtol=np.finfo(actual.dtype).eps, atol=1e-7)
    else:
        limits = np.iinfo(actual.dtype)
        np.testing.assert_allclose(actual, real.clip(limits.min, limits.max), rtol=0, atol=steps + 1e-3)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(
    ("alpha0", "alpha1"), [(1, 1), (0.5, -0.25), (0.3, 0.011), (1, 200.7), (1e-9, 0), (1e4, -1e4)]
)
def test_every_pair_of_bytes(model, operation, alpha0, alpha1):
    a, b = EVERY_PAIR
    actual = model.elementwise(operation, a, b, alpha0=alpha0, alpha1=alpha1)
    assert model.last_call.jobs == (alpha0 < 256)
    real = OPERATIONS[operation](alpha0 * a.astype(float), alpha1 * b.astype(float))
    check(actual, real, 0.75 if operation == "multiply" else 0.5)
    if alpha0 == alpha1 or (alpha0 == 0.5 and operation != "multiply"):
        np.testing.assert_array_equal(actual, nearest(real, "i1"), strict=True)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", TYPES)
def test_elementwise_with_beta(model, operation, dtype):
    a, b, c = (sample(dtype, 20_001, seed=seed) for seed in range(3))
    out, alpha1 = upload(model, c), 1 / float(np.abs(b[:9]).max()) if operation == "multiply" else -0.7
    model.elementwise(
        operation,
        upload(model, a),
        upload(model, b),
        out,
        count=20_000,
        dtype=dtype,
        alpha0=0.4,
        alpha1=alpha1,
        beta=0.3,
    )
    real = OPERATIONS[operation](0.4 * a.astype(float), alpha1 * b.astype(float)) + 0.3 * c.astype(float)
    check(download(model, out, dtype), np.append(real[:-1], c[-1]))


@pytest.mark.parametrize("device", ["model:tiny", "model:m2048", "sim:tiny"])
@pytest.mark.parametrize("count", [1, 37, 5003])
def test_bytes_in_place_on_the_device(device, count):
    a, b = sample("i1", count + 1), sample("i1", count + 1, seed=1)
    with Context(device) as ctx:
        x, z = upload(ctx, a), upload(ctx, b)
        ctx.elementwise("subtract", x, z, x, count=count, alpha1=0.5)
        ctx.elementwise("max", x, x.view(1), z, count=count, alpha0=-1)
        ctx.activation_backward("relu", x, z, z, count=count, alpha=2)
        ctx.activation("tanh", z, z, count=count, alpha=100, x_scale=0.02)
        assert ctx.last_call.jobs == 1
        first = np.append(nearest(a - 0.5 * b, "i1")[:-1], a[-1]).astype(float)
        second = nearest(2 * np.maximum(-first[:-1], first[1:]) * (first[:-1] > 0), "i1")
        expected = np.append(nearest(100 * np.tanh(0.02 * second), "i1"), b[-1])
        np.testing.assert_array_equal(download(ctx, z, "i1"), expected)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("dtype", TYPES)
def test_activations(model, function, dtype):
    most = 4.0 if "float" in dtype else float(np.iinfo(dtype).max)
    x, old = sample(dtype, 30, 20), sample(dtype, 30, 20, seed=1)
    real = most / 2 * FUNCTIONS[function](x * np.float64(4 / most))
    check(model.activation(function, x, alpha=most / 2, x_scale=4 / most), real)
    model.activation(function, x, out := upload(model, old), alpha=most / 2, x_scale=4 / most, beta=-0.5)
    check(download(model, out, dtype, x.shape), real - 0.5 * old.astype(float))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_backward_is_the_slope_of_forward(model, function):
    x, dy, old = (sample("f4", 500, seed=seed) for seed in range(3))
    slope = (FUNCTIONS[function](x + np.float64(1e-6)) - FUNCTIONS[function](x - np.float64(1e-6))) / 2e-6
    y = model.activation(function, x)
    model.activation_backward(function, y, dy, out := upload(model, old), alpha=2, beta=1)
    np.testing.assert_allclose(download(model, out, "f4"), 2 * slope * dy + old, atol=2e-6)


def test_backward_of_integers(model):
    y, dy = EVERY_PAIR
    check(model.activation_backward("tanh", y, dy, y_scale=1 / 128), (1 - (y / 128) ** 2) * dy)
    np.testing.assert_array_equal(model.activation_backward("relu", y, dy), dy * (y > 0), strict=True)


def test_nan_and_infinity_spread_and_beta_zero_reads_nothing(model):
    a, b = np.array([[np.nan, np.inf, np.inf, 1, 3e38], [1, np.inf, -np.inf, 2, 3e38]], "f4")
    out = upload(model, np.full(5, np.nan, "f4"))
    model.elementwise("add", a, b, out)
    np.testing.assert_array_equal(download(model, out, "f4"), [np.nan, np.inf, np.nan, 3, np.inf])
    np.testing.assert_array_equal(model.elementwise("min", a, b), np.minimum(a, b))
    np.testing.assert_array_equal(
        model.activation("sigmoid", np.array([np.nan, -np.inf, -1e30, np.inf], "f4")), [np.nan, 0, 0, 1]
    )
    np.testing.assert_array_equal(model.activation("relu", -a), [np.nan, 0, 0, 0, 0])


@pytest.mark.parametrize("shape", [(), (0, 3)])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_arrays_with_no_axes_or_no_elements(model, shape, dtype):
    np.testing.assert_array_equal(
        model.activation("relu", np.ones(shape, dtype)), np.ones(shape, dtype), strict=True
    )


X = sample("f4", 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ctx: ctx.elementwise("divide", X, X), "operation is 'divide'"),
        (lambda ctx: ctx.elementwise("add", X, X[:3]), r"\(4,\) and \(3,\)"),
        (lambda ctx: ctx.elementwise("add", X, X.astype("f2")), "b is an array of float16"),
        (lambda ctx: ctx.elementwise("add", X, 1.0), "b is a float"),
        (lambda ctx: ctx.elementwise("add", X, X, beta=1), "give out"),
        (lambda ctx: ctx.elementwise("add", X, X, count=3), "count is 3"),
        (lambda ctx: ctx.elementwise("add", X, ctx.malloc(15)), "b has 15 bytes"),
        (lambda ctx: ctx.activation("gelu", X), "function is 'gelu'"),
        (lambda ctx: ctx.activation("relu", X, X), "out is a ndarray"),
        (lambda ctx: ctx.activation("relu", X.astype(float)), "x is an array of float64"),
        (lambda ctx: ctx.activation("relu", ctx.malloc(4)), "give count"),
        (lambda ctx: ctx.activation("relu", upload(ctx, X), count=4), "x was filled with float32"),
        (lambda ctx: ctx.activation("relu", Context("model").malloc(4), count=4), "another context"),
    ],
)
def test_bad_arguments_are_named(model, call, message):
    with pytest.raises(InvalidError, match=message):
        call(model)
