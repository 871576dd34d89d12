"""The port that cores share: the right bytes to the right core, in fair turns, whatever one core does."""

import random

import cocotb

from opendpu_hdl.rtl import axi, write_port
from opendpu_hdl.rtl.shared_port import SharedPort

from .bench import Bench
from .buses import FlatBus, Memory
from .clock import tick, until
from .streams import Sink, gaps, send, watch

SLAVE_ERROR = 2
AREA_BYTES = 8192


def make(config):
    return FlatBus(FlatBus(SharedPort(config), "read", "m_axi"), "write", "m_axi")


bench = Bench(make, "tiny_2_cores_1_wide", "tiny_3_cores_4_wide", "tiny_4_cores_2_wide")
test_shared_port = bench.pytest_test(slow=["verilator"])


class Master:
    """Stands in for a core. Its bursts are (address, beats), in an area of memory of its own."""

    def __init__(self, block, memory, core, stall):
        self.reader, self.writer = block.readers[core], block.writers[core]
        self.config, self.memory, self.stall = block.config, memory, stall
        self.start, self.size = memory.window.start + core * AREA_BYTES, block.config.beat_bytes
        self.beats, self.answers = Sink(self.reader.r, stall), Sink(self.writer.b, stall)

    def whole_bursts(self, count):
        return [(self.start + n * self.config.burst_bytes, self.config.max_burst_beats) for n in range(count)]

    def random_bursts(self, count):
        places = ((address, random.randrange(beats), beats) for address, beats in self.whole_bursts(count))
        return [
            (address + first * self.size, random.randint(1, beats - first))
            for address, first, beats in places
        ]

    def addresses(self, bursts):
        size = self.size.bit_length() - 1
        return [
            {"addr": at, "len": beats - 1, "size": size, "burst": axi.INCREMENTING} for at, beats in bursts
        ]

    async def read(self, bursts):
        """Gives each beat's response."""
        await send(self.reader.ar, self.addresses(bursts), self.stall)
        places = [(at + n * self.size, n == beats - 1) for at, beats in bursts for n in range(beats)]
        beats, _ = await self.beats.take(len(places))
        for beat, (at, last) in zip(beats, places, strict=True):
            assert beat.last == last
            assert beat.resp or beat.data.to_bytes(self.size, "little") == self.memory.read(at, self.size)
        return [beat.resp for beat in beats]

    def new_beats(self, bursts, strobes=None):
        found = []
        for at, beats in bursts:
            for n in range(beats):
                data, strobe = random.randbytes(self.size), strobes or random.getrandbits(self.size)
                for byte in (byte for byte in range(self.size) if strobe >> byte & 1):
                    self.memory.expect(at + n * self.size + byte, data[byte : byte + 1])
                found.append({"data": data, "strb": strobe, "last": n == beats - 1})
        return found

    async def write(self, bursts, strobes=None):
        """Gives each burst's response."""
        cocotb.start_soon(send(self.writer.aw, self.addresses(bursts), self.stall))
        await send(self.writer.w, self.new_beats(bursts, strobes), self.stall)
        return [answer.resp for answer in (await self.answers.take(len(bursts)))[0]]


def set_up(block, stall):
    memory = Memory(block, stall)
    return memory, [Master(block, memory, core, stall) for core in range(block.config.cores)]


async def together(*work):
    return [await task for task in [cocotb.start_soon(each) for each in work]]


@bench.test
async def bursts_of_any_place_and_length_under_stalls(block):
    memory, masters = set_up(block, stall=0.3)
    work = []
    for master in masters:
        bursts = master.random_bursts(40)
        work += [master.read(bursts[::2]), master.write(bursts[1::2])]
    assert not any(map(any, await together(*work)))
    memory.check()


@bench.test
async def an_error_goes_to_the_core_that_caused_it(block):
    memory, masters = set_up(block, stall=0.2)
    bad, beats = masters[1].whole_bursts(3)[1]
    memory.fail(range(bad, bad + 1))
    reads = await together(*(each.read(each.whole_bursts(3)) for each in masters))
    failed = [(core, n) for core, responses in enumerate(reads) for n, each in enumerate(responses) if each]
    assert failed == [(1, beats + lane) for lane in range(block.config.axi_width_factor)]
    writes = await together(*(each.write(each.whole_bursts(3), strobes=1) for each in masters))
    assert writes == [[0, SLAVE_ERROR * (core == 1), 0] for core in range(len(masters))]


@bench.test
async def cores_that_wait_take_turns(block):
    memory, masters = set_up(block, stall=0)
    memory.stuck = {"ar", "aw"}
    work = []
    for master in masters:
        bursts = [(at, 1) for at, _ in master.whole_bursts(16)]
        work += [master.read(bursts[:8]), master.write(bursts[8:])]
    task = cocotb.start_soon(together(*work))
    await tick(30)
    memory.stuck, memory.stall = set(), 0.8
    await task
    for channel in ("ar", "aw"):
        cores = [(burst.addr - memory.window.start) // AREA_BYTES for burst in memory.transfers[channel]]
        # All wait from when the bus has backed up until the first has run out of bursts.
        assert {step % len(masters) for step in gaps(cores[2 : 6 * len(masters)])} == {1}


@bench.test
async def a_core_that_stops_dead_holds_up_no_other(block):
    memory, (dead, *others) = set_up(block, stall=0)
    dead.beats.stall = 1
    bursts = dead.whole_bursts(14)
    reading, beats = cocotb.start_soon(dead.read(bursts[2:])), dead.new_beats(bursts[:1])
    await together(send(dead.writer.aw, dead.addresses(bursts[:1])), send(dead.writer.w, beats[:-1]))
    await tick(100)
    for call in (Master.write, Master.read):
        assert not any(map(any, await together(*(call(each, each.random_bursts(6)) for each in others))))
    assert not dead.beats.items and not dead.answers.items

    dead.beats.stall = 0
    await together(send(dead.writer.w, beats[-1:]), dead.answers.take(1))
    await reading
    memory.check()


@bench.test
async def write_data_waits_for_no_answer_to_another_burst(block):
    memory, masters = set_up(block, stall=0)
    memory.stuck = {"b"}
    bursts = [[(at, 1) for at, _ in each.whole_bursts(write_port.MOST_OPEN)] for each in masters]
    task = cocotb.start_soon(together(*map(Master.write, masters, bursts, strict=True)))
    await tick(3 * write_port.MOST_OPEN * len(masters))
    assert len(memory.transfers["w"]) == len(memory.transfers["aw"]) == write_port.MOST_OPEN * len(masters)
    memory.stuck = set()
    await task
    memory.check()


@bench.test
async def a_lone_core_reads_a_beat_in_every_cycle(block):
    memory, (master, *_) = set_up(block, stall=0)
    asked, answered = watch(master.reader.ar.valid), watch(block.m_axi_rvalid)
    cocotb.start_soon(send(master.reader.ar, master.addresses(master.whole_bursts(20))))
    await until(lambda: master.beats.items)
    _, cycles = await master.beats.take(20 * block.config.max_burst_beats)
    assert set(gaps(cycles)) == {1}
    assert (memory.transfers["ar"][0].cycle - asked[0]) + (cycles[0] - answered[0]) == 5
