"""From `opendpu build` to a bitstream, and `opendpu flash` with a stand-in for openFPGALoader."""

import dataclasses
import json
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import serial
from serial.tools import list_ports

from opendpu.cli import main
from opendpu_boards import board, ecp5
from opendpu_boards.errors import FlowError
from opendpu_boards.soc import litedram_cores, pll
from opendpu_hdl.config import ConfigError
from tb import victims

# An ECP5 bitstream's preamble, and the 25F's identity code.
PREAMBLE, LFE5U_25F = bytes.fromhex("ffffbdb3"), bytes.fromhex("41111043")


def test_a_bitstream_is_built_and_meets_its_clock(tmp_path, capsys):
    assert main(["build", "--board", "ulx3s-25f", "-o", str(tmp_path / "a folder"), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary["fmax_mhz"] >= summary["clock_mhz"] >= 60
    assert summary["multipliers"] >= 16 and summary["block_rams"] > 16 and summary["luts"] > 5000
    bitstream = Path(summary["bitstream"]).read_bytes()
    assert PREAMBLE in bitstream[:200] and LFE5U_25F in bitstream[:200]


def test_a_design_that_misses_its_clock_gives_no_bitstream(tmp_path, monkeypatch, capsys):
    from opendpu_boards.soc import system

    monkeypatch.setattr(system, "sources", lambda board: {})
    monkeypatch.setattr(
        ecp5, "synthesize", lambda *arguments: {"modules": {"top": {"cells": {}, "netnames": {}}}}
    )
    monkeypatch.setattr(ecp5, "place_and_route", lambda *arguments, **options: ecp5.Report(60, 59.9, {}))
    assert main(["build", "--board", "icepi-zero", "--clock-mhz", "60", "-o", str(tmp_path)]) == 2
    assert "timing is not met" in capsys.readouterr().err
    assert not list(tmp_path.glob("*.bit"))


def test_paths_that_nextpnr_leaves_untimed_are_refused():
    def netlist(kind, **parameters):
        return {"modules": {"top": {"cells": {"cell": {"type": kind, "parameters": parameters}}}}}

    ecp5.check_timed(netlist("MULT18X18D", REG_INPUTA_CLK="NONE"))
    for untimed in (netlist("ALU54B"), netlist("MULT18X18D", REG_OUTPUT_CLK="CLK0")):
        with pytest.raises(FlowError, match="would not time"):
            ecp5.check_timed(untimed)
    with pytest.raises(FlowError, match="timed at 12 MHz"):
        ecp5.read_report({"fmax": {"clk": {"constraint": 12, "achieved": 99}}}, 80)


@pytest.mark.parametrize("name", board.NAMES)
def test_each_board_is_consistent(name):
    found = board.find(name.upper())
    assert found.name == name and litedram_cores.chip(found).nbanks == 4
    for input_hz in (25e6, 50e6):
        reference, feedback, output = pll.dividers(input_hz, found.clock_hz)
        assert input_hz / reference * feedback / output == found.clock_hz


def test_bad_settings_are_named():
    small = board.find("ulx3s-25f")
    with pytest.raises(ConfigError, match=r"nearest is 61\.\d\d"):
        pll.dividers(25e6, 61.234e6)
    with pytest.raises(ConfigError, match="baud rate is 50,000,000"):
        dataclasses.replace(small, baud=50_000_000)
    with pytest.raises(ConfigError, match="axi_width_factor is 2"):
        dataclasses.replace(small, config=dataclasses.replace(small.config, cores=2, axi_width_factor=2))
    with pytest.raises(ConfigError, match="has 67,108,864 bytes"):
        litedram_cores.chip(dataclasses.replace(small, sdram="AS4C32M16"))
    with pytest.raises(ConfigError, match="the boards are icepi-zero, "):
        board.find("ulx3s")


def test_the_board_file_of_the_docs_is_a_board(tmp_path):
    page = (Path(__file__).parents[2] / "docs/boards.md").read_text()
    (tmp_path / "mine.py").write_text(page.split("```python\n")[1].split("```")[0])
    assert litedram_cores.chip(board.find(str(tmp_path / "mine.py"))).nrows == 8192


@pytest.fixture
def loader(tmp_path, monkeypatch):
    """Puts a program on PATH that records its arguments, and ends with the given status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(list_ports, "comports", list)  # a real board is left alone
    (tmp_path / "build/ulx3s-85f").mkdir(parents=True)
    (tmp_path / "build/ulx3s-85f/ulx3s-85f.bit").touch()

    def install(status, first=""):
        tool = tmp_path / "openFPGALoader"
        tool.write_text(
            f"#!{sys.executable}\nimport os, sys, time\n{first}\n"
            f"print(*sys.argv[1:], file=open('seen', 'w'))\nexit({status})"
        )
        tool.chmod(0o755)
        return tmp_path / "seen"

    return install


@pytest.mark.parametrize(("options", "target"), [([], "--write-sram"), (["--persistent"], "--write-flash")])
def test_flash_writes_the_sram_unless_asked(loader, tmp_path, options, target):
    seen = loader(0)
    assert main(["flash", "--board", "ulx3s-85f", *options]) == 0
    assert seen.read_text() == f"-b ulx3s {target} {tmp_path}/build/ulx3s-85f/ulx3s-85f.bit\n"


def test_flash_says_what_is_missing(loader, capsys):
    def error(name):
        assert main(["flash", "--board", name]) == 2
        return capsys.readouterr().err

    assert "opendpu build --board icepi-zero" in error("icepi-zero")
    assert "apt install openfpgaloader" in error("ulx3s-85f")
    loader(1)
    assert "is plugged in" in error("ulx3s-85f")


def test_flash_leaves_a_board_alone_that_is_in_use(loader, monkeypatch, capsys):
    seen, ends = loader(0), os.openpty()
    port = SimpleNamespace(device=os.ttyname(ends[1]), vid=0x0403, pid=0x6015, description="ULX3S")
    monkeypatch.setattr(list_ports, "comports", lambda: [port])
    with serial.Serial(port.device, exclusive=True):
        assert main(["flash", "--board", "ulx3s-85f"]) == 2
    assert f"using the board on {port.device}" in capsys.readouterr().err and not seen.exists()
    assert main(["flash", "--board", "ulx3s-85f"]) == 0 and seen.exists()
    for end in ends:
        os.close(end)


@victims.each_signal
def test_the_loader_finishes_the_bitstream_that_it_has_begun(loader, tmp_path, number):
    seen = loader(0, "open('begun', 'w')\nwhile os.path.exists('begun'): time.sleep(0.01)")
    victim = victims.start(lambda: main(["flash", "--board", "ulx3s-85f", "--persistent"]))
    victims.wait_until((tmp_path / "begun").exists)
    os.killpg(victim.pid, number)
    victim.join(0.4)
    assert victim.is_alive() or number == signal.SIGKILL
    (tmp_path / "begun").unlink()
    assert victims.finish(victim) == 128 + number
    victims.wait_until(seen.exists, 10)
