"""The benchmarks' topologies are those of the real models, and their activations stay alive."""

import numpy as np
import pytest

from opendpu import golden
from opendpu.bench.networks import STAGES
from opendpu.bench.roofline import Roofline, roofline, useful_macs
from opendpu.compiler import compile_model
from opendpu.verify import verify
from opendpu_hdl.config import Config

# The real model, and its MACs in millions as its authors or the peers' tables give them.
MODELS = {
    "kws": ("tflite/kws_dscnn_int8.tflite", 2.66),
    "vww": ("tflite/vww_mobilenetv1_int8.tflite", 7.49),
    "resnet8": ("tflite/ic_resnet8_int8.tflite", 12.5),
    "autoencoder": ("tflite/ad_autoencoder_int8.tflite", 0.264),
    "mobilenet-v1": ("topologies/mobilenet_v1_int8.tflite", 569),
    "mobilenet-v2": ("topologies/mobilenet_v2_int8.tflite", 301),
    "resnet18": ("topologies/resnet18.prototxt", 1814),
    "resnet50": ("topologies/resnet50.prototxt", 3858),
    "vgg16": ("topologies/vgg16.prototxt", 15470),
    "squeezenet": ("topologies/squeezenet_v1.1.prototxt", 388),
    "yolov3-tiny": ("topologies/yolov3-tiny.cfg", 2782),
    "yolov3": ("topologies/yolov3.cfg", 32932),
    "yolov3-spp": ("topologies/yolov3-spp.cfg", 33109),
    "googlenet": ("topologies/googlenet.prototxt", 1583),
    "mobilenet-ssd": ("topologies/mobilenet_ssd.prototxt", 1148),
    "mobilefacenet": ("topologies/mobilefacenet.prototxt", 189.4),
    "segnet": ("topologies/segnet.prototxt", 106812),
    "yolo-fastest": ("darknet/yolo-fastest-1.1.cfg", 125.4),
    "rfb-320": ("onnx/version-RFB-320.onnx", 100.4),
    "fastestdet": ("onnx/FastestDet.onnx", 121.5),
}
SMALL = ["kws", "vww", "resnet8", "autoencoder", "mobilefacenet", "yolo-fastest", "rfb-320"]
NAMES = [pytest.param(name, marks=() if name in SMALL else pytest.mark.slow) for name in MODELS]


def outline(graph):
    """All that bears on time: operators, their wiring, windows and shapes."""
    numbers = {name: n for n, name in enumerate([*graph.inputs, *(op.output for op in graph.ops)])}
    ops = [
        (
            type(op).__name__,
            [numbers[name] for name in op.inputs],
            graph.tensors[op.output],
            getattr(op, "window", None),
            getattr(getattr(op, "requant", None), "negative_scale", None) is None,
            {piece for piece in getattr(op, "pieces", ()) if piece.input is not None},
            useful_macs(graph, op),
        )
        for op in graph.ops
    ]
    return [graph.tensors[name] for name in graph.inputs], *ops, [numbers[name] for name in graph.outputs]


@pytest.mark.parametrize("name", NAMES)
def test_a_topology_is_what_the_compiler_makes_of_the_real_model(data, name):
    path = data / MODELS[name][0]
    shape = (1, 3, 416, 416) if name.startswith("yolov3") else None
    pipeline = compile_model(path, random_weights=path.suffix != ".tflite", input_shapes=shape).pipeline
    graphs = [build() for build in STAGES[name]]
    for ours, compiled in zip(graphs, pipeline.graphs, strict=True):
        assert outline(ours) == outline(compiled)
    assert sum(useful_macs(graph, op) for graph in graphs for op in graph.ops) == pipeline.macs


def test_every_network_is_valid_and_has_its_macs():
    assert {name for name in STAGES if not name.startswith("gemm")} == MODELS.keys()
    for name, (_, millions) in MODELS.items():
        graphs = [build() for build in STAGES[name]]
        for graph in graphs:
            verify(graph)
        macs = sum(useful_macs(graph, op) for graph in graphs for op in graph.ops)
        assert macs == pytest.approx(millions * 1e6, rel=2e-3), name


@pytest.mark.parametrize("name", NAMES)
def test_activations_are_spread_and_follow_the_input(name):
    random = np.random.default_rng(0)
    for build in STAGES[name]:
        graph = build()
        frames = random.integers(-128, 128, (2, *graph.tensors["input"].shape), np.int8)
        first, second = (golden.trace(graph, {"input": frame}) for frame in frames)
        for tensor, levels in first.items():
            if levels.size >= 100:
                assert len(np.unique(levels)) > 25 and np.mean(levels == 127) < 0.25, tensor
        for output in graph.outputs:
            assert np.mean(first[output] != second[output]) > 0.3, output


def test_the_roofline_is_the_slowest_resource():
    config = Config.sized(256, vector_lanes=32, output_lanes=8, axi_data_bits=64)
    bound = roofline(STAGES["gemm-1x1000x1000"][0](), config)
    assert bound == Roofline(array=3907, depthwise=0, output=125, memory=(1000 + 1000 * 1000 + 4000) // 8)
    assert (bound.cycles, bound.limit) == (bound.memory, "memory")
    bound = roofline(STAGES["kws"][0](), config)
    assert (bound.depthwise, bound.output) == (4 * 125 * 64 * 9 // 32, 9 * 125 * 64 // 8 + 2)
    assert (bound.cycles, bound.limit) == ((125 * 64 * (40 + 4 * 64) + 64 * 12) // 256, "array")
