"""Padding that depends on the size of a layer's input."""

import json
from collections.abc import Sequence
from typing import NamedTuple


class Fit(NamedTuple):
    """How a node's `pads` came from its input's size: as `sizing.WindowGrid`'s `rounding` and padding."""

    rounding: str
    pads: Sequence[int] = (0, 0, 0, 0)

    def __str__(self) -> str:
        """For the node's doc string, since ONNX allows no attribute of ours."""
        return json.dumps(self)


def same_padding(
    sizes: Sequence[int], kernel: Sequence[int], stride: Sequence[int], dilation: Sequence[int]
) -> tuple[list[int], list[int]]:
    """SAME padding before and after each axis, for `ceil(size / stride)` outputs. An odd cell goes after."""
    axes = zip(sizes, kernel, stride, dilation, strict=True)
    totals = [
        max(0, (size - 1) // step * step + (taps - 1) * gap + 1 - size) for size, taps, step, gap in axes
    ]
    return [total // 2 for total in totals], [total - total // 2 for total in totals]
