"""The simulated memory's timing, on which every cycle count rests, and its checks on the master."""

import ctypes
import subprocess
from ctypes import c_char_p, c_double, c_int, c_uint8, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import pytest

from opendpu import tools
from opendpu.devices.sim_build import HARNESS, LINK_OPTIONS

START, SIZE, BEAT = 0x10000, 0x4000, 8
DECERR = 3


def structure(words, *more):
    fields = [*((name, c_uint64) for name in words.split()), *more]
    return type("Pins", (ctypes.Structure,), {"_fields_": fields})


Address = structure("valid id addr len size burst lock cache prot")
Write = structure("valid last", ("strb", c_uint8 * 16), ("data", c_uint8 * 128))
Master = structure(
    "", ("ar", Address), ("aw", Address), ("w", Write), ("rready", c_uint64), ("bready", c_uint64)
)
Slave = structure("arready awready wready rvalid rid rresp rlast bvalid bid bresp", ("rdata", c_uint8 * 128))


def address(offset, beats, **fields):
    return Address(**{"valid": 1, "addr": START + offset, "len": beats - 1, "size": 3, "burst": 1} | fields)


def beats(count, strb=0xFF):
    return [Write(1, n == count - 1, (strb,), (n + 1,) * BEAT) for n in range(count)]


class Bench:
    def __init__(self, library, stalls, seed):
        self.library = library
        self.bytes = np.random.default_rng(0).integers(0, 256, SIZE, np.uint8)
        self.handle = library.probe_open(self.bytes.ctypes.data, START, SIZE, BEAT, stalls, seed)
        self.violation = ""

    def cycle(self, **pins):
        slave = Slave()
        self.violation = self.library.probe_cycle(
            self.handle, ctypes.byref(Master(**pins)), ctypes.byref(slave)
        ).decode()
        return slave

    def play(self, ar=(), aw=(), w=(), cycles=400, ready=lambda cycle: True):
        """Offer each channel's items back to back. Gives each channel's transfers as {cycle: slave pins}."""
        queues = {"ar": list(ar), "aw": list(aw), "w": list(w)}
        log = {name: {} for name in ("ar", "aw", "w", "r", "b")}
        for cycle in range(cycles):
            offered = {name: queue[0] for name, queue in queues.items() if queue}
            slave = self.cycle(rready=ready(cycle), bready=ready(cycle), **offered)
            for name in log:
                if name in offered and getattr(slave, f"{name}ready"):
                    log[name][cycle] = queues[name].pop(0)
                elif name not in queues and ready(cycle) and getattr(slave, f"{name}valid"):
                    log[name][cycle] = slave
        return log


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("probe") / "probe.so"
    source = Path(__file__).with_name("axi_memory_probe.cpp")
    warnings = ["-Wall", "-Wextra", "-Werror"]
    command = [tools.cxx_compiler(), "-std=c++17", "-fPIC", *warnings, *LINK_OPTIONS, "-I", HARNESS, source]
    subprocess.run([*command, "-o", path], check=True)
    library = ctypes.CDLL(str(path))
    library.probe_open.restype = c_void_p
    library.probe_open.argtypes = (c_void_p, c_uint64, c_uint64, c_uint64, c_double, c_int)
    library.probe_cycle.restype, library.probe_cycle.argtypes = c_char_p, (c_void_p,) * 3
    library.probe_close.argtypes = (c_void_p,)
    return library


@pytest.fixture
def bench(library):
    opened = []

    def open_bench(stalls=0.0, seed=0):
        opened.append(Bench(library, stalls, seed))
        return opened[-1]

    yield open_bench
    for each in opened:
        library.probe_close(each.handle)


def read_bytes(log):
    return b"".join(bytes(pins.rdata[:BEAT]) for pins in log["r"].values())


def test_reads_come_after_40_cycles_and_cost_two_more_than_their_beats(bench):
    memory = bench()
    log = memory.play(ar=[address(0, 4), address(32, 1), address(40, 3)])
    assert list(log["ar"]) == [0, 1, 2]
    assert list(log["r"]) == [40, 41, 42, 43, 46, 49, 50, 51]
    assert [cycle for cycle, pins in log["r"].items() if pins.rlast] == [43, 46, 51]
    assert read_bytes(log) == memory.bytes[:64].tobytes()
    assert memory.violation == ""


def test_writes_are_answered_after_40_cycles_and_after_their_data(bench):
    log = bench().play(aw=[address(0, 2), address(64, 60)], w=beats(2) + beats(60))
    assert list(log["w"]) == [1, 2, *range(5, 65)]
    assert list(log["b"]) == [40, 65]


def test_reads_and_writes_share_one_beat_a_cycle(bench):
    bursts = [address(128 * n, 16) for n in range(8)]
    log = bench().play(ar=bursts, aw=bursts, w=beats(16) * 8)
    assert len(log["r"]) == len(log["w"]) == 128
    assert not log["r"].keys() & log["w"].keys()
    # The port is busy from cycle 1, and the rest after the last burst is not seen.
    assert max(log["r"].keys() | log["w"].keys()) == 16 * (16 + 2) - 2


def test_a_write_lands_with_its_response_and_only_on_its_strobes(bench):
    memory = bench()
    expected = memory.bytes.copy()
    memory.play(aw=[address(8, 2)], w=beats(2, strb=0b0110), cycles=40)
    np.testing.assert_array_equal(memory.bytes, expected)
    assert memory.cycle(bready=1).bvalid
    expected[9:11], expected[17:19] = 1, 2
    np.testing.assert_array_equal(memory.bytes, expected)


@pytest.mark.parametrize("offset", [-BEAT, SIZE, 1 << 40])
def test_addresses_out_of_range_get_an_error_response(bench, offset):
    memory = bench()
    before = memory.bytes.copy()
    log = memory.play(ar=[address(offset, 1), address(SIZE - BEAT, 1)], aw=[address(offset, 1)], w=beats(1))
    assert [pins.rresp for pins in log["r"].values()] == [DECERR, 0]
    assert [pins.bresp for pins in log["b"].values()] == [DECERR]
    np.testing.assert_array_equal(memory.bytes, before)


def test_a_master_that_is_not_ready_loses_nothing(bench):
    memory = bench()
    log = memory.play(
        ar=[address(0, 16)], aw=[address(512, 1)], w=beats(1), ready=lambda cycle: cycle % 7 == 0
    )
    assert read_bytes(log) == memory.bytes[:128].tobytes()
    assert len(log["b"]) == 1


def test_stalls_hold_up_every_channel_and_follow_the_seed(bench):
    def timing(memory):
        reads, writes = ([address(base + 16 * n, 2) for n in range(40)] for base in (0, 4096))
        reading = memory.play(ar=reads, cycles=3000)
        writing = memory.play(aw=writes, w=beats(2) * 40, cycles=3000)
        assert read_bytes(reading) == memory.bytes[:640].tobytes()
        assert len(writing["b"]) == 40 and memory.violation == ""
        return {name: list(reading[name] or writing[name]) for name in reading}

    stalled = timing(bench(0.5, seed=1))
    assert stalled == timing(bench(0.5, seed=1)) != timing(bench(0.5, seed=2))
    ar, aw, w, r, b = map(np.array, stalled.values())
    assert np.diff(ar).max() > 1 and np.diff(aw).max() > 1
    assert (w[1::2] - w[::2]).max() > 1 and (r[1::2] - r[::2]).max() > 1
    assert (b - np.maximum(aw + 40, w[1::2] + 1)).max() > 0


@pytest.mark.parametrize(
    ("traffic", "rule"),
    [
        ({"ar": [address(4096 - 16, 2)], "aw": [address(4096 - 8, 1)], "w": beats(1)}, None),
        ({"ar": [address(4096 - 8, 2)]}, "AR burst crosses 4 KiB in cycle 0"),
        ({"aw": [address(4096 - 8, 2)]}, "AW burst crosses 4 KiB"),
        ({"ar": [address(4, 1)]}, "not aligned"),
        ({"ar": [address(0, 1, size=2)]}, "full width"),
        ({"aw": [address(0, 1, burst=0)]}, "INCR"),
        ({"aw": [address(0, 3)], "w": beats(2)}, "WLAST"),
        ({"aw": [address(0, 2)], "w": beats(3)}, "WLAST"),
    ],
)
def test_illegal_bursts_are_named(bench, traffic, rule):
    memory = bench()
    memory.play(**traffic, cycles=10)
    assert rule in memory.violation if rule else memory.violation == ""


@pytest.mark.parametrize(
    ("channel", "first", "second"),
    [
        ("ar", address(0, 1), address(8, 1)),
        ("ar", address(0, 1), address(0, 1, valid=0)),
        ("aw", address(0, 1), address(0, 2)),
        ("w", beats(3)[0], beats(3)[1]),
    ],
)
def test_a_channel_must_hold_still_while_stalled(bench, channel, first, second):
    memory = bench()
    # The memory stops taking addresses when its queue is full, and data while it has no address.
    while getattr(memory.cycle(**{channel: first}), f"{channel}ready"):
        pass
    memory.cycle(**{channel: first})
    assert memory.violation == ""
    memory.cycle(**{channel: second})
    assert memory.violation.startswith(f"{channel.upper()} changed while it was stalled")
