"""Each family of rules fails on an IP with a fault of its kind, by a run from the reset."""

import inspect
import textwrap

import pytest

from opendpu_hdl import verilog
from opendpu_hdl.rtl import links
from opendpu_hdl.rtl.address_channel import AddressChannel
from opendpu_hdl.rtl.bursts import Splitter
from opendpu_hdl.rtl.register_file import RegisterFile
from opendpu_hdl.rtl.shared_port import SharedPort
from opendpu_hdl.rtl.top import OpenDpu
from opendpu_hdl.rtl.write_port import WritePort

from . import solve
from .proofs import PROOFS

# The rule that must fail: its proof, the function with the fault, and the text before and after.
FAULTS = {
    "pins_b_answers_a_request": ("registers", RegisterFile.elaborate, ", has_data.eq(0)]", "]"),
    "b_does_not_wait_for_ready": ("registers", RegisterFile.elaborate, "& ~bus.b.valid", "& bus.b.ready"),
    "pins_b_is_low_in_reset": (
        "registers",
        OpenDpu.elaborate,
        "~self.aresetn",
        "~self.aresetn & ~self.s_axil_bvalid",
    ),
    "pins_ar_is_stable": ("reads", AddressChannel.elaborate, "fire(self.bus)", "fire(self.bus) | self.stop"),
    "pins_ar_stays_in_4_KiB": ("reads", Splitter.elaborate, " & (left[:bits] <= room)", ""),
    "ar_is_inside_the_window": ("reads", AddressChannel.elaborate, "window.last", "window.last + 1"),
    "ar_does_not_wait_for_ready": (
        "reads",
        AddressChannel.elaborate,
        "~self.bus.valid & ",
        "self.bus.ready & ",
    ),
    "pins_w_marks_its_last_beat": (
        "writes",
        WritePort.elaborate,
        "eq(counter.last)",
        "eq(counter.last | self.stop)",
    ),
    "w_does_not_wait": ("writes", WritePort.elaborate, "| self.stop))", "| self.stop) & ~self.axi.aw.valid)"),
    "aw_has_nothing_open_unless_busy": ("writes", WritePort.elaborate, "unanswered.empty", "tags.empty"),
    "core0_b_answers_a_request": ("shared_writes", SharedPort.elaborate, "p.eq(writing.p)", "p.eq(0)"),
    "ar_keeps_to_the_cores_pages": ("shared_reads", links._widened, "addr[byte_bits:]", "addr[byte_bits:-1]"),
}
QUICK = {"pins_b_answers_a_request"}


@pytest.fixture
def planted(monkeypatch, tmp_path):
    """Gives a proof's netlist, with one change in a function of the RTL."""

    def plant(proof, function, before, after):
        source, names = textwrap.dedent(inspect.getsource(function)), {}
        assert source.count(before) == 1
        exec(source.replace(before, after), function.__globals__, names)
        monkeypatch.setattr(f"{function.__module__}.{function.__qualname__}", names[function.__name__])
        return proof.netlist(tmp_path, verilog.generate(proof.config))

    return plant


@pytest.mark.parametrize(
    "rule", [pytest.param(rule, marks=[] if rule in QUICK else [pytest.mark.slow]) for rule in FAULTS]
)
def test_a_fault_breaks_its_rule(planted, tmp_path, rule):
    name, *fault = FAULTS[rule]
    bench = PROOFS[name].bench(planted(PROOFS[name], *fault))
    assert solve.refute(bench, tmp_path, rule) == solve.Verdict("FAIL", frozenset({rule}))


@pytest.mark.slow
def test_a_path_from_pin_to_pin_is_found(planted, tmp_path):
    fault = RegisterFile.elaborate, "ready.eq(~reading)", "ready.eq(~reading | bus.r.ready)"
    assert planted(PROOFS["registers"], *fault).combinational_sources(tmp_path, "s_axil_*") == {
        "s_axil_rready"
    }
