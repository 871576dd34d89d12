"""Ctrl-C at any point of the driver leaves the context usable; a kill leaves the `linux` device so."""

import collections
import contextlib
import os
import signal
import sys
import threading
from random import Random

import numpy as np
import pytest

from opendpu import Context, waiting
from opendpu.devices import dma_buffer
from opendpu.devices.linux import LinuxDevice
from opendpu.devices.model import ModelDevice
from opendpu.register_access import Registers
from opendpu_hdl.registers import Status
from tb import victims
from tb.linux_stand_in import Kernel
from tb.victims import Points

from .test_cores import small  # noqa: F401
from .test_linux_device import TINY, context, kernel, products_are_right  # noqa: F401

DRIVER = (
    *("allocator", "calls.call", "context_base", "driver", "frame_queue", "job"),
    *("memory", "monitor", "runtime", "turns", "waiting", "workspaces"),
)
A = np.arange(16, dtype=np.int8).reshape(4, 4)


def multiply(ctx):
    np.testing.assert_array_equal(ctx.matmul(A, A.T), A.astype(np.int32) @ A.T)


def on_another_thread(check):
    """It would wait for any lock that this thread has kept."""
    passed = []
    (thread := threading.Thread(target=lambda: passed.append(check()), daemon=True)).start()
    thread.join(20)
    assert passed


def interrupt(work, check, modules, most):
    work()
    with (points := Points()).in_python(*modules):
        work()
    chosen = Random(0).sample(range(points.count), min(most, points.count))
    for point in chosen:
        print(point)
        # As at a prompt, the exception lives on.
        kept = []
        try:
            with Points(signal.SIGINT, point).in_python(*modules):
                work()
        except KeyboardInterrupt as error:
            kept.append(error)
        on_another_thread(check)
    print(f"{len(chosen)} interrupts")


@victims.short_and_long("most", 150, 10**6)
@pytest.mark.parametrize("call", ["matmul", "frame", "frames"])
def test_ctrl_c_at_any_step_of_a_call(call, most, small, interruptible):  # noqa: F811
    ctx = Context("model:tiny")
    loaded = ctx.load(small.program)

    def frames(count):
        np.testing.assert_array_equal(loaded.run(small.x[:count])["y"], small.y[:count])

    work = {"matmul": lambda: multiply(ctx), "frame": lambda: frames(1), "frames": lambda: frames(2)}[call]
    work()
    interrupt(work, work, [contextlib, *(sys.modules[f"opendpu.{name}"] for name in DRIVER)], most)
    on_another_thread(ctx.close)


def test_ctrl_c_at_any_step_of_the_allocator_loses_no_range(interruptible):
    from opendpu import allocator

    def work():
        for address in [pool.allocate(nbytes) for nbytes in (100, 5000, 64)]:
            pool.release(address)

    def check():
        for address in list(pool._block_ends):
            pool.release(address)
        assert pool.used_bytes == 0
        pool.release(pool.allocate(1 << 16))

    pool = allocator.Allocator(4096, 1 << 16)
    interrupt(work, check, [allocator], 10**6)


def test_ctrl_c_at_any_step_of_a_copy_leaves_no_dirty_line(tmp_path, monkeypatch, interruptible):
    stand_in, random = Kernel(tmp_path, ModelDevice(TINY), nbytes=8192).install(monkeypatch), Random(0)
    with contextlib.closing(LinuxDevice(str(stand_in.uio), tmp_path / "sys")) as device:

        def check():
            device.read_memory(device.memory_start + 4096, 1)  # it would wait for a lock that was kept
            assert stand_in.buffer.read_bytes() == stand_in.ip.read_memory(device.memory_start, 8192)

        def work():
            device.write_memory(device.memory_start, random.randbytes(100))

        interrupt(work, check, [dma_buffer, contextlib], 10**6)


@pytest.mark.parametrize("kind", [waiting.Lock, waiting.Condition])
def test_a_real_signal_leaves_no_lock_held(kind):
    """A profiler changes how Python runs `with`, so here a timer sends the signal."""
    lock, random = kind(), Random(0)
    inherited = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(300):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-4, 3e-4))
                while True:
                    with lock:
                        pass
    finally:
        signal.signal(signal.SIGALRM, inherited)

    def take():
        with lock:
            pass

    on_another_thread(take)


class Bus:
    """The IP as another process reaches it: it stays where it is, and so outlives that process."""

    def __init__(self, pipe):
        self._pipe = pipe

    def __getattr__(self, name):
        if name not in (
            "read_register",
            "write_register",
            "read_memory",
            "write_memory",
            "wait_for_interrupt",
        ):
            raise AttributeError(name)
        return lambda *arguments: self._pipe.send((name, arguments)) or self._pipe.recv()


def run_elsewhere(kernel, number=None, chosen=None):  # noqa: F811
    """The signal comes at the access `chosen`, a name and a count of those. Gives all such pairs."""
    near, far = victims.FORK.Pipe()

    def work():
        kernel.ip = kernel.cache._device = Bus(far)
        return not products_are_right(context(kernel))

    victim, counts, accesses = victims.start(work), collections.Counter(), []
    far.close()
    with near, contextlib.suppress(EOFError):
        while True:
            name, arguments = near.recv()
            counts[name] += 1
            accesses.append((name, counts[name]))
            if accesses[-1] == chosen:
                break
            near.send(getattr(kernel.ip, name)(*arguments))
        os.kill(victim.pid, number)
        victim.join()
    assert victims.finish(victim) == (128 + number if chosen in accesses else 0)
    return accesses


@victims.short_and_long("count", 2, 60)
def test_a_job_that_outlives_its_process_stays_in_the_buffer_until_the_next_stops_it(kernel, count):  # noqa: F811
    context(kernel).close()  # which cleans the lines that the stand-in starts with
    accesses, random, ip = run_elsewhere(kernel), Random(0), kernel.ip
    in_jobs = [each for each in accesses if each[0] == "wait_for_interrupt"]
    beyond = ip.memory_start + kernel.buffer.stat().st_size
    for case in range(count):
        point = random.choice(accesses if case % 2 else in_jobs)
        run_elsewhere(kernel, random.choice([signal.SIGTERM, signal.SIGKILL]), point)
        if point in in_jobs:
            status, first, last = Registers(ip).read_all(["STATUS", "WINDOW_START", "WINDOW_END"])
            assert status & Status.BUSY and ip.memory_start <= first < last < beyond
        with context(kernel) as ctx:
            assert not Registers(ip).read("STATUS") & Status.BUSY
            assert products_are_right(ctx)
