"""Float and QDQ ONNX models through the compiler, against onnxruntime."""

import numpy as np
import onnx
import pytest

from opendpu import Context, InvalidError, NotSupportedError
from opendpu.compiler import compile_model
from opendpu.frontend.layers import TABULATED
from opendpu.runtime import run_golden
from tb.onnx_models import classifier, decibels, model, random_inputs, reference

MAP = "(float[1,4,9,11] x) => (float[?,?,?,?] y)"
VECTOR = "(float[1,4,9,11] x) => (float[?,?] y)"
NORM = {"g": (4,), "s": (4,), "m": (4,), "v": np.array([0.5, 1, 2, 4], np.float32)}
W = (4, 4, 3, 3)

# Each is a model, and the operators of its integer graph.
FLOAT_CASES = {
    "conv": (
        model(
            MAP, "y = Conv<strides=[2,1], dilations=[1,2], pads=[0,3,2,1]>(x, w, b)", w=(5, 4, 2, 3), b=(5,)
        ),
        "Conv",
    ),
    "same upper": (
        model(MAP, 'y = Conv<auto_pad="SAME_UPPER", strides=[2,1]>(x, w)', w=(5, 4, 4, 2)),
        "Conv",
    ),
    "same lower": (
        model(MAP, 'y = Conv<auto_pad="SAME_LOWER", strides=[2,1]>(x, w)', w=(5, 4, 4, 2)),
        "Conv",
    ),
    "depthwise": (
        model(MAP, "c = Conv<group=4>(x, w)  y = Clip(c, l, h)", w=(4, 1, 3, 2), l=-0.3, h=0.8),
        "Depthwise",
    ),
    "one axis": (
        model(
            "(float[1,4,30] x) => (float[?,?,?] y)",
            "c = Conv<pads=[2,0], strides=[2]>(x, w)  y = MaxPool<kernel_shape=[3]>(c)",
            w=(5, 4, 3),
        ),
        "Conv MaxPool",
    ),
    "folded": (
        model(
            MAP,
            "c = Conv(x, w)  n = BatchNormalization<epsilon=0.3>(c, g, s, m, v)  d = Div(n, k)  "
            "e = Sub(k, d)  y = LeakyRelu<alpha=-0.4>(e)",
            w=W,
            k=np.array([1, -2, 3, 4], np.float32).reshape(4, 1, 1),
            **NORM,
        ),
        "Conv",
    ),
    "lone batch norm": (
        model(MAP, "n = BatchNormalization(x, g, s, m, v)  y = Relu(n)", **NORM),
        "Depthwise",
    ),
    "dense batch norm": (
        model("(float[1,4] x) => (float[?,?] y)", "y = BatchNormalization(x, g, s, m, v)", **NORM),
        "Conv",
    ),
    "fused prelu": (model(MAP, "c = Conv(x, w)  y = PRelu(c, a)", w=W, a=(4, 1, 1)), "Conv"),
    "lone prelu": (
        model(MAP, "p = MaxPool<kernel_shape=[1,2]>(x)  y = PRelu(p, a)", a=(4, 1, 1)),
        "MaxPool Depthwise Add",
    ),
    "flatten": (
        model(
            VECTOR,
            "c = Conv(x, w)  f = Flatten(c)  y = Gemm<alpha=0.5, beta=2.0>(f, v, b)",
            w=W,
            v=(252, 7),
            b=(1, 7),
        ),
        "Conv Conv",
    ),
    "computed shape": (
        model(
            VECTOR,
            "c = Conv(x, w)  t = Transpose<perm=[0,3,1,2]>(c)  n = Shape<end=1>(t)  "
            "s = Concat<axis=0>(n, e)  f = Reshape(t, s)  d = MatMul(f, v)  y = Add(d, b)",
            w=W,
            e=np.array([-1]),
            v=(252, 7),
            b=(7,),
        ),
        "Conv Conv",
    ),
    "matmul on pixels": (
        model(MAP, "c = Conv(x, w)  t = Transpose<perm=[0,2,3,1]>(c)  y = MatMul(t, v)", w=W, v=(4, 6)),
        "Conv Conv",
    ),
    "channels last": (
        model(
            "(float[1,9,11,4] x) => (float[?,?,?,?] y)",
            "n = Mul(x, k)  t = Transpose<perm=[0,3,1,2]>(n)  c = Conv(t, w)  "
            "y = Transpose<perm=[0,2,3,1]>(c)",
            k=np.array([1, -1, 2, 1.5], np.float32),
            w=W,
        ),
        "Multiply Conv",
    ),
    "max pool rounds up": (
        model(MAP, "y = MaxPool<kernel_shape=[2,4], strides=[2,3], ceil_mode=1>(x)"),
        "MaxPool",
    ),
    "average rounds up": (
        model(MAP, "y = AveragePool<kernel_shape=[2,4], strides=[2,3], ceil_mode=1, count_include_pad=1>(x)"),
        "AveragePool Lookup",
    ),
    "average counts padding": (
        model(MAP, "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)"),
        "SumPool",
    ),
    "average skips padding": (
        model(MAP, "y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)"),
        "AveragePool Lookup",
    ),
    "global max": (model(MAP, "c = Conv(x, w)  y = GlobalMaxPool(c)", w=W), "Conv MaxPool"),
    "mean": (
        model(VECTOR, "c = Conv(x, w)  y = ReduceMean<axes=[-1,2], keepdims=0>(c)", opset=13, w=W),
        "Conv SumPool",
    ),
    "excite": (
        model(MAP, "p = GlobalAveragePool(x)  c = Conv(p, w)  s = Sigmoid(c)  y = Mul(s, x)", w=(4, 4, 1, 1)),
        "SumPool Conv Lookup Multiply",
    ),
    "two inputs": (
        model(
            "(float[1,4,9,11] x, float[1,4,7,9] z) => (float[?,?,?,?] y)",
            "c = Conv(x, w)  y = Sub(z, c)",
            w=W,
        ),
        "Conv Add",
    ),
    "unlike scales": (
        model(MAP, "c = Conv<pads=[1,1,1,1]>(x, w)  a = Max(c, x)  y = Min(a, k)", w=W, k=(4, 1, 11)),
        "Conv Lookup Lookup Maximum Lookup Minimum",
    ),
    "output read again": (
        model(
            "(float[1,4,9,11] x) => (float[?,?,?,?] y, float[?,?,?,?] c)",
            "c = Conv(x, w)  d = Dropout(c)  y = Relu(d)",
            w=W,
        ),
        "Conv Lookup",
    ),
    "old softmax": (model(MAP, "c = Conv(x, w)  y = Softmax<axis=2>(c)", opset=11, w=W), "Conv"),
    "softmax over channels": (model(MAP, "c = Conv(x, w)  y = Softmax<axis=1>(c)", w=W), "Conv"),
    **{
        op: (model(MAP, f"y = {op}(x)"), "Lookup")
        for op in TABULATED
        if op not in ("ThresholdedRelu", "Swish")
    },
    "attributes in a table": (model(MAP, "y = HardSigmoid<alpha=0.7, beta=0.1>(x)"), "Lookup"),
}


@pytest.mark.parametrize("name", FLOAT_CASES)
def test_a_float_model_keeps_its_function(name):
    source, operators = FLOAT_CASES[name]
    inputs = random_inputs(source)
    program = compile_model(source, calibration=inputs)
    results, expected = run_golden(program.pipeline, inputs), reference(source, inputs)
    assert [type(op).__name__ for op in program.pipeline.graphs[0].ops] == operators.split()
    assert list(results) == list(expected)
    for key, value in expected.items():
        assert (results[key].shape, results[key].dtype) == (value.shape, value.dtype)
        assert decibels(results[key], value) > 30
    with Context("model") as context:
        first = context.load(program).run({key: value[:1] for key, value in inputs.items()})
    assert all(np.array_equal(first[key], results[key][:1]) for key in results)


def test_a_dead_channel_keeps_its_bias():
    weights = np.ones((2, 4, 1, 1), np.float32) * np.array([1e-12, 0], np.float32).reshape(2, 1, 1, 1)
    source = model(MAP, "y = Conv(x, w, b)", w=weights, b=np.array([3, -2], np.float32))
    inputs = random_inputs(source)
    result = run_golden(compile_model(source, calibration=inputs).pipeline, inputs)["y"]
    assert np.abs(result - reference(source, inputs)["y"]).max() < 5 / 255


def test_class_scores_do_not_saturate():
    source = model("(float[1,64] x) => (float[1,1] y)", "y = MatMul(x, w)", w=np.ones((64, 1), np.float32))
    pipeline = compile_model(source, calibration=random_inputs(source)).pipeline
    assert run_golden(pipeline, np.full((1, 64), 1.9, np.float32))["y"] == pytest.approx(64 * 1.9, rel=0.01)


@pytest.mark.parametrize("kind", ["int8", "uint8"])
def test_a_quantized_model_keeps_its_scales(kind):
    offset = 128 * (kind == "uint8")
    source = model(
        f"({kind}[1,4,9,11] x) => ({kind}[?,?,?,?] y)",
        """p = MaxPool<kernel_shape=[2,2]>(x)  r = DequantizeLinear(p, s, z)
        q = QuantizeLinear<axis=0>(w, ws, wz)  d = DequantizeLinear<axis=0>(q, ws, wz)
        c = Conv(r, d, b)  y = QuantizeLinear(c, s, z)""",
        s=0.02,
        z=np.array(offset + 9, kind),
        w=W,
        b=(4,),
        ws=np.array([0.02, 0.01, 0.015, 0.004], np.float32),
        wz=np.full(4, offset - 5, kind),
    )
    inputs = {"x": np.random.RandomState(0).randint(0, 256, (8, 4, 9, 11)).astype(kind)}
    result, expected = run_golden(compile_model(source).pipeline, inputs)["y"], reference(source, inputs)["y"]
    assert result.dtype == kind and len(np.unique(expected)) > 100
    assert np.abs(result.astype(int) - expected).max() <= 1 and np.mean(result != expected) < 0.02


def test_onnx_rounds_ties_to_even():
    source = model(
        MAP,
        "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = GlobalMaxPool(d)",
        s=1.0,
        z=np.int8(0),
    )
    x = np.broadcast_to(np.array([0.5, 1.5, 2.5, -0.5], np.float32).reshape(1, 4, 1, 1), (1, 4, 9, 11))
    assert run_golden(compile_model(source).pipeline, x)["y"].ravel().tolist() == [0, 2, 2, 0]


REFUSED = {
    "Conv 'y': its weights must fit": model(MAP, "y = Conv(x, w)", w=(4, 3, 1, 1)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_run_is_refused_by_name(message):
    with pytest.raises(NotSupportedError, match=message):
        compile_model(REFUSED[message], calibration=random_inputs(REFUSED[message]))


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        (None, "needs calibration"),
        (np.ones((3, 3, 8, 8), np.float32), "is constant"),
        (random_inputs(classifier(), 1)["x"].repeat(3, 0), "one sample, 3 times over"),
        (np.ones((0, 3, 8, 8), np.float32), "no samples"),
        (np.full((1, 3, 8, 8), np.nan, np.float32), "NaN"),
        (np.ones((3, 8, 8, 3), np.float32), r"takes float32 of shape \(N, 3, 8, 8\)"),
        (np.ones((3, 3, 8, 8), np.uint8), "is uint8"),
    ],
)
def test_bad_calibration_data(calibration, message):
    with pytest.raises(InvalidError, match=message):
        compile_model(classifier(), calibration=calibration)


def test_open_shapes():
    source = model("(float[N,4,H,W] x) => (float[?,?,?,?] y)", "y = Conv(x, w)", w=W)
    x = np.random.default_rng(0).random((2, 4, 5, 6), np.float32)
    with pytest.raises(InvalidError, match=r"N,4,H,W.*--input-shape"):
        compile_model(source, calibration=x)
    with pytest.raises(InvalidError, match="no input z"):
        compile_model(source, calibration=x, input_shapes={"z": (1, 4, 5, 6)})
    with pytest.raises(InvalidError, match="Conv 'y'"):
        compile_model(source, calibration=x, input_shapes=(1, 4, 2, 2))
    assert compile_model(source, calibration=x, input_shapes=(1, 4, 5, 6)).pipeline.outputs[0].shape == (
        1,
        4,
        3,
        4,
    )


def test_external_data(tmp_path):
    inputs, path = random_inputs(classifier()), tmp_path / "net.onnx"
    onnx.save(classifier(), path, save_as_external_data=True, location="net.data", size_threshold=0)
    expected = compile_model(classifier(), calibration=inputs).to_bytes()
    assert compile_model(path, calibration=inputs).to_bytes() == expected
    (tmp_path / "net.data").write_bytes(bytes(100))
    with pytest.raises(InvalidError, match=r"net\.onnx"):
        compile_model(path, calibration=inputs)
    (tmp_path / "net.data").unlink()
    with pytest.raises(InvalidError, match=r"net\.data"):
        compile_model(path, calibration=inputs)


@pytest.mark.parametrize("name", ["mnist-8", "mnist-8_qdq"])
def test_mnist_agrees_with_onnxruntime(data, name):
    source = onnx.load(data / "onnx" / f"{name}.onnx")
    inputs = {"Input3": np.load(data / "samples" / "mnist_test_100.npz")["x"][:, None] / np.float32(255)}
    pipeline = compile_model(source, calibration=None if "qdq" in name else inputs).pipeline
    (result,), (expected,) = run_golden(pipeline, inputs).values(), reference(source, inputs).values()
    assert decibels(result, expected) > 30
