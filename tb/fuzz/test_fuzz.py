"""The start of `make fuzz`."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from opendpu import OpenDpuError, samples
from opendpu.compiler import load_network
from opendpu.pipeline import Port

from . import seeds
from .formats import FORMATS

CASES = 15


def test_a_damaged_file_works_or_is_refused():
    """A new process has no threads yet, so it can fork, and it is small enough for the cap on memory."""
    command = [sys.executable, "-m", "tb.fuzz", "--cases", str(CASES)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stdout
    accepted = dict(
        re.findall(rf"^(\w+): {CASES} files, (\d+) accepted, 0 faults$", done.stdout, re.MULTILINE)
    )
    # Mutants that all failed, or all passed, would not have gone far into the readers.
    assert accepted.keys() == FORMATS.keys() and all(0 < int(count) < CASES for count in accepted.values())


@pytest.mark.parametrize(("kind", "number"), [("picture", 83), ("dpu", 461)])
def test_a_case_that_once_gave_a_traceback(kind, number):
    command = [sys.executable, "-m", "tb.fuzz", "--first", str(number), "--cases", "1", kind]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)


def test_a_reader_that_fails_with_an_index_error_does_not_end_the_frames(monkeypatch):
    frames = samples.Samples([Port("x", (1, 2), "float32")], np.zeros((3, 2), np.float32))
    monkeypatch.setattr(samples._Chain, "read", lambda chain, index: [0][index])
    with pytest.raises(IndexError):
        list(frames)


def test_a_function_of_an_opset_that_does_not_exist():
    (source,) = (each for each in seeds.onnx_models() if each.functions)
    source.functions[0].opset_import[0].version = 1000
    with pytest.raises(OpenDpuError, match=r"functions|not valid ONNX"):
        load_network(source)
