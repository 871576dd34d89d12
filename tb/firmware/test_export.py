"""Exported programs give the Python runtime's results, and what C cannot run is refused."""

import ctypes
import dataclasses

import numpy as np
import pytest

from opendpu import Config, NotSupportedError
from opendpu import steps as s
from opendpu.cli import main
from opendpu.compiler import compile_model
from opendpu.devices.model import ModelDevice
from opendpu.export import c_files
from opendpu.pipeline import HostStage, Port
from opendpu.program import Program
from opendpu.runtime import run_golden
from tb import onnx_models, tflite_cases
from tb.tflite_models import Operator, Tensor, constant

from . import native

TINY = Config.preset("tiny")


def in_c(program, frames, folder, **options):
    """For each output, all frames."""
    application = native.Application(
        native.build(native.export(program, folder)), ModelDevice(program.config), **options
    )
    assert application.load() == "no error"
    results = [application.run(frame, program.pipeline.outputs) for frame in frames]
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


def check(program, inputs, folder):
    """Only a softmax in float may differ, as NumPy's `exp` does from one CPU to the next."""
    pipeline = program.pipeline
    expected = run_golden(pipeline, {port.name: x for port, x in zip(pipeline.inputs, inputs, strict=True)})
    results = in_c(program, zip(*inputs, strict=True), folder)
    for result, wanted in zip(results, expected.values(), strict=True):
        assert len(np.unique(wanted)) > 3
        if "Softmax" in pipeline.cpu_ops and wanted.dtype == np.float32:
            np.testing.assert_allclose(result, wanted, rtol=1e-6, atol=1e-37)
        else:
            np.testing.assert_array_equal(result, wanted, strict=True)


def compiled(signature, body, **constants):
    source = onnx_models.model(signature, body, **constants)
    inputs = onnx_models.random_inputs(source, 4)
    return compile_model(source, TINY, calibration=inputs), list(inputs.values())


def softmax_to_float(random):
    x, y = tflite_cases.activation(random, (1, 5, 7)), tflite_cases.activation(random, (1, 5, 7))
    scores = Tensor((1, 5, 7), 1 / 256, -128)
    return [
        Operator("RELU", [x], y),
        Operator("SOFTMAX", [y], scores, "SoftmaxOptions", {"Beta": 1.0}),
        Operator("DEQUANTIZE", [scores], Tensor((1, 5, 7), dtype="float32")),
    ]


def transposed(random):
    x, y = tflite_cases.activation(random, (1, 3, 5, 7)), tflite_cases.activation(random, (1, 3, 5, 7))
    axes = constant(np.array([0, 2, 3, 1], np.int32))
    return [Operator("RELU", [x], y), Operator("TRANSPOSE", [y, axes], tflite_cases.like(y, (1, 5, 7, 3)))]


def test_a_float_classifier(classifier, tmp_path):
    check(classifier[0], [classifier[1]], tmp_path)


@pytest.mark.parametrize(
    "make", [tflite_cases.float_ends, tflite_cases.unsigned_ends, softmax_to_float, transposed]
)
def test_a_quantized_models_ends(make, tmp_path):
    content, inputs = tflite_cases.build(make, 1)
    (tmp_path / "net.tflite").write_bytes(content)
    check(compile_model(tmp_path / "net.tflite", TINY), inputs, tmp_path)


def test_several_tensors_and_a_softmax_across_channels(tmp_path):
    program, inputs = compiled(
        "(float[1,3,4,5] a, float[1,3,4,5] b) => (float[1,6,4,5] y, float[1,5,3,4] z, float[1,6,4,5] raw)",
        "t = Sub(a, b)  raw = Conv(t, w)  y = Softmax<axis=1>(raw)  z = Transpose<perm=[0,3,1,2]>(t)",
        w=(6, 3, 1, 1),
    )
    check(program, inputs, tmp_path)


def with_last_steps(program, shape, *steps):
    """The program with other steps from the device's only output to a float one."""
    *stages, last = program.pipeline.stages
    stages.append(HostStage(last.input, "y", steps))
    pipeline = dataclasses.replace(
        program.pipeline, stages=tuple(stages), outputs=(Port("y", shape, "float32"),)
    )
    return Program(pipeline, program.config, program.executables)


@pytest.fixture(scope="module")
def wide():
    return compiled("(float[1,2,5,6] x) => (float[1,70,5,6] y)", "y = Conv(x, w)", w=(70, 2, 1, 1))


def test_a_long_softmax_with_a_scale_for_each_channel_down_to_underflow(wide, tmp_path):
    program, inputs = wide
    (graph,) = program.pipeline.graphs
    reach = 128 if graph.tensors[graph.outputs[0]].dtype == "int8" else 2**14
    scales = np.geomspace(0.01, 80, 70, dtype=np.float32) / reach
    steps = (s.Dequantize(scales, 3), s.Transpose((2, 0, 1)), s.Reshape((1, 2100)), s.Softmax(1))
    check(with_last_steps(program, (1, 2100), *steps), inputs, tmp_path)


def test_ties_go_to_even_and_infinities_saturate(wide, tmp_path):
    program, _ = wide
    (step,) = [step for step in program.pipeline.stages[0].steps if isinstance(step, s.Quantize)]
    x = (np.arange(-150, 150, dtype=np.float32) + 0.5).reshape(5, 2, 5, 6) * np.float32(step.scale)
    x[2, 0, 0, :4] = 1e38, -1e38, 1e12, -1e12
    check(program, [x], tmp_path)


def test_keyword_spotting_gives_tflite_micros_bytes(keywords, tmp_path):
    program, inputs, expected = keywords
    np.testing.assert_array_equal(in_c(program, inputs[:20, None], tmp_path)[0], expected[:20])


@pytest.mark.slow
def test_keyword_spotting_on_every_sample(keywords, tmp_path):
    program, inputs, expected = keywords
    np.testing.assert_array_equal(in_c(program, inputs[:, None], tmp_path)[0], expected)


def test_names_stay_text(tmp_path):
    names = ('"}; int evil; /*', "*/ back\\", "new\nline ??/", "\xe91 \U0001f408")
    source = onnx_models.classifier()
    source.graph.input[0].name = source.graph.node[0].input[0] = names[0]
    program = compile_model(source, TINY, calibration=onnx_models.random_inputs(source), names=names)
    sources = native.export(program, tmp_path, "--name", "int")
    (tmp_path / "use.c").write_text(
        '#include "int_program.h"\nconst char *first_input(void) { return int_program.inputs[0].name; }\n'
    )
    library = native.build([*sources, tmp_path / "use.c"])
    library.first_input.restype = ctypes.c_char_p
    assert library.first_input().decode() == names[0]
    assert tuple(name.decode() for name in (ctypes.c_char_p * 4).in_dll(library, "int_class_names")) == names


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("c = Conv(x, w)  y = CumSum(c, axis)", "the CPU runs CumSum"),
        ("c = Conv(x, w)  p = Softmax<axis=1>(c)  y = Conv(p, w)", "2 parts for the device"),
        ("p = Softmax<axis=1>(x)  y = Conv(p, w)", "a softmax comes before"),
        ("c = Conv(x, w)  p = Softmax<axis=1>(c)  y = Softmax(p)", "'y' takes a further Softmax"),
    ],
)
def test_other_work_for_the_cpu_is_refused(body, message, tmp_path, capsys):
    program, _ = compiled("(float[1,3,4,4] x) => (float[1,3,4,4] y)", body, w=(3, 3, 1, 1), axis=np.int64(1))
    program.save(tmp_path / "net.dpu")
    assert main(["export", str(tmp_path / "net.dpu"), "-o", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_an_order_that_is_no_nest_of_loops_is_refused(wide):
    shuffle = (s.Transpose((2, 1, 0)), s.Reshape((3, 700)), s.Transpose((1, 0)), s.Reshape((1, 2100)))
    with pytest.raises(NotSupportedError, match="'y' is reordered"):
        c_files(with_last_steps(wide[0], (1, 2100), s.Dequantize(np.ones(1), 0), *shuffle), "network")


@pytest.mark.parametrize("name", ["", "9lives", "a-b", "../up", "_x", "OpenDPU", "caf\xe9", "a\n"])
def test_a_name_must_suit_c(name, classifier, tmp_path, capsys):
    classifier[0].save(tmp_path / "net.dpu")
    assert main(["export", str(tmp_path / "net.dpu"), "--name", name, "-o", str(tmp_path / "out")]) == 2
    assert "ASCII letter" in capsys.readouterr().err
