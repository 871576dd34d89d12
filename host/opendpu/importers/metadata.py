"""What a format fixes beyond the graph, kept as JSON in the ONNX model's metadata."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..errors import InvalidError
from ..program_codec import Decoder, encode

# The arguments of `Preprocessing`.
PREPROCESSING = "opendpu.preprocessing"
# One object for each detection head, with its `kind`, its `output`, its `classes` and what decoding needs.
HEADS = "opendpu.heads"


@contextlib.contextmanager
def reading(place: str) -> Iterator[None]:
    """An ONNX file can carry any text under these keys, and so any JSON in place of the right objects."""
    try:
        yield
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise InvalidError(
            f"{place} is not as opendpu writes it ({error}); remove it from the model"
        ) from error


def typed(hint: Any, value: Any) -> Any:
    """`value`, if a program can store it as that type."""
    return Decoder(memoryview(b"")).decode(hint, encode(value, bytearray()))
