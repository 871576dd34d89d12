"""How large the files that users pass may be. docs/limits.md lists the same numbers.

Readers check them before they allocate what a file asks for.
"""

import io
import math
import os
from collections.abc import Sequence
from pathlib import Path

from .errors import InvalidError, NotSupportedError

# What a protobuf message holds.
MODEL_BYTES = 2**31 - 1
# A program has its weights twice: in its graphs, and packed for the device.
PROGRAM_BYTES = 2**32
DOCUMENT_BYTES = 2**26
DESCRIPTION_BYTES = 2**20
LIST_BYTES = 2**24
KERNEL_BYTES = 2**26

TENSOR_ELEMENTS = 2**31 - 1
TENSOR_AXES = 32
WINDOW_STEP = 2**16
# Twice VGG16's, and half of what a protobuf message holds.
WEIGHTS = 2**28
OPERATORS = 10_000
# Constants, and conversions to and from integers, are nodes too.
ONNX_NODES = 50_000
NESTING = 16

PICTURE_PIXELS = 2**27
# JPEG's.
PICTURE_SIDE = 65_535


def check_bytes(origin: object, nbytes: int, most: int) -> None:
    if nbytes > most:
        raise InvalidError(f"{origin} has {nbytes:,} bytes; the limit for its kind is {most:,}")


def read_file(path: str | Path, most: int) -> bytes:
    with open(path, "rb") as file:
        check_bytes(path, nbytes := os.fstat(file.fileno()).st_size, most)
        # A pipe or a device has no size, and may have no end.
        content = file.read(nbytes or min(most, LIST_BYTES) + 1)
    if not nbytes and len(content) > min(most, LIST_BYTES):
        raise InvalidError(f"{path} goes on past {len(content) - 1:,} bytes, which is the limit for a stream")
    return content


def read_text(path: str | Path, most: int, errors: str = "strict") -> str:
    """UTF-8, with or without a byte order mark, and with any system's line ends."""
    return io.TextIOWrapper(io.BytesIO(read_file(path, most)), "utf-8-sig", errors).read()


def check_shape(what: str, shape: Sequence[int]) -> None:
    if len(shape) > TENSOR_AXES:
        raise NotSupportedError(f"{what} has {len(shape):,} axes; the limit is {TENSOR_AXES}")
    # An empty tensor's other axes still size whatever is made from it.
    if math.prod(max(abs(int(size)), 1) for size in shape) > TENSOR_ELEMENTS:
        raise NotSupportedError(
            f"{what} has the shape {tuple(shape)}; the limit is {TENSOR_ELEMENTS:,} elements"
        )


def check_window(what: str, shape: Sequence[int], pads: Sequence[int], steps: Sequence[int]) -> None:
    """`pads` are before each of the last axes of `shape`, then after each. `steps` are strides and gaps."""
    count = len(pads) // 2
    added = [0] * (len(shape) - count) + [pads[n] + pads[count + n] for n in range(count)]
    check_shape(
        f"the padded input of {what}", [size + more for size, more in zip(shape, added, strict=False)]
    )
    if (longest := max(steps, default=1)) > WINDOW_STEP:
        raise NotSupportedError(
            f"{what} has a stride or dilation of {longest:,}; the limit is {WINDOW_STEP:,}"
        )


def check_weights(count: int, stored: int = 0) -> None:
    """Of weights that take no room in the file: drawn, computed or repeated ones. `stored` earns as many."""
    if count > WEIGHTS + stored:
        raise NotSupportedError(f"the network makes {count:,} weights; the limit is {WEIGHTS + stored:,}")


def check_operators(count: int, most: int) -> None:
    if count > most:
        raise NotSupportedError(f"the network has more than {most:,} operators, which is the limit")


def check_picture(origin: object, width: int, height: int) -> None:
    if width * height > PICTURE_PIXELS or max(width, height) > PICTURE_SIDE:
        raise InvalidError(
            f"{origin} is {width:,} by {height:,} pixels; the limit is {PICTURE_PIXELS:,} in all and "
            f"{PICTURE_SIDE:,} a side, so scale it down"
        )
