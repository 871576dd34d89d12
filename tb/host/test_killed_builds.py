"""A build that gets a signal leaves no process and no file, and builds that meet make one simulator."""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from random import Random

import platformdirs
import pytest
import ziglang

from opendpu import Config, Context, cache, tools
from opendpu.cli import main
from opendpu.devices import sim_build
from opendpu.kernels import build
from opendpu_boards import ecp5
from tb import victims

from .test_sim import multiply
from .test_tools import script

# Like Verilator, it has children of its own, which write to the current folder and to TMPDIR.
ENDLESS = """
[ "$1" = --version ] && exit
sh -c 'while :; do echo > $$.o; echo > "$TMPDIR/cc.s"; echo > {started}; sleep 0.01; done' &
wait"""


@pytest.fixture
def leftovers(tmp_path, monkeypatch):
    """Moves our cache and the temporary folder. Gives what lies in them, besides locks and whole entries."""
    folders = cached, temporary = tmp_path / "cache", tmp_path / "temporary"
    temporary.mkdir()
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *name, **options: cached)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setenv("TMPDIR", str(temporary))
    return lambda: [*folders[0].rglob("*partial*"), *temporary.iterdir()]


def stop(victim, number):
    os.kill(victim.pid, number)
    assert victims.finish(victim) == 128 + number


@victims.each_signal
@pytest.mark.parametrize("kind", ["simulator", "bitstream", "kernel"])
def test_the_tools_end_with_their_build(kind, number, leftovers, tmp_path, monkeypatch):
    script(tool := tmp_path / "bin/verilator", ENDLESS.format(started=tmp_path / "started"))
    monkeypatch.setenv("PATH", f"{tool.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(tools, "require", lambda tool: None)
    monkeypatch.setattr(ecp5, "prepared", lambda name: [tool])
    design = sim_build._Design("none", "builtins:dict", {}, (), (), sim_build.HARNESS, ())
    (tool.parent / "zig").symlink_to(tool)
    monkeypatch.setattr(ziglang, "__path__", [str(tool.parent)])
    monkeypatch.setattr(build, "RUNTIME", tmp_path)
    work = {
        "simulator": lambda: sim_build._library(design),
        "bitstream": lambda: ecp5.run_tool(tmp_path, ""),
        "kernel": lambda: build.elf_of("int main() {}"),
    }
    victim = victims.start(work[kind])
    victims.wait_until((tmp_path / "started").exists)
    assert leftovers() and len(victims.session(victim.pid)) > 2
    stop(victim, number)
    assert leftovers() == [] == list(tmp_path.glob("cache/simulators/*/"))


def test_what_a_power_cut_left_goes_with_the_next_entry_but_work_in_hand_stays(leftovers):
    (stale := cache.entry_path("old-1.0.partial-0123")).mkdir(parents=True)

    def fill(folder):
        assert not stale.exists()
        cache.ensure_entry("inner", lambda inner: None)
        (folder / "file").touch()

    assert (cache.ensure_entry("outer", fill) / "file").exists() and not leftovers()


def test_yowasp_compiles_a_tool_in_one_process_at_a_time(leftovers, tmp_path, monkeypatch):
    script(python := tmp_path / "python", f"cd {tmp_path}; echo in >> log; sleep 0.2; echo out >> log")
    monkeypatch.setattr(sys, "executable", str(python))
    both = [victims.start(lambda: not ecp5.prepared("yosys")) for _ in range(2)]
    assert list(map(victims.finish, both)) == [0, 0]
    assert (tmp_path / "log").read_text().split() == ["in", "out"] * 2


@pytest.mark.slow
def test_real_builds_are_killed_and_then_three_meet(leftovers, tmp_path, monkeypatch):
    def noted(*arguments):
        Path(tmp_path, f"builder-{os.getpid()}").touch()
        real(*arguments)

    def work():
        with Context("sim", Config.preset("tiny")) as ctx:
            multiply(ctx)

    real, random = sim_build._build, Random(0)
    monkeypatch.setattr(sim_build, "_build", noted)
    for stage in ("harness.cpp", "opendpu.v", "*.o"):
        for number in random.sample(victims.SIGNALS, 2):
            victim = victims.start(work)
            victims.wait_until(lambda: any(tmp_path.glob(f"temporary/*/{stage}")))  # noqa: B023
            victim.join(random.uniform(0, 1))
            stop(victim, number)
            assert leftovers() == []

    first = victims.start(work)
    victims.wait_until((tmp_path / f"builder-{first.pid}").exists)
    others = [victims.start(work) for _ in range(2)]
    first.join(1)
    stop(first, victims.SIGNALS[-1])
    for each in others:
        each.join()
    assert list(map(victims.finish, others)) == [0, 0] and leftovers() == []
    assert sum((tmp_path / f"builder-{each.pid}").exists() for each in others) == 1


@pytest.mark.slow
@victims.each_signal
def test_a_real_install_is_killed_and_the_next_works(number, leftovers, tmp_path, monkeypatch):
    def install():
        return main(["tools", "install"])

    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for name in ("rm", "sleep"):
        script(tmp_path / "bin" / name, f'exec {shutil.which(name, path=os.defpath)} "$@"')
    monkeypatch.setattr(tools, "TOOLS", (tools.ICARUS,))
    victim = victims.start(install)
    victims.wait_until(lambda: any(tmp_path.glob("cache/tools/*partial*/lib")))
    stop(victim, number)
    assert leftovers() == [] == list(tmp_path.glob("cache/tools/*/"))
    assert victims.finish(victims.start(install)) == 0 and leftovers() == []
