"""`opendpu compare`, as a user runs it."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from opendpu import schedule
from opendpu.evaluation import divergence
from opendpu.program import Program
from opendpu.runtime import run_golden
from tb.onnx_models import classifier, model, random_inputs, reference, save_classifier

PIXELS = np.random.RandomState(0).randint(0, 256, (6, 8, 8, 3), np.uint8)
TENSORS = ((PIXELS - np.float32(128)) / 128).transpose(0, 3, 1, 2)
COMPARE = "compare net.onnx net.dpu --device model"
CFG = """[net]\nwidth=16\nheight=8\nchannels=3
[convolutional]\nfilters=7\nsize=8\nstride=8\nactivation=linear
[yolo]\nanchors=4,2\nclasses=2\nnum=1\n"""


@pytest.fixture
def opendpu(command):
    save_classifier(PIXELS, TENSORS, "pictures/p {}.png")
    command("compile net.onnx --calibrate pictures --mean 128 --std 128 -o net.dpu")
    return command


def test_each_layer_is_compared_with_float(opendpu):
    report = json.loads(opendpu(f"{COMPARE} x.npy --frames 6 --json"))
    assert [each["operators"] for each in report["layers"]] == [
        "Conv+Relu",
        "MaxPool",
        "Gemm",
        "Softmax",
    ]
    assert all(30 < each["decibels"] < 70 for each in report["layers"]) and report["divergence"] is None
    a = reference(classifier(), {"x": TENSORS})["y"].ravel().astype(float)
    b = run_golden(Program.load("net.dpu").pipeline, TENSORS)["y"].ravel().astype(float)
    assert report["layers"][-1]["decibels"] == pytest.approx(
        10 * np.log10(a @ a / np.sum((a - b) ** 2)), abs=0.01
    )
    assert report["layers"][-1]["cosine"] == pytest.approx(a @ b / np.sqrt(a @ a * (b @ b)), abs=1e-8)


@pytest.mark.parametrize("name", ["onnx/mnist-8_qdq.onnx", "tflite/kws_dscnn_int8.tflite"])
def test_a_relu_that_a_quantizer_left_to_the_range_is_part_of_the_float_model(command, data, name):
    if "mnist" in name:
        np.save(
            "x.npy", np.load(data / "samples/mnist_test_100.npz")["x"][:2].reshape(2, 1, 28, 28).astype("f")
        )
    else:
        np.save("x.npy", np.load(data / "samples/kws_dscnn_int8.npz")["input"][:2])
    Path("net").write_bytes((data / name).read_bytes())
    command("compile net -o net.dpu")
    layers = json.loads(command("compare net net.dpu x.npy --device model --json"))["layers"]
    assert min(each["decibels"] for each in layers) > 15


def test_tensors_with_gains_and_on_the_cpu_are_read_at_their_real_values(opendpu):
    source = model(
        "(float[1,3,8,8] x) => (float[?,?,?,?] y)",
        "c = Conv(x, w)  d = Conv(c, v)  s = Sin(d)  t = Cos(s)  y = Conv(t, u)",
        w=np.diag(np.float32([100, 1, 5]))[..., None, None],
        v=np.diag(np.float32([0.01, 1, 0.2]))[..., None, None],
        u=(2, 3, 1, 1),
    )
    onnx.save(source, "net.onnx")
    np.save("x.npy", random_inputs(source)["x"])
    opendpu("compile net.onnx --calibrate x.npy -o net.dpu")
    layers = json.loads(opendpu(f"{COMPARE} x.npy --json"))["layers"]
    assert [each["tensor"] for each in layers] == list("cdsty")
    assert min(each["decibels"] for each in layers) > 30


def test_layers_have_the_source_models_names(opendpu):
    source = classifier()
    source.graph.node[0].name = "stem"
    onnx.save(source, "net.onnx")
    opendpu("compile net.onnx --calibrate x.npy -o net.dpu")
    assert opendpu(f"{COMPARE} x.npy").splitlines()[2].split()[2:] == ["Conv+Relu", "stem"]


def test_the_rtl_equals_the_golden_model(opendpu):
    opendpu("compile net.dpu --preset tiny -o net.dpu")
    assert "every byte from sim equals" in opendpu("compare net.onnx net.dpu x.npy --frames 1")


def faulty(graph, config):
    """The schedule of a graph whose pool lets nothing through."""
    conv, pool, dense = graph.ops
    ops = (conv, dataclasses.replace(pool, maximum=-128), dense)
    return schedule.schedule(dataclasses.replace(graph, ops=ops), config)


@pytest.mark.parametrize("always", [True, False])
def test_the_first_wrong_tensor_is_named(opendpu, monkeypatch, always):
    program = Program.load("net.dpu")
    (graph,) = program.pipeline.graphs
    dataclasses.replace(program, executables=(faulty(graph, program.config),)).save("net.dpu")
    if always:
        monkeypatch.setattr(divergence, "schedule", faulty)
    text = opendpu(f"{COMPARE} x.npy", status=1)
    assert f"first differs from the golden model in {graph.ops[1 if always else 2].output} " in text
    assert ("may lie earlier" in text) != always


def test_top_1_from_each_kind_of_labels(opendpu):
    labels = reference(classifier(), {"x": TENSORS})["y"].argmax(1)
    labels[:2] = (labels[:2] + 1) % 4
    np.save("labels.npy", labels)
    Path("plain.txt").write_text("\n".join(map(str, labels)))
    Path("named.txt").write_text("\n".join(f"p {n}.png {labels[n]}" for n in reversed(range(6))))
    for arguments in ("x.npy --labels labels.npy", "x.npy --labels plain.txt", "pictures --labels named.txt"):
        scores = json.loads(opendpu(f"{COMPARE} {arguments} --json"))["scores"]
        assert scores == {"float": {"top1": 4 / 6}, "device": {"top1": 4 / 6, "agreement": 1}}
    assert "66.7%" in opendpu(f"{COMPARE} x.npy --labels plain.txt")


def test_average_precision_of_a_darknet_detector(opendpu):
    """It sees class 0 in the middle of each half of every picture, a quarter as wide and high as that."""
    weights = np.concatenate([[0, 0, 0, 0, 3, 3, -9], np.random.RandomState(1).normal(0, 0.002, 7 * 192)])
    Path("net.weights").write_bytes(np.int32([0, 2, 0, 0, 0]).tobytes() + np.float32(weights).tobytes())
    Path("net.cfg").write_text(CFG)
    Path("names.txt").write_text("ant\nbee\n")
    Path("boxes").mkdir()
    for index in range(6):
        Path(f"boxes/p {index}.txt").write_text("0 .25 .5 .25 .25\n0 .75 .5 .25 .25\n1 .25 .5 .25 .25\n")
    opendpu("compile net.cfg --weights net.weights --calibrate pictures --names names.txt -o net.dpu")
    line = "compare net.cfg net.dpu pictures --weights net.weights --labels boxes --device model"
    rows = [row.split() for row in opendpu(line).splitlines()[-3:]]
    assert rows == [
        ["AP@0.5", "ant", "100.0%", "100.0%"],
        ["AP@0.5", "bee", "0.0%", "0.0%"],
        ["mAP@0.5", "50.0%", "50.0%"],
    ]
    for text, message in (("0 4 4 4 2", "line 1: a box is"), ("2 .5 .5 .1 .1", "classes are 0 to 1")):
        Path("boxes/p 0.txt").write_text(text)
        assert message in opendpu(line, status=2)


def test_mistakes(opendpu):
    for name, text in {"few": "0\n1\n", "large": "4\n" * 6, "other": "q.png 1\n"}.items():
        Path(f"{name}.txt").write_text(text)
    onnx.save(model("(float[1,3,8,8] x) => (float[1,3,8,8] y)", "y = Relu(x)"), "other.onnx")
    opendpu("compile net.onnx --random-weights -o timing.dpu")
    for line, message in {
        f"{COMPARE} x.npy --labels few.txt": "2 labels, but there are 6 frames",
        f"{COMPARE} x.npy --labels large.txt": "classes are 0 to 3",
        f"{COMPARE} pictures --labels other.txt": "no label for pictures/p 0.png",
        f"{COMPARE} x.npy --labels other.txt": "pictures for inputs",
        f"{COMPARE} x.npy --labels absent": "absent: No such file",
        f"{COMPARE} x.npy --frames 0": "at least 1",
        "compare net.dpu net.onnx x.npy": "give the model first",
        "compare other.onnx net.dpu x.npy": "but the model",
        "compare net.onnx timing.dpu x.npy": "timing only",
    }.items():
        assert message in opendpu(line, status=2)
