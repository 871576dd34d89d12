"""A model or a program cannot have a file outside its own folder read."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from opendpu import InvalidError, onnx_parts
from opendpu.compiler import compile_model, load_network
from opendpu.cpu_stages import HostOperatorStage, OnnxStage
from opendpu.host_ops import subgraph
from opendpu.program import Program
from tb.imported import write_cfg
from tb.onnx_models import model

from . import seeds

PORTS = "(float[1,4] x) => (float[1,4] y)"
VALUES = np.float32([1, 2, 3, 4])
CONSTANT = "k = Constant<value = float[4] {0, 0, 0, 0}>()"


def in_initializer():
    source = model(PORTS, "y = Add(x, k)", k=(4,))
    return source, source.graph.initializer[0]


def in_attribute():
    source = model(PORTS, f"{CONSTANT} y = Add(x, k)")
    return source, source.graph.node[0].attribute[0].t


def branching():
    branch = "() => (float[1,4] z) <float[4] k = {0, 0, 0, 0}> { z = Add(x, k) }"
    return (
        f"c = Constant<value = bool {{1}}>() y = If(c) <then_branch = a {branch}, else_branch = b {branch}>"
    )


def in_subgraph():
    source = model(PORTS, branching())
    return source, source.graph.node[1].attribute[0].g.initializer[0]


def with_function(body):
    source = model(PORTS, "y = own.F(x)")
    source.opset_import.add(domain="own", version=1)
    text = f'<domain: "own", opset_import: ["": 21]> F (x) => (y) {{ {body} }}'
    source.functions.append(onnx.parser.parse_function(text))
    return source


def in_function():
    source = with_function(f"{CONSTANT} y = Add(x, k)")
    return source, source.functions[0].node[0].attribute[0].t


def in_subgraph_of_function():
    source = with_function(branching())
    return source, source.functions[0].node[1].attribute[0].g.initializer[0]


def in_sparse_attribute():
    source = model(PORTS, "k = Constant() y = Add(x, k)")
    values, indices = (onnx.numpy_helper.from_array(each, "k") for each in (VALUES, np.arange(4)))
    attribute = helper.make_attribute("sparse_value", helper.make_sparse_tensor(values, indices, [4]))
    source.graph.node[0].attribute.append(attribute)
    return source, source.graph.node[0].attribute[0].sparse_tensor.values


DENSE = [in_initializer, in_attribute, in_subgraph, in_function, in_subgraph_of_function]
PLACES = [*DENSE, in_sparse_attribute]


def pointing(place, location):
    source, tensor = place()
    tensor.ClearField("float_data")
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return source


@pytest.fixture
def folders(command, tmp_path):
    """`private` is in the working folder, and the model's own folder is below that."""
    Path("model/below").mkdir(parents=True)
    for name in ("private", "model/below/data"):
        Path(name).write_bytes(VALUES.tobytes())
    Path("model/link").symlink_to("../private")
    Path("model/up").symlink_to("..")
    return tmp_path


@pytest.mark.parametrize("place", PLACES)
def test_external_data_outside_the_folder_is_refused(place, folders, command):
    outside = [str(folders / "private"), "../private", "below/../../private", "link", "up/private"]
    for location in [*outside, "private"]:
        Path("model/net.onnx").write_bytes(pointing(place, location).SerializeToString())
        message = command("compile model/net.onnx --random-weights -o net.dpu", 2)
        assert ("outside its own folder" if location in outside else "cannot be read") in message


@pytest.mark.parametrize("place", DENSE)
def test_external_data_below_the_folder_is_read(place, folders):
    Path("model/net.onnx").write_bytes(pointing(place, "below/data").SerializeToString())
    assert any(np.array_equal(each, VALUES) for each in load_network("model/net.onnx").constants.values())


def test_external_data_that_is_a_pipe_is_not_waited_for(folders, command):
    os.mkfifo("model/pipe")
    Path("model/net.onnx").write_bytes(pointing(in_initializer, "pipe").SerializeToString())
    assert "cannot be read" in command("compile model/net.onnx --random-weights -o net.dpu", 2)


@pytest.mark.parametrize("place", PLACES)
def test_a_model_in_memory_has_no_folder(place, folders):
    with pytest.raises(InvalidError, match="has no folder"):
        compile_model(pointing(place, "private"), random_weights=True)


@pytest.mark.parametrize("place", PLACES)
def test_onnx_inside_a_program_cannot_name_a_file(place, folders, command):
    program = compile_model(model(PORTS, "y = Sin(x)"), random_weights=True)
    content = pointing(place, "private").SerializeToString()
    packed = {"model": np.frombuffer(content, np.uint8)}, {"results": np.array(1)}
    np.save("x.npy", np.zeros((1, 4), np.float32))
    subgraph.loaded.cache_clear()
    for stage in (
        OnnxStage(("x",), ("y",), content),
        OnnxStage(("x",), ("y",), content, on_numpy=True),
        HostOperatorStage(("model", "x"), ("y",), "Subgraph", *packed),
    ):
        Program(dataclasses.replace(program.pipeline, stages=(stage,)), program.config, ()).save("net.dpu")
        assert "name a file outside it" in command("run net.dpu x.npy --device model", 2)


def test_the_outline_has_every_way_to_a_tensor_that_onnx_has():
    def leads_to_a_tensor(kind, seen=()):
        fields = [each.message_type for each in kind.fields if each.message_type not in (None, *seen)]
        return kind.name == "TensorProto" or any(leads_to_a_tensor(each, (*seen, kind)) for each in fields)

    for name, children in onnx_parts.CHILDREN.items():
        fields = [each for each in getattr(onnx, name).DESCRIPTOR.fields if each.message_type]
        assert children == {
            each.name: (each.number, each.message_type.name)
            for each in fields
            if leads_to_a_tensor(each.message_type)
        }
    assert onnx.TensorProto.DATA_LOCATION_FIELD_NUMBER == onnx_parts.DATA_LOCATION


@pytest.mark.parametrize(
    "head", ["[softmax] tree", "[region] anchors=1,1 classes=1 tree", "[yolo] anchors=1,1 classes=1 map"]
)
def test_a_darknet_option_that_names_a_file_is_refused(head, command):
    write_cfg(Path(), f"{head}=../private", (1, 6, 2, 2))
    assert "=../private is not supported" in command("compile net.cfg --random-weights -o net.dpu", 2)


def test_caffe_options_that_name_files_are_not_followed(command):
    """Opening the pipe would never return."""
    os.mkfifo("pipe")
    files = (
        'save_file: "pipe" save_output_param { label_map_file: "pipe" name_size_file: "pipe" } num_classes'
    )
    (detector,) = (text for text in seeds.CAFFE if "DetectionOutput" in text)
    Path("net.prototxt").write_text(detector.replace("num_classes", files))
    assert "boxes of 3 classes" in command("compile net.prototxt --random-weights -o net.dpu")
