"""Small valid models that between them use each kind of layer. Every one has a batch of 1."""

import itertools
import json

import numpy as np
import onnx

from opendpu.importers import metadata
from tb.imported import layer
from tb.onnx_models import classifier, model
from tb.tflite_models import Operator, Tensor, constant, serialize
from tb.tflite_samples import SAMPLES

NET = "[net] width=8 height=8 channels=3"
CONV = "[convolutional] filters=4 size=3 pad=1 stride=1 activation=leaky"
DARKNET = [
    f"{NET} {CONV} batch_normalize=1 [maxpool] size=2 stride=2 padding=1 [upsample] stride=2 scale=2 "
    "[route] layers=-1,0 [convolutional] filters=7 size=1 padding=0 activation=linear "
    "[yolo] mask=1 anchors=2,2,4,4 classes=2 num=2 scale_x_y=1.1 new_coords=0",
    f"{NET} letter_box=1 {CONV} {CONV} groups=2 dilation=2 [shortcut] from=-2 alpha=1.5 activation=mish "
    "[avgpool] [connected] output=4 batch_normalize=1 activation=relu [softmax] groups=1 temperature=2.0",
    f"{NET} {CONV} [reorg] stride=2 reverse=0 [route] layers=-1 groups=2 group_id=1 [reorg3d] stride=2 "
    "[convolutional] filters=7 size=1 stride_x=2 [region] anchors=1.0,1.5 classes=2 num=1 softmax=1",
    f"{NET} {CONV} [avgpool] [scale_channels] from=0 [sam] from=0 [dropout] [maxpool] size=3 stride=1 "
    "[activation] activation=swish",
]


def _chain(*layers):
    """Each is a kind, its settings, and perhaps bottoms and tops. Layer n makes tn from the one before."""
    text = 'input: "t0" input_shape { dim: [1, 3, 8, 8] }\n'
    for n, (kind, settings, *ports) in enumerate(layers, 1):
        bottoms, tops = [*ports, *(f"t{n - 1}", f"t{n}")[len(ports) :]]
        text += layer(kind, settings, bottoms, tops, f"layer{n}")
    return text


def _conv(count, more="kernel_size: 1", kind="Convolution"):
    return kind, f"convolution_param {{ num_output: {count} {more} }}"


_FIRST = _conv(4, "kernel_size: 3 pad: 1 stride: 1 dilation: 1 group: 1")
_PROPOSAL = (
    'module: "proposal_layer" layer: "ProposalLayer" param_str: "feat_stride: 4 scales: [1] ratios: [1]"'
)
CAFFE = [
    _chain(
        _FIRST,
        ("BatchNorm", "batch_norm_param { eps: 0.001 }"),
        ("Scale", "scale_param { axis: 1 num_axes: 1 bias_term: true }"),
        ("ReLU", "relu_param { negative_slope: 0.1 }"),
        ("Pooling", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }"),
        ("InnerProduct", "inner_product_param { num_output: 4 axis: 1 transpose: false }"),
        ("Softmax", "softmax_param { axis: 1 }"),
    ),
    _chain(
        _FIRST,
        _conv(2, "kernel_size: 4 stride: 2 pad: 0 dilation: 1 group: 2", "Deconvolution"),
        ("Crop", "crop_param { axis: 2 offset: 3 }", "t2 t0"),
        ("PReLU", "prelu_param { channel_shared: false }"),
        ("Upsample", "upsample_param { scale: 2 }"),
    ),
    _chain(
        _FIRST,
        ("Slice", "slice_param { axis: 1 slice_point: 2 }", "t1", "a b"),
        ("Eltwise", "eltwise_param { operation: SUM coeff: [1, -1] }", "a b"),
        ("Concat", "concat_param { axis: 1 }", "t3 a"),
        ("ShuffleChannel", "shuffle_channel_param { group: 2 }"),
        ("Reorg", "reorg_param { stride: 2 }"),
        ("Tile", "tile_param { axis: 1 tiles: 2 }"),
        ("Reshape", "reshape_param { shape { dim: [0, -1, 4] } axis: 0 num_axes: -1 }"),
        ("Reduction", "reduction_param { operation: MEAN axis: 2 coeff: 2 }"),
    ),
    _chain(
        _FIRST,
        ("Pooling", "pooling_param { pool: MAX kernel_h: 2 kernel_w: 2 stride: 2 }", "t1", "t2 mask"),
        ("LRN", "lrn_param { local_size: 3 alpha: 0.1 beta: 0.75 norm_region: ACROSS_CHANNELS }"),
        ("Upsample", "upsample_param { upsample_h: 8 upsample_w: 8 }", "t3 mask"),
        ("MVN", "mvn_param { eps: 0.001 }"),
        ("Power", "power_param { power: 2 scale: 0.5 shift: 1 }"),
        ("Normalize", "norm_param { across_spatial: false }"),
        ("ArgMax", "argmax_param { axis: 1 top_k: 1 }"),
    ),
    _chain(
        _conv(4, "kernel_size: 4 stride: 4"),
        ("Permute", "permute_param { order: [0, 2, 3, 1] }"),
        ("Flatten", "flatten_param { axis: 1 end_axis: -1 }"),
        (
            "PriorBox",
            "prior_box_param { min_size: 2 variance: 0.1 step: 4 offset: 0.5 img_size: 8 }",
            "t1 t0",
        ),
        (
            "DetectionOutput",
            "detection_output_param { num_classes: 4 background_label_id: 0 keep_top_k: 5 "
            "code_type: CENTER_SIZE nms_param { nms_threshold: 0.4 top_k: 3 eta: 1 } }",
            "t3 t3 t4",
        ),
    ),
    _chain(
        _conv(4, "kernel_size: 4 stride: 4"),
        _conv(2),
        ("Input", "input_param { shape { dim: [1, 3] } }", "", "info"),
        ("Python", f"python_param {{ {_PROPOSAL} }}", "t2 t1 info"),
        ("ROIPooling", "roi_pooling_param { pooled_h: 2 pooled_w: 2 spatial_scale: 0.25 }", "t1 t4"),
        ("PSROIPooling", "psroi_pooling_param { output_dim: 1 group_size: 2 spatial_scale: 0.25 }", "t1 t4"),
    ),
]


def tflite_models():
    operators = [sample.operator(dtype) for sample in SAMPLES.values() for dtype in sample.dtypes]
    options = {
        "num_classes": 3,
        "max_detections": 4,
        "max_classes_per_detection": 1,
        "use_regular_nms": False,
    }
    options |= {f"{axis}_scale": 5.0 for axis in "yxhw"} | {
        "nms_score_threshold": 0.1,
        "nms_iou_threshold": 0.3,
    }
    inputs = [*(Tensor((1, 6, 4), dtype="float32") for _ in range(2)), constant(np.ones((6, 4), np.float32))]
    outputs = [Tensor((), dtype="float32") for _ in range(4)]
    detector = Operator("TFLite_Detection_PostProcess", inputs, outputs, options=options)
    chain = [SAMPLES[name].operator("int8") for name in ("conv", "RELU6", "MEAN")]
    for before, after in itertools.pairwise(chain):
        (after.inputs[0],) = before.outputs
    weighted = [[each] for each in operators if "CONV" in each.kind or "POOL" in each.kind]
    return [
        serialize(each) for each in (*([one] for one in operators), *weighted * 2, *[[detector], chain] * 12)
    ]


def _whole(*values):
    return np.array(values, np.int64)


def onnx_models():
    ports, same = "(float[1,3,8,8] x) => (float[1,?,?,?] y)", "Conv<pads=[1,1,1,1], strides=[1,1]>(x, w)"
    w = (4, 3, 3, 3)
    detector = model(ports, 'y = Conv<group=1, dilations=[1,1], auto_pad="SAME_UPPER">(x, w)', w=(7, 3, 3, 3))
    head = {"kind": "yolo", "output": "y", "classes": 2, "anchors": [[2.0, 2.0]], "mask": [0]}
    marks = {metadata.HEADS: [head], metadata.PREPROCESSING: {"mean": [0.0], "std": [255.0], "bgr": False}}
    onnx.helper.set_model_props(detector, {key: json.dumps(value) for key, value in marks.items()})
    with_function = model(ports, f"c = {same}  y = own.Twice(c)", w=w)
    with_function.opset_import.add(domain="own", version=1)
    with_function.functions.append(
        onnx.parser.parse_function(
            '<domain: "own", opset_import: ["": 21]> Twice (a) => (b) { b = Add(a, a) }'
        )
    )
    return [
        classifier(),
        detector,
        with_function,
        model(
            ports,
            f"""c = {same}  n = BatchNormalization<epsilon=0.001>(c, g, g, g, v)  s = Sigmoid(n)
            a = Add(s, c)
            p = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], count_include_pad=1>(a)
            r = Resize<mode="nearest">(p, , k)  j = Concat<axis=1>(r, c)  y = GlobalAveragePool(j)""",
            opset=13,
            w=w,
            g=(4,),
            v=np.ones(4, np.float32),
            k=np.float32([1, 1, 2, 2]),
        ),
        model(
            ports,
            """p = Pad(x, pads)  c = Conv(p, w)
            t = ConvTranspose<strides=[2,2], pads=[0,0,1,1], group=1>(c, u)
            s = Slice(t, from, to, axes)  l = LRN<size=3>(s)  d = DepthToSpace<blocksize=2>(l)
            m = Transpose<perm=[0,1,3,2]>(d)  y = Clip(m, low, high)""",
            **{"w": w, "u": (4, 4, 3, 3), "pads": _whole(0, 0, 1, 1, 0, 0, 1, 1), "low": 0.0, "high": 6.0},
            **{"from": _whole(1), "to": _whole(5), "axes": _whole(2)},
        ),
        model(
            ports,
            """q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  f = DequantizeLinear<axis=0>(w, t)
            c = Conv(d, f)  r = QuantizeLinear(c, s, z)  k = QLinearConv(r, s, z, u, s, z, s, z)
            y = DequantizeLinear(k, s, z)""",
            **{"s": 0.05, "z": np.int8(3), "t": np.float32([0.01] * 4)},
            **{"w": np.ones(w, np.int8), "u": np.ones((2, 4, 1, 1), np.int8)},
        ),
        model(
            ports,
            """w = ConstantOfShape<value=float[1] {0.5}>(size)  t = Tile(w, repeats)  c = Conv(x, t)
            s = Shape(c)  e = Expand(half, s)  m = Mul(c, e)  r = Reshape(m, s)
            y = If(yes) <then_branch = a () => (float[1,4,8,8] p) { p = Relu(r) },
                         else_branch = b () => (float[1,4,8,8] q) { q = Neg(r) }>""",
            **{"size": _whole(2, 3, 1, 1), "repeats": _whole(2, 1, 1, 1), "half": 0.5, "yes": np.bool(True)},
        ),
        model("(float[1,3,8,8] x) => (int64[?,?] y)", f"c = {same}  r = Relu(c)  y = NonZero(r)", w=w),
    ]
