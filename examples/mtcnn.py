"""Finds faces with MTCNN: three Caffe networks, all in the device's memory at once.

P-Net is calibrated once, at 12x12, and scheduled again for each level of an image pyramid.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import opendpu
from opendpu import pictures
from opendpu.compiler import compile_model
from opendpu.detection.detector import Detection
from opendpu.detection.drawing import annotated
from opendpu.files import replacing
from opendpu.host_ops import boxes
from opendpu.pipeline import Preprocessing
from opendpu.runtime import LoadedProgram

CELL, STRIDE = 12, 2  # P-Net judges each square of 12 pixels, every 2
PYRAMID_STEP = 0.709  # halves the area
THRESHOLDS = (0.6, 0.7, 0.7)
# Boxes as left, top, right and bottom, and their scores.
Faces = tuple[np.ndarray, np.ndarray]


def swapped(picture: Image.Image) -> Image.Image:
    """The networks were trained in MATLAB, which stores columns first."""
    return picture.transpose(Image.Transpose.TRANSPOSE)


def calibration_pictures() -> list[Image.Image]:
    """Faces and other things from scikit-image. The astronaut is not among them."""
    random, samples = np.random.RandomState(0), []
    for face, scene in zip(
        data.lfw_subset()[:30], [data.chelsea(), data.coffee(), data.rocket()] * 10, strict=True
    ):
        side = random.randint(24, 200)
        top, left = (random.randint(size - side) for size in scene.shape[:2])
        samples += [np.uint8(face * 255), scene[top : top + side, left : left + side]]
    return [swapped(Image.fromarray(each)) for each in samples]


def best(faces: Faces, overlap: float) -> Faces:
    edges, scores = faces
    order = boxes.best_first(scores)
    kept = order[boxes.suppress(edges[order], overlap, len(order))]
    return edges[kept], scores[kept]


def corrected(edges: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return edges + offsets * np.tile(edges[:, 2:] - edges[:, :2], 2)


def propose(levels: list[LoadedProgram], picture: Image.Image) -> Faces:
    found = []
    for level in levels:
        outputs = level.run(swapped(picture))
        scores, offsets = outputs["prob1"][0, 1], outputs["conv4-2"][0]
        x, y = np.nonzero(scores > THRESHOLDS[0])
        zoom = np.tile(np.divide(picture.size, level.program.pipeline.inputs[0].shape[2:]), 2)
        cells = (np.stack([x, y, x, y], 1) * STRIDE + (0, 0, CELL, CELL)) * zoom
        found.append(best((corrected(cells, offsets[:, x, y].T), scores[x, y]), 0.5))
    edges, scores = map(np.concatenate, zip(*found, strict=True))
    return best((edges, scores), 0.7)


def refine(
    network: LoadedProgram, output: str, threshold: float, picture: Image.Image, faces: Faces
) -> Faces:
    """Looks at the square round each box, and keeps and corrects those that hold a face."""
    edges, _ = faces
    if not len(edges):
        return faces
    sides = np.maximum(edges[:, 2:] - edges[:, :2], 2).max(1, keepdims=True)
    squares = np.rint(boxes.corners((edges[:, :2] + edges[:, 2:]) / 2, sides))
    outputs = network.run([swapped(picture.crop(tuple(square))) for square in squares])
    scores = outputs["prob1"][:, 1]
    kept = scores > threshold
    return corrected(squares, outputs[output])[kept], scores[kept]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", type=Path, help="the folder of det1, det2 and det3 .prototxt and .caffemodel"
    )
    parser.add_argument("picture", type=Path, nargs="?", help="(default: scikit-image's astronaut)")
    parser.add_argument("--device", default="sim")
    parser.add_argument("--smallest", type=int, default=40, help="side of the smallest face, in pixels")
    parser.add_argument("-o", "--output", type=Path, help="write the picture with its faces marked")
    arguments = parser.parse_args()
    picture = pictures.read(arguments.picture) if arguments.picture else Image.fromarray(data.astronaut())
    picture = pictures.upright(picture).convert("RGB")
    if not CELL <= arguments.smallest <= min(picture.size):
        parser.error(f"--smallest must be from {CELL} to the picture's {min(picture.size)}")

    calibration = calibration_pictures()
    p_net, r_net, o_net = (
        compile_model(
            arguments.models / f"{name}.prototxt",
            weights=arguments.models / f"{name}.caffemodel",
            calibration=calibration,
            preprocessing=Preprocessing((127.5,), (128,)),
        )
        for name in ("det1", "det2", "det3")
    )
    count = 1 + int(math.log(arguments.smallest / min(picture.size), PYRAMID_STEP))
    zooms = CELL / arguments.smallest * PYRAMID_STEP ** np.arange(count)
    shapes = [(1, 3, *(math.ceil(side * zoom) for side in picture.size)) for zoom in zooms]

    with opendpu.Context(arguments.device) as context:
        levels = [context.load(p_net.resized(shape)) for shape in shapes]
        second, third = context.load(r_net), context.load(o_net)
        print(
            f"P-Net at {len(levels)} sizes, R-Net and O-Net hold {context.used_bytes:,} bytes of the device"
        )
        proposed = propose(levels, picture)
        refined = best(refine(second, "conv5-2", THRESHOLDS[1], picture, proposed), 0.7)
        edges, scores = best(refine(third, "conv6-2", THRESHOLDS[2], picture, refined), 0.3)

    print(f"boxes: {len(proposed[0])} from P-Net, {len(refined[0])} from R-Net, {len(edges)} from O-Net")
    if cycles := sum(each.usage.cycles or 0 for each in (*levels, second, third)):
        print(f"{cycles:,} cycles")
    faces = [Detection("face", 0, float(score), tuple(box)) for box, score in zip(edges, scores, strict=True)]
    for face in faces:
        print(face)
    if arguments.output:
        with replacing(arguments.output) as partial:
            annotated(picture, faces).save(partial)


if __name__ == "__main__":
    try:
        main()
    except (opendpu.OpenDpuError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
