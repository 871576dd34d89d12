"""The TFLite importer against LiteRT."""

import re
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
import tflite
from ai_edge_litert import schema_py_generated as schema

from opendpu import InvalidError
from opendpu.compiler import compile_model, load_network
from opendpu.frontend import heads
from opendpu.frontend.floats import FloatModel
from opendpu.importers.tflite_file import enum_name
from opendpu.importers.tflite_graph import CONVERTERS
from opendpu.runtime import run_golden
from tb.tflite_cases import SAME
from tb.tflite_models import Operator, Tensor, constant, model_inputs, serialize
from tb.tflite_samples import SAMPLES, activation, random_values, run_litert, window


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "model.tflite").write_bytes(content)
        return tmp_path / "model.tflite"

    return save


def inputs_for(operators):
    return [random_values(x.shape, x.dtype, seed) for seed, x in enumerate(model_inputs(operators))]


def run_imported(path, inputs, input_shapes=None):
    network = load_network(path, input_shapes)
    values = FloatModel(network, [])({port.name: x for port, x in zip(network.inputs, inputs, strict=True)})
    return [values[port.name] for port in network.outputs]


def assert_close(results, expected):
    for result, value in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (value.shape, value.dtype)
        value = value.astype(np.float64)
        assert np.abs(result - value).max() <= 1e-4 * np.ptp(value)


@pytest.mark.parametrize("name", [name for name in SAMPLES if "float32" in SAMPLES[name].dtypes])
def test_a_float_operator(name, saved):
    operators = [SAMPLES[name].operator("float32")]
    inputs = [np.abs(x) if SAMPLES[name].positive else x for x in inputs_for(operators)]
    content = serialize(operators)
    assert_close(run_imported(saved(content), inputs), run_litert(content, inputs))


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name in SAMPLES for dtype in SAMPLES[name].dtypes if "int" in dtype]
)
def test_a_quantized_operator_is_within_a_step(name, dtype, saved):
    operators = [SAMPLES[name].operator(dtype)]
    content, inputs = serialize(operators), inputs_for(operators)
    pipeline = compile_model(saved(content)).pipeline
    results = run_golden(pipeline, {port.name: x for port, x in zip(pipeline.inputs, inputs, strict=True)})
    for result, expected in zip(results.values(), run_litert(content, inputs), strict=True):
        assert result.dtype == expected.dtype
        step = 1 if expected.dtype == dtype else 0
        assert np.abs(result.reshape(expected.shape).astype(int) - expected).max() <= step


@pytest.mark.parametrize("name", ["conv", "depth multiplier", "transposed", "dense"])
def test_uint8_weights_run_on_the_device(name, saved):
    pipeline = compile_model(saved(serialize([SAMPLES[name].operator("uint8")]))).pipeline
    assert pipeline.device_macs and not pipeline.cpu_ops


@pytest.mark.parametrize(
    "kind", ["ActivationFunctionType", "BuiltinOperator", "BuiltinOptions", "TensorType"]
)
def test_each_number_of_the_schema_has_its_own_name(kind):
    enum = getattr(tflite, kind)
    for name in (name for name in dir(enum) if name[0].isupper()):
        assert enum_name(enum, getattr(enum, name)) == name


def test_the_docs_name_every_operator():
    page = (Path(__file__).parents[2] / "docs" / "onnx-and-tflite.md").read_text(encoding="utf-8")
    assert {kind.split()[-1] for kind in CONVERTERS} <= set(re.findall(r"`(\w+)`", page))


def integers(*values):
    return constant(np.array(values, np.int32))


def upsampler():
    """As Keras saves it for any picture size: the file's shapes are those of one pixel."""
    x = Tensor((1, 1, 1, 4), dtype="float32", signature=(-1, -1, -1, 4))
    small, y = (activation((1, 1, 1, 4), "float32") for _ in range(2))
    shape, doubled = (Tensor((4,), dtype="int32") for _ in range(2))
    weights = constant(random_values((4, 3, 3, 4), "float32"))
    return [
        Operator(
            "MAX_POOL_2D", [x], small, "Pool2DOptions", window(SAME, 2, 2, FilterHeight=3, FilterWidth=3)
        ),
        Operator("SHAPE", [small], shape, "ShapeOptions", {"OutType": 2}),
        Operator("MUL", [shape, integers(1, 2, 2, 1)], doubled, "MulOptions"),
        Operator("TRANSPOSE_CONV", [doubled, weights, small], y, "TransposeConvOptions", window(SAME, 2, 2)),
    ]


@pytest.mark.parametrize("shape", [(1, 6, 7, 4), (1, 9, 4, 4)])
def test_open_sizes(shape, saved):
    content, inputs = serialize(upsampler()), [random_values(shape, "float32")]
    with pytest.raises(InvalidError, match=r"\?,\?,\?,4; fix it with --input-shape"):
        load_network(saved(content))
    assert_close(run_imported(saved(content), inputs, shape), run_litert(content, inputs))


def test_a_range_of_indices(saved):
    x, y, rows = activation((5, 3), "float32"), activation((), "float32"), Tensor((2,), dtype="int32")
    bounds = [constant(np.array(value, np.int32)) for value in (4, 0, -3)]
    operators = [Operator("RANGE", bounds, rows), Operator("GATHER", [x, rows], y, "GatherOptions")]
    content, inputs = serialize(operators), inputs_for(operators)
    assert_close(run_imported(saved(content), inputs), run_litert(content, inputs))


def test_a_size_that_the_model_cannot_take(saved):
    path = saved(serialize([SAMPLES["dense"].operator("int8")]))
    with pytest.raises(InvalidError, match="Reshape 't3'"):
        load_network(path, (1, 7, 7, 4))


def test_early_hybrid_files_call_signed_weights_uint8(saved):
    levels = random_values((5, 16), "int8").clip(-127)
    # Whole numbers that reach 127 lose nothing when LiteRT quantizes them as it runs.
    x, y = np.float32([[127, *range(-70, 80, 10)]]), activation((1, 5), "float32")
    weights = constant(levels.view(np.uint8), 0.01)
    content = serialize([Operator("FULLY_CONNECTED", [activation(x.shape, "float32"), weights, None], y)])
    assert_close(run_imported(saved(content), [x]), run_litert(content, [x]))
    assert_close(run_imported(saved(content), [x]), [x @ np.float32(0.01 * levels.T)])


@pytest.mark.parametrize(("regular", "labels", "threshold"), [(False, 1, 0), (False, 2, 1.8), (True, 1, 1.7)])
def test_ssd_detections(regular, labels, threshold, saved):
    anchors = np.float32(np.random.RandomState(0).uniform(0.3, 0.7, (60, 4)))
    options = {"num_classes": 3, "max_detections": 9, "max_classes_per_detection": labels}
    options |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0, "detections_per_class": 2}
    options |= {"nms_score_threshold": float(threshold), "nms_iou_threshold": 0.3, "use_regular_nms": regular}
    inputs = [activation((1, 60, 4), "float32"), activation((1, 60, 4), "float32"), constant(anchors)]
    outputs = [activation((), "float32") for _ in range(4)]
    operators = [Operator("TFLite_Detection_PostProcess", inputs, outputs, options=options)]
    content, values = serialize(operators), inputs_for(operators)
    (*results, count), (*expected, wanted) = run_imported(saved(content), values), run_litert(content, values)
    assert count == wanted > 2
    rows = int(count.item()) * labels
    assert_close([each[:, :rows] for each in results], [each[:, :rows] for each in expected])
    assert not any(each[:, rows:].any() for each in results)

    network = load_network(saved(content))
    (head,) = heads.stated(network)
    found = head.decode({port.name: y for port, y in zip(network.outputs, results, strict=False)}, (1, 1), 0)
    edges, classes, scores = (each[0, :rows][expected[2][0, :rows] > 0] for each in expected)
    assert_close([np.float32(each) for each in found], [edges[:, [1, 0, 3, 2]], scores, classes])


def with_float_weights(content):
    """LiteRT would also quantize a hybrid layer's input."""
    model = schema.ModelT.InitFromPackedBuf(content)
    for tensor in model.subgraphs[0].tensors:
        if tensor.type == schema.TensorType.INT8:
            buffer, scaling = model.buffers[tensor.buffer], tensor.quantization
            levels = np.moveaxis(
                buffer.data.view(np.int8).reshape(tensor.shape), scaling.quantizedDimension, -1
            )
            real = np.moveaxis(levels * scaling.scale, -1, scaling.quantizedDimension)
            buffer.data = np.frombuffer(real.astype(np.float32).tobytes(), np.uint8)
            tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize(
    "name", ["face_detection_short_range", "ic_resnet8_float", "kws_dscnn_float", "vww_mobilenetv1_float"]
)
def test_a_real_float_float16_or_hybrid_file(data, name):
    path = data / "tflite" / f"{name}.tflite"
    inputs = [random_values(load_network(path).inputs[0].shape, "float32")]
    assert_close(run_imported(path, inputs), run_litert(with_float_weights(path.read_bytes()), inputs))
