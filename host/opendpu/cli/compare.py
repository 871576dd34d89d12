"""`opendpu compare`: a program against its float model, and a device against the golden model."""

import argparse
import dataclasses
import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..errors import InvalidError
from . import kernels
from .inputs import named_paths
from .target import add_device_option

if TYPE_CHECKING:
    from ..evaluation.comparison import Comparison

EXIT_DIFFERENT = 1


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("compare", help="compare a program with its model", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="the model that the program was compiled from")
    parser.add_argument("program", metavar="NET.dpu", help="a program from `opendpu compile`")
    parser.add_argument(
        "inputs", metavar="[NAME=]INPUT", nargs="+", help="a picture, a folder of them or an .npy file"
    )
    parser.add_argument("--weights", metavar="F", help="Caffe's .caffemodel or Darknet's .weights file")
    parser.add_argument(
        "--labels", metavar="F|DIR", help="class indices, or a folder of YOLO box files: adds top-1 or AP"
    )
    kernels.add_reference_option(parser)
    add_device_option(parser)
    parser.add_argument(
        "--frames", metavar="N", type=int, default=4, help="frames to compare layer by layer (default: 4)"
    )
    parser.add_argument("--json", action="store_true", help="print the results as one JSON object")
    parser.set_defaults(handler=handle)


def handle(arguments: argparse.Namespace) -> None:
    from .. import progress
    from ..context import Context
    from ..evaluation.comparison import compare
    from ..program import Program, is_program

    if is_program(arguments.model):
        raise InvalidError(
            f"{arguments.model} is a program; give the model first: compare MODEL NET.dpu INPUT"
        )
    if arguments.frames < 1:
        raise InvalidError(f"--frames is {arguments.frames}; it must be at least 1")
    program = Program.load(arguments.program)
    with Context(arguments.device) as context, kernels.printing(arguments):
        comparison = compare(
            arguments.model,
            program,
            named_paths(arguments.inputs),
            context,
            weights=arguments.weights,
            labels=arguments.labels,
            references=kernels.references(arguments),
            traced_frames=arguments.frames,
            progress=progress.show,
        )
    if arguments.json:
        _print_json(comparison)
    else:
        _print_layers(comparison)
        _print_divergence(comparison, arguments.device)
        if comparison.scores:
            print(f"\nall {comparison.frames} frames:")
            _print_scores(
                comparison.scores["float"], comparison.scores["device"], program.pipeline.class_names
            )
    if comparison.divergence is not None:
        raise SystemExit(EXIT_DIFFERENT)


def _print_json(comparison: Comparison) -> None:
    summary = dataclasses.asdict(comparison)
    for layer in summary["layers"]:
        layer |= {key: None for key in ("cosine", "decibels") if not math.isfinite(layer[key])}
    print(json.dumps(summary))


def _print_table(rows: Sequence[Sequence[str]], aligns: str) -> None:
    """`aligns` has < or > for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (f"{cell:{align}{width}}" for cell, align, width in zip(row, aligns, widths, strict=True))
        print("  " + "  ".join(cells).rstrip())


def _print_layers(comparison: Comparison) -> None:
    print(f"int8 against float, in {comparison.traced_frames} of {comparison.frames} frames:")
    rows = [
        (f"{each.cosine:.5f}", f"{each.decibels:.1f}", each.operators, each.layer)
        for each in comparison.layers
    ]
    _print_table([("cosine", "SNR, dB", "operators", "layer"), *rows], ">><<")


def _print_divergence(comparison: Comparison, device: str) -> None:
    if (found := comparison.divergence) is None:
        print(f"\nin those frames, every byte from {device} equals the golden model's")
        return
    print(
        f"\n{device} first differs from the golden model in {found.tensor} ({found.operator}): "
        f"{found.wrong:,} of {found.values:,} values, "
        f"starting at {found.position} with {found.result} for {found.expected}"
    )
    if not found.located:
        print("the fault may lie earlier: nothing differs when every tensor is written to memory")


def _print_scores(exact: dict[str, Any], device: dict[str, Any], names: Sequence[str]) -> None:
    if "top1" in exact:
        rows = [("top-1", exact["top1"], device["top1"]), ("same class as float", 1, device["agreement"])]
    else:
        rows = [
            (f"AP@0.5 {names[n] if n < len(names) else f'of class {n}'}", value, device["ap50"][n])
            for n, value in exact["ap50"].items()
        ]
        rows.append(("mAP@0.5", exact["map50"], device["map50"]))
    cells = [(title, f"{a:.1%}", f"{b:.1%}") for title, a, b in rows]
    _print_table([("", "float", "device"), *cells], "<>>")
