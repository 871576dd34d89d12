"""Schedules a graph with kernels as one job, whose master runs the array's parts and the kernels in turn."""

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from opendpu_hdl.cluster import LINE_BYTES, OWN_CACHE_BYTES
from opendpu_hdl.config import Config

from ..executable import Binding, Executable, KernelExecutable
from ..graph import Graph, KernelGraph, KernelOp, Op
from ..kernels.network_image import TENSORS_BASE, NetworkImage, check_cluster, check_reach, region_sizes
from ..memory_timing import without_memory
from ..verify import verify
from .geometry import gaps

# Each tensor starts this much further on in a processor's cache than the one before. Being near the golden
# section of the cache, it keeps any few in a row apart.
SKEW_BYTES = 25 * LINE_BYTES
# Rough costs, from `sim`.
CYCLES_AN_INSTRUCTION = 1.75
START_CYCLES = 4000
STEP_CYCLES = 2000
# The array may take this many times its estimate, where the memory is slow or shared.
PATIENCE = 64


def schedule_with_kernels(
    graph: KernelGraph, config: Config, schedule_part: Callable[[Graph, Mapping[str, int]], Executable]
) -> KernelExecutable:
    check_cluster(config)
    verify(graph)
    steps = _steps(graph)
    offsets = _offsets(graph, steps)
    tensor_bytes = check_reach(
        "tensors", max(at + graph.tensors[name].nbytes for name, at in offsets.items())
    )
    image, parts = NetworkImage(graph.code, offsets), []
    for step in steps:
        if isinstance(step, KernelOp):
            image.add_node(step)
        else:
            parts.append(schedule_part(step, offsets))
            image.add_array(parts[-1])
    finished, nodes = image.finish(), [step for step in steps if isinstance(step, KernelOp)]
    scratch_bytes = max((part.region_bytes[1] for part in parts), default=0)
    array_cycles = sum(part.estimated_cycles for part in parts)
    kernel_cycles = round(CYCLES_AN_INSTRUCTION * sum(op.instructions for op in nodes) / config.workers)
    inputs, outputs = (
        {name: Binding(TENSORS_BASE, offsets[name], graph.tensors[name]) for name in names}
        for names in (graph.inputs, graph.outputs)
    )
    return KernelExecutable(
        without_memory(config),
        finished.code,
        0,
        region_sizes(finished, config.workers, tensor_bytes, scratch_bytes),
        inputs,
        outputs,
        graph.macs,
        START_CYCLES + STEP_CYCLES * len(steps) + array_cycles + kernel_cycles,
        np.zeros((0, 3), np.int64),
        timeout_cycles=PATIENCE * array_cycles + sum(op.timeout_cycles for op in nodes),
        lines=graph.code.lines,
    )


def _steps(graph: Graph) -> list[Graph | KernelOp]:
    steps: list[Graph | KernelOp] = []
    last_reads, end = graph.last_reads() | dict.fromkeys(graph.outputs, len(graph.ops)), 0
    for on_cluster, group in itertools.groupby(graph.ops, lambda op: isinstance(op, KernelOp)):
        ops = tuple(group)
        end += len(ops)
        if on_cluster:
            steps += (op for op in ops if isinstance(op, KernelOp))
        elif outputs := tuple(op.output for op in ops if last_reads.get(op.output, 0) >= end):
            steps.append(_part(graph, ops, outputs))
    return steps


def _part(graph: Graph, ops: tuple[Op, ...], outputs: tuple[str, ...]) -> Graph:
    results = dict.fromkeys(op.output for op in ops)
    read = dict.fromkeys(name for op in ops for name in op.inputs if name not in results)
    return Graph(
        {name: graph.tensors[name] for name in read | results},
        ops,
        tuple(name for name in read if name not in graph.constants),
        outputs,
        {name: graph.constants[name] for name in read if name in graph.constants},
    )


def _offsets(graph: Graph, steps: Sequence[Graph | KernelOp]) -> dict[str, int]:
    """A tensor takes the place of those that no step from its own on reads."""
    last_reads = {name: n for n, step in enumerate(steps) for name in step.inputs}
    last_reads |= dict.fromkeys(graph.outputs, len(steps))
    written = [step.outputs if isinstance(step, Graph) else (step.output,) for step in steps]
    offsets: dict[str, int] = {}
    live: dict[str, range] = {}
    for n, names in enumerate([graph.inputs, *written], -1):
        live = {name: block for name, block in live.items() if last_reads.get(name, -1) >= n}
        for name in names:
            skew, nbytes = len(offsets) * SKEW_BYTES, graph.tensors[name].nbytes
            offsets[name] = next(
                at
                for gap in gaps(live.values(), 1 << 62)
                if (at := gap.start + (skew - gap.start) % OWN_CACHE_BYTES) + nbytes <= gap.stop
            )
            live[name] = range(offsets[name], offsets[name] + nbytes)
    return offsets
