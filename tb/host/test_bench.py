"""`opendpu bench`, and the accounting of cycles by layer."""

import json
import math
import sys

import numpy as np
import pytest

from opendpu import golden
from opendpu.bench import measure, text
from opendpu.bench.accounting import account
from opendpu.bench.builder import Builder
from opendpu.bench.networks import STAGES
from opendpu.bench.peers import PEERS, Peer
from opendpu.bench.suites import SUITES, Case, select
from opendpu.cli import main
from opendpu.executable import Executable
from opendpu.profiling import Profile
from opendpu_hdl.config import PRESETS, Config
from opendpu_hdl.isa import Opcode
from opendpu_hdl.registers import COUNTERS


def bench(capsys, *arguments):
    assert main(["bench", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_two_networks_beside_their_peer(capsys):
    summary = bench(capsys, "KWS", "autoencoder", "--layers")
    kws, autoencoder = results = summary["results"]
    assert kws["peer"] == {"name": "Ethos-U85", "origin": "recorded", "cycles": 41_003, "efficiency": None}
    assert kws["ratio"] == 41_003 / kws["cycles"] and kws["efficiency"] == 2_656_768 / (256 * kws["cycles"])
    assert autoencoder["roofline_limit"] == "memory"
    assert autoencoder["dram_bytes"] > autoencoder["macs"]
    mean = pytest.approx(math.sqrt(kws["ratio"] * autoencoder["ratio"]))
    assert summary["geometric_means"] == [{"config": "m256", "networks": 2, "ratio": mean}]
    assert any("clock far higher" in note for note in summary["notes"])
    for result in results:
        layers = result["layers"]
        assert result["roofline_cycles"] < result["cycles"] == sum(layer["cycles"] for layer in layers)
        assert sum(layer["dram_bytes"] for layer in layers) == pytest.approx(result["dram_bytes"], abs=10)
        for layer in layers:
            assert min(layer["causes"].values()) >= 0 and sum(layer["causes"].values()) == layer["cycles"]
    # One row of activations leaves the array nothing to do but wait for weights.
    assert sum(layer["causes"]["weights"] for layer in autoencoder["layers"]) > 0.7 * autoencoder["cycles"]


def test_each_cycle_of_a_known_job_goes_to_its_cause():
    net = Builder((4, 4, 16))
    net.conv(8)
    net.depthwise()
    # The array runs from 21 to 60, and the vector engine from 51 to 110.
    names = ["cycles", "array_cycles", "weight_stalls", "output_stalls", "bank_stalls", "vector_cycles"]
    first = np.array([[21, 1, 5, 0, 0, 0], [51, 14, 5, 14, 3, 1]])
    last = np.array([[60, 16, 5, 21, 3, 10], [110, 16, 5, 21, 3, 54]])
    totals = np.array([130, 16, 5, 21, 3, 54])

    def counters(values):
        named = dict(zip(names, values.T, strict=True))
        return {name: named.get(name, 0 * named["cycles"]) for name in map(str.lower, COUNTERS)}

    executable = object.__new__(Executable)
    vars(executable).update(
        config=Config.sized(256, vector_lanes=32),
        computations=np.array([(Opcode.ARRAY, 0, 16), (Opcode.VECTOR, 1, 54)]),
    )
    conv, depthwise = account(net.graph(), Profile(executable, *map(counters, (first, last, totals)), {}))
    assert conv.causes == {"useful": 8, "padding": 8, "weights": 5, "activations": 15 + 3, "output": 21}
    # 36 of its 54 taps are useful, and 44 come after the array's last.
    assert depthwise.causes == {"useful": 29, "padding": 15, "weights": 0, "activations": 0, "output": 6 + 20}
    assert (conv.overlapped, depthwise.overlapped) == (0, 10)


def test_a_network_of_several_graphs_is_their_sum(monkeypatch, capsys):
    monkeypatch.setitem(STAGES, "twice", STAGES["gemm-17x33x65"] * 2)
    once, twice = bench(capsys, "gemm-17x33x65", "twice", "--preset", "m32")["results"]
    assert (once["macs"], once["peer"], once["config"]) == (17 * 33 * 65, None, "m32")
    for key in ("macs", "cycles", "roofline_cycles", "dram_bytes"):
        assert twice[key] == pytest.approx(2 * once[key], rel=0.01)


def test_wrong_results_get_no_figure(monkeypatch, capsys):
    run = golden.run
    monkeypatch.setattr(golden, "run", lambda *given: {name: ~y for name, y in run(*given).items()})
    assert main(["bench", "gemm-17x33x65", "--preset", "m32"]) == 2
    output = capsys.readouterr()
    assert output.out == "" and "differs from the golden model in 561 of the 561 values" in output.err


def test_a_model_its_program_and_the_built_in_network_take_the_same_cycles(data, tmp_path, capsys):
    model, program = data / "tflite/kws_dscnn_int8.tflite", tmp_path / "my net.dpu"
    assert main(["compile", str(model), "-o", str(program)]) == 0
    capsys.readouterr()
    results = bench(capsys, model, program, "kws")["results"]
    assert len({(each["cycles"], each["macs"], each["roofline_cycles"]) for each in results}) == 1
    assert results[0]["cpu_ops"] == ["Softmax"] and results[1]["peer"] is None
    assert bench(capsys, program, "--preset", "m32", "--estimate")["results"][0]["config"] == "m32"


@pytest.mark.parametrize(
    ("name", "file"), [("kws", "kws_dscnn_int8"), ("vww", "vww_mobilenetv1_int8"), (None, "ic_resnet8_float")]
)
def test_vela_gives_the_recorded_figures_and_none_for_what_it_cannot_run(data, name, file):
    peer = Case(str(data / f"tflite/{file}.tflite"), None).peer(PRESETS["m256"])
    recorded = PEERS["m256"].get(name)
    assert peer == (recorded and Peer(recorded.name, "run", recorded.cycles))


def test_without_vela_a_tflite_file_has_no_peer(data, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "ethosu", None)
    assert Case(str(data / "tflite/kws_dscnn_int8.tflite"), None).peer(PRESETS["m256"]) is None
    assert "ethos-u-vela" in caplog.text


def test_published_figures_and_estimates_are_marked(capsys):
    assert main(["bench", "squeezenet", "--preset", "m2048", "--estimate"]) == 0
    output = capsys.readouterr().out
    assert "DPU B4096 44% (published)" in output and "Nothing was run" in output
    assert "clock far higher" in output
    assert Peer("", "published", efficiency=0.4).ratio(cycles=1000, efficiency=0.8) == 2


def test_a_layers_name_stays_on_its_line():
    program = Case("gemm-17x33x65", PRESETS["m32"]).program()
    (layer,) = measure.summarize("gemm", program, measure.run_on_noise(program)).layers
    vars(layer)["name"] = "a\nb\x1b[2J"
    _, row, total, _ = text.layer_table([layer]).splitlines()
    assert row.endswith(r"'a\nb\x1b[2J'") and f"{layer.cycles:,}" in total


def test_selection():
    def chosen(*arguments):
        return [(case.name, case.config.macs) for case in select(*arguments)]

    both = [(name, int(preset[1:])) for preset, peers in PEERS.items() for name in peers]
    assert chosen([], None) == both and len(both) == 16
    assert chosen([], PRESETS["m2048"]) == chosen(["dpu"], None) == both[7:]
    assert chosen(["wide", "kws"], PRESETS["m32"])[-2:] == [("fastestdet", 32), ("kws", 32)]
    assert {name for _, names in SUITES.values() for name in names} == STAGES.keys()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["kws", "resnet19"], "resnet19 is no file, suite or network"),
        (["kws", "--input-shape", "1,49,10,1"], "applies to model files"),
        (["kws", "--board", "ulx3s-85f"], "not a board's"),
        ([__file__], "test_bench.py"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(capsys, arguments, message):
    assert main(["bench", *arguments]) == 2
    output = capsys.readouterr()
    assert message in output.err and output.out == ""
