"""The stages that compute layers on the CPU. Each imports what it needs when it first runs.

Programs store these classes field by field, so a field's name and meaning are part of the file format.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from . import limits
from .errors import InvalidError, NotSupportedError
from .pipeline import Stage, Tensors
from .steps import Form

if TYPE_CHECKING:
    from .onnx_runner import Runner


@dataclass(frozen=True, eq=False)
class CpuStage(Stage):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @property
    def reads(self) -> tuple[str, ...]:
        return self.inputs

    @property
    def writes(self) -> tuple[str, ...]:
        return self.outputs


@dataclass(frozen=True, eq=False)
class ConcatStage(CpuStage):
    axis: int

    def form(self, parts: Sequence[Form]) -> Form:
        rank = len(parts[0].shape)
        axis = self.axis + rank * (self.axis < 0)
        rests = {(len(shape), shape[:axis], shape[axis + 1 :], dtype) for shape, dtype in parts}
        if not 0 <= axis < rank or len(rests) > 1:
            raise InvalidError(f"{', '.join(map(str, parts[:4]))} cannot be joined along axis {self.axis}")
        ((_, before, after, dtype),) = rests
        shape = (*before, sum(part.shape[axis] for part in parts), *after)
        limits.check_shape(f"the tensor {self.outputs[0]!r}", shape)
        return Form(shape, dtype)

    def run(self, values: Tensors) -> Tensors:
        parts = [values[name] for name in self.inputs]
        self.form([Form.of(part) for part in parts])
        return {self.outputs[0]: np.concatenate(parts, self.axis)}


@dataclass(frozen=True, eq=False)
class OnnxStage(CpuStage):
    """`model` is serialized ONNX, for onnxruntime or else for the onnx package's NumPy operators."""

    model: bytes
    on_numpy: bool = False

    @functools.cached_property
    def _runner(self) -> Runner:
        from . import onnx_runner

        return (onnx_runner.on_numpy if self.on_numpy else onnx_runner.on_onnxruntime)(self.model)

    def run(self, values: Tensors) -> Tensors:
        results = self._runner(list(self.outputs), {name: values[name] for name in self.inputs})
        return dict(zip(self.outputs, map(np.asarray, results), strict=True))


@dataclass(frozen=True, eq=False)
class HostOperatorStage(CpuStage):
    """One of `host_ops.OPERATORS`. `constants` gives values to some of its inputs."""

    operator: str
    constants: dict[str, np.ndarray]
    attributes: dict[str, np.ndarray]

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(name for name in self.inputs if name not in self.constants)

    def run(self, values: Tensors) -> Tensors:
        from .host_ops import OPERATORS

        if self.operator not in OPERATORS:
            raise NotSupportedError(
                f"the program uses {self.operator}, from a later release; upgrade opendpu"
            )
        operands = [self.constants[name] if name in self.constants else values[name] for name in self.inputs]
        attributes = {name: value.tolist() for name, value in self.attributes.items()}
        try:
            results = OPERATORS[self.operator](*operands, **attributes)
            return {name: results[index] for index, name in enumerate(self.outputs)}
        except InvalidError:
            raise
        # Python checks the arguments' names, and NumPy their shapes and types.
        except (IndexError, TypeError, ValueError) as error:
            raise InvalidError(
                f"{self.operator} does not fit its inputs or its attributes: {error}"
            ) from error
