"""Computes the nodes that read only constants, within the limit on weights."""

import math
from collections.abc import Iterable

from .. import limits
from . import inference
from .network import VIEWS, Network, Node
from .qdq_constants import is_random

READ_ONLY_SHAPES = ("Shape", "Size")
# A stored weight may be converted, scaled and moved on its way to its layer.
USES_OF_A_WEIGHT = 4


class Folder:
    """Large results wait until something needs them, so a model past a limit is refused before they exist."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._waiting: list[Node] = []
        self._promised: set[str] = set()
        # These are constant too, but keep the model's scales until `qdq.absorb` computes them.
        self._dequantized: set[str] = set()
        self._computed = self._stored = 0

    def note_stored(self, count: int) -> None:
        self._stored += count

    def take(self, node: Node) -> bool:
        """Whether the node, whose results are declared, is folded away."""
        network, operands = self._network, [name for name in node.inputs if name]
        if node.op in READ_ONLY_SHAPES:
            inference.fold(network, node)
            return True
        later = {name for name in operands if name not in network.constants}
        if is_random(node) or not all(name in self._promised or name in self._dequantized for name in later):
            return False
        count = sum(math.prod(network.shapes[name]) for name in node.outputs)
        if node.op == "Constant":
            self.note_stored(count)
        elif node.op not in VIEWS:
            self._computed += count
            limits.check_weights(self._computed, USES_OF_A_WEIGHT * self._stored)
        if node.op == "DequantizeLinear" or not self._dequantized.isdisjoint(later):
            self._dequantized.update(node.outputs)
            return False
        if count > inference.SHAPE_DATA_ELEMENTS:
            self._waiting.append(node)
            self._promised.update(node.outputs)
        else:
            self.provide(operands)
            inference.fold(network, node)
        return True

    def provide(self, names: Iterable[str]) -> None:
        if not self._promised.isdisjoint(names):
            self.finish()

    def finish(self) -> None:
        for node in self._waiting:
            inference.fold(self._network, node)
        self._waiting, self._promised = [], set()
