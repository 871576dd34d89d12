"""The configurations whose simulators several tests share."""

import dataclasses

from opendpu_hdl.config import PRESETS, Config

# The array of `m2048` in small: eight blocks in two tiers.
BLOCKS = Config.sized(
    128,
    array_blocks=8,
    activation_bytes=16384,
    weight_bytes=2048,
    accumulator_depth=32,
    soft_multipliers=False,
)
TWO_CORES = dataclasses.replace(PRESETS["tiny"], cores=2, axi_width_factor=2)
CONFIGS = PRESETS | {"blocks": BLOCKS, "two_cores": TWO_CORES}
