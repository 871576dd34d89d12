"""Which nodes get a kernel, what it is given, and what is refused."""

import dataclasses

import numpy as np
import pytest

from opendpu import Config, InvalidError, NotSupportedError, OperatorKernel
from opendpu import graph as g
from opendpu.compiler import compile_model
from opendpu.kernels import interpreted
from opendpu.runtime import run_golden
from tb import imported, onnx_models
from tb.compiled import assert_golden
from tb.onnx_models import decibels, model
from tb.tflite_models import serialize
from tb.tflite_samples import SAMPLES, X, random_values, run_litert

from .models import BLEND, CLUSTER, LRN, OPERATORS, blended, compiled, first_frame
from .models import normalized as normalized_model

SOFTMAX = {"Softmax": OPERATORS}


def kinds(program):
    (graph,) = program.pipeline.graphs
    return [op.operator if isinstance(op, g.KernelOp) else type(op).__name__ for op in graph.ops]


def check(program, inputs, expected, least=28):
    assert (program.pipeline.cpu_ops, len(program.executables)) == ([], 1)
    for name, result in run_golden(program.pipeline, inputs).items():
        assert decibels(result, expected[name]) > least
    assert_golden(program, "model", first_frame(inputs))


def test_several_nodes_of_one_operator(normalized):
    program, inputs = normalized
    assert kinds(program) == ["Conv", "LRN", "Conv", "LRN", "Add", "Conv"]
    check(program, inputs, onnx_models.reference(normalized_model(), inputs))


@pytest.mark.parametrize(
    "attributes", ["size=5", "size=1, alpha=9.0", "size=31, alpha=50.0, bias=0.1, beta=0.6"]
)
def test_the_example_is_within_a_level_of_onnxruntime(attributes):
    source = model("(float[1,40,2,3] x) => (float[1,40,2,3] y)", f"y = LRN<{attributes}>(x)")
    program, inputs = compiled(source, {"LRN": LRN})
    (op,) = program.pipeline.graphs[0].ops
    (x,), y = op.operands, op.result
    exact = np.float32(
        np.clip(np.rint(inputs["x"] / x.scale), -128 - x.zero_point, 127 - x.zero_point) * x.scale
    )
    expected = onnx_models.reference(source, {"x": exact})["y"] / y.scale
    levels = run_golden(program.pipeline, exact)["y"] / y.scale
    assert np.abs(levels - np.clip(expected, -128 - y.zero_point, 127 - y.zero_point)).max() < 0.75


@pytest.mark.parametrize(
    ("between", "operators"),
    [
        ("s = Softmax<axis=1>(c)", ["Softmax"]),
        ("s = Softmax(c)", ["Softmax"]),
        ("t = Transpose<perm=[0,2,3,1]>(c) u = Softmax(t) s = Transpose<perm=[0,3,1,2]>(u)", ["Softmax"]),
        (
            "t = Transpose<perm=[0,1,3,2]>(c) u = Softmax(t) s = Transpose<perm=[0,1,3,2]>(u)",
            ["Arrange", "Softmax", "Arrange"],
        ),
    ],
)
def test_axes_keep_their_meaning_in_any_layout(between, operators):
    source = model(
        "(float[1,3,4,5] x) => (float[1,6,4,5] y)",
        f"c = Conv(x, w) {between} y = Conv(s, v)",
        w=(6, 3, 1, 1),
        v=(6, 6, 1, 1),
    )
    program, inputs = compiled(source, SOFTMAX)
    assert kinds(program) == ["Conv", *operators, "Conv"]
    check(program, inputs, onnx_models.reference(source, inputs), 25)


def test_the_array_keeps_the_nodes_that_it_can_run():
    source = model(
        "(float[1,3,4,5] x) => (float[1,3,4,5] y)",
        "c = Conv(x, w)  gate = Conv(x, v)  m = Mul(c, gate)  r = Relu(m)  y = Mul(r, x)",
        w=(3, 3, 1, 1),
        v=(1, 3, 1, 1),
    )
    program, inputs = compiled(source, {"Mul": OPERATORS})
    assert kinds(program) == ["Conv", "Conv", "Mul", "Lookup", "Multiply"]
    check(program, inputs, onnx_models.reference(source, inputs), 22)


def test_kernels_of_two_files_with_more_tensors_than_base_registers():
    outputs = ", ".join(f"float[1,4,2,3] y{n}" for n in range(7))
    source = model(
        f"(float[1,4,2,3] x, float[1,4,2,3] z) => ({outputs})",
        "y0 = LRN<size=3, alpha=1.0>(x)  y1 = Softmax(z)"
        + "".join(f" y{n} = Add(y{n - 1}, y{n - 2})" for n in range(2, 7)),
    )
    program, inputs = compiled(source, {"LRN": LRN, **SOFTMAX})
    check(program, inputs, onnx_models.reference(source, inputs), 25)


def test_a_custom_operator_by_its_function_or_its_reference():
    source = blended(function=True)
    program, inputs = compiled(source, {"Blend": OPERATORS})
    expected = onnx_models.reference(blended(", times=2", function=True), inputs)
    check(program, inputs, expected)
    check(*compiled(blended(", times=2"), BLEND), expected)


def test_a_quantized_tflite_model_needs_no_calibration(tmp_path):
    sample = dataclasses.replace(SAMPLES["softmax"], options={"Beta": 1.0})
    (tmp_path / "net.tflite").write_bytes(content := serialize([sample.operator("int8")]))
    program, x = compile_model(tmp_path / "net.tflite", CLUSTER, kernels=SOFTMAX), random_values(X, "int8")
    assert (program.pipeline.cpu_ops, program.pipeline.kernel_ops) == ([], ["Softmax"])
    (result,) = run_golden(program.pipeline, x).values()
    assert np.abs(result.astype(int) - run_litert(content, [x])[0]).max() <= 1


def test_a_caffe_model_with_random_weights(tmp_path):
    layers = imported.layer("Convolution", "convolution_param { num_output: 8 kernel_size: 3 }", tops="c")
    layers += imported.layer("LRN", "lrn_param { local_size: 3 }", bottoms="c", name="norm")
    path = imported.write_prototxt(tmp_path, layers, x=(1, 3, 5, 5))
    assert kinds(compile_model(path, CLUSTER, random_weights=True, kernels={"LRN": LRN})) == ["Conv", "LRN"]


@pytest.mark.parametrize(
    "body",
    [
        "q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  y = Softmax(d)",
        "e = Tanh(x)  p = Softmax(e)  q = QuantizeLinear(p, fine, z)  y = DequantizeLinear(q, fine, z)",
    ],
)
def test_what_a_quantized_model_leaves_in_float_needs_calibration(body):
    source = model("(float[1,6] x) => (float[1,6] y)", body, s=0.02, fine=0.004, z=np.int8(0))
    with pytest.raises(NotSupportedError, match=r"Softmax '.': the model leaves . in float.*--calibrate"):
        compile_model(source, CLUSTER, kernels=SOFTMAX)
    program, inputs = compiled(source, SOFTMAX)
    check(program, inputs, onnx_models.reference(source, inputs))


def test_other_layers_go_to_float_and_a_kernel_stays():
    source = model(
        "(float[1,3,4,4] x) => (float[1,3,4,4] y)",
        "n = LRN<size=3>(x)  a = Add(n, offset)  e = Abs(a)  y = Sub(e, offset)",
        offset=np.full((1, 3, 4, 4), 1000, np.float32),
    )
    pipeline = compiled(source, {"LRN": LRN})[0].pipeline
    assert pipeline.kernel_ops == ["LRN"] and "Add" in pipeline.cpu_ops and "LRN" not in pipeline.cpu_ops


def small(body, output="float[1,4,2,2]", **constants):
    return model(f"(float[1,4,2,2] x) => ({output} y)", body, **constants)


def with_reference(reference):
    return {"Blend": OperatorKernel(OPERATORS, reference)}


@pytest.mark.parametrize(
    ("source", "kernels", "message"),
    [
        (small("y = LRN<size=3>(x)"), {"LRn": LRN}, "has no LRn .* its operators are LRN"),
        (small("y = LRN<size=3>(x)"), {"LRN": "none.c"}, "'none.c' cannot be read"),
        (small("y = LRN<size=3>(x)"), {"LRN": OPERATORS}, r"no kernel defines `void run_LRN\("),
        (small("y = LRN<size=3>(x)"), {"LRN": "\nint f(void) { return x; }"}, "<source>:2:22: error"),
        (small("y = LRN<size=3>(x)"), {"LRN": 3}, "must be C or a path"),
        (small("y = LRN<size=3>(x)"), [LRN], "go by their operators"),
        (small("y = LRN<size=3>(x)"), {"LRN": OperatorKernel(LRN, abs)}, "takes no reference"),
        (small("y = LRN<size=201>(x)"), {"LRN": LRN}, r"LRN 'y': its size is 201.*lrn\.c:15"),
        (small("y = Mul(x, x)"), {"Mul": OPERATORS}, "the array runs every Mul"),
        (small("y = Conv(x, w)", w=(4, 4, 1, 1)), {"Conv": OPERATORS}, "Conv is the array's own"),
        (small("i = Cast<to=6>(x)  y = Mul(i, i)", "int32[1,4,2,2]"), {"Mul": OPERATORS}, "it has int32"),
        (
            small("i = NonZero(x)  f = Cast<to=1>(i)  y = Softmax(f)", "float[4,N]"),
            SOFTMAX,
            "no kernel can run Softmax .* depends on the data",
        ),
        (blended(), {"Blend": OPERATORS}, "Blend 'mix': it belongs to my, has no reference"),
        (blended(), with_reference(abs), "the reference of Blend 'mix' failed with TypeError"),
        (blended(), with_reference(lambda *_, **__: [1]), "must give one array"),
        (blended(', mode="refuse"'), BLEND, "Blend 'mix': mix has 4 inputs"),
        (blended(", times=1.5"), BLEND, "its attribute times is not one integer"),
        (blended(', mode=["a", "b"]'), BLEND, "attribute mode is neither numbers nor one text"),
        (blended(', mode="overrun"'), BLEND, "it wrote to an input, or beside its output"),
        (blended(', mode="short"'), BLEND, "1 of its kernel's 60 results differ between 1 worker and 4"),
        (blended(', mode="wrong"'), BLEND, r"Blend 'mix': on random inputs its kernel is off by \d"),
    ],
)
def test_what_a_kernel_cannot_take_is_refused(source, kernels, message):
    with pytest.raises((InvalidError, NotSupportedError), match=message):
        compiled(source, kernels)


def test_a_result_of_no_axes():
    kernel = """#include "opendpu_operator.h"
    void run_ReduceMin(const op_node *node) {
        const op_tensor *x = node->inputs, *y = node->output;
        const int least = x->levels[0] < x->levels[1] ? x->levels[0] : x->levels[1];
        *y->levels = op_saturate((int)roundf((least - x->zero_point) * x->scale / y->scale) + y->zero_point);
    }"""
    source = model("(float[1,2] x) => (float y)", "y = ReduceMin<keepdims=0>(x)")
    program, inputs = compiled(source, {"ReduceMin": kernel})
    assert run_golden(program.pipeline, inputs)["y"].ravel() == pytest.approx(inputs["x"].min(1), abs=0.02)


def test_several_results_are_refused():
    source = small("y, mean = LayerNormalization(x, gain)", gain=(2,))
    kernel = '#include "opendpu_operator.h"\nvoid run_LayerNormalization(const op_node *node) {}'
    with pytest.raises(NotSupportedError, match="a kernel gives one result, and it has 2"):
        compiled(source, {"LayerNormalization": kernel})


def test_a_target_without_workers_is_refused():
    with pytest.raises(NotSupportedError, match="such as the preset m64w4"):
        compiled(blended(), BLEND, Config.preset("m32"))


def test_an_endless_loop_ends_the_compilation(monkeypatch):
    monkeypatch.setattr(interpreted, "SIMULATED_CYCLES", 50_000)
    kernels = {"Blend": dataclasses.replace(BLEND["Blend"], timeout_cycles=1000)}
    with pytest.raises(NotSupportedError, match=r"still running after 51,000 cycles.*timeout_cycles"):
        compiled(blended(', mode="endless"'), kernels)
