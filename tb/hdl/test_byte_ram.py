"""The byte RAM, read and written in every cycle."""

import random

import numpy as np

from opendpu_hdl.config import LANE_BYTES
from opendpu_hdl.rtl.byte_ram import READ_LATENCY, WRITE_LATENCY, ByteRam

from . import draw
from .bench import Bench
from .ports import lanes
from .streams import pipeline

BANKS, ROWS, ROW_BYTES, WRITE_BYTES = 2, 4, 16, 8


def make(_):
    return ByteRam(row_bytes=ROW_BYTES, rows=ROWS, write_bytes=WRITE_BYTES, banks=BANKS)


bench = Bench(make, "tiny")
test_byte_ram = bench.pytest_test()


@bench.test
async def writes_at_any_address_and_reads_any_row_of_each_lane(block):
    memory = np.zeros((BANKS, ROWS, ROW_BYTES // LANE_BYTES, LANE_BYTES), np.int8)
    flat, places = memory.reshape(-1), [*np.ndindex(BANKS, ROW_BYTES // LANE_BYTES)]
    stimuli, states = [], []
    for n in range(1000):
        fill = n < BANKS * ROWS or random.random() < 0.05
        valid = fill or random.random() < 0.8
        address = n * ROW_BYTES % flat.size if fill else random.randrange(flat.size)
        data, keep = draw.array(WRITE_BYTES), random.getrandbits(WRITE_BYTES)
        for k in range(ROW_BYTES):
            if fill or (valid and keep >> k & 1):
                flat[(address + k) % flat.size] = data[k % WRITE_BYTES]
        # Either port may take the write, while the other writes in a bank that is not its own.
        ports = random.sample([block.write, block.second], 2)
        touched = {(address + k) % flat.size // (ROWS * ROW_BYTES) for k in (0, WRITE_BYTES - 1)}
        own = sum(1 << bank for bank in touched)
        states.append(memory.copy())
        stimuli.append({block.read_rows[bank][lane]: random.randrange(ROWS) for bank, lane in places})
        write = {"address": address, "data": data, "keep": keep}
        stimuli[-1] |= {ports[0].valid: valid, ports[0].p: write, block.fill: fill}
        stimuli[-1] |= {ports[1].valid: not fill, ports[1].p: write | {"data": ~data}}
        stimuli[-1][block.second_banks] = own if ports[0] is block.second else own ^ 2**BANKS - 1

    def read():
        return [lanes(block.read_data[bank][lane].value, LANE_BYTES) for bank, lane in places]

    results = await pipeline(stimuli, read, READ_LATENCY)
    for n in range(BANKS * ROWS + WRITE_LATENCY, len(stimuli)):
        state, rows = states[n - WRITE_LATENCY], stimuli[n]
        assert results[n] == [state[b, rows[block.read_rows[b][lane]], lane].tolist() for b, lane in places]
