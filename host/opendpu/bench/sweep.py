"""A model's estimated cycles as the array, the activation memory and the bandwidth change, one at a time."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from opendpu_hdl.config import KIB, Config, ConfigError

from .. import progress
from ..memory_timing import MemoryTiming, memory_of, with_memory
from ..pipeline import Pipeline
from ..program import Program
from .roofline import joint_roofline

ARRAY_MACS = (32, 64, 128, 256, 512, 1024, 2048)
BUFFER_KIB = (32, 64, 128, 256, 512, 1024, 2048)
BYTES_PER_CYCLE = (1, 2, 4, 8, 16, 32, 64)


@dataclass(frozen=True)
class Point:
    """`varied` is "array", "array with its defaults", "buffer" or "bandwidth"."""

    varied: str
    macs: int
    buffer_kib: int
    bytes_per_cycle: float
    estimated_cycles: int
    efficiency: float
    roofline_cycles: int
    roofline_limit: str
    is_base: bool


def sweep(pipeline: Pipeline, base: Config) -> list[Point]:
    @functools.cache
    def estimate(config: Config) -> int:
        return Program.scheduled(pipeline, config).estimated_cycles

    points = []
    for varied, config in progress.show(list(_configurations(base)), "scheduling", "configuration"):
        cycles, (bound, limit) = estimate(config), joint_roofline(pipeline.graphs, config)
        points.append(
            Point(
                varied,
                config.macs,
                config.activation_bytes // KIB,
                _bandwidth(config),
                cycles,
                pipeline.device_macs / (cycles * config.macs),
                bound,
                limit,
                config == _with_bandwidth(base, _bandwidth(base)),
            )
        )
    return points


def _configurations(base: Config) -> Iterator[tuple[str, Config]]:
    """Those that can be built: a wide array or bus needs a large buffer."""
    bandwidth = _bandwidth(base)
    kept = {"activation_bytes": base.activation_bytes, "axi_data_bits": base.axi_data_bits}
    for macs in ARRAY_MACS:
        with contextlib.suppress(ConfigError):
            resized = base if macs == base.macs else Config.sized(macs, **kept)
            yield "array", _with_bandwidth(resized, bandwidth)
    for config in map(Config.sized, ARRAY_MACS):
        yield "array with its defaults", _with_bandwidth(config, config.beat_bytes)
    for kib in sorted({*BUFFER_KIB, base.activation_bytes // KIB}):
        with contextlib.suppress(ConfigError):
            yield "buffer", _with_bandwidth(dataclasses.replace(base, activation_bytes=kib * KIB), bandwidth)
    for bytes_per_cycle in BYTES_PER_CYCLE:
        with contextlib.suppress(ConfigError):
            yield "bandwidth", _with_bandwidth(base, bytes_per_cycle)


def _bandwidth(config: Config) -> float:
    return config.beat_bytes / memory_of(config).beat_cycles


def _with_bandwidth(config: Config, bytes_per_cycle: float) -> Config:
    """Less than the bus carries is a slower memory. More needs a wider bus."""
    config = dataclasses.replace(config, axi_data_bits=max(config.axi_data_bits, int(8 * bytes_per_cycle)))
    return with_memory(config, MemoryTiming(config.beat_bytes / bytes_per_cycle))
