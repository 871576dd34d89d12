"""Cycle counts on the `m256` RTL. They are exact, so a regression fails."""

import numpy as np
import pytest

import opendpu
from opendpu.compiler import compile_model

# What each takes now, and the lowest estimate of Arm's Vela for an Ethos-U with as many MACs.
MLPERF_TINY = {
    "kws_dscnn": (14_893, 41_799),
    "vww_mobilenetv1": (54_117, 128_345),
    "ic_resnet8": (51_659, 88_206),
    "ad_autoencoder": (36_134, 40_929),
}


@pytest.mark.parametrize("name", MLPERF_TINY)
def test_mlperf_tiny(data, name):
    program = compile_model(data / "tflite" / f"{name}_int8.tflite")
    with opendpu.Context("sim:m256") as context, context.load(program) as network:
        network.run(np.load(data / "samples" / f"{name}_int8.npz")["input"][:1])
        pinned, peer = MLPERF_TINY[name]
        assert context.counters["cycles"] == pinned < peer


def test_a_large_gemm_keeps_the_array_busy():
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 512, 512), np.int8)
    with opendpu.Context("sim:m256") as context:
        np.testing.assert_array_equal(context.matmul(a, b), a.astype(float) @ b)
        assert 512**3 / (256 * context.counters["cycles"]) >= 0.95
