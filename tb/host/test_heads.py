"""Each form of each head gives the boxes that the family's own decoding gives."""

from dataclasses import astuple

import numpy as np
import onnx
import pytest

from opendpu import Config, InvalidError
from opendpu.compiler import compile_model, load_network
from opendpu.frontend import heads
from opendpu.importers import TIES_AWAY
from opendpu.program import Program
from opendpu.runtime import run_golden
from tb.detectors import ANCHORS, CLASSES, COLUMNS, PRIORS, ROWS, ssd, yolov5, yolov8
from tb.imported import write_cfg
from tb.onnx_models import classifier, model, reference

BLOCKS = np.random.RandomState(0).uniform(0, 1, (9, 3, ROWS // 16, COLUMNS // 16))
FRAMES = np.float32(BLOCKS).repeat(16, 2).repeat(16, 3)
SIZE = (COLUMNS, ROWS)
FORMS = [
    *((yolov5, form, "yolov5", None) for form in ("decoded", "both")),
    (yolov5, "fractions", "YOLOv5:fractions", None),
    *((yolov5, form, "yolov5", ANCHORS) for form in ("raw", "convolutions", "channels last", "sigmoid")),
    *((yolov8, form, "yolov8", None) for form in ("decoded", "transposed", "raw", "in two")),
    (ssd, "decoded", "ssd", None),
    (ssd, "raw", "ssd", PRIORS),
]


def expected(family):
    """Edges in pixels and a score for each class, read straight from the decoded export."""
    outputs = reference(family("decoded"), {"x": FRAMES[:1]})
    if family is ssd:
        return outputs["boxes"][0] * (SIZE * 2), outputs["scores"][0, :, 1:]
    table = outputs["y"][0] if family is yolov5 else outputs["y"][0].T
    edges = np.hstack([table[:, :2] - table[:, 2:4] / 2, table[:, :2] + table[:, 2:4] / 2])
    return edges, table[:, 5:] * table[:, 4:5] if family is yolov5 else table[:, 4:]


def decoded(found, outputs, least=0):
    edges, scores, classes = map(
        np.concatenate, zip(*(h.decode(outputs, SIZE, least) for h in found), strict=True)
    )
    return edges * (SIZE * 2), scores, classes


@pytest.mark.parametrize(("family", "form", "head", "anchors"), FORMS)
def test_every_form_decodes_alike(family, form, head, anchors):
    source, (edges, scores) = family(form), expected(family)
    found = heads.find(load_network(source), head, anchors, names=0)
    result = decoded(found, reference(source, {"x": FRAMES[:1]}), 0.2)
    places, classes = np.nonzero(scores > 0.2)
    assert {each.classes for each in found} == {CLASSES} and 3 < len(places) < scores.size
    for actual, wanted in zip(result, (edges[places], scores[places, classes], classes), strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-3)


@pytest.mark.parametrize(("family", "form", "head", "anchors"), [FORMS[n] for n in (0, 3, 7, 10, 11, 12)])
def test_a_stored_program_keeps_scores_and_boxes(family, form, head, anchors, tmp_path):
    compile_model(family(form), Config.preset("m32"), calibration=FRAMES, head=head, anchors=anchors).save(
        tmp_path / "net.dpu"
    )
    pipeline, (edges, scores) = Program.load(tmp_path / "net.dpu").pipeline, expected(family)
    result, chances, _ = decoded(pipeline.heads, run_golden(pipeline, FRAMES[0]))
    assert np.abs(chances - scores.ravel()).max() < 0.02
    assert np.abs(result[::CLASSES] - edges).mean() < 0.3
    assert pipeline.graphs[0].macs > 0


def test_a_quantized_model_that_ruins_its_own_scores_is_mended(tmp_path, caplog):
    from onnxruntime import quantization

    class Frames(quantization.CalibrationDataReader):
        waiting = iter(FRAMES[:, np.newaxis])

        def get_next(self):
            return None if (frame := next(self.waiting, None)) is None else {"x": frame}

    onnx.save(yolov8("decoded"), path := tmp_path / "net.onnx")
    quantization.quantize_static(path, path, Frames())
    _, scores = expected(yolov8)
    assert np.abs(reference(onnx.load(path), {"x": FRAMES[:1]})["y"][0, 4:].T - scores).max() > 0.5
    pipeline = compile_model(path, head="yolov8").pipeline
    _, chances, _ = decoded(pipeline.heads, run_golden(pipeline, FRAMES[0]))
    assert np.abs(chances - scores.ravel()).max() < 0.03 and "ruins scores" in caplog.text


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (yolov8("decoded"), {"head": "yolo"}, "one of darknet, yolov5, yolov8, ssd"),
        (yolov8("decoded"), {"head": "yolov5"}, r"takes \(1, boxes, 5 \+ classes\), but .* y \(1, 7, 126\)"),
        (yolov8("transposed"), {"head": "yolov5"}, r"takes \(1, boxes"),
        (yolov8("decoded"), {"head": "ssd"}, r"takes \(1, boxes, 4\)"),
        (yolov8("decoded"), {"head": "yolov8", "names": ["a", "b"]}, "2 names, but the model has 3"),
        (yolov8("decoded"), {"head": "yolov8", "anchors": ANCHORS}, "leave out --anchors"),
        (yolov8("raw"), {"head": "yolov8:pixels"}, "leave it out"),
        (yolov8("raw"), {"head": "yolov5", "anchors": ANCHORS}, "with 3 anchors a level"),
        (yolov5("decoded"), {"head": "yolov8"}, r"takes \(1, 4 \+ classes, boxes\)"),
        (yolov5("raw"), {"head": "yolov5"}, "need --anchors"),
        (yolov5("raw"), {"head": "yolov5", "anchors": ANCHORS[:, :2]}, "with 2 anchors a level"),
        (yolov5("raw"), {"head": "yolov5", "anchors": ANCHORS * np.nan}, "finite numbers"),
        (yolov5("raw"), {"anchors": ANCHORS}, "goes with --head"),
        (yolov5("sigmoid"), {"head": "darknet", "anchors": ANCHORS}, "before any sigmoid"),
        (ssd("raw"), {"head": "ssd"}, r"offsets from priors.*\(24, 4\)"),
        (classifier(), {"head": "yolov8"}, r"gives y \(1, 4\)"),
    ],
)
def test_a_head_that_does_not_fit_is_refused_before_calibration(source, options, message):
    with pytest.raises(InvalidError, match=message):
        compile_model(source, **options)


def with_bytes_out(source, step):
    ending = model("(float[?,?,?] y) => (uint8[?,?,?] q)", "q = QuantizeLinear(y, step)", step=step).graph
    source.graph.node.extend(ending.node)
    source.graph.initializer.extend(ending.initializer)
    source.graph.output[0].CopyFrom(ending.output[0])
    return source


def test_a_tflite_style_table_of_bytes():
    source, (edges, scores) = with_bytes_out(yolov5("fractions"), 1 / 128), expected(yolov5)
    source.metadata_props.add(key=TIES_AWAY, value="1")
    with pytest.raises(InvalidError, match="add :fractions"):
        compile_model(source, head="yolov5")
    pipeline = compile_model(source, calibration=FRAMES, head="yolov5:fractions").pipeline
    result, chances, _ = decoded(pipeline.heads, run_golden(pipeline, FRAMES[0]), -1)
    assert (
        np.abs(chances - scores.ravel()).max() < 0.02 and np.median(np.abs(result[::CLASSES] - edges)) < 0.5
    )
    with pytest.raises(InvalidError, match=r"steps of 2\.5, which ruins scores"):
        compile_model(with_bytes_out(yolov5("decoded"), 2.5), head="yolov5")


def test_darknets_head_by_name_is_the_one_that_a_cfg_states(tmp_path):
    level = "[maxpool] size=2 stride=2 [convolutional] filters=7 size=1 activation=linear"
    yolo = "[yolo] classes=2 num=2 anchors=3,4,5,6"
    sections = f"{level} {yolo} mask=0 [route] layers=-2 {level} {yolo} mask=1"
    network = load_network(write_cfg(tmp_path, sections, (1, 3, 8, 12)), random_weights=True)
    stated = heads.stated(network)
    network.metadata.clear()
    assert list(map(astuple, heads.find(network, "darknet", [3, 4, 5, 6], 2))) == list(map(astuple, stated))


def test_no_head_is_guessed():
    assert heads.find(load_network(yolov8("decoded")), None, None, names=CLASSES) == ()


@pytest.mark.parametrize("names", [["ant", "bee", "cat"], ["nothing", "ant", "bee", "cat"]])
def test_an_ssds_names_may_include_the_background(names):
    program = compile_model(ssd("decoded"), random_weights=True, head="ssd", names=names)
    assert program.pipeline.class_names == ("ant", "bee", "cat")
