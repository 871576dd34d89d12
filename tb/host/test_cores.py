"""Frames spread over cores and devices: right from any thread, and with nothing left stuck or leaked."""

import contextlib
import dataclasses
import random
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent import futures

import numpy as np
import pytest

from opendpu import Config, Context, DeviceError, DeviceGroup, InvalidError, frame_queue
from opendpu.compiler import compile_model
from opendpu.devices import open_device
from opendpu.devices.model import ModelDevice
from opendpu.devices.sim import SimDevice
from opendpu.pipeline import HostStage
from opendpu.runtime import run_golden
from opendpu_hdl.registers import CORE_STRIDE, REGISTERS, Control, Status
from tb import onnx_models
from tb.linux_stand_in import Kernel

TINY = Config.preset("tiny")
TWO = dataclasses.replace(TINY, cores=2, axi_width_factor=2)
PATIENCE = 60


class Network:
    def __init__(self, source):
        self.x = onnx_models.random_inputs(source, 12)["x"]
        self.program = compile_model(source, TINY, calibration={"x": self.x})
        self.y = run_golden(self.program.pipeline, self.x)["y"]

    def check(self, results):
        """Of single frames, from the first on."""
        np.testing.assert_array_equal(np.concatenate([each["y"] for each in results]), self.y)


@pytest.fixture(scope="module")
def small():
    return Network(onnx_models.classifier())


@pytest.fixture(scope="module")
def split():
    """The CPU has a layer between two on the device."""
    body = "a = Conv<pads=[1,1,1,1]>(x, w)  s = CumSum(a, axis)  y = Conv(s, v)"
    signature = "(float[1,3,9,9] x) => (float[1,2,9,9] y)"
    network = Network(onnx_models.model(signature, body, w=(8, 3, 3, 3), v=(2, 8, 1, 1), axis=np.int64(2)))
    assert len(network.program.executables) == 2
    return network


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    def frames_run():
        stacks = map(traceback.extract_stack, sys._current_frames().values())
        return any(stack[0].filename == frame_queue.__file__ for stack in stacks)

    yield
    deadline = time.monotonic() + PATIENCE
    while frames_run():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(params=["model", "sim"])
def ctx(request):
    with Context(request.param, TWO) as context:
        yield context


def record_starts(device):
    """A list that gains the core and BASE0 of each job."""
    starts, write = [], device.write_register

    def recording(offset, value):
        core, own = divmod(offset, CORE_STRIDE)
        if (own, value) == (REGISTERS["CONTROL"].offset, Control.START):
            starts.append((core, device.read_register(REGISTERS["BASE0"].offset_in(core))))
        write(offset, value)

    device.write_register = recording
    return starts


def is_idle(context):
    return not any(
        context.device.read_register(REGISTERS["STATUS"].offset_in(core)) & Status.BUSY for core in range(2)
    )


def test_a_batch_and_futures_give_the_golden_bytes_in_order(ctx, small, split):
    for network in (small, split):
        with ctx.load(network.program) as loaded:
            np.testing.assert_array_equal(loaded.run(network.x)["y"], network.y)
            network.check(future.result(PATIENCE) for future in [loaded.submit(x) for x in network.x])
            network.check(loaded.stream(iter(network.x)))
            assert loaded.usage.frames == 3 * len(network.x)
    assert ctx.used_bytes == 0


def test_threads_mix_networks_products_and_loads(ctx, small, split):
    first, second, a = (
        ctx.load(small.program),
        ctx.load(split.program),
        np.arange(64, dtype=np.int8).reshape(8, 8),
    )

    def reloading():
        for x, y in zip(split.x[:4], split.y, strict=False):
            with ctx.load(split.program) as loaded:
                np.testing.assert_array_equal(loaded.run(x)["y"][0], y)

    work = [
        lambda: small.check(map(first.run, small.x)),
        lambda: small.check(first.submit(x).result(PATIENCE) for x in small.x),
        lambda: split.check([second.run(split.x)]),
        lambda: np.testing.assert_array_equal([ctx.matmul(a, a) for _ in range(6)], [a.astype(int) @ a] * 6),
        reloading,
    ]
    with futures.ThreadPoolExecutor(2 * len(work)) as pool:
        for each in [pool.submit(each) for each in 2 * work]:
            each.result(PATIENCE)
    first.close()
    second.close()
    assert ctx.used_bytes == 0


def test_two_cores_share_the_weights_and_nearly_double_the_throughput(small):
    elapsed = []
    for config in (TINY, TWO):
        with Context("sim", config) as context, context.load(small.program) as loaded:
            starts = record_starts(context.device)
            loaded.run(small.x)
            elapsed.append(loaded.usage.elapsed_cycles)
    cores, images = zip(*starts, strict=True)
    assert sorted(cores) == [0] * 6 + [1] * 6 and len(set(images)) == 1
    assert 1.8 < elapsed[0] / elapsed[1] <= 2


@pytest.mark.parametrize("way", ["run", "submit"])
def test_cycles_do_not_depend_on_the_hosts_speed(split, monkeypatch, way):
    def usage(most_seconds):
        delays, run = random.Random(0), HostStage.run

        def dawdle():
            time.sleep(delays.uniform(0, most_seconds))

        with (
            monkeypatch.context() as patch,
            Context("sim", TWO) as context,
            context.load(split.program) as loaded,
        ):
            patch.setattr(HostStage, "run", lambda *arguments: dawdle() or run(*arguments))
            if way == "run":
                loaded.run_frames(dawdle() or {"x": x[None]} for x in split.x[:7])
            else:
                futures.wait([dawdle() or loaded.submit(x) for x in split.x[:7]], PATIENCE)
            assert loaded.usage.frames == 7
            return loaded.usage

    assert usage(0) == usage(0.002) == usage(0.05)


def test_every_way_of_waiting_runs_the_simulated_clock(small):
    def polling(future):
        while not future.done():
            time.sleep(0.001)

    def calling_back(future):
        called = threading.Event()
        future.add_done_callback(lambda _: called.set())
        assert called.wait(PATIENCE)

    ways = [polling, calling_back, lambda future: future.exception(PATIENCE)]
    ways += [
        lambda future: futures.wait([future], PATIENCE),
        lambda future: next(futures.as_completed([future], PATIENCE)),
    ]
    with Context("sim", TWO) as context, context.load(small.program) as loaded:
        for wait in ways:
            wait(future := loaded.submit(small.x[0]))
            assert futures.Future.done(future)


def test_the_host_works_on_other_frames_while_a_job_runs(small, monkeypatch):
    """The second job does not end until the third frame's input and the first one's output are converted."""
    stages, converted, run = small.program.pipeline.stages, {True: [], False: []}, HostStage.run
    overlapped = threading.Event()

    def counting(stage, values):
        converted[stage is stages[0]].append(stage)
        if len(converted[True]) == 3 and stages[-1] in converted[False]:
            overlapped.set()
        return run(stage, values)

    with Context("model", TINY) as context, context.load(small.program) as loaded:
        starts, wait = record_starts(context.device), context.device.wait_for_interrupt
        monkeypatch.setattr(HostStage, "run", counting)
        monkeypatch.setattr(
            context.device,
            "wait_for_interrupt",
            lambda: len(starts) != 2 or seen.append(overlapped.wait(PATIENCE)) or wait(),
        )
        seen = []
        loaded.run(small.x[:3])
    assert seen == [True]


def test_networks_share_each_cores_workspace(small, split):
    def used(config, *networks):
        with Context("model", config) as context:
            for network in networks:
                context.load(network.program)
            return context.used_bytes

    def workspace(*networks):
        return used(TWO, *networks) - used(TINY, *networks)

    assert workspace(small, split) == workspace(split, small) == workspace(split) > workspace(small) > 0
    assert used(TINY, small, split) == used(TINY, small) + used(TINY, split) - workspace(small)


def test_a_program_that_does_not_fit_leaves_the_others_working(small, split):
    with Context("model", TWO, memory_bytes=1 << 16) as context:
        loaded = context.load(small.program)
        context.malloc(context.device.memory_bytes - 8192)
        before = context.used_bytes
        with pytest.raises(DeviceError, match=r"needs .* bytes of device memory"):
            context.load(split.program)
        with pytest.raises(DeviceError, match="out of device memory"):
            context.prepare(
                dataclasses.replace(small.program.executables[0], region_bytes=(64, 9000, 200, 64))
            )
        assert context.used_bytes == before
        small.check([loaded.run(small.x)])


def test_a_group_deals_frames_to_simulators_by_their_cores(small):
    with DeviceGroup(Context("sim", TWO), "sim:tiny") as group, group.load(small.program) as loaded:
        starts = [record_starts(context.device) for context in group.contexts]
        small.check([loaded.run(small.x)])
        assert list(map(len, starts)) == [8, 4]
        assert 2.5 < loaded.usage.cycles / loaded.usage.elapsed_cycles <= 3
    with pytest.raises(InvalidError, match="closed"):
        group.contexts[1].malloc(1)


def test_a_slow_device_of_a_group_gets_fewer_frames(small):
    slow, fast, fast_has_nine = ModelDevice(TINY), ModelDevice(TINY), threading.Event()
    starts = [record_starts(slow), record_starts(fast)]
    slow.wait_for_interrupt = lambda: fast_has_nine.wait(PATIENCE)
    fast.wait_for_interrupt = lambda: len(starts[1]) == 9 and fast_has_nine.set()
    with DeviceGroup(slow, fast) as group:
        small.check([group.load(small.program).run(small.x)])
    assert 1 <= len(starts[0]) <= 3 and len(starts[0]) + len(starts[1]) == 12


def test_a_users_own_device_gets_one_call_at_a_time(small):
    class Fragile:
        memory_start, memory_bytes, counts_cycles = ModelDevice.memory_start, 1 << 20, False
        inner, inside = ModelDevice(TWO), threading.Lock()

        def __getattr__(self, name):
            if not callable(method := getattr(self.inner, name)):
                raise AttributeError(name)

            def call(*arguments):
                assert self.inside.acquire(blocking=False)
                time.sleep(1e-5)
                try:
                    return method(*arguments)
                finally:
                    self.inside.release()

            return call

    with Context(Fragile()) as context:
        small.check([context.load(small.program).run(small.x)])


def test_submit_copies_its_input_and_takes_one_frame(ctx, small):
    loaded, buffer, results = ctx.load(small.program), np.empty_like(small.x[0]), []
    for x in small.x:
        buffer[...] = x
        results.append(loaded.submit(buffer))
    small.check(each.result(PATIENCE) for each in results)
    with pytest.raises(InvalidError, match="one frame at a time, not 12"):
        loaded.submit(small.x)


def test_a_bad_frame_or_a_fault_fails_alone(ctx, small):
    (executable,) = small.program.executables
    garbage = dataclasses.replace(executable, image=b"\xff" * len(executable.image))
    good, broken = (
        ctx.load(small.program),
        ctx.load(dataclasses.replace(small.program, executables=(garbage,))),
    )
    rounds = [(good.submit(x), broken.submit(x), good.submit(x * np.nan)) for x in small.x]
    small.check(right.result(PATIENCE) for right, _, _ in rounds)
    for _, faulty, invalid in rounds:
        assert "ILLEGAL_INSTRUCTION" in str(faulty.exception(PATIENCE))
        assert "NaN" in str(invalid.exception(PATIENCE))
    with pytest.raises(InvalidError, match=r"sample 3 .* NaN"):
        good.run(np.where(np.arange(12)[:, None, None, None] == 3, np.nan, small.x))
    assert is_idle(ctx)
    small.check([good.run(small.x)])


def test_callbacks_may_run_frames_and_close(ctx, small):
    loaded, results = ctx.load(small.program), [futures.Future() for _ in small.x]
    for x, result in zip(small.x, results, strict=True):
        loaded.submit(x).add_done_callback(
            lambda _, x=x, result=result: result.set_result(loaded.run([x, x]))
        )
    small.check({"y": each.result(PATIENCE)["y"][:1]} for each in results)
    closed = threading.Event()
    loaded.submit(small.x[0]).add_done_callback(lambda _: loaded.close() or closed.set())
    assert closed.wait(PATIENCE) and ctx.used_bytes == 0


@pytest.mark.parametrize("closing", ["program", "context"])
def test_closing_finishes_the_queue(ctx, small, closing):
    loaded = ctx.load(small.program)
    with loaded if closing == "program" else ctx:
        results = [loaded.submit(x) for x in small.x]
    small.check(each.result(0) for each in results)
    for call in (loaded.submit, loaded.run):
        with pytest.raises(InvalidError, match="closed"):
            call(small.x[0])


def test_an_exception_abandons_the_queue(ctx, small):
    with contextlib.suppress(KeyError), ctx.load(small.program) as loaded:
        results = [loaded.submit(small.x[0]) for _ in range(300)]
        results[0].result(PATIENCE)
        raise KeyError
    assert not futures.wait(results, 0).not_done and results[-1].cancelled()
    assert is_idle(ctx) and ctx.used_bytes == 0
    small.check([ctx.load(small.program).run(small.x)])


def test_cancelled_frames_are_skipped(small):
    with Context("sim", TWO) as context, context.load(small.program) as loaded:
        with context.device._lock:
            pairs = [(loaded.submit(x), loaded.submit(x)) for x in small.x]
            cancelled = sum(spare.cancel() for _, spare in pairs)
        small.check(kept.result(PATIENCE) for kept, _ in pairs)
    assert cancelled >= 9 and loaded.usage.frames == 24 - cancelled


def test_ctrl_c_at_any_moment_leaves_the_program_usable(ctx, small, request):
    """An alarm stands in for the key."""
    inherited = signal.signal(signal.SIGALRM, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGALRM, inherited))
    moments = random.Random(0)
    with ctx.load(small.program) as loaded:
        for frames in [small.x[0], small.x] * 10:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, moments.uniform(0.001, 0.03))
                while True:
                    loaded.run(frames)
            small.check([loaded.run(small.x)])
    assert is_idle(ctx) and ctx.used_bytes == 0


def test_a_process_ends_cleanly_with_frames_in_its_queue(small, tmp_path):
    open_device("sim", TWO).close()
    small.program.save(tmp_path / "net.dpu")
    (tmp_path / "two.toml").write_text(
        "".join(f"{k} = {str(v).lower()}\n" for k, v in dataclasses.asdict(TWO).items())
    )
    code = """import numpy, opendpu
network = opendpu.Context("sim:two.toml").load("net.dpu")
[network.submit(numpy.ones((3, 8, 8))) for _ in range(1000)][2].result()"""
    ended = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, timeout=PATIENCE)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_the_linux_device_runs_both_cores(small, tmp_path, monkeypatch):
    kernel = Kernel(tmp_path, SimDevice(TWO, stalls=0.1)).install(monkeypatch)
    starts = record_starts(kernel.ip)
    with Context(f"linux:{kernel.uio}", sysfs=tmp_path / "sys") as context:
        loaded, poll = context.load(small.program), kernel.poll

        def once_both_run():
            while len(starts) < 2:
                time.sleep(0.001)
            return poll()

        monkeypatch.setattr(kernel, "poll", once_both_run)
        small.check([loaded.run(small.x)])
    assert {core for core, _ in starts} == {0, 1}
