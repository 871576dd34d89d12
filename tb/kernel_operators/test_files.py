"""Kernels in programs, on the command line and in settings files."""

import base64
import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest

from opendpu import Context, InvalidError
from opendpu.program import Program
from opendpu.runtime import run_golden
from tb import onnx_models
from tb.host.test_program import edited

from . import models

REFERENCE = "def Blend(a, _, b, weights, factors, mode):\n    return a * weights + b * factors[1]\n"


@pytest.fixture
def folder(command):
    """The working folder, with a model and what it takes to compile it."""
    onnx.save(source := models.blended(', mode="print"'), "net.onnx")
    np.save("x.npy", onnx_models.random_inputs(source, 4)["x"])
    Path("my kernels").mkdir()
    Path("my kernels/blend.py").write_text(REFERENCE)
    shutil.copy(models.OPERATORS, "my kernels")


def test_the_command_line_and_a_settings_file(command, folder, printing):
    reference = "--reference 'Blend=my kernels/blend.py'"
    options = f"--preset m64w4 --calibrate x.npy --kernel 'Blend=my kernels/operators.c' {reference}"
    summary = json.loads(command(f"compile net.onnx {options} --json -o net.dpu"))
    assert (summary["cpu_ops"], summary["kernel_ops"]) == ([], ["Blend"])
    assert json.loads(command("run net.dpu x.npy --device model --json"))["frames"] == 4
    compared = json.loads(command(f"compare net.onnx net.dpu x.npy --device model {reference} --json"))
    assert compared["divergence"] is None
    assert [layer["operators"] for layer in compared["layers"] if layer["decibels"] > 28] == [
        "Conv",
        "Blend",
        "Conv",
    ]

    Path("my kernels/net.toml").write_text(
        '[compile]\nmodel = "../net.onnx"\npreset = "m64w4"\ncalibrate = "../x.npy"\noutput = "net.dpu"\n'
        'kernel = { Blend = "operators.c" }\nreference = { Blend = "blend.py" }'
    )
    assert "in C kernels, on 4 workers: Blend\n  on the CPU: no layer" in command(
        "compile 'my kernels/net.toml'"
    )
    assert Path("my kernels/net.dpu").read_bytes() == Path("net.dpu").read_bytes()
    # The source lay elsewhere for this one.
    assert Path("net.dpu").read_bytes() == printing[0].to_bytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compile net.onnx --kernel a.c -o out", "as OP=FILE"),
        ("compile net.onnx --kernel A=a.c --kernel A=b.c -o out", "once for each operator"),
        ("compile net.onnx --kernel Blend=a.c -o out", "this configuration has none"),
        ("compile net.onnx --reference 'Blend=my kernels/blend.py' -o out", "a reference and no kernel"),
        ("compile net.onnx --reference 'Other=my kernels/blend.py' -o out", "defines no function Other"),
        ("compile net.onnx --reference 'Blend=my kernels/operators.c' -o out", "failed with SyntaxError"),
        (
            "compile net.onnx --kernel 'A=my kernels/operators.c' -o 'my kernels/operators.c'",
            "would overwrite",
        ),
        ("compile net.dpu --kernel A=a.c -o out", "--kernel cannot change a program"),
        ("compile net.dpu --preset m32 -o out", "this configuration has none"),
        (
            "compile net.dpu --input-shape 1,4,6,6 -o out",
            "the kernel of Blend 'mix' is prepared for one size",
        ),
        ("compare net.onnx net.dpu x.npy --device model", "--reference"),
        ("report net.dpu -o out", "has C kernels"),
        ("bench net.dpu", "has C kernels"),
    ],
)
def test_mistakes_are_named(command, folder, printing, line, message):
    printing[0].save("net.dpu")
    assert message in command(line, 2)
    assert not Path("out").exists()


def test_a_program_runs_and_is_scheduled_again_with_numpy_alone(normalized, modules_after, tmp_path):
    normalized[0].save(tmp_path / "net.dpu")
    code = f"""
import dataclasses, numpy, opendpu
from opendpu.program import Program
program = Program.load({str(tmp_path / "net.dpu")!r})
program = Program.scheduled(program.pipeline, dataclasses.replace(program.config, workers=2))
with opendpu.Context("model") as context:
    context.load(program).run(numpy.zeros((1, 3, 6, 5), numpy.float32))"""
    assert modules_after(code) == {"numpy"}


def test_a_stored_program_with_kernels_still_runs(tmp_path):
    """Never write this file again: its code was built with the first release of opendpu_operator.h."""
    stored = json.loads(Path(__file__).with_name("program_with_kernels.json").read_text())
    (tmp_path / "net.dpu").write_bytes(zlib.decompress(base64.b64decode(stored["program"])))
    program, x = Program.load(tmp_path / "net.dpu"), np.linspace(-1, 2, 60).reshape(1, 4, 3, 5)
    assert run_golden(program.pipeline, x)["y"].ravel().tolist() == stored["y"]
    for each in (program, Program.scheduled(program.pipeline, program.config)):
        with Context("model") as context:
            assert context.load(each).run(x)["y"].ravel().tolist() == stored["y"]


def graph(document):
    return document["pipeline"]["stages"][1]["graph"]


def node(document):
    return graph(document)["ops"][1]


def job(document):
    return document["executables"][0]


def as_base_class(record, name, *fields):
    record["class"] = name
    for field in fields:
        del record[field]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: as_base_class(graph(d), "Graph", "code"), "it has no kernel"),
        (lambda d: as_base_class(job(d), "Executable", "lines", "timeout_cycles"), "lack its kernels"),
        (lambda d: node(d).update(operator="Other"), "it has no kernel"),
        (lambda d: node(d)["result"].update(shape=[1, 4, 3, 6]), "its operands are not its tensors"),
        (lambda d: node(d)["result"].update(shape=[1, 4, -3, -5]), "an operand has the shape"),
        (lambda d: node(d)["result"].update(scale=1e300), "a scale is"),
        (lambda d: node(d)["result"].update(zero_point=1 << 40), "a zero point is"),
        (lambda d: node(d)["operands"].pop(0), "its operands are not its tensors"),
        (lambda d: node(d)["operands"][3].update(shape=[5]), "a constant"),
        (lambda d: node(d)["attributes"]["mode"].update(dtype="int8"), "neither numbers nor text"),
        (lambda d: node(d).update(timeout_cycles=1 << 60), "its cycles are no counts"),
        (lambda d: graph(d)["code"]["image"].update(shape=[8]), "code is damaged"),
        (lambda d: job(d)["lines"]["operators.c"].update(shape=[3]), "a table of lines"),
        (lambda d: job(d)["region_bytes"].pop(), "not those of a cluster"),
        (lambda d: job(d)["region_bytes"].__setitem__(1, 64), "not those of a cluster"),
        (lambda d: job(d).update(timeout_cycles=-1), "no counts"),
    ],
)
def test_parts_that_do_not_fit_are_refused(printing, tmp_path, edit, message):
    (tmp_path / "net.dpu").write_bytes(edited(printing[0].to_bytes(), edit))
    with pytest.raises(InvalidError, match=message):
        Program.load(tmp_path / "net.dpu")
