"""A program at another input size, against the model compiled at that size."""

import dataclasses
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from opendpu import Config, InvalidError, NotSupportedError
from opendpu.compiler import compile_model, load_network
from opendpu.frontend import layers
from opendpu.frontend.floats import FloatModel
from opendpu.frontend.network import Quantization
from opendpu.lowering.lower import lower
from opendpu.program import Program
from opendpu.resize import resized
from opendpu.runtime import run_golden
from opendpu.verify import verify
from tb.compiled import assert_golden
from tb.onnx_models import classifier, decibels, model

CONSTANTS = {
    "w": (4, 4, 3, 3),
    "dense": (5, 4),
    "slopes": (4, 1, 1),
    "mask": (1, 4, 8, 8),
    "twice": np.float32([1, 1, 2, 2]),
    "sizes": np.array([1, 4, 16, 16]),
    "groups": np.array([0, 2, 2, 8, 8]),
    "whole": np.array([0, 4, 8, 8]),
    "one": np.array([1]),
    "two": np.array([2]),
    "four": np.array([4]),
}
BODIES = {
    "explicit padding": "y = Conv<pads=[1,0,2,1], strides=[2,3]>(x, w)",
    "same upper": 'c = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)  y = Mul(c, slopes)',
    "same lower": 'y = MaxPool<auto_pad="SAME_LOWER", kernel_shape=[3,2], strides=[2,3]>(x)',
    "ceil mode": "y = MaxPool<ceil_mode=1, kernel_shape=[3,3], strides=[2,2], pads=[1,0,1,0]>(x)",
    "average": 'y = AveragePool<auto_pad="SAME_UPPER", kernel_shape=[3,3], strides=[2,2]>(x)',
    "classifier": "c = Conv(x, w)  m = GlobalAveragePool(c)  f = Flatten(m)  y = Gemm<transB=1>(f, dense)",
    "gate": "c = Conv(x, w)  m = GlobalMaxPool(c)  s = Sigmoid(m)  g = Mul(c, s)  y = PRelu(g, slopes)",
    "upsampling": 'c = Conv(x, w)  u = Resize(c, "", twice)  j = Concat<axis=1>(u, u)  y = Relu(j)',
    "pixel shuffle": """d = DepthToSpace<blocksize=2>(x)  r = Relu(d)
    s = SpaceToDepth<blocksize=2>(r)  y = Conv(s, w)""",
    "split": "c = Conv(x, w)  a, b = Split<axis=1, num_outputs=2>(c)  y = Add(a, b)",
    "channels last": "c = Conv(x, w)  t = Transpose<perm=[0,2,3,1]>(c)  y = Softmax<axis=3>(t)",
    "by way of the CPU": "c = Conv(x, w)  n = LRN<size=3>(c)  y = Conv<pads=[1,1,1,1]>(n, w)",
}


def source(body, rows=8, columns=8):
    rank = 2 if "Gemm" in body else 4
    signature = f"(float[1,4,{rows},{columns}] x) => (float[{','.join('?' * rank)}] y)"
    return model(signature, body, **{name: value for name, value in CONSTANTS.items() if name in body})


def lowered(*arguments, **options):
    """With scales that depend on nothing but a tensor's place, so that two sizes can agree to the bit."""
    network = load_network(*arguments, **options)
    grouped = layers.group(network)
    for index, name in enumerate(layers.scaled_tensors(network, grouped)):
        network.quantization[name] = Quantization(2.0 ** -(4 + index % 2), index % 5)
    return lower(network, grouped).pipeline


def assert_alike(pipeline, fresh):
    (port,) = fresh.inputs
    result, frame = resized(pipeline, port.shape), np.random.RandomState(0).normal(0, 1, port.shape)
    for graph in result.graphs:
        verify(graph)
    np.testing.assert_equal(outputs := run_golden(result, frame), run_golden(fresh, frame))
    assert [port.shape for port in result.outputs] == [value.shape for value in outputs.values()]
    assert (result.macs, result.device_macs) == (fresh.macs, fresh.device_macs)
    return result


@pytest.mark.parametrize("start", [3, 8])
@pytest.mark.parametrize("name", BODIES)
def test_it_computes_what_the_model_does_at_that_size(name, start):
    """From 3, most results are one pixel, which hides the layout. Each size is made from the one before."""
    pipeline = lowered(source(BODIES[name], start, start))
    for size in ((9, 12), (3, 3), (14, 7)):
        pipeline = assert_alike(pipeline, lowered(source(BODIES[name], *size)))


def test_a_channel_shuffle():
    body = """c = Conv<pads=[1,1,1,1]>(x, w)  r = Reshape(c, groups)  t = Transpose<perm=[0,2,1,3,4]>(r)
    s = Reshape(t, whole)  y = Conv(s, w)"""
    other = source(body, 5, 6)
    for tensor in other.graph.initializer:
        if tensor.name in ("groups", "whole"):
            tensor.raw_data = np.array([*CONSTANTS[tensor.name][:-2], 5, 6]).tobytes()
    assert_alike(lowered(source(body)), lowered(other))


TEXTS = {
    "net.prototxt": """input: "x" input_shape { dim: 1 dim: 3 dim: 12 dim: 12 }
layer { name: "a" type: "Pooling" bottom: "x" top: "a" pooling_param { kernel_size: 2 stride: 2 } }
layer { name: "b" type: "Pooling" bottom: "a" top: "b" pooling_param { kernel_size: 2 stride: 2 pad: 1 } }""",
    "net.cfg": """[net]\nwidth=12\nheight=12\nchannels=3
[maxpool]\nsize=2\nstride=2\n[maxpool]\nsize=3\nstride=2""",
}


@pytest.mark.parametrize("name", TEXTS)
def test_caffe_and_darknet_pools_round_as_their_own(name, tmp_path):
    (path := tmp_path / name).write_text(TEXTS[name])
    pipeline = lowered(path, random_weights=True)
    for rows in range(3, 12):
        assert_alike(pipeline, lowered(path, (1, 3, rows, 20 - rows), random_weights=True))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("c = Conv<pads=[1,1,1,1]>(x, w)  y = Mul(c, mask)", "Mul 'y' works at one size only"),
        ('c = Conv(x, w)  y = Resize(c, "", "", sizes)', "Resize 'y' does not enlarge by whole factors"),
        ("c = Conv(x, w)  y = Slice(c, one, four, two)", "Slice 'y' works at one size only"),
        ("c = Conv(x, w)  y = Concat<axis=2>(c, c)", "Concat 'y' works at one size only"),
        ("c = Conv(x, w)  y = Transpose<perm=[0,1,3,2]>(c)", "Transpose 'y' mixes rows and columns"),
        (
            "c = Conv(x, w)  s = Shape<start=3>(x)  f = Cast<to=1>(s)  y = Mul(c, f)",
            "Mul 'y' has an operand that was worked out from a shape",
        ),
        (
            "y = AveragePool<ceil_mode=1, kernel_shape=[2,2], strides=[2,2]>(x)",
            "'y' would need other padding",
        ),
        ("y = Relu(x)", "no input has rows and columns"),
    ],
)
def test_what_ties_a_network_to_its_size_is_named(body, message):
    with pytest.raises(NotSupportedError, match=message):
        resized(lowered(source(body)), (1, 4, 9, 9))


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((1, 4, 2, 8), "'c': its window of 3x3 is larger than its input of 2x8"),
        ((1, 4, 9, 8), "'y': it joins 8x6 and 7x6"),
        *((shape, "takes the shape 1,4,H,W") for shape in ((2, 4, 8, 8), (1, 3, 8, 8), (8, 8), (1, 4, 0, 8))),
        ({"z": (1, 4, 8, 8)}, "no input z"),
    ],
)
def test_a_size_that_does_not_fit(shape, message):
    body = """c = Conv(x, w)  p = MaxPool<kernel_shape=[1,1], strides=[2,2]>(c)
    u = Resize(p, "", twice)  y = Add(u, c)"""
    with pytest.raises(InvalidError, match=message):
        resized(lowered(source(body)), shape)


def test_from_python_on_the_rtl(tmp_path):
    body, frames = BODIES["gate"], np.random.RandomState(0).normal(0, 1, (9, 4, 8, 8))
    compile_model(source(body), Config.preset("tiny"), calibration=frames).save(tmp_path / "net.dpu")
    frame = {"x": np.float32(frames.ravel()[: 4 * 7 * 11].reshape(1, 4, 7, 11))}
    program = Program.load(tmp_path / "net.dpu", (1, 4, 7, 11))
    expected = FloatModel(load_network(source(body, 7, 11)), [])(frame)["y"]
    assert decibels(assert_golden(program, "sim", frame)["y"], expected) > 25
    assert program.resized((1, 4, 7, 11)) is program
    with pytest.raises(NotSupportedError, match="an earlier release"):
        resized(dataclasses.replace(program.pipeline, sizing=None), (1, 4, 8, 8))


def test_from_the_command_line(command):
    onnx.save(model("(float[1,3,H,W] x) => (float[?,?,?,?] y)", "y = Conv(x, w)", w=(4, 3, 3, 3)), "net.onnx")
    Image.fromarray(np.random.RandomState(0).randint(0, 256, (20, 20, 3), np.uint8)).save("a.png")
    command("compile net.onnx --input-shape 1,3,20,20 --calibrate a.png --mean 0 --std 255 -o net.dpu")
    assert "(1, 4, 8, 28)" in command("compile net.dpu --input-shape 1,3,10,30 -o wide.dpu")
    assert "0.999" in command("compare net.onnx wide.dpu a.png --device model")
    onnx.save(classifier(), "net.onnx")
    command("compile net.onnx --random-weights -o net.dpu")
    assert "Flatten 'f' mixes" in command("compile net.dpu --input-shape 1,3,9,9 -o other.dpu", 2)
    assert not Path("other.dpu").exists()
