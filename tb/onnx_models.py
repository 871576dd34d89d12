"""Small ONNX models from text, and onnxruntime's results for them."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from PIL import Image


def model(signature, body, opset=21, **constants):
    """A constant given as a tuple is that shape of random floats."""
    result = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> g {signature} {{ {body} }}'
    )
    random = np.random.RandomState(1)
    for name, value in constants.items():
        if isinstance(value, tuple):
            value = random.normal(0, np.prod(value[1:]) ** -0.5, value).astype(np.float32)
        value = np.float32(value) if isinstance(value, float) else value
        result.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return result


def random_inputs(source, count=8):
    random = np.random.RandomState(2)
    shapes = {x.name: [dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in source.graph.input}
    return {
        name: random.uniform(-1, 2, (count, *shape[1:])).astype(np.float32) for name, shape in shapes.items()
    }


def reference(source, inputs, unsigned_by_signed=False):
    """Node by node as the specification defines them, with no fusion."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if unsigned_by_signed:
        # uint8 x int8 saturates on x86 without VNNI, and the cure is one of the extended optimizations.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.add_session_config_entry("session.x64quantprecision", "1")
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(source.SerializeToString(), options)
    count = len(next(iter(inputs.values())))
    frames = [session.run(None, {name: x[n : n + 1] for name, x in inputs.items()}) for n in range(count)]
    return {y.name: np.concatenate(parts) for y, *parts in zip(source.graph.output, *frames, strict=True)}


def decibels(result, expected):
    """Against the variation of the expected values, so that getting their mean right counts for nothing."""
    return 10 * np.log10(np.var(expected) / np.mean(np.square(result - expected)))


def classifier():
    """Takes 8x8 colour pictures, and has four classes."""
    return model(
        "(float[1,3,8,8] x) => (float[1,4] y)",
        """c = Conv<pads=[1,1,1,1]>(x, w, b)  r = Relu(c)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        f = Flatten(p)  d = Gemm<transB=1>(f, v)  y = Softmax(d)""",
        w=(6, 3, 3, 3),
        b=(6,),
        v=(4, 96),
    )


def save_classifier(pixels, tensors, name):
    """As net.onnx, with its inputs: x.npy, and pictures whose `name` has a place for their number."""
    onnx.save(classifier(), "net.onnx")
    np.save("x.npy", tensors)
    Path(name).parent.mkdir()
    for index, each in enumerate(pixels):
        Image.fromarray(each).save(name.format(index))
