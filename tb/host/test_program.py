"""The .dpu file."""

import base64
import hashlib
import json
import math
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from opendpu import Config, Context, InvalidError, NotSupportedError
from opendpu.compiler import compile_model
from opendpu.cpu_stages import OnnxStage
from opendpu.program import HEADER, MAGIC, Program
from opendpu.report.nodes import nodes_of
from opendpu.runtime import run_golden
from tb.onnx_models import classifier, model, random_inputs

INPUTS = random_inputs(classifier())


@pytest.fixture(scope="module")
def content():
    return compile_model(classifier(), calibration=INPUTS, names=["a", "b", "c", "猫"]).to_bytes()


@pytest.fixture
def load(tmp_path):
    def run(content):
        (tmp_path / "net.dpu").write_bytes(content)
        return Program.load(tmp_path / "net.dpu")

    return run


def edited(content, edit, version=1):
    """With a correct header and checksum, as another release would have written it."""
    _, _, text_bytes, data_bytes = HEADER.unpack_from(content)
    document = json.loads(content[HEADER.size :][:text_bytes])
    edit(document)
    text = json.dumps(document).encode()
    body = HEADER.pack(MAGIC, version, len(text), data_bytes) + text + content[HEADER.size + text_bytes : -32]
    return body + hashlib.sha256(body).digest()


def first_op(document):
    return document["pipeline"]["stages"][1]["graph"]["ops"][0]


def first_step(document, kind):
    return next(step for step in document["pipeline"]["stages"][0]["steps"] if step["class"] == kind)


def test_the_bytes_are_repeatable(content, load):
    assert compile_model(classifier(), calibration=INPUTS, names=["a", "b", "c", "猫"]).to_bytes() == content
    assert load(content).to_bytes() == content


def test_another_interface_version_is_scheduled_again(content, load):
    old = edited(
        content, lambda document: document.update(interface_version=0, executables=[{"class": "Old"}])
    )
    assert load(old).to_bytes() == content


def test_a_stored_program_of_format_1_still_runs(load):
    """Never write this file again: users have files like it."""
    stored = json.loads(Path(__file__).with_name("program_format_1.json").read_text())
    program = load(zlib.decompress(base64.b64decode(stored["program"])))
    picture = Image.fromarray((np.arange(6 * 6 * 3) * 37 % 256).astype(np.uint8).reshape(6, 6, 3))
    with Context("model") as context:
        outputs = context.load(program).run(picture)
    assert {name: value.ravel().tolist() for name, value in outputs.items()} == stored["outputs"]


def test_a_stored_program_with_heads_and_sizing_still_opens(load):
    """Never write this file again either."""
    stored = json.loads(Path(__file__).with_name("program_with_heads.json").read_text())
    pipeline = load(zlib.decompress(base64.b64decode(stored["program"]))).resized((1, 1, 7, 9)).pipeline
    outputs = run_golden(pipeline, np.linspace(-1, 2, 63).reshape(1, 1, 7, 9))
    assert {name: value.ravel().tolist() for name, value in outputs.items()} == stored["outputs"]
    assert [type(head).__name__ for head in pipeline.heads] == stored["heads"]


def test_every_cut_and_flipped_bit_is_noticed(content, load):
    for place in [*range(HEADER.size + 1), *range(HEADER.size, len(content), 97), len(content) - 1]:
        with pytest.raises(InvalidError, match=r"net\.dpu"):
            load(content[:place])
        with pytest.raises((InvalidError, NotSupportedError), match=r"net\.dpu"):
            load(content[:place] + bytes([content[place] ^ 0x40]) + content[place + 1 :])
    with pytest.raises(
        InvalidError, match=f"has {len(content) + 1} bytes where its header says {len(content)}"
    ):
        load(content + b"\n")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda d: first_op(d)["weights"].update(shape=[1 << 40, 1 << 40]), "outside the file"),
        (lambda d: first_op(d)["weights"].update(dtype="object"), "array's type"),
        (lambda d: first_op(d)["weights"].update(shape=[3]), "weights"),
        (lambda d: first_op(d).update(input_zero_point="0"), "str where int belongs"),
        (lambda d: first_op(d).pop("bias"), "bias"),
        (lambda d: d["pipeline"]["stages"].pop(0), "no earlier stage"),
        (lambda d: d.update(executables=[]), "do not belong"),
        (lambda d: d.clear(), "no configuration"),
        (lambda d: d["executables"].extend(d["executables"] * 9), "arrays overlap"),
        (lambda d: first_op(d).update(input_zero_point=10**30), "too large"),
        (lambda d: first_step(d, "Quantize").update(scale=math.nan), "NaN"),
        (lambda d: first_op(d).update(name="\ud800"), "surrogates"),
        (lambda d: first_step(d, "Quantize").update(scale=0), "Quantize does not fit"),
        (lambda d: first_step(d, "Transpose").update(axes=[0, 1, 1, 3]), "Transpose does not fit"),
        (lambda d: first_step(d, "Reshape").update(shape=[8, 3, 8]), r"made as int8 \(8, 3, 8\)"),
        (lambda d: d["pipeline"]["outputs"][0].update(dtype="int8"), "taken as int8"),
        (lambda d: d["pipeline"]["class_names"].pop(), "names miss"),
        (lambda d: d["executables"][0]["region_bytes"].__setitem__(1, 1 << 40), "regions"),
        (lambda d: d["executables"][0]["region_bytes"].__setitem__(2, 1), "outside its region"),
        (lambda d: d["executables"][0].update(instruction_bytes=1 << 30), "instructions are cut"),
        (lambda d: d["executables"][0]["config"].update(activation_bytes=1 << 20), "another configuration"),
    ],
)
def test_a_malformed_program(content, load, edit, message):
    with pytest.raises(InvalidError, match=message):
        load(edited(content, edit))


@pytest.mark.parametrize(
    ("edit", "version", "message"),
    [
        (lambda d: None, 2, "format version 2"),
        (lambda d: first_op(d).update({"class": "Future"}), 1, "uses Future"),
        (lambda d: first_op(d).update(future=1), 1, r"uses Conv\.future"),
    ],
)
def test_a_later_releases_program(content, load, edit, version, message):
    with pytest.raises(NotSupportedError, match=f"{message}.*upgrade"):
        load(edited(content, edit, version))


@pytest.mark.parametrize("damage", [lambda onnx: onnx[:-9], lambda onnx: onnx.replace(b"Sin", b"S\xffn")])
def test_damaged_layers_for_the_cpu(damage):
    source = model("(float[1,4] x) => (float[1,4] y)", "y = Sin(x)")
    pipeline = compile_model(source, random_weights=True).pipeline
    stages = [replace(s, model=damage(s.model)) if isinstance(s, OnnxStage) else s for s in pipeline.stages]
    pipeline = replace(pipeline, stages=tuple(stages))
    with pytest.raises((InvalidError, NotSupportedError), match=r"not ONNX|cannot load"):
        run_golden(pipeline, np.ones(4))
    with pytest.raises(InvalidError, match=r"not ONNX|not UTF-8"):
        nodes_of(pipeline, [])


def test_a_device_takes_the_programs_configuration_unless_it_has_one(content, load):
    program = Program.scheduled(load(content).pipeline, Config.preset("tiny"))
    with Context("model") as context:
        with context.load(program) as network:
            assert context.used_bytes <= program.memory_bytes <= 2 * context.used_bytes
            assert np.array_equal(network.run(INPUTS)["y"], run_golden(program.pipeline, INPUTS)["y"])
            assert (network.usage.frames, network.usage.cycles) == (8, None)
        assert context.used_bytes == 0
    with Context("model:m256") as context, pytest.raises(InvalidError, match="macs is 32, not 256"):
        context.load(program)


def test_running_needs_only_numpy(content, tmp_path, modules_after):
    (tmp_path / "net.dpu").write_bytes(content)
    code = f"""import numpy, opendpu
opendpu.Context("model").load({str(tmp_path / "net.dpu")!r}).run(numpy.ones((1, 3, 8, 8)))"""
    assert modules_after(code) == {"numpy"}
