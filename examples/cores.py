"""Measures throughput on several cores against one, in cycles of the RTL, and checks every output.

Each program is compiled once, for one core, and runs unchanged on the others.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np

import opendpu
from opendpu.compiler import compile_model
from opendpu.program import Program
from opendpu.runtime import run_golden

# Cores, and how many times as wide as one core's their shared port is.
LAYOUTS = ["2x2", "4x4", "2x1", "4x1"]


def cycles_a_frame(program: Program, config: opendpu.Config, frames_a_core: int) -> float:
    """From the first job's set-up to the last one's end, over the frames."""
    random, count = np.random.default_rng(0), frames_a_core * config.cores
    inputs = {
        port.name: random.integers(-128, 128, (count, *port.shape[port.batched :])).astype(port.dtype)
        for port in program.pipeline.inputs
    }
    with opendpu.Context("sim", config) as context, context.load(program) as network:
        outputs = network.run(inputs)
    for name, expected in run_golden(program.pipeline, inputs).items():
        np.testing.assert_array_equal(outputs[name], expected)
    return (network.usage.elapsed_cycles or 0) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="quantized models, or programs")
    parser.add_argument("--preset", default="m256")
    parser.add_argument("--layouts", nargs="+", default=LAYOUTS, metavar="CORESxWIDTH")
    parser.add_argument("--frames", type=int, default=2, help="for each core (default: 2)")
    arguments = parser.parse_args()
    one = opendpu.Config.preset(arguments.preset)
    configs = [
        dataclasses.replace(one, cores=int(cores), axi_width_factor=int(width))
        for cores, width in (layout.split("x") for layout in arguments.layouts)
    ]
    headings = [
        "Model",
        "Cycles a frame, 1 core",
        *(f"{c.cores} cores, {c.port_data_bits} bits" for c in configs),
    ]
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for model in arguments.models:
        program = compile_model(model, one)
        alone, *others = (cycles_a_frame(program, config, arguments.frames) for config in (one, *configs))
        print(
            f"| {model.stem} | {alone:,.0f} | {' | '.join(f'{alone / each:.2f}' for each in others)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
