"""`opendpu detect`: finds objects in pictures, videos or a camera's frames."""

import argparse
import contextlib
import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from ..detection import MOST_BOXES, OVERLAP, THRESHOLD
from ..errors import InvalidError
from ..files import write_atomically
from . import kernels, settings
from .run import TIMING_ONLY
from .target import add_device_option

if TYPE_CHECKING:
    from ..detection.detector import Detection
    from ..detection.sources import Source

COCO_FILE = "detections.json"


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("detect", help="find objects in pictures or video", description=__doc__)
    parser.add_argument("program", metavar="NET.dpu", help="a program with a head, or a settings .toml")
    parser.add_argument(
        "inputs", metavar="INPUT", nargs="+", help="a picture, a folder of them, a video file or camera:N"
    )
    add_device_option(parser, several=True)
    parser.add_argument("-o", "--output", metavar="DIR", help=f"write annotated copies and {COCO_FILE} here")
    settings.add_flag(parser, "--show", "show the frames in a window; q closes it")
    for option, kind, default, text in (
        ("--threshold", float, THRESHOLD, "keep boxes that score above this"),
        ("--overlap", float, OVERLAP, "drop a box that overlaps a better one of its class by more"),
        ("--max-boxes", int, MOST_BOXES, "in one frame"),
    ):
        parser.add_argument(
            option, metavar="N", type=kind, default=default, help=f"{text} (default: {default})"
        )
    parser.add_argument("--frames", metavar="N", type=int, help="stop each video or camera after N frames")
    settings.add_flag(parser, "--json", "print the detections as one object in COCO's format")
    settings.allow(parser, handle)


def handle(arguments: argparse.Namespace) -> None:
    from .. import progress
    from ..detection import sources
    from ..detection.coco import Coco
    from ..detection.detector import Detector, picture_input
    from ..detection.session import Session
    from ..device_group import DeviceGroup
    from ..program import Program

    if arguments.frames is not None and arguments.frames < 1:
        raise InvalidError(f"--frames is {arguments.frames}; it must be at least 1")
    program = Program.load(arguments.program)
    picture_input(program.pipeline)  # before a simulator is built for it
    if program.pipeline.timing_only:
        logging.getLogger(__name__).warning(TIMING_ONLY)
    folder = None if arguments.output is None else Path(arguments.output)
    found = sources.find(arguments.inputs, folder)
    with contextlib.ExitStack() as stack:
        window = None
        if arguments.show:
            from ..detection.window import Window

            window = stack.enter_context(Window(arguments.program))
        network = stack.enter_context(DeviceGroup(*arguments.device or ["sim"])).load(program)
        detector = Detector(network, arguments.threshold, arguments.overlap, arguments.max_boxes)
        coco = Coco(detector.names)
        # Without --json, the printed lines show the progress.
        counter = stack.enter_context(progress.counter("detecting", shown=arguments.json))

        def report(
            source: Source, frame: int | None, size: tuple[int, int], objects: list[Detection]
        ) -> None:
            counter.update()
            if folder or arguments.json:
                coco.add(source.name, frame, size, objects)
            if not arguments.json:
                title = source.name if frame is None else f"{source.name}, frame {frame}"
                print(f"{title}:{'' if objects else ' nothing'}", *objects, sep="\n  ", flush=True)

        with kernels.printing(arguments):
            Session(detector, report, folder, window, arguments.frames).run(found)
        text = json.dumps(coco.document())
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            write_atomically(folder / COCO_FILE, text)
        if arguments.json:
            print(text)
        if window and not any(source.is_video for source in found.values()):
            window.wait()
