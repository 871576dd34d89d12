"""Brings a model to one version of ONNX's operators, so that each has one form."""

import copy

import onnx
from onnx import helper, inliner, shape_inference, version_converter

from ..errors import NotSupportedError

OPSET = 21
OLDEST_OPSET = 7
ONNX_DOMAINS = ("", "ai.onnx")
# Opset 13 dropped tf_half_pixel_for_nn, which samples half a pixel further on than half_pixel does.
ROUNDING_HALF_A_PIXEL_EARLIER = {b"floor": b"round_prefer_ceil", b"round_prefer_floor": b"ceil"}
FAILURES = (RuntimeError, version_converter.ConvertError, shape_inference.InferenceError)


def standardized(model: onnx.ModelProto) -> tuple[onnx.ModelProto, int]:
    """The model with no local functions, and its opset: `OPSET`, or the lowest that has its operators."""
    if model.functions:
        try:
            model = inliner.inline_local_functions(model, convert_version=True)
        except (*FAILURES, onnx.checker.ValidationError) as error:
            raise NotSupportedError(f"onnx cannot write out the model's functions: {error}") from error
    if model.graph.sparse_initializer:
        raise NotSupportedError("the model has sparse constants; export it with dense ones")
    opset = max(
        (entry.version for entry in model.opset_import if entry.domain in ONNX_DOMAINS), default=OPSET
    )
    if opset > (newest := onnx.defs.onnx_opset_version()):
        raise NotSupportedError(f"the model has opset {opset}, and this onnx knows {newest}; upgrade onnx")
    if opset >= OPSET:
        # onnxruntime lags behind onnx, and refuses a newer opset even for operators that it left alone.
        return model, max(OPSET, _newest_definition(model.graph, opset))
    try:
        return version_converter.convert_version(_without_tf_half_pixel(model), OPSET), OPSET
    except FAILURES as error:
        remedy = f"; export it with opset {OLDEST_OPSET} or later" if opset < OLDEST_OPSET else ""
        raise NotSupportedError(
            f"onnx cannot convert the model from opset {opset}: {error}{remedy}"
        ) from error


def _without_tf_half_pixel(model: onnx.ModelProto) -> onnx.ModelProto:
    """TensorFlow's nearest resizing has that mode in opsets 11 and 12, and the converter refuses it."""
    if not any(map(_half_pixel_rounding, model.graph.node)):
        return model
    model = copy.deepcopy(model)
    for node in model.graph.node:
        if rounding := _half_pixel_rounding(node):
            del node.attribute[:]  # the defaults are nearest and half_pixel, and the rest serve other modes
            node.attribute.append(helper.make_attribute("nearest_mode", rounding))
    return model


def _half_pixel_rounding(node: onnx.NodeProto) -> bytes | None:
    options = {each.name: each.s for each in node.attribute}
    modes = (node.op_type, options.get("mode", b"nearest"), options.get("coordinate_transformation_mode"))
    if modes != ("Resize", b"nearest", b"tf_half_pixel_for_nn"):
        return None
    return ROUNDING_HALF_A_PIXEL_EARLIER.get(options.get("nearest_mode", b"round_prefer_floor"))


def _newest_definition(graph: onnx.GraphProto, opset: int) -> int:
    versions = [0]
    for node in graph.node:
        if node.domain in ONNX_DOMAINS:
            versions.append(onnx.defs.get_schema(node.op_type, opset).since_version)
        versions += [_newest_definition(each.g, opset) for each in node.attribute if each.HasField("g")]
    return max(versions)
