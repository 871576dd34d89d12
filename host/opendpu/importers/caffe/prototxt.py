"""Reads a prototxt: the layers that run when the network is deployed, and its inputs."""

import functools
import re
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from ... import limits
from ...errors import InvalidError, NotSupportedError
from ..description import read_description
from . import schema
from .messages import choice, message_class

_COMMENT = re.compile("#.*")
_LAYER = re.compile(r"\blayers?\s*+:?\s*+[{<]")


@dataclass(frozen=True)
class Net:
    """An input whose shape the file leaves open has an empty one."""

    inputs: dict[str, tuple[int, ...]]
    layers: list[Any]


def type_name(layer: Any) -> str:
    return layer.type if isinstance(layer.type, str) else choice(layer, "type")


def kind(layer: Any) -> str:
    """The type in one spelling for all: InnerProduct, and the old INNER_PRODUCT, are innerproduct."""
    return type_name(layer).replace("_", "").lower()


def place(path: Path, layer: Any) -> str:
    return f"{path}, {type_name(layer)} layer {layer.name!r}"


def read(path: Path, kinds: Container[str]) -> Net:
    """Refuses a layer that is not of one of `kinds`."""
    net = _parse(path, kinds)
    if net.layer and net.layers:
        raise InvalidError(f"{path} mixes `layer` with the older `layers`")
    layers = _deployed(path, net, kinds)
    computing = [layer for layer in layers if kind(layer) != "input"]
    if not (inputs := _inputs(path, net, layers)) or not computing:
        raise InvalidError(f"{path} is not a deploy prototxt: it needs an input and layers")
    return Net(inputs, computing)


@functools.cache
def _net_class() -> Any:
    return message_class("Net", schema.NET)


def _parse(path: Path, kinds: Container[str]) -> Any:
    text = read_description(path)
    # Parsing is slow, so the layers are counted first.
    limits.check_operators(len(_LAYER.findall(_COMMENT.sub("", text))), limits.OPERATORS)
    try:
        return text_format.Parse(text, _net_class()())
    except text_format.ParseError as error:
        first = error
    try:
        rest = text_format.Parse(text, _net_class()(), allow_unknown_field=True)
    except (text_format.ParseError, RecursionError) as error:
        raise InvalidError(f"{path} is cut short or is not a valid prototxt: {str(error)[:300]}") from error
    # So all that is wrong is an unknown field. If its layer is unknown too, that is the thing to name.
    _deployed(path, rest, kinds)
    name = str(first).rpartition(" named ")[2].removesuffix(".")
    raise NotSupportedError(f"{path}, line {first.GetLine()}: the field {name} is not supported there")


def _deployed(path: Path, net: Any, kinds: Container[str]) -> list[Any]:
    layers = [
        layer
        for layer in (*net.layer, *net.layers)
        if not any(_meets(net.state, rule) for rule in layer.exclude)
        and (not layer.include or any(_meets(net.state, rule) for rule in layer.include))
    ]
    for layer in layers:
        if kind(layer).endswith(("data", "loss", "accuracy")):
            raise NotSupportedError(f"{place(path, layer)}: it is for training; use the deploy prototxt")
        if kind(layer) != "input" and kind(layer) not in kinds:
            raise NotSupportedError(f"{place(path, layer)}: this type of layer is not supported")
    return layers


def _meets(state: Any, rule: Any) -> bool:
    return (
        choice(rule, "phase") == "TEST"
        and (not rule.HasField("min_level") or state.level >= rule.min_level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and all(stage in state.stage for stage in rule.stage)
        and not any(stage in state.stage for stage in rule.not_stage)
    )


def _inputs(path: Path, net: Any, layers: list[Any]) -> dict[str, tuple[int, ...]]:
    if net.input_dim and (net.input_shape or len(net.input_dim) != 4 * len(net.input)):
        raise InvalidError(f"{path} must give each input either four input_dim or one input_shape")
    legacy = [net.input_dim[start : start + 4] for start in range(0, len(net.input_dim), 4)]
    groups = [(net.input, legacy or [shape.dim for shape in net.input_shape])]
    for layer in layers:
        if kind(layer) == "input":
            shapes = [shape.dim for shape in layer.input_param.shape]
            groups.append((layer.top, shapes * len(layer.top) if len(shapes) == 1 else shapes))
    inputs: dict[str, tuple[int, ...]] = {}
    for names, shapes in groups:
        if len(shapes) not in (0, len(names)):
            raise InvalidError(f"{path} has {len(shapes)} shapes for the inputs {list(names)}")
        for index, name in enumerate(names):
            if name in inputs or not name:
                raise InvalidError(f"{path} has an input whose name, {name!r}, is empty or taken")
            inputs[name] = tuple(shapes[index]) if shapes else ()
    return inputs
