"""Reads model files. Every importer gives ONNX."""

from pathlib import Path

import onnx

from ..errors import InvalidError
from ..input_shapes import InputShapes

# A model with this metadata key rounds ties away from zero where it quantizes floats on the CPU.
TIES_AWAY = "opendpu.ties_away"
# A model with this key has padding and shapes worked out for its own input size, and takes no other.
FIXED_SHAPES = "opendpu.fixed_shapes"
# A model with this key already has random weights.
RANDOM_WEIGHTS = "opendpu.random_weights"

# Caffe and Darknet keep layers in a text file, and weights in a second one.
WEIGHTS_SUFFIXES = {".prototxt": ".caffemodel", ".cfg": ".weights"}


def import_model(
    path: str | Path,
    weights: str | Path | None = None,
    random_weights: bool = False,
    input_shapes: InputShapes | None = None,
) -> onnx.ModelProto:
    """Caffe and Darknet are told by the suffix of either file, ONNX and TFLite by their content."""
    from . import onnx_file, tflite_file, tflite_graph

    path, weights = Path(path), None if weights is None else Path(weights)
    path.stat()  # a wrong path is reported as that, whatever else is missing
    if weights and random_weights:
        raise InvalidError("give --weights or --random-weights, not both")
    if suffix := _description_suffix(path, weights):
        if not weights and not random_weights:
            raise InvalidError(
                f"{path} holds no weights; name its {WEIGHTS_SUFFIXES[suffix]} file with --weights, "
                "or pass --random-weights to see only how fast it would be"
            )
        return _from_description(path, suffix, weights, input_shapes)
    if weights:
        raise InvalidError(f"--weights goes with a Caffe .prototxt or a Darknet .cfg, and {path} is neither")
    if tflite_file.is_tflite(path):
        return tflite_graph.convert(tflite_file.read(path))
    return onnx_file.read(path)


def _description_suffix(path: Path, weights: Path | None) -> str | None:
    own = path.suffix.lower()
    for description, stored in WEIGHTS_SUFFIXES.items():
        if own == stored:
            raise InvalidError(f"{path} holds only weights; compile its {description} file, with --weights")
    if own in WEIGHTS_SUFFIXES:
        return own
    if weights is None or own in (".onnx", ".tflite"):
        return None
    return next((key for key, stored in WEIGHTS_SUFFIXES.items() if stored == weights.suffix.lower()), None)


def _from_description(
    path: Path, suffix: str, weights: Path | None, input_shapes: InputShapes | None
) -> onnx.ModelProto:
    from . import caffe, darknet

    model = (caffe if suffix == ".prototxt" else darknet).convert(path, weights, input_shapes)
    if weights is None:
        model.metadata_props.add(key=RANDOM_WEIGHTS, value="1")
    return model
