"""The write port and the store reader, between activation memory and an AXI memory."""

import random

import cocotb
import numpy as np
from amaranth import Module, ResetInserter
from amaranth.lib import wiring

from opendpu_hdl.registers import PAGE_BYTES, Fault
from opendpu_hdl.rtl.activations import SHARED_LATENCY
from opendpu_hdl.rtl.plumbing import join
from opendpu_hdl.rtl.store_reader import StoreReader
from opendpu_hdl.rtl.write_port import WritePort, chunk_bytes

from . import draw, transfers
from .bench import Bench
from .buses import FlatBus, Memory
from .clock import tick, until
from .streams import gaps, respond, send, watch


class StorePath(wiring.Component):
    """As in the IP, `stop` resets the store reader."""

    def __init__(self, config):
        self._port, self._reader = WritePort(config), StoreReader(config)
        outer = {
            name: block
            for block in (self._port, self._reader)
            for name in block.signature.members
            if name not in ("orders", "chunks", "strobes")
        }
        super().__init__({name: block.signature.members[name] for name, block in outer.items()})
        for name, block in outer.items():
            setattr(self, name, getattr(block, name))

    def elaborate(self, platform):
        m = Module()
        m.submodules.port = self._port
        m.submodules.reader = ResetInserter(self.stop)(self._reader)
        join(m, self._port.orders, self._reader.orders)
        join(m, self._reader.chunks, self._port.chunks)
        return m


def make(config):
    return FlatBus(StorePath(config), "axi", "m_axi")


bench = Bench(make, "tiny", "odd")
test_write_port = bench.pytest_test()


class Writer:
    def __init__(self, block, stall):
        self.block, self.memory, self.finished = block, Memory(block, stall), watch(block.finished)
        self.page = self.memory.window.start + 4 * PAGE_BYTES
        self._local = draw.array(block.config.activation_bytes)
        block.window.value, block.read.ready.value = self.memory.pages, 1

        def read():
            if block.read.valid.value:
                return self._bytes(block.read.p.value.address, chunk_bytes(block.config))

        cocotb.start_soon(respond(block.read_data, SHARED_LATENCY, read))

    def _bytes(self, local, nbytes):
        return self._local.take(local + np.arange(nbytes), mode="wrap").tobytes()

    def begin(self, runs):
        """Starts an instruction for each (address, bytes), and gives the data of each."""
        bursts, data = [], []
        for address, nbytes in runs:
            local = random.choice([0, random.randrange(len(self._local) - nbytes)])
            bursts += transfers.bursts(address, nbytes, self.block.config.burst_bytes, local=local)
            data.append(self._bytes(local, nbytes))
        self.finished.clear()
        self._task = cocotb.start_soon(send(self.block.bursts, bursts))
        return data

    async def store(self, runs):
        for (address, _), data in zip(runs, self.begin(runs), strict=True):
            self.memory.expect(address, data)
        await until(lambda: len(self.finished) == len(runs))
        self.memory.check()
        assert self.block.fault.value == Fault.NONE

    async def stop_and_recover(self, runs, data):
        """Each byte of the runs may have been written or not, but with nothing else."""
        block, memory = self.block, self.memory
        self._task.cancel()
        block.stop.value, block.bursts.valid.value = 1, 0
        await tick(4)
        await until(lambda: block.idle.value)
        for (address, nbytes), wanted in zip(runs, data, strict=True):
            for n, byte in enumerate(memory.read(address, nbytes)):
                if byte == wanted[n]:
                    memory.accept(address + n, 1)
        memory.check()
        await tick()
        block.stop.value = 0
        memory.fail(range(0))
        await self.store([(self.page - 3, 50)])


@bench.test
async def every_alignment_leaves_its_guard_bytes(block):
    writer = Writer(block, stall=0.3)
    runs = transfers.every_alignment(block.config)
    pages = range(writer.memory.window.start + PAGE_BYTES, writer.memory.window.stop, PAGE_BYTES)
    for at in range(0, len(runs), len(pages)):
        batch = zip(pages, runs[at:], strict=False)
        await writer.store([(page + offset, nbytes) for page, (offset, nbytes) in batch])
    for beat in writer.memory.transfers["w"]:
        data = beat.data.to_bytes(block.config.beat_bytes, "little")
        assert not any(byte for n, byte in enumerate(data) if not beat.strb >> n & 1)


@bench.test
async def a_beat_each_cycle(block):
    writer = Writer(block, stall=0)
    await writer.store([(writer.page, 6 * block.config.burst_bytes)])
    cycles, beats = [beat.cycle for beat in writer.memory.transfers["w"]], block.config.max_burst_beats
    # The store reader idles for a cycle between bursts, which shows if a chunk is only one beat.
    idle = chunk_bytes(block.config) == block.config.beat_bytes
    assert gaps(cycles) == [1 + idle * (n % beats == 0) for n in range(1, len(cycles))]


@bench.test
async def no_channel_waits_for_another(block):
    writer = Writer(block, stall=0)
    for stuck, other in [("aw", "w"), ("w", "aw"), ("b", "w")]:
        writer.memory.stuck, moved = {stuck}, writer.memory.transfers[other]
        await tick(3)
        before = len(moved)
        task = cocotb.start_soon(writer.store([(writer.page + 9 * n, 5) for n in range(40)]))
        await tick(200)
        assert len(moved) > before
        assert not writer.finished
        writer.memory.stuck = set()
        await task


@bench.test
async def an_error_response_finishes_no_more_instructions(block):
    writer = Writer(block, stall=0.3)
    runs = [(writer.page + 300 * n, 280) for n in range(4)]
    for good, offset in [(0, 0), (2, 279)]:
        writer.memory.fail(range(runs[good][0] + offset, runs[good][0] + offset + 1))
        data = writer.begin(runs)
        await until(lambda: block.fault.value)
        await tick(300)
        assert (block.fault.value, len(writer.finished)) == (Fault.BUS_ERROR, good)
        await writer.stop_and_recover(runs, data)


@bench.test
async def nothing_is_written_outside_the_window(block):
    writer = Writer(block, stall=0.3)
    window = writer.memory.window
    for outside in (window.start - 1, window.stop):
        runs = [(window.start, 1), (window.stop - 64, 64)]
        for (address, _), data in zip(runs, writer.begin([*runs, (outside, 1)]), strict=False):
            writer.memory.expect(address, data)
        await until(lambda: block.fault.value)
        assert (block.fault.value, len(writer.finished)) == (Fault.OUTSIDE_WINDOW, len(runs))
        await writer.stop_and_recover([], [])


@bench.test
async def stops_at_any_cycle(block):
    writer = Writer(block, stall=0.3)
    for cycles in range(1, 40, 2):
        runs = [(writer.page + 100 * n, random.randint(1, 100)) for n in range(10)]
        data = writer.begin(runs)
        await tick(cycles)
        await writer.stop_and_recover(runs, data)
