"""Where a kernel finds the buffers of a launch."""

from opendpu_hdl.cluster import LINE_BYTES, OWN_CACHE_BYTES, REGION_BYTES, STACK_BASE, region_address

from ..errors import NotSupportedError
from ..memory import Buffer
from .image import DATA_BASE

BASES = range(DATA_BASE + 1, STACK_BASE)
REACH_BYTES = len(BASES) * REGION_BYTES
_SKEW_BYTES = OWN_CACHE_BYTES // len(BASES) & -LINE_BYTES


class Pointers:
    """Five regions show the memory from `start` on: one after another, or each the first part, `skewed`.

    Buffers lie on whole pages, and a processor's cache has one place for each offset in a page. So a loop
    over two buffers would miss at every load, unless it saw them through regions of different skew.
    """

    def __init__(self, start: int, *, skewed: bool) -> None:
        self._start, self._skewed = start, skewed
        self._regions: dict[Buffer, int] = {}

    @property
    def bases(self) -> dict[int, int]:
        step = _SKEW_BYTES if self._skewed else REGION_BYTES
        return {base: self._start + n * step for n, base in enumerate(BASES)}

    def to(self, name: str, buffer: Buffer) -> int:
        """All views of a buffer lie in one region, or the cache could hold two copies of a byte."""
        whole, reach = buffer.base or buffer, REGION_BYTES if self._skewed else REACH_BYTES
        if whole.address + whole.nbytes - self._start > reach:
            raise NotSupportedError(
                f"{name} lies beyond the first {reach:,} bytes of device memory, which is all that a "
                "kernel reaches; allocate it earlier"
            )
        shows = self._skewed and whole.address - self._start >= OWN_CACHE_BYTES
        base = self._regions.setdefault(whole, BASES[len(self._regions) % len(BASES) if shows else 0])
        return region_address(base) + buffer.address - self.bases[base]
