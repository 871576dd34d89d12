"""The integer graph: what a network computes, to the bit, with no word on tiles or instructions.

Every tensor is one dense (height, width, channels) frame. Programs store these classes field by
field, so a field's name and meaning are part of the file format.
"""

import math
from dataclasses import dataclass, field

import numpy as np

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    dtype: str = "int8"  # or "int32", which no operator reads

    @property
    def item_bytes(self) -> int:
        return 4 if self.dtype == "int32" else 1

    @property
    def pixel_bytes(self) -> int:
        return self.shape[2] * self.item_bytes

    @property
    def row_bytes(self) -> int:
        return self.shape[1] * self.pixel_bytes

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.row_bytes


@dataclass(frozen=True)
class Window:
    """A sliding window. Pairs are (vertical, horizontal); `padding` is (top, left, bottom, right)."""

    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)

    def extent(self, axis: int) -> int:
        return (self.kernel[axis] - 1) * self.dilation[axis] + 1

    def outputs(self, axis: int, size: int) -> int:
        padded = size + self.padding[axis] + self.padding[axis + 2]
        return (padded - self.extent(axis)) // self.stride[axis] + 1

    def cells_inside(self, axis: int, size: int) -> np.ndarray:
        """For each output along an axis, how many of its taps are not padding."""
        starts = np.arange(self.outputs(axis, size)) * self.stride[axis] - self.padding[axis]
        first, end = (
            np.clip(-((starts - edge) // self.dilation[axis]), 0, self.kernel[axis]) for edge in (0, size)
        )
        return end - first


@dataclass(frozen=True, eq=False)
class Scale:
    """For each channel, `multiplier * 2**(shift - 31)`, applied with TFLite's two roundings.

    `multiplier` is int32, above -2**31; `shift` is int8, from -31 to 30.
    """

    multiplier: np.ndarray
    shift: np.ndarray


@dataclass(frozen=True, eq=False)
class Requant:
    """Turns an int32 sum into int8: scale, add the zero point, clamp.

    Sums below zero take `negative_scale` where there is one: leaky ReLU and PReLU.
    """

    scale: Scale
    zero_point: int = 0
    minimum: int = -128
    maximum: int = 127
    negative_scale: Scale | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Op:
    name: str
    inputs: tuple[str, ...]
    output: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Windowed(Op):
    window: Window = Window()


@dataclass(frozen=True, eq=False, kw_only=True)
class Weighted(Windowed):
    """`bias + sum((x - input_zero_point) * (w - weight_zero_point))`, wrapping at 32 bits.

    Padding adds nothing. `bias` is int32, one for each channel. Without `requant` the output is int32.
    """

    bias: np.ndarray
    requant: Requant | None
    input_zero_point: int = 0
    weight_zero_point: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Weighted):
    """Convolution, and with a window as large as the input a fully connected layer.

    `weights` is int8 (kernel height, kernel width, inputs, outputs). If it is None they come at run
    time, as a second input of shape (kernel height * kernel width, inputs, outputs). With `groups`,
    each of that many runs of outputs reads its own run of the channels, and `inputs` is the length of one.
    """

    weights: np.ndarray | None
    groups: int = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Depthwise(Weighted):
    """One filter for each channel. `weights` is int8 (kernel height, kernel width, channels)."""

    weights: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class SumPool(Windowed):
    """`requant(sum(x - input_zero_point))`: a mean with its own scale. Padding adds nothing."""

    requant: Requant
    input_zero_point: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class AveragePool(Windowed):
    """The raw sum over the count of cells inside the input, ties away from zero, then clamped."""

    minimum: int = -128
    maximum: int = 127


@dataclass(frozen=True, eq=False, kw_only=True)
class MaxPool(Windowed):
    """The largest value, then clamped. Padding is -128."""

    minimum: int = -128
    maximum: int = 127


@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(Op):
    """`table[x + 128]`, with an int8 table of 256 entries."""

    table: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Binary(Op):
    """An element-wise operator on a and b. b has a's shape, or (1, 1, channels) to serve every pixel."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Add(Binary):
    """`requant(tables[0][a + 128] + tables[1][b + 128])`, with int32 tables of shape (2, 256).

    The tables bring both inputs to one scale; a negated second table subtracts.
    """

    tables: np.ndarray
    requant: Requant


@dataclass(frozen=True, eq=False, kw_only=True)
class Multiply(Binary):
    """`requant((a - zero_points[0]) * (b - zero_points[1]))`."""

    zero_points: tuple[int, int]
    requant: Requant


@dataclass(frozen=True, eq=False, kw_only=True)
class Maximum(Binary):
    """The larger of two values of one scale."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Minimum(Binary):
    """The smaller of two values of one scale."""


@dataclass(frozen=True, kw_only=True)
class Piece:
    """A block of `shape`, copied from `source` in an input to `target` in the output.

    Steps are between its rows and between its columns. With no `input` the block is all `fill`.
    """

    shape: Shape
    input: int | None = 0
    source: Shape = (0, 0, 0)
    source_step: tuple[int, int] = (1, 1)
    target: Shape = (0, 0, 0)
    target_step: tuple[int, int] = (1, 1)
    fill: int = 0

    @property
    def source_ranges(self) -> list[range]:
        return self._ranges(self.source, self.source_step)

    @property
    def target_ranges(self) -> list[range]:
        return self._ranges(self.target, self.target_step)

    def _ranges(self, start: Shape, steps: tuple[int, int]) -> list[range]:
        return [
            range(at, at + size * step, step)
            for at, size, step in zip(start, self.shape, (*steps, 1), strict=True)
        ]


@dataclass(frozen=True, eq=False, kw_only=True)
class Arrange(Op):
    """Moves bytes and changes none. Its pieces cover the output once; `arrange` makes the usual ones."""

    pieces: tuple[Piece, ...]


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor as a kernel sees it: in the model's shape, with axis 1 innermost if `channels_last`.

    A constant has float32 or int32 `values`. Any other is int8 levels, with a scale and a zero point.
    """

    shape: tuple[int, ...]
    channels_last: bool = False
    scale: float = 0.0
    zero_point: int = 0
    values: np.ndarray | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def strides(self) -> list[int]:
        order = sorted(range(len(self.shape)), key=lambda axis: self.channels_last and axis == 1)
        sizes = [self.shape[axis] for axis in order]
        return [math.prod(sizes[order.index(axis) + 1 :]) for axis in range(len(order))]


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelOp(Op):
    """What the graph's code for `operator` computes, given what it `prepared`.

    `operands` are the node's inputs, with None for one left out; those without values are `inputs`, in order.
    An attribute is float32, int32, or text as uint8. One worker ran `instructions` for it on random inputs.
    """

    operator: str
    operands: tuple[Operand | None, ...]
    result: Operand
    attributes: dict[str, np.ndarray]
    timeout_cycles: int
    prepared: bytes = b""
    instructions: int = 0


@dataclass(frozen=True, eq=False)
class KernelCode:
    """The kernels of `operators`, linked with firmware/kernel/operators.

    `lines` has for each source file int32 rows of a first address, an end and a line.
    """

    image: bytes
    operators: tuple[str, ...]
    lines: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Graph:
    """`ops` are in an order of execution. `constants` gives values to tensors that are neither
    inputs nor results."""

    tensors: dict[str, Tensor]
    ops: tuple[Op, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: dict[str, np.ndarray] = field(default_factory=dict)

    def last_reads(self) -> dict[str, int]:
        """For each tensor that is read, the position of the last operator that reads it."""
        return {name: position for position, op in enumerate(self.ops) for name in op.inputs}

    def op_macs(self, op: Op) -> int:
        """Multiply-accumulates that the operator is defined by; pooling and element-wise have none."""
        if not isinstance(op, Weighted):
            return 0
        height, width, channels = self.tensors[op.output].shape
        depth = self.tensors[op.inputs[0]].shape[2] // op.groups if isinstance(op, Conv) else 1
        return height * width * channels * op.window.kernel[0] * op.window.kernel[1] * depth

    @property
    def macs(self) -> int:
        return sum(map(self.op_macs, self.ops))


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelGraph(Graph):
    """A graph that has a `KernelOp`."""

    code: KernelCode
