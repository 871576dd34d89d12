"""A program for another configuration is refused, with a command that mends that."""

import dataclasses
import shlex
from pathlib import Path

import numpy as np
import pytest

from opendpu import Config, Context, InvalidError
from opendpu.compiler import compile_model
from opendpu.devices.model import ModelDevice
from opendpu.program import Program
from opendpu.runtime import run_golden
from opendpu_boards import board
from tb.onnx_models import classifier, random_inputs

INPUTS = random_inputs(classifier(), 2)
SMALL = board.find("ulx3s-25f")
CUSTOM = Config.sized(64, vector_lanes=16, soft_multipliers=False)


@pytest.fixture(scope="module")
def program():
    return compile_model(classifier(), Config.preset("tiny"), calibration=INPUTS)


def device(config, name=None):
    """A board tells the driver its name."""
    result = ModelDevice(config)
    if name:
        result.identity = SMALL.identity._replace(name=name)
    return result


@pytest.mark.parametrize(
    ("config", "name", "target"),
    [
        (Config.preset("m256"), None, "--preset m256"),
        (dataclasses.replace(Config.preset("m32"), cores=2), None, "--preset m32"),
        (SMALL.config, SMALL.name, "--board ulx3s-25f"),
        (SMALL.config, "my-own-board", "--preset m32"),
        (CUSTOM, SMALL.name, "--config macs=64,vector_lanes=16,soft_multipliers=false"),
        # The default of array_blocks follows vector_lanes.
        (
            Config.sized(512, vector_lanes=32, array_blocks=2),
            None,
            "--config macs=512,vector_lanes=32,array_blocks=2",
        ),
    ],
)
def test_the_command_in_the_message_works(config, name, target, program, command):
    program.save(path := Path("-my net's.dpu"))
    with Context(device(config, name)) as context:
        with pytest.raises(InvalidError) as refusal:
            context.load(path)
        message, line = str(refusal.value).split("\n")
        wanted = program.config.program_settings
        for key, value in config.program_settings.items():
            assert (f" {key} is {wanted[key]}, not {value}" in message) == (wanted[key] != value)
        assert f" {target} " in line
        command(line.removeprefix("  opendpu "))
        outputs = context.load(shlex.split(line)[-1]).run(INPUTS)
    assert np.array_equal(outputs["y"], run_golden(program.pipeline, INPUTS)["y"])


def test_run_names_the_programs_own_file(program, command):
    program.save("net.dpu")
    np.save("x.npy", INPUTS["x"])
    assert "opendpu compile net.dpu --preset m32 -o net-m32.dpu\n" in command(
        "run net.dpu x.npy --device model:m32", 2
    )


def test_a_program_in_memory_is_to_be_saved_first(program):
    with Context("model:m32") as context, pytest.raises(InvalidError, match=r"Save it as NET\.dpu"):
        context.load(program)


def test_settings_in_line_are_checked(program, command):
    program.save("net.dpu")
    assert "unknown setting 'lanes'" in command("compile net.dpu --config macs=32,lanes=4 -o new.dpu", 2)
    for wrong in ("weight_bytes=64k", "ram_style=block", "cores"):
        assert f"has '{wrong}'" in command(f"compile net.dpu --config macs=32,{wrong} -o new.dpu", 2)
    Path("macs=32.toml").write_text("macs = 64\n")
    command("compile net.dpu --config macs=32.toml -o new.dpu")
    assert Program.load("new.dpu").config == Config.sized(64)
    command("compile net.dpu --config macs=64,cores=2 -o new.dpu")
    assert Program.load("new.dpu").config == Config.sized(64, cores=2)
