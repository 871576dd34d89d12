"""One case for each seed."""

import dataclasses
import random

from opendpu.devices.sim import SimDevice
from opendpu_hdl.config import PRESETS

from ..configs import BLOCKS
from . import bus_cases, program_cases
from .rig import MEMORY_BYTES, Rig

KINDS = (*bus_cases.CASES, *program_cases.CASES)
CONFIGS = (PRESETS["tiny"], dataclasses.replace(PRESETS["tiny"], cores=2, axi_width_factor=2), BLOCKS)
PROGRAMS = 60


def kind(seed):
    return KINDS[seed % len(KINDS)]


def power_up(seed):
    """A simulator with this seed's configuration, stalls, and contents of RAMs and registers."""
    stalls = random.Random(seed).choice([0, 0, 0.1, 0.4])
    return SimDevice(CONFIGS[seed // len(KINDS) % len(CONFIGS)], MEMORY_BYTES, stalls, seed)


def run(seed, device, programs=PROGRAMS):
    """Runs a sound job, one with a fault and another sound one, and gives the second's `Ending`.

    `device` is any open `SimDevice` with `MEMORY_BYTES` or more, and stays open. The jobs are drawn from
    so many `programs`, each scheduled once. Anything amiss raises AssertionError or DeviceError.
    """
    rig = Rig(device, random.Random(seed), programs)
    with rig.ctx:
        end = kind(seed)(rig)
        rig.check_recovery()
    return end
