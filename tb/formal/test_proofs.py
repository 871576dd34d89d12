"""Each proof closes, and its assumptions leave room for the runs that matter."""

import functools

import pytest

from opendpu_hdl import verilog

from . import solve
from .proofs import PROOFS

QUICK = {"registers-control", "registers-progress", "reads-control", "writes-control"}


def case(*values):
    name = "-".join(values)
    return pytest.param(*values, id=name, marks=[] if name in QUICK else [pytest.mark.slow])


@pytest.fixture(scope="module")
def bench_of(tmp_path_factory):
    generate, netlists = functools.cache(verilog.generate), {}

    @functools.cache
    def build(name):
        proof = PROOFS[name]
        if (key := (proof.config, proof.part)) not in netlists:
            netlists[key] = proof.netlist(tmp_path_factory.mktemp(name), generate(proof.config))
        return proof.bench(netlists[key])

    return build


@pytest.mark.parametrize(
    ("name", "stage"), [case(name, stage) for name, proof in PROOFS.items() for stage in proof.stages]
)
def test_claims_hold_in_every_cycle(bench_of, tmp_path, name, stage):
    verdict = solve.prove(bench_of(name), tmp_path, stage)
    assert verdict == solve.PASSED, str(verdict)


@pytest.mark.parametrize("name", [case(name) for name, proof in PROOFS.items() if "progress" in proof.stages])
def test_covers_are_reached(bench_of, tmp_path, name):
    verdict = solve.reach_covers(bench_of(name), tmp_path)
    assert verdict == solve.PASSED, str(verdict)


@pytest.mark.parametrize(("name", "pins"), [case("registers", "s_axil_*"), case("reads", "m_axi_*")])
def test_outputs_come_from_registers(bench_of, tmp_path, name, pins):
    assert bench_of(name).netlist.combinational_sources(tmp_path, pins) == set()
