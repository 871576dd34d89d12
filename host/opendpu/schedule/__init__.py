"""The scheduler: from an integer graph to the instructions for one configuration."""

from collections.abc import Mapping

import numpy as np

from opendpu_hdl.config import TABLE_ROWS, Config
from opendpu_hdl.isa import WAITED

from ..executable import IMAGE_REGION, Binding, Executable
from ..graph import Add, Graph, KernelGraph, Lookup
from ..memory_timing import without_memory
from ..verify import verify
from .assembler import Assembler
from .channels import simplified
from .engines import layer_of
from .homes import Homes
from .linker import Pool, link
from .search import Search
from .timeline import Timeline
from .with_kernels import schedule_with_kernels


def schedule(graph: Graph, config: Config) -> Executable:
    if isinstance(graph, KernelGraph):
        return schedule_with_kernels(
            graph, config, lambda part, at: schedule_with_places(part, config, at)[0]
        )
    return schedule_with_places(graph, config)[0]


def schedule_with_places(
    graph: Graph, config: Config, offsets: Mapping[str, int] | None = None
) -> tuple[Executable, dict[bytes, int]]:
    """With the offset in the image of each block of constants.

    Given their `offsets`, the inputs and outputs all lie in one region.
    """
    verify(graph)
    macs, (graph, numbers) = graph.macs, simplified(graph)
    pool = Pool()
    homes = Homes.at_start(
        graph, {name: pool.add(value.tobytes()) for name, value in graph.constants.items()}, offsets
    )
    has_tables = any(isinstance(op, Add | Lookup) for op in graph.ops)
    empty = Assembler(config, homes, table_rows=2 * TABLE_ROWS * has_tables)
    assembler = Search(graph, [layer_of(graph, op, config) for op in graph.ops]).best(empty)

    entries, timeline = assembler.entries(), Timeline(config)
    for entry in entries:
        timeline.add(entry.step)
    image, instruction_bytes, places = link(entries, pool, homes, config)
    region_bytes = list(assembler.homes.region_bytes)
    region_bytes[IMAGE_REGION] = len(image)
    inputs, outputs = (
        {name: Binding(*homes[name], graph.tensors[name]) for name in names}
        for names in (graph.inputs, graph.outputs)
    )
    computations = [
        (WAITED[step.queue], numbers[name], step.cost.taps) for _, step, name, _ in entries if name
    ]
    executable = Executable(
        without_memory(config),
        image,
        instruction_bytes,
        tuple(region_bytes),
        inputs,
        outputs,
        macs,
        round(timeline.finish()[1]),
        np.array(computations, np.int64),
    )
    return executable, places
