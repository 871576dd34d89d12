"""Whenever a signal comes, an output is as it was or whole, and nothing lies beside it."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import cv2
import numpy as np
import pytest

from opendpu import Context, files
from opendpu.cli import main
from opendpu.program import Program
from opendpu_boards import guard
from opendpu_hdl import verilog
from tb import victims
from tb.victims import Points

from .test_detect import COMPILE, opendpu  # noqa: F401

OUT = Path("out")
EVERY = 10**6
NAMES = ("a", "b c", "-d")


def trace():
    with Context("sim:tiny", waveform="out/job.vcd") as ctx:
        ctx.memset(ctx.malloc(64), 1)
        (OUT / "..").mkdir(exist_ok=True)  # a point while the file is open


COMMANDS = {
    "compile": f"{COMPILE} -o out/net.dpu",
    "run": "run net.dpu pictures --device model -o out/y.npz",
    "report": "report net.dpu -o out/page.html",
    "export": "export net.dpu -o out",
    "generate": "generate --preset tiny --testbench -o out",
    "detect": "detect net.dpu pictures clip.avi --device model -o out",
    "sweep": "bench --sweep net.dpu -o out/sweep.html",
    "save": lambda: Program.load("net.dpu").save("out/net.dpu"),
    "waveform": trace,
}
CALLS = {
    "file": lambda: files.write_atomically(OUT / "a", "new"),
    "folder": lambda: files.write_folder(OUT, dict.fromkeys(NAMES, "new")),
    "new folder": lambda: files.write_folder(OUT / "new", dict.fromkeys(NAMES, "new")),
}


def contents():
    return {path: path.read_bytes() for path in OUT.rglob("*") if path.is_file()}


def restore(old):
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir()
    for path, content in old.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def assault(work, most, *, each_alone=False, fresh=False):
    """`work(points)` replaces old files, or if `fresh` makes new ones."""
    restore({})
    points = Points()
    assert victims.finish(victims.start(lambda: work(points))) == 0
    new = contents()
    old = {} if fresh else dict.fromkeys(new, b"old")
    assert new and points.count
    for number, point in (chosen := victims.cases(Random(points.count), points.count, most)):
        restore(old)
        status = victims.finish(victims.start(lambda: work(Points(number, point))))  # noqa: B023
        found, case = contents(), (number, point, status)
        # Python drops a Ctrl-C that comes within a finalizer.
        assert status == 128 + number or (status == 0 and found == new), case
        assert not list(OUT.rglob(".*")), case
        if each_alone:
            assert found.keys() == new.keys(), case
            assert all(found[path] in (old[path], new[path]) for path in new), case
        else:
            assert found in (old, new), case
    print(f"{len(chosen)} kills")


@victims.short_and_long("most", 25, EVERY)
@pytest.mark.parametrize("call", CALLS)
def test_a_signal_at_any_step_of_writing(call, most, tmp_path, monkeypatch):
    def work(points):
        with points.in_python(files, guard, subprocess, contextlib):
            CALLS[call]()

    monkeypatch.chdir(tmp_path)
    assault(work, most, fresh=call == "new folder")


@victims.short_and_long("most", 2, EVERY)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name == "sweep")) for name in COMMANDS]
)
def test_a_signal_at_any_write_of_a_command(name, most, opendpu, monkeypatch):  # noqa: F811
    def work(points):
        points.at_writes()
        return line() if callable(line := COMMANDS[name]) else main(shlex.split(line))

    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 64))
    for shade in range(3):
        video.write(np.full((64, 64, 3), 50 * shade, np.uint8))
    video.release()
    monkeypatch.setattr(verilog, "generate", lambda *arguments: "module opendpu();\nendmodule\n")
    assault(work, most, each_alone=name == "detect")


def test_a_writer_that_is_not_atomic_would_be_noticed(tmp_path, monkeypatch):
    def work(points):
        points.at_writes()
        (OUT / "a").write_text("new")

    monkeypatch.chdir(tmp_path)
    with pytest.raises(AssertionError):
        assault(work, EVERY)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["compile", "run", "detect"])
def test_a_signal_from_outside_at_any_time(name, opendpu):  # noqa: F811
    """From the interpreter's start to its end, and to the whole group, as a terminal sends it."""
    line = [sys.executable, "-m", "opendpu", *shlex.split(COMMANDS[name].replace("clip.avi", ""))]

    def work():
        os.execv(sys.executable, line)

    restore({})
    started = os.times().elapsed
    assert victims.finish(victims.start(work)) == 0
    seconds, new, random = os.times().elapsed - started, contents(), Random(0)
    for number in victims.SIGNALS * 5:
        restore(dict.fromkeys(new, b"old"))
        victim = victims.start(work)
        victim.join(random.uniform(0.05, seconds))
        if victim.exitcode is None:
            os.killpg(victim.pid, number)
        victims.finish(victim)
        found = contents()
        assert found.keys() == new.keys() and all(found[path] in (b"old", new[path]) for path in new)
