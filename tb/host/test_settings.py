"""One TOML file for `opendpu compile`, `run` and `detect`."""

import json
from pathlib import Path

import numpy as np
import pytest

from opendpu import Config
from opendpu.program import Program
from tb.onnx_models import save_classifier

PIXELS = np.random.RandomState(0).randint(0, 256, (3, 8, 8, 3), np.uint8)
SETTINGS = """
[compile]
model = "../net.onnx"
output = "net.dpu"
preset = "m32"
calibrate = { x = "../pictures" }
input-shape = [1, 3, 8, 8]
mean = [100, 110, 120.5]
std = 128
bgr = true

[run]
inputs = ["../pictures/0.png", "../pictures/1.png"]
device = "model"
json = true
"""


@pytest.fixture
def opendpu(command):
    save_classifier(PIXELS, np.float32(PIXELS.transpose(0, 3, 1, 2)), "pictures/{}.png")
    Path("my net").mkdir()
    Path("my net/net.TOML").write_text(SETTINGS, "utf-8-sig", newline="\r\n")
    return command


def test_the_file_does_what_the_options_do(opendpu):
    opendpu("compile 'my net/net.TOML'")
    opendpu(
        "compile net.onnx -o net.dpu --preset m32 --calibrate pictures --mean 100,110,120.5 --std 128 --bgr"
    )
    assert Path("my net/net.dpu").read_bytes() == Path("net.dpu").read_bytes()
    assert json.loads(opendpu("run 'my net/net.TOML'"))["frames"] == 2


def test_the_command_line_wins(opendpu):
    Path("tiny.toml").write_text("macs = 64\n")
    opendpu("compile 'my net/net.TOML' --no-bgr --std 64 --config tiny.toml -o other.dpu")
    program = Program.load("other.dpu")
    settings = program.pipeline.inputs[0].picture.preprocessing
    assert (settings.bgr, settings.std, settings.mean) == (False, (64,), (100, 110, 120.5))
    assert program.config == Config.load("tiny.toml") and not Path("my net/net.dpu").exists()
    opendpu("compile 'my net/net.TOML'")
    assert "frame 2:" in opendpu("run 'my net/net.TOML' --no-json pictures")


def test_a_configurations_own_settings_are_no_path(opendpu):
    Path("my net/two.toml").write_text(SETTINGS.replace('preset = "m32"', 'config = "macs = 32, cores = 2"'))
    opendpu("compile 'my net/two.toml'")
    assert Program.load("my net/net.dpu").config == Config.sized(32, cores=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[compile]\ncalibration = 'x'", "no key 'calibration'; did you mean calibrate?"),
        ("[compile]\nzzz = 1", "its keys are model, output"),
        ("[compiler]", "has 'compiler'; its keys belong in [compile], [run], [detect]"),
        ("macs = 32", "has 'macs'"),
        ("[compile", "is not TOML"),
        ("[compile]\nbgr = 'yes'", "bgr in [compile] is 'yes'; it must be true or false"),
        ("[compile]\npreset = 'm3'", "m2048"),
        ("[compile]\nmodel = 3", "a path in quotes"),
        ("[compile]\nmodel = ['a', 'b']", "one value"),
        ("[compile]\nmean = [true]", "an array of numbers"),
        ("[compile]\npreset = 'm32'\nboard = 'ulx3s-85f'", "both board and preset"),
        ("[compile]\nmodel = 'net.onnx'", "gives no output"),
        ("[run]", "gives no model"),
    ],
)
def test_a_mistake_is_named_with_its_file(command, text, message):
    Path("net.toml").write_text(text)
    error = command("compile net.toml", 2)
    assert message in error and "net.toml" in error


def test_without_a_file_the_usual_arguments_are_required(command):
    assert "required: -o/--output" in command("compile net.onnx", 2)
    assert "required: [NAME=]INPUT" in command("run net.dpu", 2)
