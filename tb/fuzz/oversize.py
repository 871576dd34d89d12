"""A file just past each limit, or far past it. Each function writes its files and gives a command."""

import struct
import zlib
from pathlib import Path

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as tflite_schema
from onnx import helper

from opendpu import limits
from opendpu.program import DIGEST_BYTES, HEADER, MAGIC
from tb.imported import layer, write_cfg, write_prototxt
from tb.onnx_models import model
from tb.tflite_models import Operator, Tensor, constant, serialize

from . import containers

PORTS = "(float[1,1,1,1] x) => (float[?,?,?,?] y)"
TIMING = "--random-weights -o out.dpu"


def sparse(name, nbytes, head=b""):
    """It takes no room on the disk."""
    with open(name, "wb") as file:
        file.write(head)
        file.truncate(nbytes)
    return name


def compiling(source, name="net.onnx"):
    Path(name).write_bytes(source if isinstance(source, bytes) else source.SerializeToString())
    return f"compile {name} {TIMING}"


def cfg(sections, shape=(1, 4, 8, 8)):
    return f"compile {write_cfg(Path(), sections, shape)} {TIMING}"


def prototxt(layers, shape=(1, 4, 8, 8)):
    return f"compile {write_prototxt(Path(), layers, x=shape)} {TIMING}"


def program(text_bytes, data_bytes):
    nbytes = HEADER.size + text_bytes + data_bytes + DIGEST_BYTES
    return f"export {sparse('big.dpu', nbytes, HEADER.pack(MAGIC, 1, text_bytes, data_bytes))} -o out"


def program_with_a_huge_input():
    tree = containers.program_tree(Path("../net.dpu").read_bytes())
    tree["pipeline"]["inputs"][0]["shape"] = [1, 3, 1 << 15, 1 << 15]
    Path("big.dpu").write_bytes(containers.program_bytes(tree))
    return "run big.dpu ../x.npy --device model"


def npy(shape):
    np.lib.format.open_memmap("big.npy", "w+", np.uint8, shape)
    return "big.npy"


def png(width, height):
    """All black, and whole."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = zlib.compress(bytes(height * (1 + -(-width // 8))), 1)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 1, 0, 0, 0, 0))
    Path("big.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", rows) + chunk(b"IEND", b""))
    return "run ../net.dpu big.png --device model"


def external_data():
    source = model(PORTS, "y = Add(x, w)", w=(1,))
    onnx.external_data_helper.set_external_data(source.graph.initializer[0], sparse("data", 1 << 31))
    source.graph.initializer[0].ClearField("raw_data")
    return compiling(source)


def doubling_constants():
    body = " ".join(f"c{n + 1} = Concat<axis=0>(c{n}, c{n})" for n in range(30))
    return compiling(model(PORTS, f"{body} y = Add(x, c30)", c0=(1,)))


def onnx_chain(count):
    source = model(PORTS, "y = Relu(x)")
    source.graph.MergeFromString(onnx.GraphProto(node=source.graph.node).SerializeToString() * (count - 1))
    return compiling(source)


def functions(levels, calls):
    source = model(PORTS, "y = own.F0(x)")
    opsets = [*source.opset_import, source.opset_import.add(domain="own", version=1)]
    for n in range(levels):
        callee = {"op_type": f"F{n + 1}", "domain": "own"} if n + 1 < levels else {"op_type": "Relu"}
        nodes = [helper.make_node(inputs=[f"t{k}"], outputs=[f"t{k + 1}"], **callee) for k in range(calls)]
        source.functions.append(helper.make_function("own", f"F{n}", ["t0"], [f"t{calls}"], nodes, opsets))
    return compiling(source)


def tflite_relu(shape=(1,), copies=1):
    operator = Operator("RELU", [Tensor(shape, dtype="float32")], Tensor(shape, dtype="float32"))
    tree = tflite_schema.ModelT.InitFromPackedBuf(serialize([operator]))
    tree.subgraphs[0].operators *= copies
    return compiling(containers.flatbuffer(tree), "net.tflite")


def tflite_sharing_one_constant():
    shared, x = constant(np.zeros(1 << 20, np.float32)), Tensor((1,), dtype="float32")
    return compiling(
        serialize([Operator("ADD_N", [x, *[shared] * 300], Tensor((), dtype="float32"))]), "net.tflite"
    )


HUGE = (1, 3, 1 << 15, 1 << 15)
FILE, TENSOR, WEIGHTS, OPERATORS = (
    "bytes; the limit",
    "the limit is 2,147,483,647 elements",
    "weights; the limit",
    "operators, which is the limit",
)
LIST = limits.LIST_BYTES + 1
# By name: what the message must say, and what makes the case. net.dpu and x.npy are in the folder above.
CASES = {
    "ONNX file": (FILE, lambda: f"compile {sparse('net.onnx', 1 << 31)} {TIMING}"),
    "ONNX external data": (FILE, external_data),
    "TFLite file": (FILE, lambda: f"compile {sparse('net.tflite', 1 << 31, b'....TFL3')} {TIMING}"),
    "cfg file": (FILE, lambda: f"compile {sparse('net.cfg', 1 << 32)} {TIMING}"),
    "prototxt file": (FILE, lambda: f"compile {sparse('net.prototxt', 1 << 32)} {TIMING}"),
    "settings file": (FILE, lambda: f"compile {sparse('net.toml', 1 << 32)}"),
    "caffemodel file": (
        FILE,
        lambda: prototxt(layer("ReLU")).replace("--random-weights", f"--weights {sparse('w', 1 << 31)}"),
    ),
    "weights file": (
        "for another network",
        lambda: cfg("[avgpool]").replace("--random-weights", f"--weights {sparse('w', 1 << 32)}"),
    ),
    "program file": (FILE, lambda: program(8, limits.PROGRAM_BYTES)),
    "program document": (FILE, lambda: program(limits.DOCUMENT_BYTES + 8, 0)),
    "names file": (FILE, lambda: f"compile ../net.dpu --names {sparse('names', LIST)} -o out.dpu"),
    "labels file": (
        FILE,
        lambda: f"compare ../net.onnx ../net.dpu ../x.npy --device model --labels {sparse('labels', LIST)}",
    ),
    "labels array": (
        FILE,
        lambda: f"compare ../net.onnx ../net.dpu ../x.npy --device model --labels {npy((1 << 28,))}",
    ),
    "anchors array": (FILE, lambda: f"compile ../net.onnx --head darknet --anchors {npy((LIST,))} {TIMING}"),
    "input array": ("big.npy", lambda: f"run ../net.dpu {npy(HUGE)} --device model"),
    "cfg tensor": (TENSOR, lambda: cfg("[avgpool]", HUGE)),
    "prototxt tensor": (TENSOR, lambda: prototxt(layer("ReLU"), HUGE)),
    "TFLite tensor": (TENSOR, lambda: tflite_relu(HUGE)),
    "ONNX tensor": (TENSOR, lambda: compiling(model(PORTS, "y = Expand(x, s)", s=np.array(HUGE)))),
    "ONNX axes": (
        "axes; the limit",
        lambda: compiling(model(PORTS, "y = Reshape(x, s)", s=np.ones(33, int))),
    ),
    "program tensor": (TENSOR, program_with_a_huge_input),
    "--input-shape": (TENSOR, lambda: f"compile ../net.onnx --input-shape 1,3,32768,32768 {TIMING}"),
    "padding": (TENSOR, lambda: cfg("[maxpool] size=99999 stride=1")),
    "stride": ("stride or dilation", lambda: cfg("[maxpool] size=1 stride=65537")),
    "cfg weights": (WEIGHTS, lambda: cfg("[connected] output=16384 " * 2)),
    "prototxt weights": (
        WEIGHTS,
        lambda: prototxt(layer("InnerProduct", "inner_product_param { num_output: 1048576 }")),
    ),
    "TFLite weights": (WEIGHTS, tflite_sharing_one_constant),
    "ONNX computed weights": (WEIGHTS, doubling_constants),
    "ONNX weights as inputs": (
        WEIGHTS,
        lambda: compiling(
            model("(float[1,16384] x, float[16384,16385] w) => (float[1,?] y)", "y = MatMul(x, w)")
        ),
    ),
    "ONNX transposed weights": (
        WEIGHTS,
        lambda: compiling(model(PORTS, "y = ConvTranspose<strides=[20000,20000]>(x, w)", w=(1, 1, 1, 1))),
    ),
    "cfg layers": (OPERATORS, lambda: cfg("[avgpool] " * (limits.OPERATORS + 1))),
    "prototxt layers": (OPERATORS, lambda: prototxt(layer("ReLU", tops="x") * (limits.OPERATORS + 1))),
    "TFLite operators": (OPERATORS, lambda: tflite_relu(copies=limits.OPERATORS + 1)),
    "ONNX nodes": (OPERATORS, lambda: onnx_chain(limits.ONNX_NODES + 1)),
    "ONNX functions that multiply": (OPERATORS, lambda: functions(12, 10)),
    "ONNX nesting": ("deep, which is the limit", lambda: functions(2000, 1)),
    "picture": ("pixels; the limit", lambda: png(11586, 11586)),
    "picture that Pillow refuses": ("past the limit", lambda: png(20000, 20000)),
    "picture side": ("pixels; the limit", lambda: png(1, limits.PICTURE_SIDE + 1)),
}
