"""Each way in which a kernel can fail ends in a clear error, and the device works afterwards."""

import random
import signal
import threading

import numpy as np
import pytest

import opendpu
from opendpu import DeviceError, KernelError
from opendpu.devices.mishaps import FOR_EVER, SLAVE_ERROR, Channel, Mishaps
from opendpu.kernels import running
from opendpu_hdl.registers import CLUSTER_REGISTERS, REGISTERS, Control, Fault, Status

from .sources import HEADER, check_scatter, run

# The body of `work` is on line 3, and runs on the workers. That of `main` is on line 4.
TEMPLATE = """int *p; int *unbound; array_program product; const int constant = 1;
static void work(void) {{ {} }}
int main(void) {{ printf("so far|"); {}; parallel_start(work); }}
"""
FAILURES = {
    "illegal": ("if (core_id() == 2) __builtin_trap();", "", "at <source>:3, worker 2 met an illegal"),
    "breakpoint": ("", '__asm__ volatile("ebreak")', ":4, the master met an illegal"),
    "counter": ("", '__asm__ volatile(".word 0xC0002073")', ":4, the master met an illegal"),
    "abort": ("", "abort()", r"at <source>:4, the master called abort\(\)"),
    "one of two aborts": (
        "if (*p) abort(); barrier(); if (p[1]) abort();",
        "if (p[2]) abort(); p[1] = 1",
        ":3, w",
    ),
    "exit": ("", "void exit(int); exit(-2)", r":4, the master called exit\(-2\)"),
    "conversion": ("", 'printf("%Lf %s", 1.0L, "")', r":4, the master gave printf\(\) a conversion with 'L'"),
    "misaligned load": (
        "",
        "*p = *(volatile int *)(*p + (char *)p + 1)",
        ":4, the master loaded from the mis",
    ),
    "misaligned store": (
        "",
        "*(volatile int *)(*p + (char *)p + 2) = 1",
        "stored to the misaligned address 0x3",
    ),
    "system call": ("", '__asm__ volatile("ecall")', "made a system call"),
    "null": ("if (core_id() == 1) unbound[3] = 1;", "", "worker 1 reached 0x0000000c, .* a null pointer"),
    "null call": ("", "((void (*)(void))unbound)()", "the master reached 0x00000000"),
    "load outside": ("", "*p = p[1 << 22]", "the master reached 0x31.*outside the window"),
    "store outside": ("if (core_id() == 3) p[1 << 22] = 1;", "", "worker 3 reached 0x31.*outside the window"),
    "high address": ("", "*(volatile int *)0x90000004 = 1", "reached 0x90000004, which is outside"),
    "high load": ("", "*p = *(volatile int *)0x90000004", "reached 0x90000004, which is outside"),
    "constant": ("", "*(volatile int *)&constant = 2", "read-only"),
    "stack": (
        "if (!core_id()) { volatile char big[70000]; big[*p] = 1; }",
        "",
        "worker 0 .* below its stack",
    ),
    "frame as large as the gap between stacks": (
        "if (core_id() == 1) { volatile char big[1 << 22]; big[*p] = 1; }",
        "",
        "worker [0-3] .* below its stack",
    ),
    "endless": ('while (core_id() == 1) __asm__ volatile("");', "", "still running after 30,000 cycles"),
    "endless stores": ("for (;;) ++*(volatile int *)p;", "", "still running after 30,000 cycles"),
    "barrier": ("if (core_id()) barrier();", "", r"some workers wait in barrier\(\)"),
    "nested": ("if (core_id() == 1) parallel_start(work);", "", ":3, worker 1 .* only the master"),
    "status": ("", "if (p) return 3", r"main\(\) returned 3"),
    "tensors": ("", "array_start(&product, p, p)", ":4, .* number of pointers; the program takes 3"),
    "array": ("", "array_start(&product, p, p, p + (1 << 22))", "on the array, .* OUTSIDE_WINDOW .* STORE"),
}


def assert_it_works(ctx):
    check_scatter(ctx, 3, 64, steps=4, rounds=2)
    assert ctx.matmul(np.ones((2, 3), np.int8), np.ones((3, 2), np.int8)).tolist() == [[3, 3], [3, 3]]


@pytest.mark.parametrize("name", FAILURES)
def test_a_failure_is_named(ctx, name, capsys):
    work, main, message = FAILURES[name]
    arguments = {"p": np.zeros(64, np.int32), "product": ctx.gemm_program(m=2, n=2, k=2)}
    with pytest.raises(KernelError, match=message) as failure:
        run(ctx, TEMPLATE.format(work, main), {"timeout_cycles": 30_000}, **arguments)
    assert failure.value.output == capsys.readouterr().out == "so far|"
    assert_it_works(ctx)
    assert ctx.used_bytes == 0


def test_each_assertion_has_its_line(model):
    source = "#include <assert.h>\nint n;\nint main(void) {\nassert(n != 4);\nassert(n % 2 == 0);\n}"
    for n, text in ((4, "n != 4"), (5, "n % 2 == 0")):
        with pytest.raises(KernelError, match=f"<source>:{n}, the master") as failure:
            model.create_program(source).launch(n=n).wait()
        assert failure.value.output == f"assertion failed: {text}\n"


def test_setting_up_the_globals_counts_towards_the_default_limit(model, monkeypatch):
    monkeypatch.setattr(running, "SIMULATED_CYCLES", running.FEWEST_CYCLES)
    assert run(model, 'int large[100000]; int main(void) { printf("%d", large[99999]); }').output == "0"


def test_an_endless_loop_ends_by_default(model):
    with pytest.raises(KernelError, match="raise timeout_cycles"):
        run(model, 'int main(void) { for (int n = 0;; n++) __asm__ volatile(".rept 60\\n fence\\n .endr"); }')


def test_a_failure_reaches_the_next_call_once_and_every_thread_that_comes_before(model):
    buffer, seen = model.malloc(4), []
    launch = model.create_program("int main(void) { return 1; }").launch()

    def other():
        with pytest.raises(KernelError):
            model.memset(buffer)
        seen.append(model.memset(buffer))

    (thread := threading.Thread(target=other)).start()
    thread.join()
    with pytest.raises(KernelError):
        model.memcpy(bytearray(4), buffer)
    model.synchronize()
    with pytest.raises(KernelError):
        launch.wait()
    assert seen == [None]


def test_a_failure_that_nobody_waited_for_is_raised_by_close():
    with pytest.raises(KernelError), opendpu.Context("model:m64w4") as ctx:
        ctx.create_program("int main(void) { return 1; }").launch()


def test_ctrl_c_stops_a_kernel(interruptible):
    with opendpu.Context("sim:m64w4") as ctx:
        program = ctx.create_program(
            'int main(void) { for (;;) __asm__ volatile(""); }', timeout_cycles=2**40
        )
        used, launch = ctx.used_bytes, program.launch()
        threading.Timer(0.2, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            launch.wait()
        assert_it_works(ctx)
        assert ctx.used_bytes == used


# Loads, stores and evictions of all workers, and the array, are under way for most of its time.
BUSY = """int *p; array_program product;
static void work(void) { for (int i = core_id(); i < 60; i += 4) p[i * 8208] += i; }
int main(void) { array_start(&product, p + 16, p + 32, p + 48); parallel_start(work); }
"""


def busy_case(ctx, seed):
    """One mishap in the middle of `BUSY`. The memory checks each burst against the rules and the window."""
    draw, device = random.Random(seed), ctx.device
    buffer = ctx.malloc(60 * 8208 * 4)
    program = ctx.create_program(HEADER + BUSY, timeout_cycles=200_000)
    product = ctx.gemm_program(m=4, n=4, k=8)
    fence = {"fence_start": device.memory_start, "fence_end": device.memory_start + device.memory_bytes}

    def launch():
        return program.launch(p=buffer, product=product).wait()

    device.suffer(Mishaps(**fence))
    cycles, traffic = launch().cycles, device.traffic
    kind = seed % 6
    if kind < 2:
        # The last lines that are read may be prefetches that nothing waits for.
        which = {"read_beat": draw.randint(1, traffic.read_beats - 64)}
        which = {"write_burst": draw.randint(1, traffic.write_bursts)} if kind else which
        device.suffer(Mishaps(**which, response=SLAVE_ERROR, **fence))
        with pytest.raises(DeviceError, match="BUS_ERROR"):
            launch()
    elif kind < 4:
        stall = {"channels": draw.choice(list(Channel)), "stall_after": draw.randrange(cycles // 2)}
        device.suffer(Mishaps(**stall, stall_cycles=FOR_EVER if kind == 3 else 1500, **fence))
        ctx.write_register("TIMEOUT", 4000)
        if kind == 2:
            launch()
        else:
            with pytest.raises(DeviceError, match="TIMEOUT"):
                launch()
    else:
        # The bases are still those of the last launch.
        ctx.write_register("LAUNCH", 4)
        assert not device.tick(draw.randrange(cycles // 2))
        # In half of the cases the array is at work, or is about to be.
        while seed // 6 % 2 == 0 and not device.tick(10) and not ctx.read_register("ARRAY_CYCLES"):
            pass
        if kind == 4:
            ctx.write_register("CONTROL", Control.RESET)
        else:
            second = draw.choice([(CLUSTER_REGISTERS["LAUNCH"], 1), (REGISTERS["CONTROL"], Control.START)])
            ctx.write_register(second[0].offset, second[1])
        device.tick(5000)
        assert ctx.read_register("STATUS") == (0 if kind == 4 else Status.DONE | Status.ERROR)
        assert kind == 4 or ctx.read_register("FAULT") == Fault.START_WHILE_BUSY
    device.suffer(Mishaps(**fence))
    assert_it_works(ctx)


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 120))]
)
def test_a_mishap_in_the_middle_of_a_kernel(seed):
    with opendpu.Context("sim:m64w4", memory_bytes=1 << 23, stalls=seed // 6 % 3 / 10, seed=seed) as ctx:
        busy_case(ctx, seed)
