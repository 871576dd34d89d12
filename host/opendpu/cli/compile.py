"""`opendpu compile`: from a model to a program."""

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opendpu_hdl.config import Config

from ..errors import InvalidError
from . import kernels, settings
from .inputs import named_paths
from .run import TIMING_ONLY
from .target import add_target_options, target_board, target_config

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ..program import Program

MODEL_OPTIONS = (
    "weights",
    "random_weights",
    "calibrate",
    "mean",
    "std",
    "bgr",
    "resize",
    "head",
    "anchors",
    "kernel",
    "reference",
)


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("compile", help="compile a model into a program", description=__doc__)
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="ONNX, TFLite, a Caffe .prototxt, a Darknet .cfg, a .dpu to schedule again, or a settings .toml",
    )
    parser.add_argument("-o", "--output", metavar="NET.dpu", required=True, help="the program to write")
    add_target_options(parser)
    parser.add_argument("--weights", metavar="F", help="Caffe's .caffemodel or Darknet's .weights file")
    settings.add_flag(parser, "--random-weights", "make a program for timing only, with no calibration")
    parser.add_argument(
        "--calibrate",
        metavar="[NAME=]DIR|F.npy",
        action="append",
        help="typical inputs, which a float model needs",
    )
    parser.add_argument(
        "--input-shape", metavar="[NAME=]1,3,224,224", action="append", help="fix or change an input's shape"
    )
    parser.add_argument("--names", metavar="F", help="a text file of class names, one to a line")
    settings.add_flag(parser, "--json", "print the summary as one JSON object")
    pictures = parser.add_argument_group("pictures", "Each becomes (pixel - M) / S, with pixels of 0 to 255.")
    pictures.add_argument("--mean", metavar="M", help="one value, or one for each channel; no default")
    pictures.add_argument("--std", metavar="S", help="one value, or one for each channel; no default")
    settings.add_flag(pictures, "--bgr", "the model takes blue first")
    pictures.add_argument("--resize", metavar="stretch|letterbox|crop[:fraction]", help="(default: stretch)")
    detectors = parser.add_argument_group(
        "detectors", "Darknet files and SSDs that end in NMS state their head."
    )
    detectors.add_argument("--head", metavar="KIND", help="darknet, yolov5, yolov8 or ssd")
    detectors.add_argument(
        "--anchors", metavar="W,H,...|F.npy", help="for raw outputs: anchors from the finest level, or priors"
    )
    own = parser.add_argument_group(
        "C kernels", "For operators that the array lacks, on a target with workers."
    )
    own.add_argument(
        "--kernel", metavar="OP=FILE.c", action="append", help="run this operator on the cluster"
    )
    kernels.add_reference_option(own)
    settings.allow(parser, handle)


def handle(arguments: argparse.Namespace) -> None:
    from .. import board_fit
    from ..program import is_program

    board = None if arguments.board is None else target_board(arguments)
    config = board_fit.scheduling_config(board) if board else target_config(arguments)
    program = (_schedule_again if is_program(arguments.model) else _compile)(arguments, config)
    rates = None
    if board:
        board_fit.check_fits(program, board)
        rates = board_fit.rates(program, board, program.estimated_cycles) if program.executables else None
    program.save(arguments.output)
    pipeline = program.pipeline
    summary: dict[str, object] = {
        "macs": pipeline.macs,
        "device_macs": pipeline.device_macs,
        "cpu_ops": pipeline.cpu_ops,
        "estimated_cycles": program.estimated_cycles,
    }
    if pipeline.kernel_ops:
        summary["kernel_ops"] = pipeline.kernel_ops
    if rates:
        summary |= {"estimated_fps": rates.fps, "estimated_fps_with_link": rates.fps_with_link}
    if arguments.json:
        print(json.dumps(summary))
        return
    print(f"wrote {arguments.output}, for {program.config.macs} MACs per cycle")
    for kind, ports in (("input", pipeline.inputs), ("output", pipeline.outputs)):
        for port in ports:
            print(
                f"  {kind} {port.name}: {port.dtype} {port.shape}{', or a picture' if port.picture else ''}"
            )
    print(f"  {pipeline.device_macs:,} MACs on the device, in about {program.estimated_cycles:,} cycles")
    if board and rates:
        print(
            f"  on the {board.name}: {program.memory_bytes:,} of {board.memory_bytes:,} bytes; about "
            f"{rates.fps:,.1f} frames a second, or {rates.fps_with_link:,.2f} with the link, "
            f"after {rates.upload_seconds:.1f} s for the weights"
        )
    if pipeline.kernel_ops:
        print(f"  in C kernels, on {program.config.workers} workers: {', '.join(pipeline.kernel_ops)}")
    print(f"  on the CPU: {', '.join(pipeline.cpu_ops) or 'no layer'}")
    for layer in pipeline.cpu_layers:
        macs = f" ({layer.macs:,} MACs)" if layer.macs else ""
        print(f"    {layer.operator} {layer.name!r}{macs}: {layer.reason}")
    if pipeline.heads:
        print(f"  for `opendpu detect`: boxes of {pipeline.heads[0].classes} classes")
    for note in pipeline.precision_notes:
        print(f"  precision: {note}")
    if pipeline.timing_only:
        print(f"  {TIMING_ONLY}")


def _compile(arguments: argparse.Namespace, config: Config) -> Program:
    from .. import class_names, progress
    from ..compiler import compile_model

    registered = kernels.registered(arguments)
    sources = (arguments.model, arguments.weights, arguments.names, *kernels.files(arguments))
    for source in filter(None, sources):
        if Path(arguments.output).exists() and Path(arguments.output).samefile(source):
            raise InvalidError(f"the program would overwrite {source}; choose another -o")
    return compile_model(
        arguments.model,
        config,
        weights=arguments.weights,
        random_weights=arguments.random_weights,
        calibration=named_paths(arguments.calibrate) if arguments.calibrate else None,
        input_shapes=_input_shapes(arguments.input_shape or []),
        preprocessing=_preprocessing(arguments),
        names=() if arguments.names is None else class_names.read(arguments.names),
        head=arguments.head,
        anchors=None if arguments.anchors is None else _anchors(arguments.anchors),
        kernels=registered,
        progress=progress.show,
    )


def _schedule_again(arguments: argparse.Namespace, config: Config) -> Program:
    from .. import class_names
    from ..program import Program
    from ..resize import resized

    for option in MODEL_OPTIONS:
        if getattr(arguments, option) not in (None, False):
            raise InvalidError(
                f"--{option.replace('_', '-')} cannot change a program; compile the model again"
            )
    chosen = any(option is not None for option in (arguments.preset, arguments.config, arguments.board))
    stored = Program.load(arguments.model)
    pipeline = resized(stored.pipeline, _input_shapes(arguments.input_shape or []) or {})
    if arguments.names is not None:
        pipeline = class_names.attach(pipeline, class_names.read(arguments.names))
    return Program.scheduled(pipeline, config if chosen else stored.config)


def _preprocessing(arguments: argparse.Namespace) -> dict[str, Any]:
    """The fields of `Preprocessing` that were given."""
    fields: dict[str, Any] = {"bgr": True} if arguments.bgr else {}
    for option in ("mean", "std"):
        if (text := getattr(arguments, option)) is not None:
            fields[option] = _numbers(f"--{option}", text, float)
    if arguments.resize is not None:
        mode, colon, fraction = arguments.resize.partition(":")
        fractions = _numbers("--resize", fraction, float) if colon else (1.0,)
        if len(fractions) != 1:
            raise InvalidError(f"--resize takes one fraction, as in crop:0.875, not {fraction!r}")
        fields |= {"resize": mode.strip().lower(), "crop_fraction": fractions[0]}
    return fields


def _anchors(text: str) -> ArrayLike:
    from ..samples import map_npy

    return map_npy(Path(text)) if text.lower().endswith(".npy") else _numbers("--anchors", text, float)


def _input_shapes(arguments: list[str]) -> tuple[int, ...] | dict[str, tuple[int, ...]] | None:
    shapes = {}
    for argument in arguments:
        name, _, sizes = argument.rpartition("=")
        if name in shapes or (len(arguments) > 1 and not name):
            raise InvalidError("give --input-shape once for each input, as NAME=1,3,224,224")
        shapes[name] = _numbers("--input-shape", sizes.lower().replace("x", ","), int)
    return shapes.get("", shapes or None)


def _numbers[T](option: str, text: str, kind: Callable[[str], T]) -> tuple[T, ...]:
    try:
        return tuple(map(kind, re.split(r"\s*,\s*|\s+", text.strip())))
    except ValueError:
        raise InvalidError(f"{option} takes numbers separated by commas, not {text!r}") from None
