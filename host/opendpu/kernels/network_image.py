"""The image of a graph with kernels: the code, and the steps that its master follows.

firmware/kernel/operators has the same structures in C.
"""

import enum
import struct
from collections.abc import Mapping

import numpy as np

from opendpu_hdl.cluster import CODE_BASE, REGION_BYTES, STACK_BASE, region_address, stack_bytes
from opendpu_hdl.config import CLUSTER_PRESET, Config

from ..errors import NotSupportedError
from ..executable import Executable
from ..graph import KernelCode, KernelOp, Operand
from .image import DATA_BASE, HEADER, KernelImage, argument_list

# The tensors that pass between the steps, and the array's scratch.
TENSORS_BASE, SCRATCH_BASE = DATA_BASE + 1, DATA_BASE + 2
KEPT = struct.Struct("<Q")
MOST_KEPT_BYTES = 1 << 24
_STEP, _NODE, _TENSOR = struct.Struct("<8I"), struct.Struct("<7I"), struct.Struct("<6Ifi3I")


class Kind(enum.IntEnum):
    END = 0
    ARRAY = 1
    RUN = 2
    PREPARE = 3


class NetworkImage:
    """`offsets` says where each tensor lies in its region."""

    def __init__(self, code: KernelCode, offsets: Mapping[str, int]) -> None:
        self._code, self._offsets = code, offsets
        self._image, self._steps = bytearray(code.image), bytearray()

    def add_array(self, part: Executable) -> None:
        """One whose inputs and outputs all lie in one region, at their offsets."""
        image = self._place(part.image, part.config.burst_bytes)
        program = (part.instruction_bytes, 1, image, region_address(SCRATCH_BASE))
        self._steps += _STEP.pack(Kind.ARRAY, 0, 0, region_address(TENSORS_BASE), *program)

    def add_node(self, op: KernelOp, kind: Kind = Kind.RUN) -> None:
        tensors = region_address(TENSORS_BASE)
        levels = (
            tensors + self._offsets[name] if kind is Kind.RUN else 0 for name in (*op.inputs, op.output)
        )
        *inputs, output = (
            self._tensor(each, 0 if each.values is not None else next(levels))
            if each
            else bytes(_TENSOR.size)
            for each in (*op.operands, op.result)
        )
        attributes = [
            self._tensor(Operand(values.shape, values=values), 0, name)
            for name, values in op.attributes.items()
        ]
        parts = (b"".join(inputs), b"".join(attributes), output)
        prepared = self._place(op.prepared) if op.prepared else 0
        node = _NODE.pack(
            self._text(op.name.encode()), len(inputs), len(attributes), *map(self._place, parts), prepared
        )
        function = self._code.operators.index(op.operator)
        self._steps += _STEP.pack(kind, function, self._place(node), tensors, 0, 0, 0, 0)

    def finish(self) -> KernelImage:
        arguments = self._place(argument_list([]) + self._steps + bytes(_STEP.size))
        code = KernelImage(self._code.image)
        self._image[: HEADER.size] = code.header(arguments, code.printf_bytes)
        return KernelImage(bytes(self._image))

    def _tensor(self, operand: Operand, levels: int, name: str = "") -> bytes:
        values, floats, ints, text = operand.values, 0, 0, 0
        if values is not None and values.dtype == np.uint8:
            text = self._text(values.tobytes())
        elif values is not None:
            floats = self._place(values.astype("<f4").tobytes())
            ints = self._place(values.astype("<i4").tobytes()) if values.dtype == np.int32 else 0
        axes = (self._place(np.array(each, "<u4").tobytes()) for each in (operand.shape, operand.strides))
        return _TENSOR.pack(
            *(self._text(name.encode()), operand.size, len(operand.shape), *axes),
            *(levels, operand.scale, operand.zero_point, floats, ints, text),
        )

    def _text(self, text: bytes) -> int:
        return self._place(text + b"\0")

    def _place(self, content: bytes, alignment: int = 8) -> int:
        """Gives the pointer to it."""
        self._image += bytes(-len(self._image) % alignment)
        check_reach("code and weights", len(self._image) + len(content))
        self._image += content
        return region_address(CODE_BASE) + len(self._image) - len(content)


def region_sizes(image: KernelImage, workers: int, tensor_bytes: int, scratch_bytes: int) -> tuple[int, ...]:
    sizes = {
        CODE_BASE: len(image.code),
        DATA_BASE: check_reach("globals and printf", image.data_bytes(workers)),
        TENSORS_BASE: tensor_bytes,
        SCRATCH_BASE: scratch_bytes,
        STACK_BASE: stack_bytes(workers),
    }
    return tuple(sizes.get(base, 0) for base in range(STACK_BASE + 1))


def check_cluster(config: Config) -> None:
    if not config.workers:
        raise NotSupportedError(
            "C kernels run on a cluster, and this configuration has none; "
            f"choose one with `workers`, such as the preset {CLUSTER_PRESET}"
        )


def check_reach(what: str, nbytes: int) -> int:
    if nbytes > REGION_BYTES:
        raise NotSupportedError(
            f"a network with kernels has {REGION_BYTES:,} bytes for its {what}, and this needs {nbytes:,}"
        )
    return nbytes


def place_of(lines: Mapping[str, np.ndarray], pc: int) -> str:
    """As `Elf.place`, from `KernelCode.lines`."""
    for file, rows in lines.items():
        for line in rows[(rows[:, 0] <= pc) & (pc < rows[:, 1]), 2]:
            return f"{file}:{line}"
    return f"{pc:#010x}"
