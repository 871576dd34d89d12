"""`opendpu compile` and `opendpu run`, as users type them."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from opendpu import Config
from opendpu.program import Program
from tb.onnx_models import classifier, model, reference, save_classifier

PIXELS = np.random.RandomState(0).randint(0, 256, (3, 8, 8, 3)).astype(np.uint8)
TENSORS = (PIXELS.transpose(0, 3, 1, 2) - np.float32(100)) / 128
MACS = 8 * 8 * 6 * 27 + 96 * 4
COMPILE = "compile net.onnx --calibrate 'my pictures' --mean 100 --std '128, 128,128'"


@pytest.fixture
def opendpu(command):
    save_classifier(PIXELS, TENSORS, "my pictures/n={}.PNG")
    Path("names.txt").write_text("ant\nbee\ncat\ndog\n")
    return command


def test_pictures_and_tensors_give_the_float_models_answer(opendpu):
    summary = json.loads(opendpu(f"{COMPILE} --names names.txt -o net.dpu --json"))
    assert summary.pop("estimated_cycles") > MACS / 256
    assert summary == {"macs": MACS, "device_macs": MACS, "cpu_ops": ["Softmax"]}
    text = opendpu("run net.dpu 'my pictures' --device model -o folder.npz")
    opendpu("run net.dpu 'my pictures/n=1.PNG' --device model -o one.npz")
    summary = json.loads(opendpu("run net.dpu x=x.npy --device model -o tensors.npz --json"))
    assert summary.pop("dram_bytes") > 8 * 8 * 3
    assert summary == {"frames": 3, "cycles": None, "macs": MACS, "peak_macs_per_cycle": 256}

    result, expected = np.load("tensors.npz")["y"], reference(classifier(), {"x": TENSORS})["y"]
    assert result.dtype == np.float32 and np.abs(result - expected).max() < 0.01
    assert np.array_equal(np.load("folder.npz")["y"], result)
    assert np.array_equal(np.load("one.npz")["y"], result[1:2])
    assert f"frame 2: {['ant', 'bee', 'cat', 'dog'][expected[2].argmax()]} " in text


def test_scheduled_again_it_gives_the_same_bytes_on_the_rtl(opendpu):
    opendpu(f"{COMPILE} -o net.dpu")
    opendpu("compile net.dpu --preset tiny -o tiny.dpu")
    opendpu("compile tiny.dpu --names names.txt -o tiny.dpu")
    assert Program.load("tiny.dpu").config == Config.preset("tiny")
    opendpu("run net.dpu x.npy --device model -o model.npz")
    summary = json.loads(opendpu("run tiny.dpu x.npy -o sim.npz --json"))
    assert summary["peak_macs_per_cycle"] == 32 and summary["cycles"] > MACS / 32
    assert Path("sim.npz").read_bytes() == Path("model.npz").read_bytes()


def test_several_inputs_and_outputs(opendpu):
    source = model(
        "(float[N,C] a, float[N,C] b) => (float[?,?] z, float[?,?] file)", "file = Sub(a, b)  z = Relu(file)"
    )
    onnx.save(source, "two.onnx")
    a, b = np.random.RandomState(0).uniform(-1, 1, (2, 5, 6)).astype(np.float32)
    np.save("a.npy", a)
    np.save("b.npy", b.astype(np.float64))
    opendpu(
        "compile two.onnx --input-shape a=1,6 --input-shape b=1x6 "
        "--calibrate a=a.npy --calibrate b=b.npy -o two.dpu"
    )
    opendpu("run two.dpu b=b.npy a=a.npy --device model -o out.npz")
    outputs = np.load("out.npz")
    assert outputs.files == ["z", "file"] and np.abs(outputs["file"] - (a - b)).max() < 0.02
    assert "give each by its name" in opendpu("run two.dpu a.npy b.npy --device model", 2)
    assert "same number of samples" in opendpu("run two.dpu a=a.npy a=a.npy b=b.npy --device model", 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compile absent.onnx", "absent.onnx: No such file"),
        ("compile names.txt", "not a model"),
        ("compile net.onnx", "--calibrate"),
        ("compile net.onnx --calibrate absent", "absent: No such file"),
        ("compile net.onnx --calibrate 'my pictures'", "--mean and --std"),
        ("compile net.onnx --calibrate x.npy --mean 0", "both --mean and --std"),
        ("compile net.onnx --calibrate x.npy --bgr", "both --mean and --std"),
        (f"{COMPILE} --mean 1,2", "mean has 2 values"),
        (f"{COMPILE} --std 0", "std above 0"),
        (f"{COMPILE} --mean grey", "--mean takes numbers"),
        (f"{COMPILE} --resize crop:87.5", "at most 1"),
        (f"{COMPILE} --resize squash", "stretch, letterbox, crop"),
        (f"{COMPILE} --input-shape 1,3,9", "does not fit"),
        (f"{COMPILE} --input-shape 1,3,16,16", "Gemm 'd'"),
        (f"{COMPILE} --names three.txt", "3 names, but the model has 4 classes"),
        ("compile tensors.dpu --mean 0 --std 1", "--mean cannot change a program"),
        ("run net.onnx x.npy", "not an OpenDPU program"),
        ("run tensors.dpu 'my pictures'", "--mean and --std"),
        ("run tensors.dpu q=x.npy", "inputs are x, not q"),
        ("run tensors.dpu cut.npy", "cut.npy is not a whole"),
        ("run tensors.dpu objects.npy", "objects.npy is not a whole"),
        ("run tensors.dpu x.npy --device model:m32", "opendpu compile"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(opendpu, line, message):
    opendpu("compile net.onnx --calibrate x.npy -o tensors.dpu")
    Path("three.txt").write_text("a\nb\nc")
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    np.save("objects.npy", np.array([{}]))
    assert message in opendpu(f"{line} -o out", 2)
    assert not Path("out").exists()


def test_the_model_is_never_overwritten(opendpu):
    assert "overwrite" in opendpu(f"{COMPILE} -o ./net.onnx", 2)
