"""The scheduler: from an integer graph to the instructions for one configuration."""

import numpy as np

from opendpu_hdl.config import TABLE_ROWS, Config

from ..executable import IMAGE_REGION, Binding, Executable
from ..graph import Add, Arrange, Conv, Graph, Lookup, Op
from ..memory_timing import without_memory
from ..verify import verify
from .arrange_layer import ArrangeLayer
from .array_layer import ArrayLayer
from .assembler import Assembler, Pool
from .cascade import Cascade
from .homes import assign_homes
from .layer import Layer
from .partition import Partitioner
from .placement import place
from .vector_layer import VectorLayer


def schedule(graph: Graph, config: Config) -> Executable:
    verify(graph)
    partitioner = Partitioner(graph, [_layer(graph, op, config) for op in graph.ops])
    room_bytes, views = config.activation_bytes, None
    while views is None:
        plans = partitioner.plans(room_bytes)
        views = place(graph, plans, config)
        room_bytes = room_bytes * 7 // 8

    homes, region_bytes = assign_homes(graph, plans)
    pool = Pool()
    homes |= {name: pool.add(value.tobytes()) for name, value in graph.constants.items()}
    has_tables = any(isinstance(op, Add | Lookup) for op in graph.ops)
    assembler = Assembler(config, pool, homes, table_rows=2 * TABLE_ROWS * has_tables)
    for plan, plan_views in zip(plans, views, strict=True):
        if isinstance(plan, Cascade):
            plan.emit(assembler, plan_views)
        else:
            plan.emit(assembler)

    image, instruction_bytes = assembler.link()
    region_bytes[IMAGE_REGION] = len(image)
    inputs, outputs = (
        {name: Binding(*homes[name], graph.tensors[name]) for name in names}
        for names in (graph.inputs, graph.outputs)
    )
    numbers = {op.output: number for number, op in enumerate(graph.ops)}
    return Executable(
        without_memory(config),
        image,
        instruction_bytes,
        tuple(region_bytes),
        inputs,
        outputs,
        graph.macs,
        assembler.estimate.cycles,
        np.array([(queue, numbers[name], taps) for queue, name, taps in assembler.computations]),
    )


def _layer(graph: Graph, op: Op, config: Config) -> Layer:
    match op:
        case Conv():
            return ArrayLayer(graph, op, config)
        case Arrange():
            return ArrangeLayer(graph, op, config)
    return VectorLayer(graph, op, config)
