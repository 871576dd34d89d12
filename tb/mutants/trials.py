"""Runs pytest's tests on one mutant after another. They are collected once, and each mutant has a fork."""

import multiprocessing
import os
import re
import signal
import sys
import time

import pytest
from _pytest.runner import runtestprotocol
from hypothesis import Phase, settings

from .builds import SELECTOR

FORK = multiprocessing.get_context("fork")
# A test hangs once it has taken so many times its usual CPU time, and so many seconds more.
PATIENCE, GRACE_SECONDS = 5, 1


class Trials:
    """A plugin for pytest. `tests` are patterns for the tests' IDs, in the order in which they run.

    It calls `report(number, test)` for each of `numbers`, with the first test that fails or with None.
    """

    def __init__(self, tests, numbers, report):
        self._tests, self._numbers, self._report = tests, numbers, report

    def run(self, folder):
        files = dict.fromkeys(pattern.partition("::")[0] for pattern in self._tests)
        # cocotb stops at a bench's first failure.
        os.environ["COCOTB_MAX_FAILURES"] = "1"
        options = ["-m", "", "-p", "no:terminal", "-p", "no:cacheprovider", f"--basetemp={folder}"]
        if status := pytest.main([*files, *options, "-o", "addopts=--import-mode=importlib"], [self]):
            raise SystemExit(f"pytest ended with {status!r}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self):
        """Nobody reads the failing example, so it need not be a small one."""
        settings.register_profile("mutants", settings(phases=[Phase.explicit, Phase.generate]))
        settings.load_profile("mutants")

    def pytest_runtestloop(self, session):
        matches = [[item for item in session.items if re.match(each, item.nodeid)] for each in self._tests]
        if not all(matches):
            return self._stop(session, f"no test matches {self._tests[matches.index([])]}")
        items = list(dict.fromkeys(item for found in matches for item in found))
        usual = FORK.Array("d", len(items))
        if failed := _first_failure(items, 0, usual):
            return self._stop(session, f"{failed} fails with no fault planted")
        for number in self._numbers:
            self._report(number, _first_failure(items, number, usual))
        return True

    def _stop(self, session, reason):
        print(reason, file=sys.stderr)
        session.testsfailed += 1
        return True


def _first_failure(items, number, usual):
    """With no fault it notes the `usual` times."""
    passed = FORK.Value("i", 0)

    def run():
        os.environ[SELECTOR] = str(number)
        for at, (item, following) in enumerate(zip(items, [*items[1:], None], strict=True)):
            start = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, PATIENCE * usual[at] + GRACE_SECONDS if number else 0)
            reports = runtestprotocol(item, log=False, nextitem=following)
            if any(report.failed for report in reports):
                if not number:
                    print(*(report.longreprtext for report in reports), file=sys.stderr)
                return
            if not number:
                usual[at] = time.process_time() - start
            passed.value += 1

    process = FORK.Process(target=run)
    process.start()
    process.join()
    if passed.value == len(items):
        return None
    return items[passed.value].nodeid + (" (hangs)" if process.exitcode == -signal.SIGPROF else "")
