"""Builds the ONNX model for a Darknet network."""

from pathlib import Path

import onnx

from ...errors import InvalidError, NotSupportedError
from ...input_shapes import InputShapes, shapes_by_name
from .. import metadata
from ..onnx_builder import Builder, Value
from . import cfg as cfg_file
from . import heads
from .layers import CONVERTERS, Layer
from .training_options import training_options
from .weights import WeightsFile

INPUT = "data"


def convert(cfg: Path, weights: Path | None, input_shapes: InputShapes | None = None) -> onnx.ModelProto:
    """Without `weights`, they are random and the same each time."""
    net, *sections = cfg_file.read(cfg)
    builder, source = Builder(), WeightsFile(weights)
    with builder.layer(INPUT, f"{cfg}, line {net.line}, [net]"):
        picture = _input(builder, net, input_shapes)
        resize = "letterbox" if net.flag("letter_box") else "stretch"
    results: list[Value | None] = []
    outputs, described = {}, []
    for index, section in enumerate(sections):
        name, layer = f"{section.kind}_{index}", Layer(builder, section, source, picture, results)
        with builder.layer(name, f"{cfg}, line {section.line}, [{section.kind}]"):
            if section.kind in heads.KINDS:
                outputs[name] = layer.x
                described.append(heads.describe(section, name, layer.x.shape[1]))
                results.append(None)
            elif section.kind in CONVERTERS:
                results.append(CONVERTERS[section.kind](layer))
            else:
                raise NotSupportedError("this kind of layer is not supported")
            section.check_rest(training_options(section.kind))
    if last := results[-1]:
        outputs["output"] = last
    source.check_size(cfg)
    preprocessing = {"mean": [0.0], "std": [255.0], "bgr": False, "resize": resize}
    return builder.finish(outputs, {metadata.PREPROCESSING: preprocessing, metadata.HEADS: described})


def _input(builder: Builder, net: cfg_file.Section, input_shapes: InputShapes | None) -> Value:
    """The rest of [net], its batch included, is for training."""
    shape = shapes_by_name(input_shapes, [INPUT]).get(INPUT)
    if shape is None:
        shape = [1, net.integer("channels"), net.integer("height"), net.integer("width")]
    if len(shape) != 4:
        raise InvalidError(f"the input has four axes, NCHW, which {tuple(shape)} does not fit")
    return builder.input(INPUT, shape)
