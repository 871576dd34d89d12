"""Small detectors in each form that YOLOv5, YOLOv8 and SSD are exported in.

All forms of one family share their weights. The decoded ones spell out in ONNX what the families' own
exports compute, so onnxruntime's results for them judge our decoders of the raw ones.
"""

import numpy as np

from tb.onnx_models import model

ROWS, COLUMNS, CLASSES = 64, 96, 3
STRIDES = (8, 16, 32)
ANCHORS = np.float32([10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 19, 16, 90, 56, 48, 73, 26]).reshape(
    3, 3, 2
)
PICTURE = f"float[1,3,{ROWS},{COLUMNS}] x"


def _levels(channels):
    """c0, c1 and c2 are the last convolutions' results."""
    random, body, constants = np.random.RandomState(channels), "", {}
    for n, stride in enumerate(STRIDES):
        window = f"[{stride},{stride}]"
        body += (
            f"p{n} = AveragePool<kernel_shape={window}, strides={window}>(x)  c{n} = Conv(p{n}, w{n}, b{n})\n"
        )
        weights = random.normal(0, 1.5, (channels, 3, 1, 1))
        constants |= {f"w{n}": np.float32(weights), f"b{n}": np.float32(-0.5 * weights.sum((1, 2, 3)) - 1)}
    return body, constants


def _cells(stride):
    return np.float32(np.meshgrid(np.arange(COLUMNS // stride), np.arange(ROWS // stride)))


def _model(ranks, body, constants):
    outputs = ", ".join(f"float[{','.join('?' * rank)}] {name}" for name, rank in ranks.items())
    used = {name: np.array(value) for name, value in constants.items() if name in body}
    return model(f"({PICTURE}) => ({outputs})", body, **used)


def _raw(body, constants, rank, line):
    """With the coarsest level first, so that nothing rests on the outputs' order."""
    body += "\n".join(line.format(n=n) for n in range(3))
    return _model({f"y{n}": rank for n in (2, 0, 1)}, body, constants)


def yolov5(form):
    fields = 5 + CLASSES
    body, constants = _levels(3 * fields)
    for n, stride in enumerate(STRIDES):
        body += f"r{n} = Reshape(c{n}, apart{n})  t{n} = Transpose<perm=[0,1,3,4,2]>(r{n})\n"
        constants |= {
            f"apart{n}": [1, 3, fields, ROWS // stride, COLUMNS // stride],
            f"grid{n}": _cells(stride).transpose(1, 2, 0) - 0.5,
            f"stride{n}": np.float32(stride),
            f"anchors{n}": ANCHORS[n].reshape(3, 1, 1, 2),
        }
    raw = {
        "raw": (5, "y{n} = Identity(t{n})"),
        "convolutions": (4, "y{n} = Identity(c{n})"),
        "channels last": (4, "y{n} = Transpose<perm=[0,2,3,1]>(c{n})"),
        "sigmoid": (4, "y{n} = Sigmoid(c{n})"),
    }
    if form in raw:
        return _raw(body, constants, *raw[form])
    for n in range(3):
        body += f"""s{n} = Sigmoid(t{n})  xy{n}, wh{n}, rest{n} = Split<axis=4>(s{n}, parts)
        a{n} = Mul(xy{n}, two)  d{n} = Add(a{n}, grid{n})  centres{n} = Mul(d{n}, stride{n})
        e{n} = Mul(wh{n}, two)  f{n} = Pow(e{n}, two)  sizes{n} = Mul(f{n}, anchors{n})
        j{n} = Concat<axis=4>(centres{n}, sizes{n}, rest{n})  rows{n} = Reshape(j{n}, table)\n"""
    constants |= {"parts": [2, 2, 1 + CLASSES], "two": np.float32(2), "table": [1, -1, fields]}
    constants["unit"] = np.float32([COLUMNS, ROWS] * 2 + [1] * (1 + CLASSES))
    body += "all = Concat<axis=1>(rows0, rows1, rows2)  y = " + (
        "Div(all, unit)" if form == "fractions" else "Identity(all)"
    )
    return _model({"y": 3} | ({"t0": 5, "t1": 5, "t2": 5} if form == "both" else {}), body, constants)


def yolov8(form):
    body, constants = _levels(64 + CLASSES)
    constants["parts"] = [64, CLASSES]
    if form == "raw":
        return _raw(body, constants, 4, "y{n} = Identity(c{n})")
    if form == "in two":
        for n in range(3):
            body += f"sides{n}, s{n} = Split<axis=1>(c{n}, parts)  scores{n} = Sigmoid(s{n})\n"
        return _model({f"{name}{n}": 4 for n in range(3) for name in ("scores", "sides")}, body, constants)
    centres = [_cells(stride).reshape(2, -1) + 0.5 for stride in STRIDES]
    constants |= {
        "flat": [1, 64 + CLASSES, -1],
        "bins": [1, 4, 16, -1],
        "four": [1, 4, -1],
        "counts": np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1),
        "centres": np.concatenate(centres, 1),
        "strides": np.float32(STRIDES).repeat([each.shape[1] for each in centres]),
        "two": np.float32(2),
    }
    body += """f0 = Reshape(c0, flat)  f1 = Reshape(c1, flat)  f2 = Reshape(c2, flat)
    all = Concat<axis=2>(f0, f1, f2)  sides, logits = Split<axis=1>(all, parts)
    r = Reshape(sides, bins)  t = Transpose<perm=[0,2,1,3]>(r)  s = Softmax<axis=1>(t)
    m = Conv(s, counts)  d = Reshape(m, four)  before, after = Split<axis=1, num_outputs=2>(d)
    low = Sub(centres, before)  high = Add(centres, after)  sum = Add(low, high)
    middle = Div(sum, two)  size = Sub(high, low)  cells = Concat<axis=1>(middle, size)
    boxes = Mul(cells, strides)  scores = Sigmoid(logits)  joined = Concat<axis=1>(boxes, scores)\n"""
    endings = {
        "decoded": "y = Identity(joined)",
        "transposed": "y = Transpose<perm=[0,2,1]>(joined)",
    }
    return _model({"y": 3}, body + endings[form], constants)


PRIORS = np.column_stack([(_cells(16).reshape(2, -1).T + 0.5) * 16 / (COLUMNS, ROWS), np.full((24, 2), 0.3)])


def ssd(form):
    body, constants = _levels(5 + CLASSES)
    constants |= {"table": [1, 24, -1], "parts": [4, 1 + CLASSES], "tenth": np.float32(0.1)}
    constants |= {"fifth": np.float32(0.2), "two": np.float32(2)}
    constants |= {"places": np.float32(PRIORS[:, :2]), "extents": np.float32(PRIORS[:, 2:])}
    body += """t = Transpose<perm=[0,2,3,1]>(c1)  r = Reshape(t, table)
    offsets, logits = Split<axis=2>(r, parts)  scores = Softmax<axis=2>(logits)\n"""
    if form == "raw":
        return _model({"scores": 3, "offsets": 3}, body, constants)
    body += """xy, wh = Split<axis=2, num_outputs=2>(offsets)
    a = Mul(xy, tenth)  d = Mul(a, extents)  middle = Add(d, places)
    e = Mul(wh, fifth)  f = Exp(e)  size = Mul(f, extents)  half = Div(size, two)
    low = Sub(middle, half)  high = Add(middle, half)  boxes = Concat<axis=2>(low, high)"""
    return _model({"scores": 3, "boxes": 3}, body, constants)
