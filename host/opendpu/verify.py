"""Checks that an integer graph means something, before it is scheduled or stored."""

import math
from collections.abc import Mapping

import numpy as np

from . import graph as g
from . import limits
from .arguments import FLOAT32_MAX
from .errors import InvalidError
from .kernels.image import HEADER, MOST_PRINTF_BYTES, SIGNATURE, KernelImage

# Offsets within a memory region have 32 bits.
MAX_TENSOR_BYTES = 1 << 31
# Up to here a Q31 reciprocal divides every sum of bytes exactly.
MAX_AVERAGE_CELLS = 1 << 21
# Up to here a sum of differences of bytes fits int32.
MAX_SUM_CELLS = 1 << 23
# A node of a kernel may take hours, and no more.
MAX_KERNEL_CYCLES = 1 << 40


def verify(graph: g.Graph) -> None:
    for name, tensor in graph.tensors.items():
        require(
            len(tensor.shape) == 3 and min(tensor.shape) >= 1 and tensor.dtype in ("int8", "int32"),
            f"tensor {name!r} is {tensor.dtype} {tensor.shape}; it needs int8 or int32, and three sizes",
        )
        require(
            tensor.nbytes <= MAX_TENSOR_BYTES,
            f"tensor {name!r} has {tensor.nbytes:,} bytes; the limit is {MAX_TENSOR_BYTES:,}",
        )
    results = [op.output for op in graph.ops]
    defined = [*graph.inputs, *graph.constants, *results]
    require(len(set(defined)) == len(defined), "a tensor has two definitions")
    require(set(defined) <= graph.tensors.keys(), "a tensor has no shape")
    require(len(set(graph.outputs)) == len(graph.outputs) > 0, "the outputs are missing or repeated")
    require(set(graph.outputs) <= set(results), "an output is not the result of an operator")
    for name, value in graph.constants.items():
        _array(f"constant {name!r}", value, np.int8, graph.tensors[name].shape)
    if isinstance(graph, g.KernelGraph):
        check_code(graph.code.image, graph.code.lines)

    known = {*graph.inputs, *graph.constants}
    for op in graph.ops:
        try:
            require(set(op.inputs) <= known, "it reads a tensor that nothing has defined yet")
            require(type(op) not in (g.Op, g.Windowed, g.Weighted, g.Binary), "it is of no particular kind")
            if isinstance(op, g.Arrange):
                _arrange(graph, op)
            elif isinstance(op, g.KernelOp):
                _kernel(graph, op)
            else:
                _operator(graph, op)
        except InvalidError as error:
            raise InvalidError(f"layer {op.name!r}: {error}") from None
        known.add(op.output)


def _operator(graph: g.Graph, op: g.Op) -> None:
    sources, result = [graph.tensors[name] for name in op.inputs], graph.tensors[op.output]
    takes_two = isinstance(op, g.Binary) or (isinstance(op, g.Conv) and op.weights is None)
    require(len(sources) == 1 + takes_two, f"it has {len(sources)} inputs, not {1 + takes_two}")
    require(all(source.dtype == "int8" for source in sources), "its inputs must be int8")
    dtype = "int32" if isinstance(op, g.Weighted) and op.requant is None else "int8"
    require(result.dtype == dtype, f"its output is {result.dtype}, not {dtype}")

    height, width, depth = sources[0].shape
    channels = result.shape[2] if isinstance(op, g.Conv) else depth
    if isinstance(op, g.Windowed):
        window = op.window
        check_window(window)
        _window(op, height, width)
        height, width = window.outputs(0, height), window.outputs(1, width)
    require(
        result.shape == (height, width, channels),
        f"its output is {result.shape}, not {height, width, channels}",
    )

    match op:
        case g.Conv(weights=None):
            require(op.groups == 1, "grouped weights cannot come at run time")
            shape = (op.window.kernel[0] * op.window.kernel[1], depth, channels)
            require(sources[1].shape == shape, f"its weights are {sources[1].shape}, not {shape}")
            require(
                op.inputs[1] in graph.inputs, "weights that come at run time must be an input of the graph"
            )
        case g.Conv():
            divides = op.groups >= 1 and depth % op.groups == channels % op.groups == 0
            require(divides, f"{op.groups} groups do not divide {depth} inputs and {channels} outputs")
            _array("weights", op.weights, np.int8, (*op.window.kernel, depth // op.groups, channels))
        case g.Depthwise():
            _array("weights", op.weights, np.int8, (*op.window.kernel, depth))
        case g.Lookup():
            _array("table", op.table, np.int8, (256,))
        case g.Add():
            _array("tables", op.tables, np.int32, (2, 256))
            require(
                np.abs(op.tables.astype(np.int64)).max(1).sum() < 1 << 31, "its tables' sum overflows int32"
            )
        case g.Multiply():
            _bytes("a zero point", *op.zero_points)
        case g.SumPool():
            _bytes("the zero point", op.input_zero_point)
        case g.MaxPool():
            _limits(op.minimum, op.maximum)
        case g.AveragePool():
            _limits(op.minimum, op.maximum)
            cells = (op.window.cells_inside(axis, sources[0].shape[axis]).min() for axis in (0, 1))
            require(min(cells) > 0, "one of its windows lies wholly in the padding")
    if isinstance(op, g.Binary):
        shapes = (sources[0].shape, (1, 1, depth))
        require(sources[1].shape in shapes, f"its second input is {sources[1].shape}, not one of {shapes}")
    if isinstance(op, g.Weighted):
        _array("bias", op.bias, np.int32, (channels,))
        _bytes("a zero point", op.input_zero_point, op.weight_zero_point)
    if requant := getattr(op, "requant", None):
        _requant(requant, channels)


def _arrange(graph: g.Graph, op: g.Arrange) -> None:
    result = graph.tensors[op.output]
    require(
        all(graph.tensors[name].dtype == "int8" for name in (*op.inputs, op.output)), "it moves only int8"
    )
    used = {piece.input for piece in op.pieces} - {None}
    require(bool(used) and used == set(range(len(op.inputs))), "its pieces do not match its inputs")
    for piece in op.pieces:
        sizes = (*piece.shape, *piece.source_step, *piece.target_step)
        require(min(sizes) >= 1 and min(*piece.source, *piece.target) >= 0, f"{piece} is empty or negative")
        _bytes("a fill value", piece.fill)
        sides = [(piece.target_ranges, result)]
        if piece.input is not None:
            sides.append((piece.source_ranges, graph.tensors[op.inputs[piece.input]]))
        for spans, tensor in sides:
            inside = all(span[-1] < size for span, size in zip(spans, tensor.shape, strict=True))
            require(inside, f"{piece} leaves a tensor of {tensor.shape}")
    once = sum(math.prod(piece.shape) for piece in op.pieces) == result.nbytes and _cover(op.pieces, result)
    require(once, "its pieces do not cover its output exactly once")


def _cover(pieces: tuple[g.Piece, ...], result: g.Tensor) -> bool:
    covered = np.zeros(result.shape, bool)
    for piece in pieces:
        covered[tuple(slice(span.start, span.stop, span.step) for span in piece.target_ranges)] = True
    return bool(covered.all())


def _kernel(graph: g.Graph, op: g.KernelOp) -> None:
    require(isinstance(graph, g.KernelGraph) and op.operator in graph.code.operators, "it has no kernel")
    require(graph.constants.keys().isdisjoint(op.inputs), "its constants must be among its operands")
    require(0 <= op.instructions <= op.timeout_cycles <= MAX_KERNEL_CYCLES, "its cycles are no counts")
    operands = list(filter(None, op.operands))
    for operand in (*operands, op.result):
        limits.check_shape("an operand", operand.shape)
        require(min(operand.shape, default=0) >= 0, f"an operand has the shape {operand.shape}")
        require(0 <= operand.scale <= FLOAT32_MAX, f"a scale is {operand.scale}")
        _bytes("a zero point", operand.zero_point)
        if (values := operand.values) is not None:
            _array("a constant", values, np.int32 if values.dtype == np.int32 else np.float32, operand.shape)
    sizes = [(each.size, "int8") for each in (*operands, op.result) if each.values is None]
    own = [(graph.tensors[name].nbytes, graph.tensors[name].dtype) for name in (*op.inputs, op.output)]
    require(bool(op.inputs) and op.result.values is None and sizes == own, "its operands are not its tensors")
    kinds = {values.dtype.name for values in op.attributes.values()}
    require(kinds <= {"float32", "int32", "uint8"}, "an attribute is neither numbers nor text")


def check_code(image: bytes, lines: Mapping[str, np.ndarray]) -> None:
    """The instructions themselves are for the cluster to judge, which keeps them inside its window."""
    signed = len(image) >= HEADER.size and HEADER.unpack_from(image)[1] == SIGNATURE
    require(signed and KernelImage(image).printf_bytes <= MOST_PRINTF_BYTES, "its kernels' code is damaged")
    for rows in lines.values():
        _array("a table of lines", rows, np.int32, (rows.size // 3, 3))


def check_window(window: g.Window) -> None:
    require(
        min(*window.kernel, *window.stride, *window.dilation) >= 1 and min(window.padding) >= 0,
        f"its {window} needs sizes from 1, and padding from 0",
    )


def _window(op: g.Windowed, height: int, width: int) -> None:
    window = op.window
    cells = window.kernel[0] * window.kernel[1]
    if isinstance(op, g.AveragePool | g.SumPool):
        limit = MAX_AVERAGE_CELLS if isinstance(op, g.AveragePool) else MAX_SUM_CELLS
        require(cells <= limit, f"its window has {cells:,} cells; the limit is {limit:,}")
    for axis, size in enumerate((height, width)):
        require(window.outputs(axis, size) >= 1, f"its {window} does not fit an input of {height}x{width}")


def _requant(requant: g.Requant, channels: int) -> None:
    _bytes("the zero point", requant.zero_point)
    _limits(requant.minimum, requant.maximum)
    for scale in filter(None, (requant.scale, requant.negative_scale)):
        check_scale(scale, channels)


def check_scale(scale: g.Scale, channels: int) -> None:
    _array("multiplier", scale.multiplier, np.int32, (channels,))
    _array("shift", scale.shift, np.int8, (channels,))
    require(scale.multiplier.min() > -(1 << 31), "a multiplier is -2**31")
    require(scale.shift.min() >= -31 and scale.shift.max() <= 30, "a shift is outside -31 to 30")


def _limits(minimum: int, maximum: int) -> None:
    _bytes("a limit", minimum, maximum)
    require(minimum <= maximum, f"its minimum {minimum} is above its maximum {maximum}")


def _bytes(what: str, *values: int) -> None:
    for value in values:
        require(-128 <= value <= 127, f"{what} is {value}; it must be from -128 to 127")


def _array(what: str, value: np.ndarray | None, dtype: type, shape: tuple[int, ...]) -> None:
    found = f"{value.dtype} {value.shape}" if isinstance(value, np.ndarray) else type(value).__name__
    wanted = f"{np.dtype(dtype)} {tuple(map(int, shape))}"
    require(found == wanted, f"{what}: got {found}, not {wanted}")


def require(condition: bool | np.bool, problem: str) -> None:
    if not condition:
        raise InvalidError(problem)
