"""Small files with the names that the docs give to the user's own. Each is made when a snippet names it."""

import os
import re
import shlex
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnx
from PIL import Image

from opendpu.cli import main
from tb import detectors, imported
from tb.docs.pages import ROOT
from tb.kernel_operators.models import normalized
from tb.onnx_models import classifier
from tb.tflite_models import serialize
from tb.tflite_samples import SAMPLES, X, random_values

PIXELS = np.random.RandomState(0).randint(0, 256, (4, 6, 8, 3), np.uint8).repeat(8, 1).repeat(8, 2)
CLASSES = detectors.CLASSES
YOLO = f"""[net]\nwidth=64\nheight=64\nchannels=3\n[maxpool]\nsize=8\nstride=8
[convolutional]\nfilters={5 + CLASSES}\nsize=1\nactivation=linear\n[yolo]\nanchors=8,8\nclasses={CLASSES}\n"""


def _photos(path):
    path.mkdir()
    for index, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(path / f"{index}.jpg")


def _clip(path):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 10, (64, 48))
    for pixels in PIXELS:
        writer.write(pixels)
    writer.release()


def _prototxt(path):
    layer = imported.layer("Convolution", "convolution_param { num_output: 4 kernel_size: 3 }")
    imported.write_prototxt(path.parent, layer, x=(1, 3, 8, 8)).rename(path)


def _from_command(line):
    def make(path):
        provide(line)
        assert main([*shlex.split(line), "-o", str(path)]) == 0

    return make


def _data(path):
    path.symlink_to(Path(os.environ["OPENDPU_TEST_DATA"]).absolute())


# Keys are regular expressions for whole names.
MAKERS = {
    "examples|firmware": lambda path: shutil.copytree(ROOT / path, path),
    "DATA": _data,
    "photos": _photos,
    r"(cat|dog)\.jpg": lambda path: Image.fromarray(PIXELS[0]).save(path),
    r"clip\.mp4": _clip,
    r"classes\.txt": lambda path: path.write_text("ant\nbee\ncat\ndog\n"),
    r"coco\.names": lambda path: path.write_text("ant\nbee\ncat\n"),
    r"(net|mnist-8)\.onnx": lambda path: onnx.save(classifier(), path),
    r"(x|digits)\.npy": lambda path: np.save(path, imported.noise(4, 3, 8, 8)),
    r"alexnet\.onnx": lambda path: onnx.save(normalized(), path),
    r"crops\.npy": lambda path: np.save(path, imported.noise(4, 3, 6, 5)),
    r"labels\.npy": lambda path: np.save(path, np.arange(4)),
    r"yolov8n\.onnx": lambda path: onnx.save(detectors.yolov8("decoded"), path),
    r"yolo[\w-]*\.cfg": lambda path: path.write_text(YOLO),
    r"yolo[\w-]*\.weights": lambda path: imported.write_darknet_weights(
        path, imported.noise(4 * (5 + CLASSES))
    ),
    r"deploy\.prototxt": _prototxt,
    r"net\.caffemodel": lambda path: imported.write_caffemodel(
        path, {"it": [imported.noise(4, 3, 3, 3), imported.noise(4)]}
    ),
    r"kws_int8\.tflite": lambda path: path.write_bytes(serialize([SAMPLES["conv"].operator("int8")])),
    r"features\.npy": lambda path: np.save(path, random_values(X, "int8")),
    r"net\.dpu": _from_command("compile net.onnx --calibrate photos --mean 127.5 --std 128"),
    r"mnist\.dpu": _from_command("compile mnist-8.onnx --calibrate digits.npy"),
    r"yolo\.dpu": _from_command("compile yolo.cfg --weights yolo.weights --calibrate photos"),
    r"kws\.dpu": _from_command("compile kws_int8.tflite --preset m32"),
    "out": _from_command("export kws.dpu"),
}


def provide(text):
    """Makes, in the working folder, what a snippet names other than as its output."""
    for name in re.findall(r"[\w.-]+", re.sub(r"-o \S+|\.save\(\S+", "", text)):
        for pattern, make in MAKERS.items():
            if re.fullmatch(pattern, name) and not Path(name).exists():
                make(Path(name))
