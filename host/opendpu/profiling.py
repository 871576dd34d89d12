"""The hardware counters at the first and the last tap of each computing instruction, on `sim`."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from opendpu_hdl.isa import Opcode
from opendpu_hdl.registers import COUNTERS

from .context import Context
from .devices.sim import SimDevice
from .errors import DeviceError, NotSupportedError
from .executable import Executable, KernelExecutable
from .pipeline import Tensors
from .program import Program

_TAP_COUNTERS = {Opcode.ARRAY: "ARRAY_CYCLES", Opcode.VECTOR: "VECTOR_CYCLES"}


@dataclass(frozen=True, eq=False)
class Profile:
    """One job. Counters go by their names in `Context.counters`.

    `first[counter][n]` and `last[counter][n]` are the counter in the cycle that counted the first and the
    last tap of row n of `executable.computations`, that tap included. `totals` are the job's counters, whose
    `cycles` the harness counts from a few cycles earlier.
    """

    executable: Executable
    first: dict[str, np.ndarray]
    last: dict[str, np.ndarray]
    totals: dict[str, int]
    outputs: Tensors


def profile(context: Context, executable: Executable, inputs: Mapping[str, np.ndarray]) -> Profile:
    """Run one frame, in the very cycles that it takes otherwise."""
    if isinstance(executable, KernelExecutable):
        raise NotSupportedError("a program with C kernels cannot be profiled")
    opcodes, _, taps = executable.computations.reshape(-1, 3).T
    marks = {}
    for opcode, counter in _TAP_COUNTERS.items():
        own = taps[opcodes == opcode]
        marks[counter] = np.column_stack([own.cumsum() - own + 1, own.cumsum()]).ravel()

    with context.prepare(executable) as job:
        if not isinstance(device := context.device, SimDevice):
            raise NotSupportedError("only the device `sim` can be profiled")
        with device.sampling(marks) as samples:
            outputs = job.run(inputs)
    totals = {name: value or 0 for name, value in job.counters.items()}

    values = np.zeros((len(taps), 2, len(COUNTERS)), np.int64)
    for opcode, counter in _TAP_COUNTERS.items():
        counted, expected = totals[counter.lower()], taps[opcodes == opcode].sum()
        if counted != expected:
            raise DeviceError(f"{counter} is {counted:,}, but the instructions have {expected:,} taps")
        values[opcodes == opcode] = samples[counter].reshape(-1, 2, len(COUNTERS))
    first, last = (dict(zip(map(str.lower, COUNTERS), values[:, end].T, strict=True)) for end in (0, 1))
    return Profile(executable, first, last, totals, outputs)


def profile_program(context: Context, program: Program, frame: Tensors) -> tuple[Tensors, list[Profile]]:
    """Every tensor that passed between the stages of one frame, and a profile of each stage on the device."""
    profiles = []

    def run(executable: Executable, inputs: Tensors) -> Tensors:
        profiles.append(profile(context, executable, inputs))
        return profiles[-1].outputs

    runners = [functools.partial(run, executable) for executable in program.executables]
    return program.pipeline.trace(frame, runners), profiles
