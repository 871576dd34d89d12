"""Runs cases in a child process with capped memory. Each command must end with status 0 or 2, and soon.

The limits on tensors, weights and pictures are scaled down, so that no valid file is large. Whatever still
takes much time or memory has slipped past them.
"""

import contextlib
import faulthandler
import functools
import io
import logging
import multiprocessing
import os
import random
import re
import resource
import shlex
import signal
import tempfile
import traceback
import warnings
from typing import NamedTuple

from opendpu import cli, limits
from opendpu.devices.hosted_memory import DEFAULT_MEMORY_BYTES

from .formats import FORMATS

ADDRESS_SPACE_BYTES = 2 * 10**9
MOST_GROWTH_BYTES = 200 << 20
MOST_CPU_SECONDS = 4
# For a hang inside a library, where no signal is handled. A first `report` may have a simulator to build.
MOST_SECONDS = 600
SCALED_LIMITS = {"TENSOR_ELEMENTS": 1 << 15, "WEIGHTS": 1 << 16, "PICTURE_PIXELS": 1 << 20}
# The threads of cached onnxruntime sessions slowly use up a child's address space.
BATCH = 150
FORK = multiprocessing.get_context("fork")


class Outcome(NamedTuple):
    """`statuses` are those of its commands. `fault` is empty if all went as it should."""

    number: int
    statuses: tuple = ()
    fault: str = ""


class Overtime(BaseException):
    pass


def outcomes(kind, numbers):
    """A fault ends the child, whose state is then in doubt, and another takes over."""
    waiting, (make_valid, make_case) = list(numbers), FORMATS[kind]
    # Making them starts threads, after which this process could not fork.
    with tempfile.TemporaryDirectory() as folder, FORK.Pool(1, os.chdir, [folder]) as pool:
        valid = pool.apply(make_valid)

    def lines(number):
        return make_case(random.Random(f"{kind} {number}"), valid)

    while waiting:
        batch, (source, sink) = waiting[:BATCH], multiprocessing.Pipe(duplex=False)
        with tempfile.TemporaryDirectory() as folder:
            child = FORK.Process(target=_serve, args=(lines, batch, folder, sink))
            child.start()
            sink.close()
            try:
                for _ in batch:
                    yield (outcome := source.recv())
                    del waiting[0]
                    if outcome.fault:
                        break
            except EOFError:
                child.join()
                yield Outcome(waiting.pop(0), fault=f"the process died with {child.exitcode}")
            finally:
                child.kill()
                child.join()


def _serve(lines, numbers, folder, sink):
    os.chdir(folder)
    # A device maps its memory, and touches little of it.
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_BYTES + DEFAULT_MEMORY_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    vars(limits).update(SCALED_LIMITS)
    cli.make_parser = functools.cache(cli.make_parser)  # a fifth of the time
    warnings.simplefilter("ignore")
    logging.disable()
    signal.signal(signal.SIGPROF, _stop)
    faulthandler.enable()
    for number in numbers:
        faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
        sink.send(outcome := _case(number, lines(number)))
        if outcome.fault:
            return


def _stop(*_):
    raise Overtime(f"more than {MOST_CPU_SECONDS} s of CPU time")


def _case(number, lines):
    statuses, line = [], ""
    try:
        with contextlib.suppress(StopIteration):
            while line := lines.send(statuses[-1] if statuses else None):
                statuses.append(_command(line))
    except Exception, Overtime:
        return Outcome(number, tuple(statuses), f"opendpu {line}\n{traceback.format_exc()}")
    return Outcome(number, tuple(statuses))


def _command(line):
    before, said = _peak_bytes(), io.StringIO()
    signal.setitimer(signal.ITIMER_PROF, MOST_CPU_SECONDS)
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said):
            status = cli.main(shlex.split(line))
    except SystemExit as stop:  # from argparse, for an input whose name looks like an option
        status = stop.code
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    message = said.getvalue()
    assert status == 0 or (status == cli.EXIT_ERROR and "error: " in message), message
    assert not re.search(f"{cli.OUT_OF_MEMORY}|bad_alloc|to allocate", message), message
    assert (growth := _peak_bytes() - before) < MOST_GROWTH_BYTES, f"it took {growth >> 20} MiB more"
    return status


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
