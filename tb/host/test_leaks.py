"""Long runs end with what they began with."""

import contextlib
import gc
import os
import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest

from opendpu import Context, DeviceError
from tb import victims

from .test_cores import small  # noqa: F401

# So little that allocations fill it during the warm-up, and with it the heap that holds their records.
MEMORY_BYTES = 1 << 17
each_device = pytest.mark.parametrize("device", ["model:tiny", "sim:tiny"])


def at_rest():
    """A thread that has left Python runs on for a moment."""
    with contextlib.suppress(OSError):
        return sum(") R " in path.read_text() for path in Path("/proc/self/task").glob("*/stat")) == 1


def holdings(ctx):
    sys._clear_type_cache()
    gc.collect()
    return {
        "device bytes": ctx.used_bytes,
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": len(os.listdir("/proc/self/task")),
        "objects": sys.getallocatedblocks(),
        "resident bytes": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE"),
    }


def leaks(device, prepare, count):
    """`prepare(ctx)` gives what takes so many steps. Where caches have filled, a step may keep nothing."""

    def work():
        gc.freeze()
        with Context(device, memory_bytes=MEMORY_BYTES) as ctx:
            ctx.device.write_memory(ctx.device.memory_start, bytes(MEMORY_BYTES))
            steps, measured = prepare(ctx), []
            for each in (max(count // 10, 200), count // 2, count // 2):
                steps(each)
                victims.wait_until(lambda: len(sys._current_frames()) == 1 and at_rest())
                measured.append(holdings(ctx))
        first, middle, last = measured
        growth = {name: last[name] - first[name] for name in first}
        print(growth)
        # A leak shows in both halves. The C library's arena for one more thread at once shows in one.
        name = "resident bytes"
        growth[name] = 2 * min(middle[name] - first[name], last[name] - middle[name])
        allowed = {"objects": 50, "resident bytes": 1 << 19}
        return any(value > allowed.get(name, 0) for name, value in growth.items())

    victim = victims.start(work)
    victim.join()
    return victims.finish(victim) != 0


@victims.short_and_long("count", 300, 10_000)
@each_device
def test_frames(device, count, small):  # noqa: F811
    def prepare(ctx):
        loaded, x = ctx.load(small.program), small.x[:5]
        ways = [
            lambda: [loaded.run(each) for each in x],
            lambda: [loaded.run(x)],
            lambda: list(loaded.stream(x)),
            lambda: [each.result() for each in [loaded.submit(each) for each in x]],
        ]

        def steps(frames):
            for n in range(frames // len(x)):
                assert np.array_equal(np.concatenate([each["y"] for each in ways[n % 4]()]), small.y[:5])

        return steps

    assert not leaks(device, prepare, count)


@each_device
def test_ten_thousand_allocations_and_frees(device):
    def prepare(ctx):
        random = Random(0)
        # Views of one array, so that the test's own heap does not grow with the blocks that are live.
        noise = np.frombuffer(random.randbytes(1 << 16), np.uint8)

        def steps(count):
            live, made, refused = [], 0, 0
            while made < count or live:
                if made < count and (not live or random.random() < 0.55):
                    data = noise[made:][: random.getrandbits(random.randrange(16))]
                    try:
                        live.append((buffer := ctx.malloc(data.nbytes), data))
                        ctx.memcpy(buffer, data)
                        made += 1
                    except DeviceError:
                        refused += 1
                else:
                    buffer, data = live.pop(random.randrange(len(live)))
                    ctx.memcpy(found := np.empty_like(data), buffer)
                    assert np.array_equal(found, data)
                    ctx.free(buffer)
            assert refused or count < 5000
            ctx.free(ctx.malloc(MEMORY_BYTES))

        return steps

    assert not leaks(device, prepare, 10_000)


@pytest.mark.slow
@each_device
def test_contexts_and_programs_that_come_and_go(device, small):  # noqa: F811
    def steps(count):
        for _ in range(count):
            with Context(device) as ctx:
                ctx.load(small.program).run(small.x[:2])

    assert not leaks(device, lambda ctx: steps, 1000)


def test_one_object_a_step_would_be_noticed():
    kept = []
    assert leaks("model:tiny", lambda ctx: lambda count: kept.extend(object() for _ in range(count)), 300)
