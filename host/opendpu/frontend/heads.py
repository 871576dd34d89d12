"""Matches a detector's outputs with the kind of head that its file states, or that its user names."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import heads as h
from .. import limits
from ..errors import InvalidError
from ..importers import metadata
from ..pipeline import OPEN, Port
from ..steps import FlipSign, Form, Softmax, Step, Transpose
from . import layout, tails
from .network import Network

UNITS = ("pixels", "fractions")
# Of the usual YOLO's three levels. They tell the axis of a table that counts its boxes.
STRIDES = (8, 16, 32)
RAW_SIDES = 4 * h.DISTANCE_BINS
TO_FIRST = Transpose((0, 3, 1, 2))


@dataclass(frozen=True)
class _Request:
    network: Network
    size: tuple[int, ...]  # the input's rows and columns
    unit: str
    anchors: np.ndarray | None
    names: int


class _MisfitError(Exception):
    """What the outputs would have to be."""


def find(network: Network, head: str | None, anchors: ArrayLike | None, names: int) -> tuple[h.Head, ...]:
    """`names` counts the class names that were given. A head that decodes its boxes is kept in float."""
    kind, _, unit = (head or "").strip().lower().partition(":")
    if head is not None and (kind not in KINDS or unit not in ("", *UNITS)):
        raise InvalidError(
            f"the head is {head!r}; it must be one of {', '.join(KINDS)}, "
            "and a YOLO that decodes its boxes may add :pixels or :fractions"
        )
    if own := stated(network):
        own_kind = "darknet" if isinstance(own[0], h.AnchorHead) else "ssd"
        if kind not in ("", own_kind) or unit or anchors is not None:
            raise InvalidError(f"the model states its own {own_kind} head; leave out --head and --anchors")
        return own
    if head is None:
        if anchors is not None:
            raise InvalidError("--anchors goes with --head")
        return ()
    if any(OPEN in port.shape for port in network.outputs):
        raise InvalidError("the model picks its own boxes; export it without non-maximum suppression")
    request = _Request(network, _input_size(network), unit, _checked(anchors), names)
    try:
        found = KINDS[kind](request)
    except _MisfitError as error:
        shapes = ", ".join(f"{port.name} {port.shape}" for port in network.outputs)
        raise InvalidError(f"--head {kind} takes {error}, but the model gives {shapes}") from None
    if unit and not isinstance(found[0], h.TableHead):
        raise InvalidError(f"only a YOLO that decodes its own boxes takes :{unit}; leave it out")
    return tuple(found)


def stated(network: Network) -> tuple[h.Head, ...]:
    with metadata.reading(f"the metadata {metadata.HEADS}"):
        described = tuple(map(_described, json.loads(network.metadata.get(metadata.HEADS, "[]"))))
        found = (*metadata.typed(tuple[h.Head, ...], described), *_post_processed(network))
    for head in found:
        head.check({port.name: Form(port.shape, port.dtype) for port in network.outputs})
    return found


def _described(head: dict[str, Any]) -> h.Head:
    operands, classes = (h.Operand(head["output"]),), head["classes"]
    if head["kind"] == "ssd":
        return h.DetectionOutputHead(
            operands, classes - (0 <= head["background"] < classes), head["background"]
        )
    new_coords = head.get("new_coords", False)
    return h.AnchorHead(
        operands,
        classes,
        tuple(tuple(head["anchors"][index]) for index in head["mask"]),
        in_cells=head["kind"] == "region",
        squashed=new_coords,
        stretch=head.get("scale_x_y", 1),
        squared=new_coords,
        softmax=head.get("softmax", False),
    )


def _post_processed(network: Network) -> list[h.Head]:
    ports = {tails.origin(network, port.name, ("Identity", "Cast")): port for port in network.outputs}
    return [
        h.PostProcessHead(
            tuple(_operand(network, ports[y]) for y in node.outputs[:3]), node.attributes["classes"]
        )
        for node in network.nodes
        if node.op == "DetectionPostProcess" and ports.keys() >= {*node.outputs[:3]}
    ]


def _input_size(network: Network) -> tuple[int, ...]:
    for port in network.inputs:
        if port.shape[:1] == (1,) and (steps := layout.expected_frame(network, port.name)):
            return layout.shape_after(steps, port.shape)[:2]
    raise InvalidError("--head needs a model that takes one picture; `--input-shape` sets its batch")


def _checked(anchors: ArrayLike | None) -> np.ndarray | None:
    values = None if anchors is None else np.asarray(anchors)
    limits.check_bytes("the list of anchors", 0 if values is None else values.nbytes, limits.LIST_BYTES)
    if values is not None and not (values.dtype.kind in "iuf" and values.size and np.isfinite(values).all()):
        raise InvalidError("the anchors must be finite numbers")
    return None if values is None else values.astype(np.float64)


def _operand(network: Network, port: Port, *steps: Step) -> h.Operand:
    if port.dtype.startswith("float"):
        return h.Operand(port.name, steps)
    if port.name not in network.quantization:
        raise InvalidError(f"the output {port.name} is {port.dtype} with no scale, so it cannot be decoded")
    signed = (FlipSign(),) if port.dtype == "uint8" else ()
    return h.Operand(port.name, steps, (*signed, network.quantization[port.name].dequantize))


def _table(request: _Request, objectness: bool) -> list[h.Head] | None:
    """If the model decodes its boxes. Older exports give the raw levels too, which are then left alone."""
    network, fields = request.network, 4 + objectness
    if len(tables := [port for port in network.outputs if len(port.shape) == 3]) != 1:
        return None
    (port,) = tables
    axis = _fields_axis(request, port.shape, objectness)
    width = port.shape[axis or 0]
    # A segmenter adds mask coefficients to each row, and an output of their prototypes.
    others = [each.shape for each in network.outputs if each is not port]
    only_levels = all(
        shape[-1:] == (width,) if objectness else shape[1:2] == (width + RAW_SIDES - 4,) for shape in others
    )
    if axis is None or width <= fields or not only_levels:
        raise _MisfitError("(1, boxes, 5 + classes)" if objectness else "(1, 4 + classes, boxes)")
    if request.anchors is not None:
        raise InvalidError("the model decodes its own boxes; leave out --anchors")
    if network.ties_away and not request.unit:
        raise InvalidError(
            "a TFLite file does not say in what unit its boxes are; add :fractions to --head, "
            "as for Ultralytics' exports, or :pixels"
        )
    if tails.is_raw(network, port.name):
        raise _MisfitError("a table of decoded boxes, or one raw output for each level")
    tails.keep_in_float(network, port)
    operand = _operand(network, port, *([] if axis == 2 else [Transpose((0, 2, 1))]))
    return [h.TableHead((operand,), width - fields, objectness, request.unit != "fractions")]


def _fields_axis(request: _Request, shape: tuple[int, ...], objectness: bool) -> int | None:
    """The axis of a table along which one box lies, if the table can be of this family."""
    exported, other = (2, 1) if objectness else (1, 2)
    cells = sum(np.prod(-(np.array(request.size) // -stride)) for stride in STRIDES)
    own, foreign = (3 * cells, cells) if objectness else (cells, 3 * cells)
    for fields, boxes in ((exported, other), (other, exported)):
        if shape[fields] - 4 - objectness == request.names > 0 or shape[boxes] == own:
            return fields
    return exported if shape[exported] < shape[other] != foreign else None


def _levels(request: _Request, wanted: str) -> list[list[tuple[h.Operand, int, bool]]]:
    """For each level from the finest: its outputs, each with its channels and whether it is squashed."""
    network = request.network
    layouts: list[dict[int, tuple[Step, ...]]] = [
        {4: ()},
        {4: (TO_FIRST,)},
        {5: (Transpose((0, 1, 4, 2, 3)),)},
    ]
    # Where both would fit, the outputs have the input's layout.
    if network.inputs[0].shape[1:3] == request.size:
        layouts.insert(0, layouts.pop(1))
    for steps in layouts:
        if not all(len(port.shape) in steps for port in network.outputs):
            continue
        levels = defaultdict(list)
        for port in network.outputs:
            shape = layout.shape_after(steps[len(port.shape)], port.shape)
            operand = _operand(network, port, *steps[len(port.shape)])
            levels[shape[-2:]].append(
                (operand, int(np.prod(shape[:-2])), tails.is_squashed(network, port.name))
            )
        if all(_is_level(size, request.size) for size in levels):
            return [levels[size] for size in sorted(levels, reverse=True)]
    raise _MisfitError(wanted)


def _is_level(size: Sequence[int], whole: Sequence[int]) -> bool:
    return any(tuple(size) == tuple(-(side // -(2**n)) for side in whole) for n in range(9))


def _anchored(request: _Request, wanted: str, squared: bool) -> list[h.Head]:
    levels, anchors = _levels(request, wanted), request.anchors
    if anchors is None or anchors.size % (2 * len(levels)) or anchors.min() <= 0:
        raise InvalidError(
            "raw outputs need --anchors: widths and heights in input pixels, above 0, and as many for "
            f"each of the {len(levels)} levels, from the finest"
        )
    found: list[h.Head] = []
    for ((operand, channels, squashed), *more), own in zip(
        levels, anchors.reshape(len(levels), -1, 2), strict=True
    ):
        fields, rest = divmod(channels, len(own))
        apart = request.network.shapes[operand.output][1:-3] not in ((), (len(own),))
        if more or rest or apart or fields <= h.BOX_FIELDS or (squashed and not squared):
            raise _MisfitError(f"{wanted}, with {len(own)} anchors a level")
        pairs = tuple((width, height) for width, height in own.tolist())
        found.append(
            h.AnchorHead((operand,), fields - h.BOX_FIELDS, pairs, False, squashed, 1.0 + squared, squared)
        )
    return _alike(found, wanted)


def _alike(found: list[h.Head], wanted: str) -> list[h.Head]:
    if len({each.classes for each in found}) > 1:
        raise _MisfitError(wanted)
    return found


RAW_ANCHORS = "for each level (1, anchors * (5 + classes), rows, columns)"


def _darknet(request: _Request) -> list[h.Head]:
    return _anchored(request, f"{RAW_ANCHORS}, before any sigmoid", squared=False)


def _yolov5(request: _Request) -> list[h.Head]:
    wanted = f"(1, boxes, 5 + classes), or {RAW_ANCHORS}"
    return _table(request, objectness=True) or _anchored(request, wanted, squared=True)


def _yolov8(request: _Request) -> list[h.Head]:
    if table := _table(request, objectness=False):
        return table
    if request.anchors is not None:
        raise InvalidError("YOLOv8 has no anchors; leave out --anchors")
    wanted = "(1, 4 + classes, boxes), or for each level (1, 64 + classes, rows, columns), whole or in two"
    sides, found = RAW_SIDES, list[h.Head]()
    for parts in _levels(request, wanted):
        # The boxes come first where both parts have 64 channels.
        operands, channels, squashed = zip(*sorted(parts, key=lambda part: part[1] != sides), strict=True)
        if (
            len(parts) > 2
            or sum(channels) <= sides
            or (len(parts) == 2 and channels[0] != sides)
            or squashed[0]
        ):
            raise _MisfitError(wanted)
        found.append(h.DistanceHead(operands, sum(channels) - sides, squashed[-1]))
    return _alike(found, wanted)


def _ssd(request: _Request) -> list[h.Head]:
    network, priors = request.network, request.anchors
    # With three classes both are (1, boxes, 4), and the scores are those that end in a softmax.
    ports = sorted(
        network.outputs, key=lambda port: (port.shape[-1:] != (4,), tails.is_squashed(network, port.name))
    )
    shapes = [port.shape for port in ports]
    if [len(shape) for shape in shapes] != [3, 3] or shapes[0] != (*shapes[1][:2], 4) or shapes[1][2] < 2:
        raise _MisfitError("(1, boxes, 4) and (1, boxes, 1 + classes)")
    edges, scores = ports
    if scores.shape == edges.shape and not tails.is_squashed(network, scores.name):
        raise _MisfitError("scores that end in a softmax, to tell them from boxes of the same shape")
    if not tails.is_raw(network, edges.name):
        if priors is not None:
            raise InvalidError("the model decodes its own boxes; leave out --anchors")
        tails.keep_in_float(network, edges)
    elif priors is None or priors.size != 4 * edges.shape[1]:
        raise InvalidError(
            f"{edges.name} holds offsets from priors; pass those with --anchors, as an .npy file of "
            f"({edges.shape[1]}, 4): x, y, width and height, in fractions of the input"
        )
    softmax = [Softmax(-1)] if tails.is_raw(network, scores.name) else []
    operands = (_operand(network, edges), _operand(network, scores, *softmax))
    return [h.PriorHead(operands, scores.shape[2] - 1, None if priors is None else priors.reshape(-1, 4))]


KINDS: dict[str, Callable[[_Request], list[h.Head]]] = {
    "darknet": _darknet,
    "yolov5": _yolov5,
    "yolov8": _yolov8,
    "ssd": _ssd,
}
