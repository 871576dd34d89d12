"""`python -m tb.mutants` plants each fault in turn, and fails if the tests catch under 95% of them."""

import argparse
import os
import re
import sys
import tempfile
import tomllib
from pathlib import Path
from unittest import mock

import pytest

from opendpu import tools
from opendpu.devices import sim_build
from opendpu_hdl.rtl.top import OpenDpu
from tb.configs import CONFIGS
from tb.hdl import simulators

from . import builds, faults
from .designs import TESTS
from .trials import Trials

COUNT, SEED = 130, 0
LEAST_CAUGHT = 0.95
HARMLESS = Path(__file__).with_name("harmless.toml")


def try_faults(design, verilog, planted, chosen):
    """For each of the `chosen` faults, the test that catches it or None."""
    library, results = builds.library(verilog), {}
    bench = builds.bench(verilog) if any(test.startswith("tb/hdl/") for test in TESTS[design]) else None

    def only_this(config, waveforms):
        return library if config == CONFIGS[design] else pytest.skip("another configuration")

    def report(number, test):
        results[planted[number - 1].name] = test
        print(
            f"{'caught' if test else 'MISSED'} {planted[number - 1].name}",
            *[f"    {test}"] * bool(test),
            sep="\n",
            flush=True,
        )

    with (
        tempfile.TemporaryDirectory(prefix="opendpu-") as folder,
        mock.patch.object(sim_build, "simulator_library", only_this),
        mock.patch.object(simulators.Builds, "get", lambda *arguments: bench),
    ):
        numbers = [number for number, fault in enumerate(planted, 1) if chosen(fault.name)]
        Trials(TESTS[design], numbers, report).run(folder)
    return results


def verdict(results, harmless):
    """The figures, and what is amiss. A fault counts unless it is known to be harmless."""
    caught = {name for name, test in results.items() if test}
    harmful = results.keys() - harmless
    share = len(caught & harmful) / len(harmful) if harmful else 1
    figures = f"Of {len(results)} faults {len(harmful)} change behaviour. "
    figures += f"Tests catch {len(caught & harmful)} of those, or {share:.1%}"
    problems = [
        f"{HARMLESS.name} lists a fault that a test catches: {name}" for name in sorted(caught & harmless)
    ]
    problems += [
        f"{HARMLESS.name} lists a fault that is no longer drawn: {name}"
        for name in sorted(harmless - results.keys())
    ]
    return figures, problems + [f"Tests must catch {LEAST_CAUGHT:.0%}"] * (share < LEAST_CAUGHT)


def main():
    parser = argparse.ArgumentParser(prog="python -m tb.mutants", description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the names of the faults to try")
    chosen, results = re.compile(parser.parse_args().only).search, {}
    folders = {design: builds.flatten(OpenDpu(CONFIGS[design])) for design in TESTS}
    drawn = faults.draw({design: builds.netlist(folder) for design, folder in folders.items()}, COUNT, SEED)
    with mock.patch.dict(os.environ, tools.environment(), clear=True):
        for design, planted in drawn.items():
            if any(chosen(fault.name) for fault in planted):
                results |= try_faults(design, builds.mutated(folders[design], planted), planted, chosen)
    figures, problems = verdict(results, set(filter(chosen, tomllib.loads(HARMLESS.read_text("utf-8")))))
    print(figures)
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
