"""`opendpu report`: one HTML page on a program, with its graph, its layers, a timeline and a roofline."""

import argparse
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InvalidError
from ..files import write_atomically
from .bench import announce, check_page
from .inputs import named_paths

if TYPE_CHECKING:
    from ..evaluation.layers import Likeness
    from ..pipeline import Pipeline

COMPARED_FRAMES = 4


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("report", help="write an HTML page on a program", description=__doc__)
    parser.add_argument("program", metavar="NET.dpu", help="a program from `opendpu compile`")
    parser.add_argument(
        "inputs", metavar="[NAME=]INPUT", nargs="*", help="for --model: pictures, a folder or an .npy file"
    )
    parser.add_argument("-o", "--output", metavar="PAGE.html", help="(default: NET.html, beside the program)")
    parser.add_argument(
        "--model", metavar="MODEL", help="the program's source: adds each layer's quantization error"
    )
    parser.add_argument("--weights", metavar="F", help="Caffe's .caffemodel or Darknet's .weights file")
    parser.set_defaults(handler=handle)


def handle(arguments: argparse.Namespace) -> None:
    from ..bench import measure, suites
    from ..program import Program
    from ..report.program_page import program_page

    program = suites.timeable(Program.load(arguments.program), arguments.program)
    output = arguments.output or Path(arguments.program).with_suffix(".html")
    check_page(output, arguments.program, arguments.model, arguments.weights, *arguments.inputs)
    errors = _errors(program.pipeline, arguments)
    announce(program, arguments.program)
    page = program_page(Path(arguments.program).name, program, measure.run_on_noise(program), errors)
    write_atomically(output, page)
    print(f"wrote {output}")


def _errors(pipeline: Pipeline, arguments: argparse.Namespace) -> list[Likeness]:
    from .. import progress
    from ..evaluation.layers import likenesses, source_of
    from ..quantize.statistics import spread
    from ..samples import Samples

    if arguments.model is None:
        if arguments.inputs or arguments.weights:
            logging.getLogger(__name__).warning(
                "inputs and weights serve to measure errors, with --model MODEL"
            )
        return []
    if not arguments.inputs:
        raise InvalidError("errors are measured on typical inputs: report NET.dpu INPUT --model MODEL")
    network = source_of(pipeline, arguments.model, arguments.weights, None)
    frames = spread(Samples(pipeline.inputs, named_paths(arguments.inputs)), COMPARED_FRAMES)
    return likenesses(network, pipeline, progress.show(frames, "comparing layers"))
