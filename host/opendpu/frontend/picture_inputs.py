"""Finds the inputs that take pictures, and how a picture becomes each of them."""

import dataclasses
import json
import logging
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import InvalidError
from ..importers import metadata
from ..pipeline import PictureInput, Port, Preprocessing
from ..steps import FlipSign
from . import layout
from .network import Network, Quantization

PICTURE_CHANNELS = (1, 3)
# Bytes that the model gives no scale are whole numbers.
WHOLE_NUMBERS = {"int8": Quantization(1.0, 0), "uint8": Quantization(1.0, -128)}
# All of the preprocessing, or those of its fields that differ from what the model's format fixes.
Settings = Preprocessing | Mapping[str, Any]
log = logging.getLogger(__name__)


def attach(network: Network, given: Settings | None) -> None:
    fixed = _fixed_by_the_format(network)
    fields: dict[str, Any] = fixed | dict(
        dataclasses.asdict(given) if isinstance(given, Preprocessing) else given or {}
    )
    if not fields:
        return
    if not {"mean", "std"} <= fields.keys():
        raise InvalidError("pictures need both --mean and --std, which have no default")
    fields.update(mean=tuple(fields["mean"]), std=tuple(fields["std"]))
    preprocessing = Preprocessing(**fields)
    network.inputs = [_with_picture(network, port, preprocessing) for port in network.inputs]
    if given and not any(port.picture for port in network.inputs):
        shapes = ", ".join(f"{port.name} is {port.shape}" for port in network.inputs)
        raise InvalidError(
            "--mean and --std are for pictures, but no input reaches a convolution with 1 or 3 channels "
            f"({shapes})"
        )


def _fixed_by_the_format(network: Network) -> dict[str, Any]:
    hints = typing.get_type_hints(Preprocessing)
    with metadata.reading(f"the metadata {metadata.PREPROCESSING}"):
        fields = json.loads(network.metadata.get(metadata.PREPROCESSING, "{}"))
        return {key: metadata.typed(hints[key], value) for key, value in fields.items()}


def _with_picture(network: Network, port: Port, preprocessing: Preprocessing) -> Port:
    to_frame = layout.expected_frame(network, port.name)
    if to_frame is None or not (port.dtype.startswith("float") or port.dtype in WHOLE_NUMBERS):
        return port
    height, width, channels = layout.shape_after(to_frame, port.shape)
    if channels not in PICTURE_CHANNELS:
        return port
    for name, values in (("mean", preprocessing.mean), ("std", preprocessing.std)):
        if len(values) not in (1, channels):
            raise InvalidError(f"{name} has {len(values)} values, but {port.name} has {channels} channels")
    steps = layout.inverse(to_frame, port.shape)
    if quantization := network.quantization.get(port.name, WHOLE_NUMBERS.get(port.dtype)):
        _check_range(port, preprocessing, quantization)
        if port.dtype in WHOLE_NUMBERS:
            steps += (network.quantize_step(quantization),)
    if port.dtype == "uint8":
        steps += (FlipSign(),)
    return dataclasses.replace(port, picture=PictureInput((height, width, channels), preprocessing, steps))


def _check_range(port: Port, preprocessing: Preprocessing, quantization: Quantization) -> None:
    """A quantized input tells roughly which mean and std it was made for."""
    extremes = (np.array([[0], [255]]) - np.array(preprocessing.mean)) / np.array(preprocessing.std)
    (low, high), (least, most) = (extremes.min(), extremes.max()), quantization.range
    shared, whole = min(high, most) - max(low, least), max(high, most) - min(low, least)
    if shared < 0.6 * whole:
        log.warning(
            f"with this mean and std, pixels become {low:.3g} to {high:.3g}, but {port.name} is quantized "
            f"for {least:.3g} to {most:.3g}; check --mean and --std"
        )
