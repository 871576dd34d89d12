"""Reads a TFLite flatbuffer into plain Python values. Names and defaults follow TFLite's schema.fbs."""

import functools
import inspect
import math
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers

from .. import limits
from ..errors import InvalidError, NotSupportedError

IDENTIFIER = b"TFL3"
CUSTOM = "custom operator"
DETECTION_POSTPROCESS = f"{CUSTOM} TFLite_Detection_PostProcess"
DTYPES = ("FLOAT32", "FLOAT16", "INT8", "UINT8", "INT32", "INT64", "BOOL")
# A writer may store equal names and lists once.
SHARED_BYTES = 1 << 22
MOST_OPTIONS = 64


@dataclass(frozen=True, eq=False)
class Tensor:
    """`scale` and `zero_point` are empty, or have one entry, or one for each entry of `axis`.

    `signature` is the shape with None for each size that the file leaves open.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    value: np.ndarray | None
    scale: np.ndarray
    zero_point: np.ndarray
    axis: int
    signature: tuple[int | None, ...]

    @property
    def rank(self) -> int:
        return len(self.shape)


@dataclass(frozen=True, eq=False)
class Operator:
    """An optional input that is absent is None. `options` has the fields of its options table."""

    kind: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: dict[str, Any]

    @property
    def operands(self) -> list[Tensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    def optional(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def input(self, index: int) -> Tensor:
        if (tensor := self.optional(index)) is None:
            raise ValueError(f"input {index} is absent")
        return tensor

    def constant(self, index: int) -> np.ndarray:
        if (value := self.input(index).value) is None:
            raise self.refusal(f"its input {self.input(index).name!r} is computed at run time")
        if value.size > limits.OPERATORS:
            raise ValueError(f"its input {index} has {value.size:,} axes or sizes")
        return value

    def numbers(self, option: str) -> list[int]:
        if (values := _vector(self.options.get(f"{option}AsNumpy", 0))).size > limits.TENSOR_AXES:
            raise ValueError(f"its option {option} has {values.size:,} axes")
        return values.tolist()

    def __str__(self) -> str:
        return f"{self.kind} {self.outputs[0].name!r}"

    def refusal(self, reason: str) -> NotSupportedError:
        return NotSupportedError(f"cannot compile {self}: {reason}")


@dataclass(frozen=True, eq=False)
class Model:
    inputs: list[Tensor]
    outputs: list[Tensor]
    operators: list[Operator]
    file_bytes: int


def is_tflite(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8)[4:] == IDENTIFIER


def read(path: Path) -> Model:
    """The first subgraph, which is the one that an interpreter invokes."""
    content = limits.read_file(path, limits.MODEL_BYTES)
    try:
        return _Reader(content).model()
    # Flatbuffers follow offsets unchecked, so damage shows as any of these.
    except (struct.error, LookupError, ValueError, TypeError, AttributeError, OverflowError) as error:
        raise InvalidError(f"{path} is a damaged or incomplete TFLite file ({error})") from error


@functools.cache
def enum_name(enum: type, value: int) -> str:
    # Python gives every class a number of its own, `__firstlineno__`.
    names = (name for name, member in vars(enum).items() if member == value and not name.startswith("__"))
    return next(names, f"number {value}")


def _vector(values: np.ndarray | int) -> np.ndarray:
    """The generated readers give 0 for a vector that is absent."""
    return values if isinstance(values, np.ndarray) else np.zeros(0, np.uint8)


class _Reader:
    """Any number of tables may point at one long vector, so all that is unpacked counts against the file."""

    def __init__(self, content: bytes) -> None:
        self._content, self._root = content, tflite.Model.GetRootAs(content, 0)
        self._unclaimed = len(content) + SHARED_BYTES
        self._tensors: dict[int, Tensor] = {}

    def model(self) -> Model:
        graph = self._root.Subgraphs(0)
        if 4 * max(graph.OperatorsLength(), graph.TensorsLength()) > len(self._content):
            raise ValueError("a list is longer than the file")
        limits.check_operators(graph.OperatorsLength(), limits.OPERATORS)
        if graph.TensorsLength() > limits.ONNX_NODES:
            raise NotSupportedError(
                f"the model has more than {limits.ONNX_NODES:,} tensors, which is the limit"
            )
        self._tensors = {n: self._tensor(graph.Tensors(n)) for n in range(graph.TensorsLength())}
        return Model(
            [self._tensors[index] for index in self._numbers(graph.InputsAsNumpy())],
            [self._tensors[index] for index in self._numbers(graph.OutputsAsNumpy())],
            [self._operator(graph.Operators(n)) for n in range(graph.OperatorsLength())],
            len(self._content),
        )

    def _claim(self, nbytes: int) -> None:
        self._unclaimed -= nbytes
        if self._unclaimed < 0:
            raise ValueError("its names and lists overlap")

    def _numbers(self, values: np.ndarray | int) -> tuple[int, ...]:
        self._claim(_vector(values).nbytes)
        return tuple(_vector(values).tolist())

    def _text(self, value: bytes | None) -> str:
        self._claim(len(value or b""))
        return (value or b"").decode(errors="replace")

    def _tensor(self, tensor: tflite.Tensor) -> Tensor:
        name, shape = self._text(tensor.Name()), self._numbers(tensor.ShapeAsNumpy())
        kind, quantization = enum_name(tflite.TensorType, tensor.Type()), tensor.Quantization()
        if kind not in DTYPES:
            raise NotSupportedError(f"the tensor {name!r} is {kind}; the types read are {', '.join(DTYPES)}")
        if tensor.Sparsity() or tensor.IsVariable() or (quantization and quantization.DetailsType()):
            raise NotSupportedError(f"the tensor {name!r} is sparse, a variable or has custom quantization")
        if min(shape, default=0) < 0 or tensor.Buffer() >= self._root.BuffersLength():
            raise ValueError(f"{name!r} has a negative size or no buffer")
        limits.check_shape(f"the tensor {name!r}", shape)
        dtype = np.dtype(kind.lower())
        value = self._value(self._root.Buffers(tensor.Buffer()), name, shape, dtype)
        signature = tuple(
            size if size >= 0 else None for size in self._numbers(tensor.ShapeSignatureAsNumpy())
        )
        if quantization is None or dtype.kind == "f":
            return Tensor(name, shape, dtype, value, np.zeros(0), np.zeros(0), 0, signature or shape)
        scale, zero_point = _vector(quantization.ScaleAsNumpy()), _vector(quantization.ZeroPointAsNumpy())
        if scale.size:
            self._claim(scale.size)
            zero_point = np.broadcast_to(zero_point if zero_point.size else 0, scale.shape)
            if np.any(zero_point.astype(dtype) != zero_point):
                raise ValueError(f"{name!r} has a zero point outside {dtype}")
        axis = quantization.QuantizedDimension()
        return Tensor(name, shape, dtype, value, scale, zero_point, axis, signature or shape)

    def _value(
        self, buffer: tflite.Buffer, name: str, shape: tuple[int, ...], dtype: np.dtype
    ) -> np.ndarray | None:
        """A view of the file."""
        # Large models keep their data after the flatbuffer; an offset of 0 or 1 means that this one does not.
        start, whole = buffer.Offset(), memoryview(self._content)
        data = whole[start : start + buffer.Size()] if start > 1 else _vector(buffer.DataAsNumpy()).data
        if (len(data) or start > 1) and len(data) != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"{name!r} has {len(data)} bytes for {dtype} of shape {shape}")
        return (
            np.frombuffer(data, dtype.newbyteorder("<")).reshape(shape) if len(data) or 0 in shape else None
        )

    def _operator(self, operator: tflite.Operator) -> Operator:
        if operator.OpcodeIndex() >= self._root.OperatorCodesLength() or not operator.OutputsLength():
            raise ValueError("an operator has no code or no output")
        code = self._root.OperatorCodes(operator.OpcodeIndex())
        kind = enum_name(tflite.BuiltinOperator, max(code.BuiltinCode(), code.DeprecatedBuiltinCode()))
        if kind == "CUSTOM":
            kind = f"{CUSTOM} {self._text(code.CustomCode())}"
        inputs = tuple(None if n == -1 else self._tensors[n] for n in self._numbers(operator.InputsAsNumpy()))
        outputs = tuple(self._tensors[n] for n in self._numbers(operator.OutputsAsNumpy()))
        if kind != DETECTION_POSTPROCESS:
            return Operator(kind, inputs, outputs, _options(operator))
        return Operator(
            kind, inputs, outputs, _flexible_options(bytes(self._numbers(operator.CustomOptionsAsNumpy())))
        )


def _options(operator: tflite.Operator) -> dict[str, Any]:
    table = operator.BuiltinOptions()
    kind = getattr(tflite, enum_name(tflite.BuiltinOptions, operator.BuiltinOptionsType()), None)
    if table is None or kind is None:
        return {}
    options = kind()
    options.Init(table.Bytes, table.Pos)
    return {name: getattr(options, name)() for name in _getters(kind)}


@functools.cache
def _getters(kind: type) -> list[str]:
    methods = inspect.getmembers(kind, inspect.isfunction)
    return [name for name, method in methods if len(inspect.signature(method).parameters) == 1]


def _flexible_options(content: bytes) -> dict[str, Any]:
    """Only its numbers: a flexbuffer's vectors and maps can hold themselves."""
    table = flexbuffers.GetRoot(content).AsMap
    if len(table) > MOST_OPTIONS:
        raise ValueError(f"an operator has {len(table):,} options")
    entries = ((table.Keys[n].AsKey, table.Values[n]) for n in range(len(table)))
    return {key: value.Value for key, value in entries if value.IsNumeric or value.IsBool}
