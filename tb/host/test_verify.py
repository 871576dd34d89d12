"""A graph that means nothing is refused, by the name of its layer."""

import dataclasses

import numpy as np
import pytest

from opendpu import arrange
from opendpu import graph as g
from opendpu.errors import InvalidError
from opendpu.fixedpoint import to_scale
from opendpu.verify import verify
from tb.graphs import Builder, same

SHAPE = (4, 4, 6)
LAYERS = {
    "conv": lambda builder, x: builder.conv(x, 5, same(3)),
    "average": lambda builder, x: builder.average_pool(x, same(3)),
    "sum": lambda builder, x: builder.sum(x, x),
    "upsample": lambda builder, x: builder.arrange(arrange.upsample(SHAPE, (2, 1)), x),
}


@pytest.mark.parametrize(
    ("layer", "change", "message"),
    [
        ("conv", {"inputs": ("elsewhere",)}, "nothing has defined"),
        ("conv", {"window": same(3, 2)}, r"its output is \(4, 4, 5\), not \(2, 2, 5\)"),
        ("conv", {"window": g.Window((5, 1))}, "does not fit an input of 4x4"),
        ("conv", {"window": g.Window(stride=(0, 1))}, "needs sizes from 1"),
        ("conv", {"weights": np.zeros((3, 3, 6, 5), np.int16)}, "weights: got int16"),
        ("conv", {"groups": 2}, "2 groups do not divide"),
        ("conv", {"bias": np.zeros(4, np.int32)}, r"bias: got int32 \(4,\)"),
        ("conv", {"input_zero_point": 128}, "zero point is 128"),
        ("conv", {"requant": None}, "its output is int8, not int32"),
        ("conv", {"requant": g.Requant(to_scale(1, 5), 0, 5, 4)}, "minimum 5 is above"),
        ("average", {"window": g.Window((3, 3), (2, 1), padding=(3, 1, 2, 1))}, "wholly in the padding"),
        ("average", {"window": g.Window((2000, 2000))}, "4,000,000 cells; the limit is 2,097,152"),
        ("sum", {"tables": np.full((2, 256), 2**30, np.int32)}, "overflows int32"),
        ("upsample", {"pieces": (g.Piece(shape=SHAPE),) * 2}, "exactly once"),
        ("upsample", {"pieces": (g.Piece(shape=(8, 4, 6)),)}, "leaves a tensor"),
    ],
)
def test_refusals(layer, change, message):
    builder = Builder()
    name = LAYERS[layer](builder, builder.input(SHAPE))
    graph = builder.graph()
    verify(graph)
    broken = dataclasses.replace(graph, ops=(dataclasses.replace(graph.ops[0], **change),))
    with pytest.raises(InvalidError, match=f"layer '{name}': .*{message}"):
        verify(broken)
