"""The cycle model's units, and its figures for external memory and the pipelines."""

from typing import NamedTuple

from opendpu_hdl import isa
from opendpu_hdl.config import Config

from ..memory_timing import memory_of
from .geometry import ceil_div

MEMORY_LATENCY = 40
# From a transfer's waits being met to its first address, and from its last beat to its being counted.
TRANSFER_LATENCY = MEMORY_LATENCY + 22
# From a computation's waits being met to its first tap, and from its last tap to its being counted.
COMPUTE_LATENCY = 56
# Idle cycles of an engine between two instructions.
INSTRUCTION_GAP = 8
# Idle cycles of the drain in each group.
GROUP_GAP = 5
# The vector engine's result buffer is shorter than its pipeline, so a result takes this many cycles.
FASTEST_RESULT = 1.75
# The DMA takes this long to put a burst on the bus.
ADDRESS_CYCLES = 3


class Cost(NamedTuple):
    """Cycles that some work keeps its engine, the output stage and the bus busy.

    `taps` are its reads of activation memory, and `tail` is how long the output stage goes on after the
    engine. The other fields describe a single ARRAY instruction.
    """

    engine: int = 0
    output: int = 0
    bus: int = 0
    taps: int = 0
    tail: int = 0
    groups: int = 1
    pixels: int = 0
    planes: int = 0
    weight_bytes: int = 0
    bus_share: float = 1  # what its weights get beside a load, once they are urgent
    gathers: bool = False  # it starts once all its weights have landed

    def then(self, other: Cost, times: int = 1) -> Cost:
        return Cost(
            self.engine + times * other.engine,
            self.output + times * other.output,
            self.bus + times * other.bus,
            self.taps + times * other.taps,
            other.tail if times else self.tail,
        )

    @property
    def cycles(self) -> int:
        return max(self.engine, self.output, self.bus)


def bus_cycles(config: Config, run_bytes: int, runs: int = 1, stride_bytes: int = 0) -> int:
    """For runs whose first starts a beat."""
    memory, beat_bytes = memory_of(config), config.beat_bytes
    # The others start at any multiple of `unit` within a beat.
    unit = min(beat_bytes, stride_bytes & -stride_bytes or beat_bytes)
    beats = (ceil_div(run_bytes, unit) * unit + beat_bytes - unit) / beat_bytes
    # On average a run crosses a boundary of bursts for each of their lengths; the first starts on one.
    crossings = (run_bytes - unit) / config.burst_bytes if runs > 1 else (run_bytes - 1) // config.burst_bytes
    bursts = 1 + crossings
    return round(runs * max(beats * memory.beat_cycles + memory.burst_cycles * bursts, ADDRESS_CYCLES))


def beats(channels: int, lanes: int, item_bytes: int, config: Config) -> int:
    """Cycles of the output stage for one pixel, or one plane, of all groups."""
    full, rest = divmod(channels, lanes)
    output_lanes = config.output_lanes
    return full * ceil_div(lanes * item_bytes, output_lanes) + ceil_div(rest * item_bytes, output_lanes)


def vector_cost(
    config: Config,
    *,
    pixels: int,
    channels: int,
    lanes: int,
    taps: int = 1,
    planes: int = 0,
    item_bytes: int = 1,
) -> Cost:
    """The cost of one VECTOR instruction."""
    groups = ceil_div(channels, lanes)
    plane_beats = planes * beats(channels, lanes, 1, config)
    output = pixels * beats(channels, lanes, item_bytes, config) + plane_beats + groups * GROUP_GAP
    engine = groups * (planes + round(pixels * max(taps, FASTEST_RESULT)))
    engine = max(max(engine, isa.words(isa.Vector, config)) + INSTRUCTION_GAP, output)
    return Cost(engine, output, 0, groups * (planes + pixels * taps))


def pipelined(steps: int, *times: float) -> float:
    """The time of work that passes through engines with these total times, in so many steps."""
    return max(times) + (sum(times) - max(times)) / steps
