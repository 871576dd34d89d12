"""Cycle counts on the RTL. They are exact, so a regression fails."""

import numpy as np
import pytest

import opendpu
from opendpu.bench.measure import run_on_noise, summarize
from opendpu.bench.suites import Case
from opendpu.compiler import compile_model
from opendpu_hdl.config import PRESETS

# The cycles that each takes now, and the most that it may take: the project's target.
MLPERF_TINY = {
    "kws_dscnn": (14_893, 20_800),
    "vww_mobilenetv1": (51_284, 55_000),
    "ic_resnet8": (51_737, 58_000),
    "ad_autoencoder": (36_134, 38_000),
}
# The least share of `m2048`'s MACs that each must use.
EFFICIENCIES = {"resnet18": 0.88, "squeezenet": 0.86, "mobilenet-v1": 0.76, "mobilenet-v2": 0.58}


def measured(name, preset):
    """In a run that gives the golden model's bytes, and whose estimate is within 5%."""
    program = Case(name, PRESETS[preset]).program()
    result = summarize(name, program, run_on_noise(program))
    assert result.estimated_cycles == pytest.approx(result.cycles, rel=0.05)
    return result


@pytest.mark.parametrize("name", MLPERF_TINY)
def test_mlperf_tiny(data, name):
    program = compile_model(data / "tflite" / f"{name}_int8.tflite")
    with opendpu.Context("sim:m256") as context, context.load(program) as network:
        network.run(np.load(data / "samples" / f"{name}_int8.npz")["input"][:1])
        pinned, target = MLPERF_TINY[name]
        assert context.counters["cycles"] == pinned <= target
        assert program.estimated_cycles == pytest.approx(pinned, rel=0.05)


def test_mobilenet_v2():
    assert measured("mobilenet-v2", "m256").cycles == 1_562_033 <= 1_570_000


@pytest.mark.parametrize("name", ["gemm-1x1000x1000", "gemm-100x100x100", "gemm-1000x10x1000"])
def test_awkward_gemms_stay_near_their_roofline(name):
    assert measured(name, "m256").of_roofline >= 0.6


@pytest.mark.parametrize("name", EFFICIENCIES)
def test_the_estimate_for_m2048(name):
    """Its simulator takes too long to build for every run of the tests."""
    assert summarize(name, Case(name, PRESETS["m2048"]).program(), []).efficiency >= EFFICIENCIES[name]


@pytest.mark.slow
@pytest.mark.parametrize("name", EFFICIENCIES)
def test_m2048(name):
    assert measured(name, "m2048").efficiency >= EFFICIENCIES[name]


def test_a_large_gemm_keeps_the_array_busy():
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 512, 512), np.int8)
    with opendpu.Context("sim:m256") as context:
        np.testing.assert_array_equal(context.matmul(a, b), a.astype(float) @ b)
        assert 512**3 / (256 * context.counters["cycles"]) >= 0.95
