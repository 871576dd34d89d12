"""Declares a block's cocotb tests, and the pytest test that runs them under both simulators.

    bench = Bench(Fetcher, "tiny", "odd")
    test_fetcher = bench.pytest_test()

    @bench.test
    async def gives_every_word(block): ...

A test starts after a reset, with its inputs at zero and `random` seeded. `block` has the component's
ports and its `config`. After `await tick()`, ports show the cycle that has just ended, and values set
then apply to the next. COCOTB_RANDOM_SEED picks another seed, and `WAVES=1 pytest -k verilator`
records waveforms in pytest's temporary folder.
"""

import dataclasses
import functools
import os
import warnings

import cocotb
import pytest
from amaranth.hdl import UnusedElaboratable

from opendpu_hdl.config import KIB, PRESETS, Config

from . import clock, simulators
from .ports import attach

CONFIGS = PRESETS | {
    # Unlike `tiny` in every way that changes the structure of the RTL.
    "odd": Config.sized(
        64,
        output_lanes=4,
        activation_bytes=8 * KIB,
        weight_bytes=1 * KIB,
        constant_rows=600,
        accumulator_depth=16,
        axi_data_bits=128,
        axi_address_bits=40,
        axi_id_bits=4,
        max_burst_beats=16,
        soft_multipliers=False,
    )
}
CONFIGS |= {
    f"{blocks}_blocks": Config.sized(
        16 * blocks,
        array_blocks=blocks,
        activation_bytes=16 * KIB,
        weight_bytes=2 * KIB,
        accumulator_depth=32,
        soft_multipliers=False,
    )
    for blocks in (2, 4, 8)
}
CONFIGS |= {
    f"tiny_{cores}_cores_{factor}_wide": dataclasses.replace(
        PRESETS["tiny"], cores=cores, axi_width_factor=factor
    )
    for cores, factor in ((2, 1), (2, 2), (3, 4), (4, 2))
}
_CONFIG_VARIABLE = "OPENDPU_BENCH_CONFIG"


class Bench:
    """`make(config)` gives the block. Benches with the same `make` share their builds."""

    def __init__(self, make, *configs):
        self._make, self._configs = make, configs
        self._tests = {simulator: [] for simulator in simulators.SIMULATORS}

    def test(self, body=None, *, most_cycles=20_000, only=None):
        """Makes `body(block)` a cocotb test, which fails if it hangs. `only` names a simulator."""
        if body is None:
            return functools.partial(self.test, most_cycles=most_cycles, only=only)
        for simulator in [only] if only else self._tests:
            self._tests[simulator].append(body.__name__)

        @cocotb.test(timeout_time=most_cycles * clock.PERIOD_NS, timeout_unit="ns")
        @functools.wraps(body)
        async def run(dut):
            warnings.filterwarnings("ignore", category=DeprecationWarning, module=r"cocotbext\.axi")
            # The block is made here only for its signature.
            warnings.filterwarnings("ignore", category=UnusedElaboratable)
            config = CONFIGS[os.environ[_CONFIG_VARIABLE]]
            block = attach(dut, self._make(config).signature)
            block.config = config
            await clock.start()
            await body(block)

        return run

    def pytest_test(self, slow=()):
        """`slow` names the simulators whose runs are marked so.

        So are Verilator's on all but the first configuration: it builds slowly, and Icarus runs them too.
        """

        def run(config, simulator):
            repeated = simulator == "verilator" and config != self._configs[0] and "icarus" not in slow
            marks = [pytest.mark.slow] * (simulator in slow or repeated)
            return pytest.param(config, simulator, marks=marks, id=f"{config}-{simulator}")

        runs = [run(config, simulator) for config in self._configs for simulator in simulators.SIMULATORS]

        @pytest.mark.parametrize(("config", "simulator"), runs)
        def test(request, builds, tmp_path, config, simulator):
            name = f"{self._make.__module__}.{self._make.__name__}-{config}"
            build = builds.get(simulator, name, lambda: self._make(CONFIGS[config]))
            tests, environment = self._tests[simulator], {_CONFIG_VARIABLE: config}
            simulators.run(simulator, build, tmp_path, request.module.__name__, tests, environment)

        return test
