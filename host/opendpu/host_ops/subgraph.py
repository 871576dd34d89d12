"""The part of an ONNX model whose shapes depend on its data. Unlike the rest here, it needs onnxruntime."""

import functools
from typing import TYPE_CHECKING

import numpy as np

from .. import limits

if TYPE_CHECKING:
    from ..onnx_runner import Runner


def input_name(index: int) -> str:
    return f"opendpu:input:{index}"


def output_name(index: int) -> str:
    return f"opendpu:output:{index}"


def run_subgraph(model: np.ndarray, *operands: np.ndarray, results: int) -> tuple[np.ndarray, ...]:
    """`model` is the bytes of an ONNX model, whose inputs and outputs are named by their places."""
    limits.check_operators(results, limits.ONNX_NODES)
    inputs = {input_name(index): value for index, value in enumerate(operands)}
    return tuple(loaded(model.tobytes())([output_name(index) for index in range(results)], inputs))


@functools.lru_cache(maxsize=4)
def loaded(model: bytes) -> Runner:
    from ..onnx_runner import on_onnxruntime

    return on_onnxruntime(model)
