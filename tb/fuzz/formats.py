"""For each format: writes one damaged file into the working folder, and gives the commands to try on it."""

import contextlib
import io
import shlex
import struct
import zipfile
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as tflite_schema
from google.protobuf import text_format
from PIL import Image

from opendpu import Config, OpenDpuError
from opendpu.compiler import compile_model
from opendpu.importers.caffe import caffemodel, schema
from opendpu.importers.caffe.messages import message_class
from opendpu.pipeline import Preprocessing
from opendpu.program import Program
from tb.onnx_models import classifier

from . import containers, seeds
from .mutation import damaged, miswritten, mutate, places

# The one configuration for which `report` may build a simulator.
TINY = Config.preset("tiny")
COMPILE = "compile --preset m32 -o out.dpu"
NOISE = np.random.default_rng(0)
TENSORS = NOISE.standard_normal((2, 3, 8, 8), np.float32)
PICTURE = Image.fromarray(NOISE.integers(0, 256, (9, 12, 3), np.uint8))
CAFFE_TEXT, CAFFE_WEIGHTS = message_class("Net", schema.NET), message_class("Net", caffemodel.NET)


def _written(random, trees, write):
    """A mutant as bytes. Most have a sound container; a writer refuses what that cannot hold."""
    tree = random.choice(trees)
    if random.random() < 0.12:
        return damaged(random, write(tree))
    while True:
        with contextlib.suppress(
            AttributeError, LookupError, OverflowError, TypeError, ValueError, struct.error
        ):
            return write(mutate(random, tree, random.choice(trees)))


def _text(random, content):
    return (
        miswritten(random, content.decode("latin-1")).encode("latin-1") if random.random() < 0.1 else content
    )


def _compiled(line):
    """What compiles must load, and then run and export or say why not."""
    if (yield f"{COMPILE} {line}") == 0:
        inputs = _inputs(Program.load("out.dpu"))
        yield f"run out.dpu {inputs} --device model -o out.npz"
        yield "export out.dpu -o exported"


def _inputs(program):
    arguments = []
    for number, port in enumerate(program.pipeline.inputs):
        np.save(
            f"in{number}.npy", np.ones(port.shape, port.dtype if port.dtype in np.sctypeDict else np.int8)
        )
        arguments.append(
            f"{port.name}=in{number}.npy" if len(program.pipeline.inputs) > 1 else f"in{number}.npy"
        )
    return shlex.join(arguments).replace("\0", "")


def _scales(random):
    np.save("x.npy", TENSORS)
    return random.choice(("--random-weights", "--calibrate x.npy"))


def _cfgs():
    return [containers.cfg_tree(text) for text in seeds.DARKNET]


def darknet_cfg(random, valid):
    Path("net.cfg").write_bytes(_text(random, _written(random, valid, containers.cfg_bytes)))
    yield from _compiled("net.cfg --random-weights")


def darknet_weights(random, valid):
    Path("net.cfg").write_bytes(containers.cfg_bytes(valid[1]))
    # Two convolutions, and a connected layer with batch norm.
    tree = {"header": [0, 2, 5, 0, 0], "values": [random.uniform(0.1, 1) for _ in range(112 + 76 + 32)]}

    def write(tree):
        return struct.pack(f"<{len(tree['header'])}i{len(tree['values'])}f", *tree["header"], *tree["values"])

    Path("net.weights").write_bytes(_written(random, [tree], write))
    np.save("x.npy", TENSORS)
    yield from _compiled("net.cfg --weights net.weights --calibrate x.npy")


def _prototxts():
    return [containers.message_tree(text_format.Parse(text, CAFFE_TEXT())) for text in seeds.CAFFE]


def _prototxt(tree):
    return text_format.MessageToString(CAFFE_TEXT(**tree)).encode()


def caffe_prototxt(random, valid):
    Path("net.prototxt").write_bytes(_text(random, _written(random, valid, _prototxt)))
    yield from _compiled("net.prototxt --random-weights")


def caffe_weights(random, valid):
    Path("net.prototxt").write_bytes(_prototxt(valid[0]))
    shapes = {1: [(4, 3, 3, 3), (4,)], 2: [(4,), (4,), (1,)], 3: [(4,), (4,)], 6: [(4, 100), (4,)]}

    def blob(shape):
        return {
            "shape": {"dim": list(shape)},
            "data": [random.uniform(0.1, 1) for _ in range(np.prod(shape))],
        }

    layers = [{"name": f"layer{n}", "blobs": [*map(blob, each)]} for n, each in shapes.items()]
    layers[0]["blobs"][0] |= {"num": 4, "channels": 3, "height": 3, "width": 3}
    trees = [{"layer": layers}, {"layers": layers}]
    content = _written(random, trees, lambda tree: CAFFE_WEIGHTS(**tree).SerializeToString())
    Path("net.caffemodel").write_bytes(content)
    np.save("x.npy", TENSORS)
    yield from _compiled("net.prototxt --weights net.caffemodel --calibrate x.npy")


def _flatbuffers():
    trees = [tflite_schema.ModelT.InitFromPackedBuf(content) for content in seeds.tflite_models()]
    for holder, key in (place for tree in trees for group in places(tree).values() for place in group):
        if isinstance(value := holder[key], np.ndarray):
            holder[key] = value.tobytes() if value.dtype == np.uint8 else value.tolist()
    return trees


def tflite(random, valid):
    Path("net.tflite").write_bytes(_written(random, valid, containers.flatbuffer))
    yield from _compiled("net.tflite --random-weights")


def _onnx_trees():
    return [containers.message_tree(each) for each in seeds.onnx_models()]


def onnx_model(random, valid):
    Path("net.onnx").write_bytes(_written(random, valid, containers.onnx_bytes))
    yield from _compiled(f"net.onnx {_scales(random)}")


def _programs():
    """Each with its arrays in its document, and the ONNX among those as a tree too."""
    settings = {"config": TINY, "random_weights": True, "preprocessing": Preprocessing((127.5,), (128.0,))}
    programs = [compile_model(each, **settings) for each in seeds.onnx_models()[1:]]
    programs.append(compile_model(classifier(), names=list("abcd"), **settings))
    for suffix, texts in (
        (".cfg", [containers.cfg_bytes(each).decode() for each in _cfgs()]),
        (".prototxt", seeds.CAFFE),
    ):
        for text in texts:
            (path := Path(f"seed{suffix}")).write_text(text)
            programs.append(compile_model(path, **settings))
    return [containers.program_tree(program.to_bytes()) for program in programs]


def program(random, valid):
    Path("net.dpu").write_bytes(_written(random, valid, containers.program_bytes))
    yield "export net.dpu -o exported"
    try:
        loaded = Program.load("net.dpu")
    except OpenDpuError:
        return
    PICTURE.save("p.png")
    yield f"run net.dpu {_inputs(loaded)} --device model -o out.npz"
    others = ["run net.dpu p.png --device model", "detect net.dpu p.png --device model"]
    others += [
        "compile net.dpu --preset m32 -o out.dpu",
        *["compile net.dpu --input-shape 1,3,16,12 -o out.dpu"] * 2,
    ]
    yield random.choice(others + ["report net.dpu"] * 2 * (loaded.config == TINY))


def _classifier():
    settings = {"calibration": TENSORS, "preprocessing": Preprocessing((0,), (255,))}
    return compile_model(classifier(), TINY, **settings).to_bytes()


def npy(random, valid):
    def write(tree):
        text = repr({key: tuple(v) if isinstance(v, list) else v for key, v in tree.items()})
        header = _text(random, text.encode(errors="replace")) + b"\n"
        return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + TENSORS.tobytes()

    kinds = ("<f4", "<f4", ">f4", "<f2", "|O", "|V0", "<U1", "<c8", "<M8[s]", "(2,)f2")
    trees = [{"descr": kind, "fortran_order": False, "shape": list(TENSORS.shape)} for kind in kinds]
    Path("x.npy").write_bytes(_written(random, trees, write))
    if random.random() < 0.03:
        with zipfile.ZipFile("x.npy", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("x.npy", bytes(1 << 20))
    Path("net.dpu").write_bytes(valid)
    yield "run net.dpu x.npy --device model"


def _pictures():
    exif, found = Image.Exif(), []
    exif[274] = 6  # turned a quarter
    kinds = {"PNG": "RGB P I;16", "JPEG": "RGB CMYK", "GIF": "P", "BMP": "RGB P", "TIFF": "RGB I;16"}
    for kind, modes in (kinds | {"WEBP": "RGB", "PPM": "RGB", "AVIF": "RGB"}).items():
        for mode in modes.split():
            PICTURE.convert("L" if mode == "I;16" else mode).convert(mode).save(
                file := io.BytesIO(), kind, exif=exif
            )
            found.append(file.getvalue())
    return _classifier(), found


def picture(random, valid):
    content = random.choice(valid[1])
    head = random.choice((32, 200, len(content)))
    Path("p.png").write_bytes(damaged(random, content[:head]) + content[head:])
    Path("net.dpu").write_bytes(valid[0])
    yield "run net.dpu p.png --device model"


# What makes a format's valid files, once, and what makes a case of them.
FORMATS = {
    "cfg": (_cfgs, darknet_cfg),
    "weights": (_cfgs, darknet_weights),
    "prototxt": (_prototxts, caffe_prototxt),
    "caffemodel": (_prototxts, caffe_weights),
    "tflite": (_flatbuffers, tflite),
    "onnx": (_onnx_trees, onnx_model),
    "dpu": (_programs, program),
    "npy": (_classifier, npy),
    "picture": (_pictures, picture),
}
