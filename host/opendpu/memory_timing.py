"""How fast external memory is, for the scheduler's choices and its estimate."""

import dataclasses
import functools
from dataclasses import dataclass

from opendpu_hdl.config import Config

# Fitted to the simulated boards: 16 bits a cycle, less refreshes and the change of row after each KiB.
SDRAM_BYTES_PER_CYCLE = 1.91
# A burst most often needs another row than the one before.
SDRAM_BURST_CYCLES = 5


@dataclass(frozen=True)
class MemoryTiming:
    """The defaults are those of the simulator's memory. `burst_cycles` come on top of a burst's beats."""

    beat_cycles: float = 1
    burst_cycles: int = 2


@dataclass(frozen=True)
class _WithMemory(Config):
    memory: MemoryTiming


def with_memory(config: Config, memory: MemoryTiming) -> Config:
    """A configuration to schedule for. What is scheduled with it runs on `config`, whatever its memory."""
    return _WithMemory(**_settings(config), memory=memory)


@functools.cache
def with_sdram(config: Config) -> Config:
    """The configuration to schedule for on a board."""
    return with_memory(config, MemoryTiming(config.beat_bytes / SDRAM_BYTES_PER_CYCLE, SDRAM_BURST_CYCLES))


def without_memory(config: Config) -> Config:
    return Config(**_settings(config))


def memory_of(config: Config) -> MemoryTiming:
    return config.memory if isinstance(config, _WithMemory) else _SIMULATED


def _settings(config: Config) -> dict:
    return {field.name: getattr(config, field.name) for field in dataclasses.fields(Config)}


_SIMULATED = MemoryTiming()
