"""The sequencer, with engines that take random times."""

import dataclasses
import random
from collections import Counter

import cocotb
import numpy as np

from opendpu_hdl import isa
from opendpu_hdl.isa import WAITED, Opcode
from opendpu_hdl.registers import Fault
from opendpu_hdl.rtl.sequencer import QUEUE_WORDS, Sequencer
from tb import instructions

from .bench import Bench
from .clock import now, reset, tick, until
from .streams import Sink, gaps, send

# Between two instructions of a queue, besides one for each word.
GATHERING_CYCLES = 4

bench = Bench(Sequencer, "tiny")
test_sequencer = bench.pytest_test()


def random_program(config, opcodes, *, waiting=True):
    program, given = [], Counter()
    for opcode in opcodes:
        waits = (random.choice([0, given[queue], random.randint(0, given[queue])]) for queue in WAITED)
        body = instructions.legal(random, isa.BODIES[opcode], config)
        program.append(isa.Instruction(body, tuple(count * waiting for count in waits)))
        given[opcode] += 1
    return program


def words(config, *program):
    return np.frombuffer(b"".join(instructions.unchecked(each, config) for each in program), "<u4").tolist()


class Engines:
    """In each cycle, each finishes its oldest instruction with the chance `speed`."""

    def __init__(self, block, stall, speed):
        self.started = {op: Sink(getattr(block, op.name.lower()), stall) for op in Opcode}
        self.finished = {op: [] for op in Opcode}
        cocotb.start_soon(self._run(block, speed))

    async def _run(self, block, speed):
        while True:
            busy = (op for op in Opcode if len(self.started[op].items) > len(self.finished[op]))
            ending = [op for op in busy if random.random() < speed]
            block.finishing.value = sum(1 << op - Opcode.LOAD for op in ending)
            await tick()
            for op in ending:
                self.finished[op].append(now())


async def run(block, engines, program, idle=0.0):
    """Checks the program's run, and gives the cycles in which its words were taken."""
    cycles = await send(block.words, words(block.config, *program), idle)
    block.ended.value = 1
    done = await until(lambda: block.done.value)
    for (op, sink), count in zip(engines.started.items(), block.finished, strict=True):
        queue = [each for each in program if each.body.opcode == op]
        assert sink.items == [dataclasses.asdict(body) for body, _ in queue]
        assert count.value == sum(cycle < done for cycle in engines.finished[op]) == len(queue)
        for start, (_, waits) in zip(sink.cycles, queue, strict=True):
            for other, wanted in zip(WAITED, waits, strict=True):
                assert sum(cycle < start for cycle in engines.finished[other]) >= wanted
    assert block.fault.value == Fault.NONE
    return cycles


@bench.test
async def instructions_start_in_order_after_their_waits(block):
    program = random_program(block.config, random.choices(list(Opcode), k=100))
    await run(block, Engines(block, stall=0.5, speed=0.03), program, idle=0.2)


@bench.test
async def a_full_queue_loses_no_word(block):
    engines = Engines(block, stall=1, speed=1)
    length = isa.words(isa.Load, block.config)
    program = random_program(block.config, [Opcode.LOAD] * (QUEUE_WORDS // length + 8), waiting=False)
    running = cocotb.start_soon(run(block, engines, program))
    await tick(QUEUE_WORDS + 100)
    assert not block.words.ready.value
    engines.started[Opcode.LOAD].stall = 0
    assert set(gaps((await running)[: QUEUE_WORDS - 10])) == {1}
    assert set(gaps(engines.started[Opcode.LOAD].cycles)) == {length + GATHERING_CYCLES}


async def check_fault(block, engines, bad_words, fault, *, ending=False):
    """Puts these words after some good instructions. Neither they nor any later instruction may start."""
    block.ended.value = 0
    await reset()
    good = random_program(block.config, [*Opcode, Opcode.LOAD], waiting=False)
    later = [] if ending else words(block.config, *good)
    await send(block.words, words(block.config, *good) + bad_words + later)
    block.ended.value = 1
    await tick(40)
    assert (block.fault.value, block.index.value, block.done.value) == (fault, len(good), 0)
    assert sum(len(sink.items) for sink in engines.started.values()) == len(good)
    for op in Opcode:
        engines.started[op].items.clear()
        engines.finished[op].clear()


@bench.test
async def illegal_headers(block):
    engines = Engines(block, stall=0, speed=1)
    for word, top in [(0, 0), (0, 6), (0, 7), (0, 8 + Opcode.LOAD), (0, 255), (1, 1), (2, 128), (3, 16)]:
        bad = words(block.config, *random_program(block.config, [Opcode.WEIGHTS]))
        bad[word] = top << isa.COUNT_BITS
        await check_fault(block, engines, bad, Fault.ILLEGAL_INSTRUCTION)


@bench.test
async def an_instruction_with_an_illegal_field_never_starts(block):
    engines = Engines(block, stall=0, speed=1)
    for kind, name, value in [
        (isa.Weights, "span.run_bytes", 0),
        (isa.Load, "target", 3),
        (isa.Array, "interleave", 9),
        (isa.Vector, "lanes", 0),
    ]:
        body = instructions.changed(instructions.legal(random, kind, block.config), name, value)
        for ending in (False, True):
            bad = words(block.config, isa.Instruction(body))
            await check_fault(block, engines, bad, Fault.ILLEGAL_INSTRUCTION, ending=ending)


@bench.test
async def skimming_counts_instructions_past_a_full_queue(block):
    engines, count = Engines(block, stall=1, speed=1), QUEUE_WORDS // isa.words(isa.Load, block.config) + 8
    program = random_program(block.config, [Opcode.LOAD] * count + [Opcode.STORE] * 2, waiting=False)
    sending = cocotb.start_soon(send(block.words, words(block.config, *program)[:-1]))
    await tick(QUEUE_WORDS + 100)
    block.skimming.value, engines.started[Opcode.STORE].stall = 1, 0
    await sending
    await tick(20)
    assert (block.index.value, block.fault.value) == (count + 1, Fault.NONE)
    assert not engines.started[Opcode.STORE].items


@bench.test
async def a_program_that_ends_within_an_instruction(block):
    engines = Engines(block, stall=0, speed=1)
    whole = words(block.config, *random_program(block.config, [Opcode.ARRAY]))
    for count in (1, len(WAITED), len(whole) - 1):
        await check_fault(block, engines, whole[:count], Fault.ILLEGAL_INSTRUCTION, ending=True)


@bench.test
async def waits_for_later_instructions(block):
    engines = Engines(block, stall=0, speed=1)
    # WEIGHTS is the shortest instruction, and so leaves the check the least time.
    body = instructions.legal(random, isa.Weights, block.config)
    for waits in [(3, 0, 0, 0), (2, 2, 0, 0), (0, 0, 2, 0), (2, 1, 1, 2), (0, 0, 0, 2**23)]:
        bad = words(block.config, isa.Instruction(body, waits))
        await check_fault(block, engines, bad, Fault.UNMET_DEPENDENCY)
