"""Runs a serialized ONNX model on the CPU."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as status

from .errors import NotSupportedError
from .onnx_parts import check_self_contained

Runner = Callable[[Sequence[str], Mapping[str, np.ndarray]], Sequence[np.ndarray]]

FAILURES = (
    status.Fail,
    status.InvalidArgument,
    status.InvalidGraph,
    status.InvalidProtobuf,
    status.NoSuchFile,
    status.NotImplemented,
    status.RuntimeException,
    RuntimeError,  # for an array of a type that its Python binding lacks, such as bfloat16
    ValueError,  # for an input that is missing, or a name that is not UTF-8
)
# onnx's NumPy operators check nothing themselves, so a node that does not fit shows as one of these.
NUMPY_FAILURES = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)
FATAL_ONLY = 4


def on_onnxruntime(model: bytes) -> Runner:
    check_self_contained(model)
    options = onnxruntime.SessionOptions()
    # Else it would take bytes that look like its own format for that, which nothing here has checked.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    options.log_severity_level = FATAL_ONLY
    # NumPy works between runs, and spinning threads would take its cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Its fused integer kernels only approximate the float operators that they replace.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    # It would also replace two roundings in a row by one, at a scale of its own choosing.
    options.add_session_config_entry("session.disable_double_qdq_remover", "1")
    try:
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except FAILURES as error:
        raise NotSupportedError(f"onnxruntime cannot load the float model: {error}") from error

    def run(outputs: Sequence[str], inputs: Mapping[str, np.ndarray]) -> Sequence[np.ndarray]:
        try:
            return session.run(outputs, {name: np.asarray(x, order="C") for name, x in inputs.items()})
        except FAILURES as error:
            raise NotSupportedError(f"onnxruntime cannot run the float model: {error}") from error

    return run


def on_numpy(model: bytes) -> Runner:
    """The ONNX project's own NumPy operators."""
    from onnx.reference import ReferenceEvaluator  # most programs run without the onnx package

    check_self_contained(model)
    try:
        evaluator = ReferenceEvaluator(model)
    except NUMPY_FAILURES as error:
        raise NotSupportedError(f"onnx's NumPy operators cannot load the model: {error}") from error

    def run(outputs: Sequence[str], inputs: Mapping[str, np.ndarray]) -> Sequence[np.ndarray]:
        try:
            return evaluator.run(outputs, dict(inputs))  # type: ignore[return-value]
        except NUMPY_FAILURES as error:
            raise NotSupportedError(f"onnx's NumPy operators cannot run the model: {error}") from error

    return run
