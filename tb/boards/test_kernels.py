"""Kernels on the simulated board that has workers, over the link."""

import numpy as np
import pytest

from opendpu import KernelError
from opendpu.devices.board_sim import SimulatedBoard
from opendpu_boards import board
from tb.kernels.sources import check_scatter, example, run

from .conftest import connect


@pytest.mark.slow
def test_kernels_run_and_fail_over_the_link(capsys):
    x, y = np.random.default_rng(0).integers(-(2**30), 2**30, (2, 100), np.int32)
    state, weights = np.random.default_rng(0).integers(-128, 128, (2, 9, 9), np.int8)
    module = example("kernel_gemm")
    with SimulatedBoard(board.find("ulx3s-85f-w4")) as simulated, connect(simulated) as ctx:
        with pytest.raises(KernelError, match="still running"):
            run(ctx, 'int main(void) { for (;;) __asm__ volatile(""); }', {"timeout_cycles": 20_000})
        assert np.array_equal(example("vector_add")["vector_add"](ctx, x, y)[0], x + y)
        assert capsys.readouterr().out == "4 workers added 100 pairs\n"
        assert np.array_equal(
            module["on_device"](ctx, state, weights, 2), module["in_numpy"](state, weights, 2)
        )
        check_scatter(ctx, 3, 64)
