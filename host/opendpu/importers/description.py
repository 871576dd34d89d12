"""Reads the text file that describes a Caffe or Darknet network."""

from pathlib import Path

from .. import limits
from ..errors import InvalidError


def read_description(path: Path) -> str:
    # Comments come in every encoding, and the rest is ASCII.
    text = limits.read_text(path, limits.DESCRIPTION_BYTES, errors="replace")
    if "\0" in text:
        raise InvalidError(f"{path} is binary or UTF-16; a network's description is text, saved as UTF-8")
    return text
