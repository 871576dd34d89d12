"""The field checker refuses just the instructions that the encoder refuses."""

import random

import numpy as np

from opendpu_hdl import isa
from opendpu_hdl.rtl.field_checker import LATENCY, FieldChecker
from tb import instructions

from .bench import Bench
from .clock import reset, tick

bench = Bench(FieldChecker, "tiny", "4_blocks")
test_field_checker = bench.pytest_test(slow=["verilator"])


async def is_refused(block, body):
    words = np.frombuffer(instructions.unchecked(isa.Instruction(body), block.config), "<u4").tolist()
    block.target.value = 1 << body.opcode - isa.Opcode.LOAD
    for n, word in enumerate(words, 1):
        block.left.value = len(words) - n
        while random.random() < 0.2:
            block.words.valid.value, block.words.p.value = 0, random.getrandbits(32)
            await tick()
        block.words.valid.value, block.words.p.value = 1, word
        await tick()
    block.words.valid.value = 0
    await tick(LATENCY)
    return block.refused.value


@bench.test
async def each_rule_alone_refuses_and_legal_fields_pass(block):
    config, unbreakable = block.config, []
    for kind in isa.BODIES.values():
        for rule in isa.rules(kind, config):
            bodies = [instructions.legal(random, kind, config) for _ in range(3)]
            for body in bodies:
                assert not await is_refused(block, body), body
            if kind is isa.Vector:
                bodies[0] = instructions.changed(bodies[0], "mode", isa.Mode.SUM)
            bad = next(filter(None, (instructions.breaking(random, b, rule, config) for b in bodies)), None)
            if bad is None:
                unbreakable.append(rule.fields)
                continue
            assert await is_refused(block, bad), bad
            assert await is_refused(block, bodies[1])
            await reset(cycles=1)
    assert not unbreakable
