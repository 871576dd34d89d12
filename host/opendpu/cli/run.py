"""`opendpu run`: runs a program on pictures or tensors."""

import argparse
import io
import json
import logging
import zipfile
from typing import TYPE_CHECKING

from ..files import write_atomically
from . import kernels, settings
from .inputs import named_paths
from .target import add_device_option

if TYPE_CHECKING:
    from ..pipeline import Pipeline, Tensors
    from ..program import Program
    from ..usage import Usage

FRAMES_SHOWN = 20
TIMING_ONLY = "the program is for timing only: its weights are random, so its results mean nothing"


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser("run", help="run a program on pictures or tensors", description=__doc__)
    parser.add_argument(
        "program", metavar="NET.dpu", help="a program from `opendpu compile`, or a settings .toml"
    )
    parser.add_argument(
        "inputs", metavar="[NAME=]INPUT", nargs="+", help="a picture, a folder of them or an .npy file"
    )
    add_device_option(parser, several=True)
    parser.add_argument("-o", "--output", metavar="OUT.npz", help="write the model's outputs here")
    settings.add_flag(parser, "--json", "print the summary as one JSON object")
    settings.allow(parser, handle)


def handle(arguments: argparse.Namespace) -> None:
    from .. import progress
    from ..device_group import DeviceGroup
    from ..program import Program
    from ..samples import Samples

    program = Program.load(arguments.program)
    if program.pipeline.timing_only:
        logging.getLogger(__name__).warning(TIMING_ONLY)
    samples = Samples(program.pipeline.inputs, named_paths(arguments.inputs))
    with DeviceGroup(*arguments.device or ["sim"]) as devices, devices.load(program) as loaded:
        with kernels.printing(arguments):
            outputs = loaded.run_frames(progress.show(samples, "running"))
    if arguments.output is not None:
        write_atomically(arguments.output, _npz(outputs))
    if arguments.json:
        print(json.dumps(_summary(program, loaded.usage)))
    else:
        _print_outputs(program.pipeline, outputs, len(samples))
        _print_speed(program, loaded.usage)
        if (cores := sum(each.config.cores for each in devices.contexts)) > 1 and loaded.usage.elapsed_cycles:
            print(f"on {cores} cores: {loaded.usage.elapsed_cycles:,} cycles for all {len(samples):,} frames")


def _npz(outputs: Tensors) -> bytes:
    """`np.savez` takes names as keywords, so it would misread an output called `file`."""
    import numpy as np

    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, value in outputs.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, value, allow_pickle=False)
    return content.getvalue()


def _summary(program: Program, usage: Usage) -> dict[str, float | None]:
    return {
        "frames": usage.frames,
        "cycles": None if usage.cycles is None else round(usage.cycles / usage.frames),
        "macs": program.pipeline.macs,
        "peak_macs_per_cycle": program.config.macs,
        "dram_bytes": round(usage.dram_bytes / usage.frames),
    }


def _print_outputs(pipeline: Pipeline, outputs: Tensors, frames: int) -> None:
    from ..class_names import ranked

    for name, value in outputs.items():
        print(f"{name}: {value.dtype} {value.shape}")
    if pipeline.classes is None:
        return
    for index, scores in enumerate(outputs[pipeline.outputs[0].name].reshape(frames, -1)[:FRAMES_SHOWN]):
        print(
            f"  frame {index}: "
            + "; ".join(f"{name} {score:.4g}" for name, score in ranked(pipeline, scores))
        )
    if frames > FRAMES_SHOWN:
        print(f"  and {frames - FRAMES_SHOWN} more; -o writes them all")


def _print_speed(program: Program, usage: Usage) -> None:
    summary = _summary(program, usage)
    line = f"each frame: {summary['dram_bytes']:,} bytes of memory traffic"
    if cycles := summary["cycles"]:
        efficiency = program.pipeline.device_macs / (cycles * program.config.macs)
        line += f", {cycles:,} cycles, {efficiency:.1%} efficiency"
    print(line)
