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
START_LATENCY = 16
FINISH_LATENCY = 45
# Idle cycles of an engine between two instructions.
INSTRUCTION_GAP = 8
# Idle cycles of the drain in each group.
GROUP_GAP = 5
# The vector engine's result buffer is shorter than its pipeline, so a result takes this many cycles.
FASTEST_RESULT = 1.75


class Cost(NamedTuple):
    """Cycles that some work keeps its engine, the output stage and the bus busy.

    `tail` is how long the output stage goes on after the engine.
    """

    engine: int = 0
    output: int = 0
    bus: int = 0
    tail: int = 0

    def then(self, other: "Cost", times: int = 1) -> "Cost":
        return Cost(
            self.engine + times * other.engine,
            self.output + times * other.output,
            self.bus + times * other.bus,
            other.tail if times else self.tail,
        )

    @property
    def cycles(self) -> int:
        return max(self.engine, self.output, self.bus)


def bus_cycles(config: Config, run_bytes: int, runs: int = 1) -> int:
    memory, bursts = memory_of(config), ceil_div(run_bytes, config.burst_bytes)
    run_cycles = ceil_div(run_bytes, config.beat_bytes) * memory.beat_cycles + memory.burst_cycles * bursts
    return round(runs * run_cycles)


def beats(channels: int, lanes: int, item_bytes: int, config: Config) -> int:
    """Cycles of the output stage for one pixel, or one plane, of all groups."""
    full, rest = (ceil_div(count * item_bytes, config.output_lanes) for count in (lanes, channels % lanes))
    return channels // lanes * full + rest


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
    output = pixels * beats(channels, lanes, item_bytes, config) + planes * beats(channels, lanes, 1, config)
    output += groups * GROUP_GAP
    engine = groups * (planes + round(pixels * max(taps, FASTEST_RESULT)))
    return Cost(max(max(engine, isa.words(isa.Vector, config)) + INSTRUCTION_GAP, output), output)


def pipelined(steps: int, *times: float) -> float:
    """The time of work that passes through engines with these total times, in so many steps."""
    return max(times) + (sum(times) - max(times)) / steps


def taps(body: isa.Array | isa.Vector, config: Config) -> int:
    """The reads of activation memory that an instruction makes."""
    window, output = body.window, body.output
    pixels, cells = output.rows * output.columns, window.kernel_rows * window.kernel_columns
    if isinstance(body, isa.Vector):
        return ceil_div(output.channels, body.lanes) * (output.planes + pixels * cells)
    passes = ceil_div(output.channels, config.columns) * cells * ceil_div(body.run_bytes, config.rows)
    return passes * (pixels + body.measure)
