"""Processes that get a signal at a chosen point of their work, and what they leave running."""

import contextlib
import itertools
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import pytest

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
each_signal = pytest.mark.parametrize("number", SIGNALS, ids=lambda number: number.name)
PATIENCE = 120
# A copy of this process starts in milliseconds, with all that is imported and patched.
FORK = multiprocessing.get_context("fork")


def short_and_long(name, short, long):
    return pytest.mark.parametrize(name, [short, pytest.param(long, marks=pytest.mark.slow)])


def start(work):
    """Runs `work` in a session of its own, as from a terminal. What it returns is the exit status."""

    def body():
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        try:
            sys.exit(work())
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)

    (process := FORK.Process(target=body, daemon=True)).start()
    return process


def finish(process):
    """Its status as a shell gives it, once all that it started has ended too."""
    process.join(PATIENCE)
    if process.exitcode is None:
        process.kill()
        pytest.fail("the process hangs")
    wait_until(lambda: not session(process.pid), 10)
    return process.exitcode if process.exitcode >= 0 else 128 - process.exitcode


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def session(leader):
    """The live processes of a session."""
    found = []
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.getsid(int(pid)) == leader and ") Z " not in Path(f"/proc/{pid}/stat").read_text():
                found.append(pid)
    return found


class Points:
    """Counts the points that are passed, also in another process, and sends a signal at the one numbered."""

    def __init__(self, number=None, chosen=-1):
        self._number, self._chosen, self._count = number, chosen, FORK.RawValue("i")

    @property
    def count(self):
        return self._count.value

    def passed(self):
        self._count.value += 1
        if self.count == self._chosen + 1:
            signal.raise_signal(self._number)

    @contextlib.contextmanager
    def in_python(self, *modules):
        """Wherever Python may handle a signal in these modules: as a function starts, and after one in C."""
        files = {module.__file__ for module in modules}

        def profile(frame, event, argument):
            # An exception in a generator expression that is being closed would be dropped.
            code = frame.f_code
            if event in ("call", "c_return") and code.co_filename in files and code.co_name != "<genexpr>":
                self.passed()

        sys.setprofile(profile)
        try:
            yield
        finally:
            sys.setprofile(None)

    def at_writes(self):
        """For the rest of this process: before and after each change under the current folder."""
        folder = Path.cwd()

        def after(frame, event, argument):
            if event == "c_return":
                sys.setprofile(None)
                self.passed()

        def audit(event, arguments):
            writes = event in ("os.rename", "os.mkdir") or (event == "open" and arguments[2] & os.O_ACCMODE)
            named = writes and not isinstance(arguments[0], int)
            if named and Path(os.fsdecode(arguments[0])).absolute().is_relative_to(folder):
                self.passed()
                sys.setprofile(after)

        sys.addaudithook(audit)


def cases(random, count, most):
    """Up to `most` pairs of a signal and one of `count` points."""
    pairs = list(itertools.product(SIGNALS, range(count)))
    return random.sample(pairs, min(most, len(pairs)))
