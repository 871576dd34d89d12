"""Cuts a layer's stripes into tasks. Where stripes are few, runs of channels let the engines overlap."""

import collections
from collections.abc import Container, Sequence

from opendpu_hdl.isa import Opcode

from .geometry import Box
from .layer import Layer, Task

# With more steps than this, the rows alone keep the engines busy together.
MOST_CHUNKED_STEPS = 4


class Links:
    """The layer that makes each tensor, and those that read it."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.maker = {layer.output: layer for layer in layers}
        self.readers: dict[str, list[Layer]] = collections.defaultdict(list)
        for layer in layers:
            for name in dict.fromkeys(layer.inputs):
                self.readers[name].append(layer)


def stripe_tasks(
    layer: Layer, stripes: Sequence[range], steps: int, links: Links, *, loaded: Container[str]
) -> list[Task]:
    _, columns, channels = Box.whole(layer.result.shape)
    tasks = [
        Task(Box(rows, columns, run), layer.kernel)
        for rows in stripes
        for run in (layer.chunks(len(rows)) if steps <= MOST_CHUNKED_STEPS else [channels])
    ]
    maker = links.maker.get(layer.inputs[0])
    if steps == 1 and layer.queue == Opcode.ARRAY and maker and maker.output not in loaded:
        return _with_early_start(layer, tasks, maker, links)
    return tasks


def _with_early_start(layer: Layer, tasks: list[Task], maker: Layer, links: Links) -> list[Task]:
    """The first tasks as one, summed in parts, so that the array starts on the first channels to come."""
    runs = maker.chunks(maker.result.shape[0])
    if maker.queue == Opcode.ARRAY:
        runs = [range(runs[-1].start), runs[-1]]
    if len(runs) < 2 or not runs[0] or layer.kernel.channels.stop != runs[-1].stop:
        return tasks
    # The more there is to sum, the longer the array can wait; but the layers after it start later.
    later = sum(
        reader.whole.engine for reader in links.readers[layer.output] if reader.queue == Opcode.VECTOR
    )
    share = min(1 / 2, 7 / 8 - later / layer.whole.engine) if maker.queue == Opcode.VECTOR else 0
    parts = [layer.kernel._replace(channels=run) for run in runs]
    for count in range(max(1, int(share * len(tasks))), 0, -1):
        box = tasks[0].box._replace(channels=range(tasks[count - 1].box.channels.stop))
        if all(layer.accepts(box.shape, part.shape) for part in parts):
            cycles = sum(layer.cost(box.shape, part.shape).cycles for part in parts)
            if cycles <= 1.05 * layer.cost(box.shape, layer.kernel.shape).cycles + 20 * len(parts):
                return [
                    *(Task(box, part, part is parts[0], part is parts[-1]) for part in parts),
                    *tasks[count:],
                ]
    return tasks
