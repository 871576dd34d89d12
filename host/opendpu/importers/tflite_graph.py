"""Builds the ONNX model for a TFLite one. Tensors keep their NHWC layout and their types."""

import onnx
from onnx import helper

from ..errors import InvalidError
from . import TIES_AWAY, tflite_custom, tflite_layers, tflite_math, tflite_movement
from .tflite_builder import Builder
from .tflite_file import Model

CONVERTERS = (
    tflite_layers.CONVERTERS | tflite_math.CONVERTERS | tflite_movement.CONVERTERS | tflite_custom.CONVERTERS
)


def convert(source: Model) -> onnx.ModelProto:
    builder = Builder(source)
    for operator in source.operators:
        if operator.kind not in CONVERTERS:
            raise operator.refusal("the operator is not supported")
        try:
            results = CONVERTERS[operator.kind](builder, operator)
            results = [results] if isinstance(results, str) else results
            builder.write(operator.outputs, results, as_stored=operator.kind == "CAST")
        except InvalidError:
            raise
        except (LookupError, TypeError, ValueError, ArithmeticError) as error:
            raise InvalidError(
                f"{operator} lacks an input or an option, or has a wrong one: {error}"
            ) from error
    model = builder.finish()
    helper.set_model_props(model, {TIES_AWAY: "1"})
    return model
