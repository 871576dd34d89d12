"""What kernels compute: the processors, their shared cache, the calls and the array."""

import dataclasses
import itertools

import numpy as np
import pytest

import opendpu
from opendpu_hdl import verilog
from opendpu_hdl.config import PRESETS

from .sources import check_scatter, example, run

# Lines this far apart fall into one set of the shared cache, or into two.
SAME_SET_BYTES = 513 * 64


@pytest.mark.parametrize("size", [1, 100, 3001])
def test_vector_addition(ctx, size):
    x, y = np.random.default_rng(size).integers(-(2**30), 2**30, (2, size), np.int32)
    assert np.array_equal(example("vector_add")["vector_add"](ctx, x, y)[0], x + y)


def test_serial_code_parallel_code_and_the_array_take_turns(ctx):
    module = example("kernel_gemm")
    state, weights = np.random.default_rng(0).integers(-128, 128, (2, 13, 13), np.int8)
    expected = module["in_numpy"](state, weights, 3)
    assert expected.any() and np.array_equal(module["on_device"](ctx, state, weights, 3), expected)


def test_the_workers_run_beside_the_array_and_programs_queue_for_it(ctx):
    source = """
    const int8_t *a, *b; int8_t *scaled; int32_t *sums, *own; array_program first, second;
    static void fill(void) { own[core_id()] = 7 * core_id(); }
    int main(void) {
        array_start(&first, a + 1, b, scaled);
        array_start(&second, scaled, b, sums);
        parallel_start(fill);
    }"""
    a, b = np.random.default_rng(1).integers(-9, 9, (2, 9, 8), np.int8)
    scaled, sums, own = np.zeros((8, 8), np.int8), np.zeros((8, 8), np.int32), np.zeros(4, np.int32)
    first = ctx.gemm_program(m=8, n=8, k=8, bias=np.arange(8), scale=1, activation="relu")
    arguments = {"first": first, "second": ctx.gemm_program(m=8, n=8, k=8)}
    launch = run(ctx, source, a=a, b=b, scaled=scaled, sums=sums, own=own, **arguments)
    expected = np.clip(a.ravel()[1:65].reshape(8, 8) @ b[:8].astype(int) + np.arange(8), 0, 127)
    assert np.array_equal(scaled, expected) and np.array_equal(sums, expected @ b[:8])
    assert own.tolist() == [0, 7, 14, 21]
    assert launch.cycles is None or 0 < launch.counters["array_cycles"] < launch.cycles


@pytest.mark.parametrize(("count", "stride"), [(3, 64), (6, SAME_SET_BYTES), (2000, 96)])
def test_bytes_of_one_line_from_all_workers_are_kept_and_seen_after_a_barrier(ctx, count, stride):
    check_scatter(ctx, count, stride)


@pytest.mark.parametrize("workers", [1, 3])
def test_fewer_workers(ctx, workers):
    check_scatter(ctx, 20, 64, steps=20, workers=workers)


def test_only_the_bytes_that_a_kernel_stored_go_back_to_memory():
    """The host writes into a line that the kernel has read and changed."""
    source = """volatile uint8_t *line;
    int main(void) { line[1] = line[0] + 1; for (int n = 0; n < 4000; n++) __asm__ volatile(""); }"""
    with opendpu.Context("sim:m64w4") as ctx:
        device, buffer = ctx.device, ctx.malloc(64)
        ctx.memset(buffer, 5)
        tick, ticks = device.advance, itertools.count()

        def advance():
            if next(ticks) == 1:
                assert device.read_memory(buffer.address, 2) == bytes([5, 5])
                device.write_memory(buffer.address + 2, bytes([9]))
            return tick()

        device.advance = advance
        ctx.create_program('#include "opendpu_kernel.h"\n' + source).launch(line=buffer)
        ctx.memcpy(result := np.empty(4, np.uint8), buffer)
    assert result.tolist() == [5, 6, 9, 5]


def test_every_operation_on_awkward_operands(ctx):
    logic = ("add", "sub", "sll", "slt", "sltu", "xor", "srl", "sra", "or", "and")
    names = (*logic, "mul", "mulh", "mulhsu", "mulhu", "div", "divu", "rem", "remu")
    lines = "".join(f'__asm__("{name} %0, %1, %2" : "=r"(*at++) : "r"(a), "r"(b));' for name in names)
    source = f"""const uint32_t *values; uint32_t *results; int n;
    static void all(void) {{
        for (int i = core_id(); i < n * n; i += core_count()) {{
            uint32_t a = values[i / n], b = values[i % n], *at = results + i * {len(names)};
            {lines}
        }}
    }}
    int main(void) {{ parallel_start(all); }}"""
    values = [0, 1, 7, 33, 2**31 - 1, 2**31, 2**32 - 7, 2**32 - 1]

    def expected(a, b):
        sa, sb = (each - (each >> 31 << 32) for each in (a, b))
        quotient = abs(sa) // abs(sb) * (1 if (sa < 0) == (sb < 0) else -1) if b else -1
        logic = [a + b, a - b, a << b % 32, sa < sb, a < b, a ^ b, a >> b % 32, sa >> b % 32, a | b, a & b]
        products = [a * b, sa * sb >> 32, sa * b >> 32, a * b >> 32]
        divisions = [quotient, a // b if b else -1, sa - quotient * sb, a % b if b else a]
        return [each % 2**32 for each in logic + products + divisions]

    results = np.zeros((len(values) ** 2, len(names)), np.uint32)
    run(ctx, source, values=np.array(values, np.uint32), results=results, n=len(values))
    assert results.tolist() == [expected(a, b) for a in values for b in values]


def test_narrow_types_floats_recursion_and_the_library(ctx):
    source = """const int16_t *shorts; float *floats; int64_t *wide;
    static int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
    int main(void) {
        int16_t copy[40];
        memcpy(copy + 1, shorts, wide[0]);
        wide[0] = (int64_t)copy[1] * ((const int8_t *)shorts)[3] * (uint16_t)copy[3] * 1000003;
        wide[0] /= fibonacci(wide[1]);
        floats[0] = sqrtf(floats[0]) / floats[1] + floorf(floats[1]);
        floats[1] = exp(floats[1]);
    }"""
    shorts, floats, wide = (
        np.array([-300, -256, -2], np.int16),
        np.array([2, -1.5], np.float32),
        np.array([6, 9]),
    )
    run(ctx, source, shorts=shorts, floats=floats, wide=wide)
    assert wide[0] == 300 * 65534 * 1000003 // 34
    assert floats[0] == np.sqrt(np.float32(2)) / np.float32(-1.5) - 2 and floats[1] == np.float32(
        np.exp(-1.5)
    )


def test_globals_start_afresh_in_each_launch(ctx):
    source = """#include "opendpu_kernel.h"
    int zeros[700], given = 5, table[400] = {[399] = 3};
    int main(void) { printf("%d %d %d|", zeros[699]++ + zeros[0]++, given++, table[399]++); }"""
    program = ctx.create_program(source)
    assert [program.launch(each).output for each in ({"given": 8}, {})] == ["0 8 3|", "0 5 3|"]


def test_four_workers_compute_nearly_four_times_as_fast():
    cycles = example("kernel_scaling")["cycles"]
    with opendpu.Context("sim:m64w4") as ctx:
        assert cycles(ctx, "compute-bound", 1, 64) > 3.6 * cycles(ctx, "compute-bound", 4, 64)
        assert cycles(ctx, "memory-bound", 4, 8000) < 13 * 8000


def test_the_array_alone_takes_the_same_bytes_beside_a_cluster(ctx):
    a, b = np.random.default_rng(2).integers(-128, 128, (2, 20, 20), np.int8)
    for _ in range(2):
        assert np.array_equal(ctx.matmul(a, b), a @ b.astype(np.int32))
        run(ctx, "int main(void) {}")


def test_without_workers_the_verilog_has_nothing_of_a_cluster():
    text = verilog.generate(PRESETS["tiny"]).lower()
    assert not [
        word for word in ("vexriscv", "processor", "kernel_cycles", "launch", "shared_port") if word in text
    ]


@pytest.mark.slow
def test_eight_workers_compute_seven_times_as_fast():
    cycles = example("kernel_scaling")["cycles"]
    with opendpu.Context("sim", dataclasses.replace(PRESETS["m64w4"], workers=8)) as ctx:
        assert cycles(ctx, "compute-bound", 1) > 7 * cycles(ctx, "compute-bound", 8)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"workers": 32},
        {"workers": 1, "max_burst_beats": 2, "axi_address_bits": 64},
        {"workers": 2, "cores": 2, "axi_width_factor": 2, "axi_data_bits": 64, "activation_bytes": 8192},
    ],
    ids=["32", "short-bursts", "two-cores"],
)
def test_other_configurations(changes):
    module = example("kernel_gemm")
    state, weights = np.random.default_rng(0).integers(-128, 128, (2, 9, 9), np.int8)
    with opendpu.Context("sim", dataclasses.replace(PRESETS["tiny"], **changes), stalls=0.2) as ctx:
        check_scatter(ctx, 6, SAME_SET_BYTES, steps=10)
        check_scatter(ctx, 2000, 96, steps=30)
        assert np.array_equal(
            module["on_device"](ctx, state, weights, 2), module["in_numpy"](state, weights, 2)
        )
