"""`opendpu devices` shows what other processes have open."""

import json
import os
import subprocess
import sys
import tempfile
import threading

import pytest

from opendpu import Config, Context
from opendpu.monitor import PREFIX, open_devices

from .test_context import chain, check_frame

THREE = Config.sized(32, cores=3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """In place of the one where the other tests' devices show."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_memory_and_load_follow_the_device(command, folder):
    with Context("model", THREE) as ctx:
        job, started, may_end = ctx.prepare(chain(2, THREE)), threading.Event(), threading.Event()
        check_frame(job)
        ctx.free(ctx.malloc(5000))
        (idle,) = open_devices(0.01)
        assert (idle.name, idle.pid, idle.config) == ("model", os.getpid(), THREE)
        assert (idle.used_bytes, idle.jobs, idle.load) == (ctx.used_bytes, (1, 0, 0), (0, 0, 0))

        ctx.device.wait_for_interrupt = lambda: started.set() or may_end.wait()
        (running := threading.Thread(target=check_frame, args=(job,))).start()
        started.wait()
        try:
            text = command("devices")
        finally:
            may_end.set()
        running.join()
        assert f"model, open in process {os.getpid()}" in text and "cores=3" in text
        assert f"memory: {ctx.used_bytes:,} bytes in use, of 1,024 MiB" in text
        assert "load: core 0 100%, jobs: 1; core 1 0%, jobs: 0" in text
    assert not list(folder.iterdir()) and "open in" not in command("devices")


def test_another_process_shows_until_it_is_killed(command, folder):
    code = "import opendpu; ctx = opendpu.Context('model:m32'); ctx.malloc(8192); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        (shown,) = json.loads(command("devices --json --device model:m32"))["open"]
        other.kill()
    assert (shown["pid"], shown["used_bytes"], shown["config"]["macs"]) == (other.pid, 8192, 32)
    assert open_devices() == [] == list(folder.iterdir())


def test_a_device_that_nobody_has_open(command):
    text = command("devices --device model:tiny")
    assert text.startswith("model:tiny, not in use") and "weight_bytes=512" in text
    assert "no device 9" in command("devices --device 9", 2)


def test_other_files_are_passed_over(folder):
    for name, content in (("empty", b""), ("text", b"x" * 500), ("list", bytes(104) + b"[]")):
        (folder / f"{PREFIX}{name}").write_bytes(content)
    (folder / f"{PREFIX}folder").mkdir()
    assert open_devices() == []


def test_a_device_opens_where_no_file_can_be_written(folder):
    folder.rmdir()
    with Context("model") as ctx:
        check_frame(ctx.prepare(chain(2)))


def test_killed_processes_files_go_when_a_device_is_next_opened(folder):
    """Even where the process's number has passed to another."""
    with Context("model") as ctx:
        ctx.malloc(1)
        content = next(folder.iterdir()).read_bytes()
    for name, data in (("whole", content), ("empty", b"")):
        (folder / f"{PREFIX}{name}").write_bytes(data)
        os.utime(folder / f"{PREFIX}{name}", (0, 0))
    subprocess.run([sys.executable, "-c", "import opendpu; opendpu.Context('model').malloc(1)"], check=True)
    assert not list(folder.iterdir())
