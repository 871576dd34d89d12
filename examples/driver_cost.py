"""Times the host's share of a frame, in CPU time of all threads, on a device whose jobs take none."""

import argparse
import dataclasses
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import opendpu
from opendpu.compiler import compile_model
from opendpu.devices.model import ModelDevice

FRAMES = 500


class Instant(ModelDevice):
    """Its registers and memory are the model's, but it skips the instructions."""

    def order(self, program: list) -> list:
        return []


def microseconds(work: Callable[[], object]) -> str:
    """For each frame, the best of three rounds."""
    rounds = []
    for _ in range(3):
        start = time.process_time()
        work()
        rounds.append(time.process_time() - start)
    return f"{1e6 * min(rounds) / FRAMES:.0f}"


def measure(model: Path, cores: int) -> list[str]:
    program = compile_model(model)
    (port,), (executable,) = program.pipeline.inputs, program.executables
    x = np.zeros((FRAMES, *port.shape[1:]), port.dtype)
    inputs = {name: np.zeros(each.tensor.shape, np.int8) for name, each in executable.inputs.items()}
    with opendpu.Context(Instant(dataclasses.replace(program.config, cores=cores))) as context:
        job, network = context.prepare(executable), context.load(program)
        return [
            microseconds(lambda: [job.run(inputs) for _ in x]),
            microseconds(lambda: [network.run(frame) for frame in x]),
            microseconds(lambda: network.run(x)),
            microseconds(lambda: [future.result() for future in list(map(network.submit, x))]),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="quantized, with one input, all on the device")
    print("| Model | Cores | `Job.run` | `run`, one frame | `run`, a batch | `submit` |\n" + "|---" * 6 + "|")
    for model in parser.parse_args().models:
        for cores in (1, 4):
            print(f"| {model.stem} | {cores} | {' | '.join(measure(model, cores))} |", flush=True)


if __name__ == "__main__":
    main()
