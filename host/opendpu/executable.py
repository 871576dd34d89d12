"""A graph scheduled for one configuration: all that the driver needs to run it."""

from dataclasses import dataclass

import numpy as np

from opendpu_hdl.config import Config

from .graph import Tensor

IMAGE_REGION = 0
SCRATCH_REGION = 1
# Offsets within a region have 32 bits.
REGION_BYTES = 1 << 32
# The image must start at a multiple of this. Other regions may start anywhere, but are faster so.
ALIGNMENT_BYTES = 64


@dataclass(frozen=True)
class Binding:
    """Where one of the graph's inputs or outputs lies: densely, from `offset` in a region."""

    region: int
    offset: int
    tensor: Tensor


@dataclass(frozen=True, eq=False)
class Executable:
    """Region n is the memory that base register n points at, `region_bytes[n]` long.

    Region 0 holds `image`: `instruction_bytes` of instructions, then constants. Region 1 is scratch,
    and may be empty. Inputs, then outputs, take a region each from 2 on, at offset 0; when those run
    out they share the last. A job writes only to scratch and to its outputs.

    `computations` has a row for each ARRAY and VECTOR instruction, in the program's order: its opcode,
    the number of its operator in the graph, and what it adds to ARRAY_CYCLES or VECTOR_CYCLES.
    """

    config: Config
    image: bytes
    instruction_bytes: int
    region_bytes: tuple[int, ...]
    inputs: dict[str, Binding]
    outputs: dict[str, Binding]
    macs: int
    estimated_cycles: int
    computations: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelExecutable(Executable):
    """A job for the cluster, as `kernels/network_image.py` lays it out. Its master starts the array.

    So it has no `instruction_bytes` and no `computations`. `lines` are those of the graph's code.
    """

    timeout_cycles: int
    lines: dict[str, np.ndarray]
