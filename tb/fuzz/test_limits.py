"""Past a limit a file is refused at once, with little memory. Just below one, work grows with the job."""

import contextlib
import cProfile
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from opendpu import InvalidError, limits
from opendpu.compiler import _for_timing, compile_model, load_network
from opendpu.naming import unique_name
from opendpu.pipeline import Port, Preprocessing
from opendpu.samples import Samples
from tb.imported import layer, write_cfg, write_prototxt
from tb.onnx_models import classifier, model, random_inputs
from tb.tflite_models import Operator, Tensor, serialize

from .oversize import CASES, PORTS
from .runner import ADDRESS_SPACE_BYTES

MOST_SECONDS = 2
# Each command's time includes that of starting Python and importing the compiler, which here happens once.
CAPPED = f"""
import contextlib, io, json, os, resource, shlex, sys, time
resource.setrlimit(resource.RLIMIT_AS, ({ADDRESS_SPACE_BYTES},) * 2)
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or the address space in use would grow with the machine's cores
import opendpu.compiler
from opendpu.cli import main
starting, results = time.process_time(), {{}}
for folder, line in json.load(sys.stdin).items():
    os.chdir(folder)
    start = time.process_time()
    with contextlib.redirect_stderr(io.StringIO()) as said:
        status = main(shlex.split(line))
    results[folder] = status, said.getvalue(), starting + time.process_time() - start
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    top, lines = tmp_path_factory.mktemp("oversize"), {}
    onnx.save(classifier(), top / "net.onnx")
    np.save(top / "x.npy", random_inputs(classifier())["x"])
    settings = {"calibration": top / "x.npy", "preprocessing": Preprocessing((0,), (255,))}
    compile_model(classifier(), **settings).save(top / "net.dpu")
    for name, (_, make) in CASES.items():
        (top / name).mkdir()
        with contextlib.chdir(top / name):
            lines[str(top / name)] = make()
    command = [sys.executable, "-c", CAPPED]
    done = subprocess.run(command, input=json.dumps(lines), stdout=subprocess.PIPE, text=True, check=True)
    return {Path(folder).name: result for folder, result in json.loads(done.stdout.splitlines()[-1]).items()}


def test_past_a_limit_a_file_is_refused_quickly_in_2_gb(refusals):
    """One test, so that its files are made once however many processes share the suite."""
    for name, (_, _, seconds) in refusals.items():
        print(f"{seconds:5.2f} s  {name}")
    wrong = {
        name: (status, message, seconds)
        for name, (status, message, seconds) in refusals.items()
        if status != 2 or CASES[name][0] not in message or len(message) > 400 or seconds > MOST_SECONDS
    }
    assert refusals.keys() == CASES.keys() and not wrong


def test_the_docs_state_each_limit():
    page = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    stated = re.findall(r"\| ([\d,]+)[^|]*\| `(\w+)` \|", page)
    assert {name: int(number.replace(",", "")) for number, name in stated} == {
        name: value for name, value in vars(limits).items() if name.isupper()
    }


def test_a_stream_is_read_up_to_its_limit():
    for content, most in ((b"a\nb", 3), (b"a\nb\n", 3)):
        source, sink = os.pipe()
        os.write(sink, content)
        os.close(sink)
        with (
            pytest.raises(InvalidError, match="goes on past 3")
            if len(content) > most
            else contextlib.nullcontext()
        ):
            assert limits.read_file(f"/dev/fd/{source}", most) == content
        os.close(source)


def test_a_billion_samples_take_no_memory():
    many = np.broadcast_to(np.int8(7), (10**9, 1))
    samples = Samples([Port("x", (1, 1), "int8")], [many, many[:0], np.int8([[1], [2]])])
    assert len(samples) == 10**9 + 2
    assert [samples[n]["x"].item() for n in (0, -3, -2, -1)] == [7, 7, 1, 2]


def test_names_with_one_stem_count_up():
    taken = set()
    for _ in range(70):
        taken.add(unique_name("a", taken))
    assert taken == {"a", *(f"a#{n}" for n in range(2, 71))}


def onnx_chain(*ops):
    def make(folder, count):
        source = model(PORTS, "y = Relu(x)", w=np.ones((1, 1, 1, 1), np.float32))
        names = ["x", *(f"t{n}" for n in range(count - 1)), "y"]
        del source.graph.node[:]
        for n in range(count):
            op = ops[n % len(ops)]
            source.graph.node.append(
                helper.make_node(op, [names[n], *["w"] * (op == "Conv")], [names[n + 1]])
            )
        return source

    return make


def tflite_chain(folder, count):
    tensors = [Tensor((1, 2, 2, 2), 0.1) for _ in range(count + 1)]
    operators = [Operator("MAXIMUM", [tensors[n]] * 2, tensors[n + 1]) for n in range(count)]
    (folder / "net.tflite").write_bytes(serialize(operators))
    return folder / "net.tflite"


CHAINS = {
    "darknet": lambda folder, count: write_cfg(folder, "[activation] activation=tanh " * count),
    "caffe": lambda folder, count: write_prototxt(folder, layer("TanH", tops="x") * count, x=(1, 2)),
    "caffe outputs": lambda folder, count: write_prototxt(
        folder, "".join(layer("TanH", tops=f"y{n}") for n in range(count)), x=(1, 2)
    ),
    "tflite": tflite_chain,
    "onnx": onnx_chain("Conv", "Softmax"),
}


def lowered(source):
    network = load_network(source, random_weights=True)
    return _for_timing(network, None)


def calls_made(work):
    """Unlike time, their count is the same on every run."""
    profile = cProfile.Profile()
    profile.runcall(work)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("name", CHAINS)
def test_work_before_scheduling_is_linear_in_the_layers(name, tmp_path):
    def calls(count):
        source = CHAINS[name](tmp_path, count)
        return calls_made(lambda: lowered(source))

    calls(2)  # imports and caches
    few, more, most = map(calls, (16, 32, 64))
    assert most - more < 2.05 * (more - few)


@pytest.mark.slow
@pytest.mark.parametrize("name", CHAINS)
def test_a_network_at_the_limit_on_operators_is_lowered(name, tmp_path):
    assert lowered(CHAINS[name](tmp_path, limits.OPERATORS)).stages
