"""What the conversion to Verilog does beyond Amaranth's: each piece of logic once, and enables."""

import re

import pytest
from amaranth import Cat, Module, Mux
from amaranth.back import verilog as amaranth_verilog
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from opendpu_boards import ecp5
from opendpu_hdl import verilator, verilog
from opendpu_hdl.rtl.plumbing import delay, replica, rotate_left, split


class Cell(wiring.Component):
    a: In(4)
    b: In(4)
    control: In(3)
    y: Out(4, init=5)

    def __init__(self, step):
        self._step = step
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        with m.If(self.control[0]):
            with m.If(self.control[1]):
                m.d.sync += self.y.eq(replica(m, self.a) - replica(m, self.b))
            with m.Else():
                m.d.sync += self.y.eq(self.a)
        with m.Elif(self.control[1]):
            pass
        with m.Elif(self.control[2]):
            m.d.sync += self.y.eq(Mux(self.a[0], self.y, self.y + self._step))
        return m


class Cells(wiring.Component):
    x: In(16)
    y: Out(12)

    def elaborate(self, platform):
        m = Module()
        cells = [Cell(1), Cell(1), Cell(3)]
        # The same ports come from drivers in another order.
        early, late = delay(m, self.x[:8]), delay(m, self.x[8:])
        for n, (cell, a, b) in enumerate(zip(cells, (early, late, early), (late, early, late), strict=True)):
            m.submodules[f"cell{n}"] = cell
            control = Cat(delay(m, self.x[3 * n + bit]) for bit in range(3))
            m.d.comb += [cell.a.eq(Cat(a[4:6], b[6:])), cell.b.eq(b[:4]), cell.control.eq(control)]
        m.d.comb += self.y.eq(Cat(cell.y for cell in cells))
        return m


class Rotator(wiring.Component):
    x: In(64)
    steps: In(3)
    y: Out(64)

    def elaborate(self, platform):
        m = Module()
        m.d.comb += self.y.eq(Cat(delay(m, byte) for byte in split(rotate_left(self.x, self.steps, 8), 8)))
        return m


@pytest.fixture(scope="module")
def cells():
    return verilog.convert(Cells(), "ours")


def test_equal_blocks_share_a_module_and_boundaries_side_by_side_do_not(cells):
    instances = {name: module for module, name in re.findall(r"^  (ours_\w+) (\w+) \(", cells, re.M)}
    assert instances["cell0"] == instances["cell1"] != instances["cell2"]
    assert instances["boundary0"] != instances["boundary1"]
    assert len(re.findall(r'keep_hierarchy = "yes" \*\)\nmodule', cells)) == 2


def test_a_register_holds_its_value_without_a_multiplexer(cells):
    assert not re.search(r"[?:] y\b", cells) and "begin y <= " in cells


def test_the_logic_equals_amaranths_own(cells, tmp_path):
    (tmp_path / "both.v").write_text(cells + amaranth_verilog.convert(Cells(), "plain"))
    script = (
        "read_verilog both.v; setattr -mod -unset keep_hierarchy; proc; "
        "miter -equiv -flatten -make_assert ours plain miter; hierarchy -top miter; "
        "sat -verify -seq 8 -prove-asserts"
    )
    ecp5.run_tool(tmp_path, "yosys", "-p", script)


def test_an_expression_is_written_once_however_it_is_sliced():
    assert verilog.convert(Rotator(), "top").count(" ? ") == 3


def test_verilator_shares_the_code_of_many_instances_and_passes_in_what_differs(cells, monkeypatch):
    assert "no_inline" not in verilator.shared_code(cells)
    monkeypatch.setattr(verilator, "MANY", 2)
    monkeypatch.setattr(verilator, "COPIES", 1)
    directives = verilator.shared_code(cells)
    assert re.findall(r'no_inline -module "(.*)"', directives) == ["ours_cell0"]
    passed = re.findall(r'-module "ours_cell0" -var "(.*)"', directives)
    assert "port$0" in passed and not {"clk", "rst"} & {*passed}
