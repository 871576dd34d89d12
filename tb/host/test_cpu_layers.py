"""What the device lacks runs on the CPU, in few pieces, and the compiler says why."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from opendpu import Context, NotSupportedError
from opendpu.cli import main
from opendpu.compiler import compile_model
from opendpu.cpu_stages import OnnxStage
from opendpu.lowering.documentation import operator_table
from opendpu.pipeline import DeviceStage
from opendpu.runtime import run_golden
from tb.onnx_cases import cases_of, prepared
from tb.onnx_models import decibels, model, random_inputs, reference

MAP = "(float[1,4,6,8] x) => (float[?,?,?,?] y)"
W = (4, 4, 1, 1)


def compiled(source, tmp_path):
    """Its engines in order, after checking that the stored program computes the model."""
    inputs = random_inputs(source)
    program = compile_model(source, calibration=inputs)
    program.save(tmp_path / "net.dpu")
    with Context("model") as context:
        results = context.load(tmp_path / "net.dpu").run(inputs)
    assert all(decibels(results[name], value) > 25 for name, value in reference(source, inputs).items())
    return [type(stage) for stage in program.pipeline.stages if isinstance(stage, DeviceStage | OnnxStage)]


def test_the_docs_have_the_compilers_operator_table():
    page = (Path(__file__).parents[2] / "docs/operators.md").read_text(encoding="utf-8")
    assert f"\n\n{operator_table()}\n\n" in page


def test_parallel_branches_share_their_pieces(tmp_path):
    branches = (f"a{n} = Conv(x, w)  b{n} = LRN<size={n}>(a{n})  c{n} = Conv(b{n}, w)" for n in (1, 3, 5))
    source = model(MAP, f"{' '.join(branches)}  y = Sum(c1, c3, c5)", w=W)
    assert compiled(source, tmp_path) == [DeviceStage, OnnxStage, DeviceStage]


def test_light_layers_after_the_cpu_stay_there(tmp_path):
    source = model(MAP, "a = Conv(x, w)  b = Sin(a)  c = Relu(b)  d = Cos(c)  y = Add(d, b)", w=W)
    assert compiled(source, tmp_path) == [DeviceStage, OnnxStage]


def test_a_convolution_after_a_bilinear_resize_is_on_the_device(tmp_path):
    source = model(
        MAP,
        'p = GlobalMaxPool(x)  a = Conv(p, w)  u = Resize<mode="linear">(a, "", "", s)  y = Conv(u, w)',
        w=W,
        s=np.array([1, 4, 6, 8]),
    )
    assert compiled(source, tmp_path) == [DeviceStage, OnnxStage, DeviceStage]


def test_each_layer_is_listed_with_its_reason(tmp_path, capsys):
    source = model(
        MAP,
        '[norm] a = LRN<size=3>(x)  b = Conv(a, w)  [zoom] y = Resize<mode="linear">(b, "", s)',
        w=W,
        s=np.float32([1, 1, 2, 2]),
    )
    onnx.save(source, tmp_path / "net.onnx")
    assert not main(
        ["compile", str(tmp_path / "net.onnx"), "--random-weights", "-o", str(tmp_path / "n.dpu")]
    )
    printed = capsys.readouterr().out
    assert "LRN 'norm': the device has no such operator" in printed
    assert "Resize 'zoom': its mode must be nearest" in printed


def test_numpy_runs_what_onnxruntime_lacks():
    source = model("(double[1,5] x) => (double[1,5] y)", "y = Asinh(x)")
    pipeline, x = compile_model(source).pipeline, np.arange(5.0)[np.newaxis]
    assert [stage.on_numpy for stage in pipeline.stages if isinstance(stage, OnnxStage)] == [True]
    np.testing.assert_allclose(run_golden(pipeline, x)["y"], np.arcsinh(x))


@pytest.mark.parametrize("between", ["Identity(a)", "Transpose(a)", "Relu(a)", "Max(a, a)", "Neg(a)"])
@pytest.mark.parametrize("scales", [(0.3, 0.007), (0.007, 0.3)])
def test_the_cpu_keeps_each_of_a_models_roundings(between, scales):
    """Left to itself, onnxruntime merges roundings that follow one another."""
    body = "s = Sin(x)  q = QuantizeLinear(s, first, zero)  a = DequantizeLinear(q, first, zero)"
    body += f"  b = {between}  r = QuantizeLinear(b, second, zero)  y = DequantizeLinear(r, second, zero)"
    source = model(MAP, body, first=scales[0], second=scales[1], zero=np.int8(3))
    inputs = random_inputs(source, 1)
    result = run_golden(compile_model(source).pipeline, inputs)["y"]
    np.testing.assert_array_equal(result, reference(source, inputs)["y"])


def test_a_type_that_onnxruntime_cannot_be_given_is_a_clear_error():
    source = model("(bfloat16[1,5] x) => (float[1,5] y)", "y = Cast<to=1>(x)")
    x = np.ones((1, 5), onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16))
    with pytest.raises(NotSupportedError, match="onnxruntime cannot run"):
        run_golden(compile_model(source).pipeline, x)


def test_the_onnx_packages_dense_layers_reach_the_device():
    """They have every rank, transposition and form of bias."""
    for case in cases_of("Gemm"):
        source, inputs, (expected,) = prepared(case, bind=True)
        if all(x.size and x.dtype == np.float32 for x in (*inputs.values(), expected)):
            pipeline = compile_model(source, calibration=inputs).pipeline
            (result,) = run_golden(pipeline, inputs).values()
            assert np.abs(result - expected).max() < 0.02 * np.abs(expected).max(), case.name
            bias_varies_by_row = any(np.prod(b.dims[:-1]) > 1 for b in source.graph.initializer[1:])
            assert bool(pipeline.graphs) != bias_varies_by_row, case.name
