"""The external memory of a device that runs on the host."""

import numpy as np

from opendpu_hdl.config import Config
from opendpu_hdl.registers import PAGE_BYTES

from ..arguments import whole
from ..errors import InvalidError
from .window import offset_of

# Not zero, so that a lost base address shows.
MEMORY_START = 0x1000_0000
DEFAULT_MEMORY_BYTES = 1 << 30


class HostedMemory:
    """The memory half of `Device`. Pages cost the host nothing until they are touched."""

    memory_start = MEMORY_START
    thread_safe = True

    def __init__(self, config: Config, memory_bytes: int) -> None:
        addressable = (1 << config.axi_address_bits) - MEMORY_START
        self.memory_bytes = whole("memory_bytes", memory_bytes, PAGE_BYTES, addressable)
        if memory_bytes % PAGE_BYTES:
            raise InvalidError(f"memory_bytes is {memory_bytes}; it must be a multiple of {PAGE_BYTES}")
        self._memory = np.zeros(self.memory_bytes, np.int8)

    def read_memory(self, address: int, nbytes: int) -> bytes:
        return self._bytes(address, nbytes).tobytes()

    def write_memory(self, address: int, data: bytes) -> None:
        self._bytes(address, len(data))[:] = np.frombuffer(data, np.int8)

    def close(self) -> None:
        self._memory = np.zeros(0, np.int8)

    def _bytes(self, address: int, nbytes: int) -> np.ndarray:
        return self._memory[offset_of(address, nbytes, MEMORY_START, len(self._memory)) :][:nbytes]
