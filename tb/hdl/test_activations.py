"""The activation memory, with all its readers and writers at once."""

import random

import cocotb
import numpy as np

from opendpu_hdl.config import ACTIVATION_BANKS, LANE_BYTES
from opendpu_hdl.rtl.activations import ARRAY_LATENCY, SHARED_LATENCY, ActivationMemory

from . import draw
from .bench import Bench
from .clock import now, tick
from .ports import Record, lanes
from .streams import fires, gaps, send

bench = Bench(ActivationMemory, "tiny", "odd")
test_activations = bench.pytest_test()


def random_address(config):
    """Often just below the end of a bank, or of the memory."""
    bank_bytes = config.activation_bytes // ACTIVATION_BANKS
    back = random.randint(1, random.choice([config.activation_row_bytes, bank_bytes]))
    return random.randint(1, ACTIVATION_BANKS) * bank_bytes - back


async def write_all(block):
    """Fills the memory, scatters bytes over it through both ports, and gives what it must now hold."""
    config, size = block.config, block.config.beat_bytes
    memory = draw.array(config.activation_bytes)
    whole = [
        {"address": at, "data": memory[at : at + size], "keep": 2**size - 1, "banks": banks(config, at, size)}
        for at in range(0, len(memory), size)
    ]
    assert set(gaps(await send(block.load, whole))) == {1}

    def scattered(count):
        return [
            Record(address=random_address(config), data=draw.array(count), keep=random.getrandbits(count))
            for _ in range(200)
        ]

    loads, outputs = scattered(size), scattered(config.output_lanes)
    offered = [load | {"banks": banks(config, load.address, size)} for load in loads]
    loading = cocotb.start_soon(send(block.load, offered, 0.2))
    # The output stage's writes pass a register before they meet the loads.
    cycles = [cycle + 1 for cycle in await send(block.output, outputs, 0.5)] + await loading
    taken = {
        cycle: banks(config, write.address, len(write.data))
        for cycle, write in zip(cycles, outputs, strict=False)
    }
    together = [
        taken[cycle] & load["banks"]
        for cycle, load in zip(cycles[len(outputs) :], offered, strict=True)
        if cycle in taken
    ]
    assert set(together) == {0}
    for _, write in sorted(zip(cycles, outputs + loads, strict=True), key=lambda each: each[0]):
        for n, byte in enumerate(write.data):
            if write.keep >> n & 1:
                memory[(write.address + n) % len(memory)] = byte
    await tick(ARRAY_LATENCY)
    return memory


def banks(config, address, nbytes):
    bank_bytes = config.activation_bytes // ACTIVATION_BANKS
    return sum({1 << at // bank_bytes % ACTIVATION_BANKS for at in (address, address + nbytes - 1)})


def random_request(config, nbytes):
    address = random_address(config)
    return {"address": address, "banks": banks(config, address, nbytes)}


@bench.test
async def readers_get_what_was_written_in_their_order_of_priority(block):
    config, memory = block.config, await write_all(block)
    readers = [
        (block.array, block.array_data, ARRAY_LATENCY, config.rows, 0.1),
        (block.vector, block.shared_data, SHARED_LATENCY, config.activation_row_bytes, 0.6),
        (block.store, block.shared_data, SHARED_LATENCY, config.activation_row_bytes, 0.7),
    ]
    tasks = [
        cocotb.start_soon(send(port, [random_request(config, nbytes) for _ in range(300)], idle))
        for port, _, _, nbytes, idle in readers
    ]
    due, claimed = {}, 0
    while due or not all(task.done() for task in tasks):
        await tick()
        assert block.store.ready.value
        assert block.vector.ready.value == (not block.store.valid.value)
        assert block.array.ready.value == (not block.array.p.value.banks & claimed)
        claimed = 0
        for port, data, latency, nbytes, _ in readers:
            if fires(port):
                address, banks = port.p.value.values()
                if data is block.shared_data:
                    claimed, nbytes = banks, nbytes - address % LANE_BYTES
                due[now() + latency, data] = memory.take(address + np.arange(nbytes), mode="wrap").tolist()
            if wanted := due.pop((now(), data), None):
                assert lanes(data.value, len(wanted)) == wanted
