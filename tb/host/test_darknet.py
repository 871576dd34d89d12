"""The Darknet importer: real detectors against OpenCV, each layer, and what is refused."""

import json

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from opendpu.errors import InvalidError, NotSupportedError
from opendpu.importers import darknet, metadata
from tb.imported import (
    check,
    error_in_range,
    noise,
    opencv_darknet,
    outputs,
    ramp,
    run_darknet,
    write_cfg,
    write_darknet_weights,
)

X = noise(1, 4, 6, 8) * 4
COPY = "[activation] activation=linear"
HEAD = "[convolutional] filters=14 activation=linear [yolo] classes=2 num=3 mask=1,2 anchors=1,2,3,4,5,6"


def marks(model):
    return {entry.key: json.loads(entry.value) for entry in model.metadata_props}


@pytest.mark.parametrize(
    ("name", "size"),
    [("yolo-fastest-1.1", (320, 320)), ("yolo-fastest-1.1", (160, 256)), ("yolo-fastest-1.1-xl", (320, 320))],
)
def test_detector_matches_opencv(data, name, size):
    files = data / f"darknet/{name}.cfg", data / f"darknet/{name}.weights"
    x = cv2.dnn.blobFromImage(cv2.imread(str(data / "darknet/dog.jpg")), 1 / 255, size[::-1], swapRB=True)
    actual = outputs(check(darknet.convert(*files, x.shape)), x)
    assert list(actual) == ["yolo_121", "yolo_130"]
    for ours, theirs in zip(actual.values(), opencv_darknet(*files, x), strict=True):
        assert error_in_range(ours, theirs) < 1e-4


@pytest.mark.parametrize(
    ("sections", "weights"),
    [
        (
            "[convolutional] filters=6 size=3 stride=2 pad=1 groups=2 batch_normalize=1 activation=mish",
            24 + 108,
        ),
        ("[convolutional] filters=2 size=2 stride=1 padding=1 activation=swish", 2 + 32),
        ("[connected] output=3 activation=leaky", 3 + 576),
        ("[maxpool] size=2 stride=1", 0),
        ("[maxpool] size=3 stride=2", 0),
        ("[maxpool] size=5 stride=1 [maxpool] size=13 stride=1 [route] layers=-1,0", 0),
        ("[maxpool] size=2 stride=2 [route] layers=-1 groups=2 group_id=1", 0),
        ("[reorg] stride=2", 0),
        ("[upsample] stride=3", 0),
        ("[maxpool] size=3 stride=1 [avgpool] [scale_channels] from=-2", 0),
        ("[maxpool] size=3 stride=1 [maxpool] size=3 stride=1 [sam] from=-2", 0),
        ("[avgpool] [softmax] groups=1", 0),
    ],
)
def test_layer_matches_opencv(tmp_path, sections, weights):
    values = noise(weights, seed=1)
    values[:24] = np.abs(values[:24])  # some are variances
    actual = run_darknet(tmp_path, sections, X, values)
    (expected,) = opencv_darknet(tmp_path / "net.cfg", tmp_path / "net.weights", X)
    assert error_in_range(actual, expected) < 1e-5


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ("[activation] activation=relu", X.clip(0)),
        ("[activation] activation=relu6", X.clip(0, 6)),
        ("[activation] activation=hardtan", X.clip(-1, 1)),
        ("[activation] activation=relie", np.maximum(X, X / 100)),
        ("[activation] activation=tanh", np.tanh(X)),
        ("[activation] activation=elu", np.where(X > 0, X, np.expm1(X))),
        ("[dropout] probability=.5 [cost] type=sse", X),
        ("[upsample] scale=3", 3 * X.repeat(2, 2).repeat(2, 3)),
        ("[maxpool] size=1 stride=2", X[:, :, ::2, ::2]),
        ("[maxpool] size=1 stride_x=2", X[..., ::2]),
        ("[maxpool] size=6 stride=6 padding=0", X[..., :6].max((2, 3), keepdims=True)),
        ("[reorg3d] stride=2", np.concatenate([X[:, :, y::2, x::2] for y in (0, 1) for x in (0, 1)], 1)),
        ("[softmax] groups=4 temperature=2", np.exp(X / 2) / np.exp(X / 2).sum((2, 3), keepdims=True)),
        (f"{COPY} [route] layers=0,0 groups=2 group_id=1", X[:, [2, 3, 2, 3]]),
        (f"{COPY} [activation] activation=relu [shortcut] from=0 alpha=2 beta=3", 2 * X.clip(0) + 3 * X),
        (f"{COPY} [shortcut] from=0,0 activation=relu", 3 * X.clip(0)),
        (f"{COPY} [route] layers=0,0 [shortcut] from=0", np.concatenate([2 * X, X], 1)),
        (
            f"{COPY} [route] layers=0 groups=2 [maxpool] size=1 stride=2 [shortcut] from=0",
            2 * X[:, :2, ::2, ::2],
        ),
        (f"{COPY} [route] layers=0 groups=4 [scale_channels] from=0 scale_wh=1", X * X[:, :1]),
    ],
)
def test_layer_matches_its_definition(tmp_path, sections, expected):
    assert_allclose(run_darknet(tmp_path, sections, X), expected, rtol=1e-5, atol=1e-6, strict=True)


def test_dilation_widens_the_padding(tmp_path):
    corner = np.eye(1, 9)
    y = run_darknet(tmp_path, "[conv] size=3 pad=1 dilation=2 activation=linear", X[:, :1], [0], corner)
    assert_array_equal(y[0, 0], np.pad(X[0, 0], 2)[:6, :8])


def test_connected_normalizes_and_defaults_to_logistic(tmp_path):
    # Bias, weights, then scale, mean and variance: 3 * (2 * 1 - 4) / 2 + 3 is 0.
    y = run_darknet(tmp_path, "[connected] batch_normalize=1", ramp(1, 2, 1, 1), [3], [7, 2], [3], [4], [4])
    assert_allclose(y, [[[[0.5]]]], atol=1e-6)


@pytest.mark.parametrize(
    ("header", "expected"), [((0, 1, 0, 9), [2, 4]), ((1, 0, 0, 9, 9), [2, 4]), ((0, 1001, 0, 9), [3, 4])]
)
def test_header_versions(tmp_path, header, expected):
    cfg = write_cfg(tmp_path, "[connected] output=2 activation=linear", (1, 2, 1, 1))
    model = darknet.convert(cfg, write_darknet_weights(tmp_path / "w", [0, 0, 1, 2, 3, 4], header=header))
    assert outputs(model, ramp(1, 2, 1, 1))["output"].ravel().tolist() == expected


def test_metadata(tmp_path):
    region = "[route] layers=0 [region] classes=2 num=2 anchors=.5,1,1.5,2 softmax=1"
    found = marks(darknet.convert(write_cfg(tmp_path, f"{HEAD} scale_x_y=1.05 {region}"), None))
    assert found[metadata.PREPROCESSING] == {"mean": [0], "std": [255], "bgr": False, "resize": "stretch"}
    assert found[metadata.HEADS] == [
        {
            "kind": "yolo",
            "output": "yolo_1",
            "classes": 2,
            "anchors": [[1, 2], [3, 4], [5, 6]],
            "mask": [1, 2],
            "scale_x_y": 1.05,
            "new_coords": False,
            "nms_kind": "default",
            "beta_nms": 0.6,
        },
        {
            "kind": "region",
            "output": "region_3",
            "classes": 2,
            "anchors": [[0.5, 1], [1.5, 2]],
            "mask": [0, 1],
            "softmax": True,
        },
    ]
    boxed = darknet.convert(write_cfg(tmp_path, f"letter_box=1 {HEAD}"), None)
    assert marks(boxed)[metadata.PREPROCESSING]["resize"] == "letterbox"


def test_saved_differently(tmp_path):
    clean = write_cfg(tmp_path, HEAD)
    text = (
        clean.read_text()
        .upper()
        .replace("=", " =\t")
        .replace(",", " , ")
        .replace("\n", " # why\n; not\n\n  ")
    )
    (other := tmp_path / "other.cfg").write_text(text, "utf-8-sig", newline="\r\n")
    assert darknet.convert(other, None) == darknet.convert(clean, None)


@pytest.mark.parametrize(
    ("sections", "error", "message"),
    [
        ("[lstm]", NotSupportedError, r"line 5, \[lstm\]"),
        ("[convolutional] xnor=1", NotSupportedError, "xnor=1"),
        ("[convolutional] filter=8", NotSupportedError, "filter=8"),
        ("[convolutional] activation=plse", NotSupportedError, "plse"),
        ("[convolutional] filters=8.5", InvalidError, "filters is '8.5'"),
        ("[convolutional] filters=8 filters=4", InvalidError, "both filters=8 and filters=4"),
        ("policy= [convolutional] filters=", InvalidError, "filters is ''"),
        ("[convolutional] filters", InvalidError, "line 6"),
        ("[convolutional] stride=0", InvalidError, "stride is '0'"),
        ("[convolutional] size=7", InvalidError, "larger than"),
        ("[convolutional] filters=6 groups=3", InvalidError, "3 groups"),
        ("[convolutional] filters=9999 size=99 pad=1", NotSupportedError, "limit"),
        ("[upsample] stride=99999", NotSupportedError, "limit"),
        ("[reorg] stride=4", InvalidError, "channels"),
        (f"{COPY} [route] layers=1", InvalidError, "cannot read layer 1"),
        (f"{COPY} [route] layers=-2", InvalidError, "cannot read layer -2"),
        (f"{COPY} [route] layers=0;0", InvalidError, "commas"),
        (f"{COPY} [upsample] [route] layers=0,1", InvalidError, "cannot join"),
        (f"{COPY} [upsample] [shortcut] from=0", NotSupportedError, "cannot add"),
        (f"{HEAD} [upsample]", NotSupportedError, r"result of a \[yolo\]"),
        (HEAD.replace("classes=2", "classes=3"), InvalidError, "need filters=16 in the layer before, not 14"),
        (HEAD.replace("mask=1,2", "mask=2,3"), InvalidError, "mask"),
        (HEAD.replace("num=3", "num=4"), InvalidError, "8 anchor sizes"),
        ("", InvalidError, "then layers"),
        pytest.param("[avgpool] " * 10_001, NotSupportedError, "more than 10,000", id="deep"),
    ],
)
def test_refused_by_name(tmp_path, sections, error, message):
    with pytest.raises(error, match=message):
        darknet.convert(write_cfg(tmp_path, sections), None)


@pytest.mark.parametrize("size", [0, 7, 296, 299, 304])
def test_weights_of_another_size_are_refused_with_both(tmp_path, size):
    weights = write_darknet_weights(tmp_path / "net.weights", np.ones(100))
    weights.write_bytes(weights.read_bytes()[:size])
    with pytest.raises(InvalidError, match=f"has {size} bytes, but .*net.cfg needs 300"):
        darknet.convert(write_cfg(tmp_path, HEAD), weights)
