"""A kernel's global variables, which a launch binds."""

from dataclasses import dataclass

import numpy as np

from opendpu_hdl.cluster import REGION_BYTES, region_address

from .image import DATA_BASE


@dataclass(frozen=True)
class CType:
    """`kind` is "pointer", "number", "array", "array_program" or "other". `dtype` is that of the number,
    of the array's elements or of what the pointer points at, if those are numbers."""

    kind: str
    dtype: np.dtype | None = None


@dataclass(frozen=True)
class Global:
    """Without debugging information it has no `type`."""

    address: int
    nbytes: int
    type: CType | None

    @property
    def writable(self) -> bool:
        return 0 <= self.address - region_address(DATA_BASE) < REGION_BYTES
