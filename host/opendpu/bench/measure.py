"""Times programs on the RTL, and checks their results against the golden model."""

import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from .. import golden
from ..context import Context
from ..devices.hosted_memory import DEFAULT_MEMORY_BYTES
from ..errors import DeviceError
from ..graph import Graph
from ..profiling import Profile, profile
from ..program import Program
from .accounting import Layer, account
from .peers import Peer
from .roofline import joint_roofline
from .suites import config_name


@dataclass(frozen=True)
class Result:
    """One frame. Without a run `cycles` and `dram_bytes` are None, and the rest follows from the estimate.

    `macs` are the model's own that the device computes. `ratio` is how many times ours the peer's cycles are.
    """

    name: str
    config: str
    macs: int
    peak_macs_per_cycle: int
    vector_lanes: int
    cpu_ops: list[str]
    cycles: int | None
    estimated_cycles: int
    efficiency: float
    dram_bytes: int | None
    roofline_cycles: int
    roofline_limit: str
    of_roofline: float
    peer: Peer | None
    ratio: float | None
    layers: list[Layer]


def simulator(program: Program) -> Context:
    return Context("sim", program.config, memory_bytes=max(DEFAULT_MEMORY_BYTES, program.memory_bytes))


def run_on_noise(program: Program) -> list[Profile]:
    """Each graph on seeded noise. Cycles do not depend on the data, so the CPU's part is left out."""
    random, profiles = np.random.default_rng(0), []
    with simulator(program) as context:
        for graph, executable in zip(program.pipeline.graphs, program.executables, strict=True):
            inputs = {
                name: random.integers(-128, 128, graph.tensors[name].shape, np.int8) for name in graph.inputs
            }
            profiles.append(profile(context, executable, inputs))
            _check(graph, inputs, profiles[-1].outputs)
    return profiles


def summarize(name: str, program: Program, profiles: list[Profile], peer: Peer | None = None) -> Result:
    """With no `profiles`, from the estimate."""
    pipeline, config = program.pipeline, program.config
    measured = sum(each.totals["cycles"] for each in profiles)
    cycles = measured or program.estimated_cycles
    bound, limit = joint_roofline(pipeline.graphs, config)
    efficiency = pipeline.device_macs / (cycles * config.macs)
    return Result(
        name=name,
        config=config_name(config),
        macs=pipeline.device_macs,
        peak_macs_per_cycle=config.macs,
        vector_lanes=config.vector_lanes,
        cpu_ops=pipeline.cpu_ops,
        cycles=measured or None,
        estimated_cycles=program.estimated_cycles,
        efficiency=efficiency,
        dram_bytes=sum(each.totals["read_bytes"] + each.totals["write_bytes"] for each in profiles) or None,
        roofline_cycles=bound,
        roofline_limit=limit,
        of_roofline=bound / cycles,
        peer=peer,
        ratio=peer.ratio(cycles, efficiency) if peer else None,
        layers=[layer for pair in zip(pipeline.graphs, profiles, strict=False) for layer in account(*pair)],
    )


@dataclass(frozen=True)
class Mean:
    config: str
    networks: int
    ratio: float


def geometric_means(results: Iterable[Result]) -> list[Mean]:
    """Of the ratios to the peer, for each configuration."""
    ratios: dict[str, list[float]] = {}
    for result in results:
        if result.ratio is not None:
            ratios.setdefault(result.config, []).append(result.ratio)
    return [Mean(config, len(values), statistics.geometric_mean(values)) for config, values in ratios.items()]


def _check(graph: Graph, inputs: Mapping[str, np.ndarray], outputs: Mapping[str, np.ndarray]) -> None:
    for name, expected in golden.run(graph, inputs).items():
        if wrong := np.count_nonzero(outputs[name] != expected):
            raise DeviceError(
                f"the RTL differs from the golden model in {wrong:,} of the {expected.size:,} values of "
                f"{name}, so its cycles do not count; `opendpu compare` finds the layer"
            )
