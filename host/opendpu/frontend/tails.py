"""The nodes between a detector's last convolutions and its outputs."""

import logging
from collections.abc import Container, Iterator

import numpy as np

from ..errors import InvalidError
from ..pipeline import Port
from .network import VIEWS, Network, Node
from .rewrites import WEIGHTED

IN_FLOAT = "it decodes boxes, which int8 would move by pixels"
# With steps above this, too few levels lie between the scores 0 and 1.
COARSEST_SCORES = 1 / 32
MOVERS = VIEWS | {"Concat", "Slice", "Split"}
log = logging.getLogger(__name__)


def origin(network: Network, name: str, through: Container[str]) -> str:
    """The tensor before any operators of these kinds."""
    producers = _producers(network)
    while name in producers and producers[name].op in through:
        name = producers[name].inputs[0]
    return name


def is_raw(network: Network, name: str) -> bool:
    """Whether a tensor only gathers the results of convolutions."""
    return all(node.op in MOVERS for node in _tail(network, name))


def is_squashed(network: Network, name: str) -> bool:
    source = _producers(network).get(origin(network, name, MOVERS))
    return source is not None and source.op in ("Sigmoid", "Softmax")


def keep_in_float(network: Network, port: Port) -> None:
    """Has the CPU decode the boxes of an output. A quantized model keeps the scales that do no harm."""
    tail = list(_tail(network, port.name))
    if not network.quantization:
        network.in_float |= {node.output: IN_FLOAT for node in tail}
        return
    # The model's last scale may be on a tensor that the output only copies.
    last = origin(network, port.name, VIEWS)
    copies = [node.output for node in tail if origin(network, node.output, VIEWS) == last]
    step = max(
        (network.quantization[name].scale for name in copies if name in network.quantization), default=0
    )
    if step <= COARSEST_SCORES:
        return
    problem = f"the model rounds {port.name} to steps of {step:.3g}, which ruins scores of 0 to 1"
    if not port.dtype.startswith("float"):
        raise InvalidError(f"{problem}; export it with a float output, or compile the float model")
    log.warning(f"{problem}; the layers after its last convolutions run in float instead")
    for node in tail:
        network.in_float[node.output] = IN_FLOAT
        for name in node.outputs:
            if network.quantization.pop(name, None):
                network.dtypes[name] = np.dtype(np.float32)


def _producers(network: Network) -> dict[str, Node]:
    return {name: node for node in network.nodes for name in node.outputs}


def _tail(network: Network, name: str) -> Iterator[Node]:
    """From a tensor back to the layers with trained weights."""
    wanted, producers = {name}, _producers(network)
    for node in reversed(network.nodes):
        if wanted.isdisjoint(node.outputs):
            continue
        # YOLOv8 takes the mean of a distribution with a convolution.
        source = producers.get(origin(network, node.input(0), VIEWS)) if node.op in WEIGHTED else node
        if source is node or (source and source.op == "Softmax"):
            wanted.update(node.inputs)
            yield node
