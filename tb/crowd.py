"""A program, made without the scheduler, that fills every queue and sets all units against each other."""

import functools
import random
from collections import Counter

from opendpu_hdl import isa
from opendpu_hdl.isa import BIAS_PLANES, Mode, Span
from opendpu_hdl.registers import BASES

SLOTS = 64
# What it reads lies within so many bytes of each base but the first and the last. It writes at the last.
SOURCE_BYTES, RESULT_BYTES = 32768, 131072
# Of one kind, more than their queue holds; and the taps of an instruction that outlasts their fetching.
RUN, SLOW_TAPS = 70, 2500
IN_TURN, MIXED = 80, 200


class _Crowd:
    """Instructions work on random slots of activation memory, and wait only for the last users of those."""

    def __init__(self, config):
        self.config, self.rng, self.program = config, random.Random(0), []
        self.slot_bytes = config.activation_bytes // SLOTS
        self._given, self._stored, self._floor = Counter(), 0, Counter()
        self._written, self._used = ([Counter() for _ in range(SLOTS)] for _ in range(2))

    def add(self, body, reads=(), writes=()):
        waits = self._floor.copy()
        for earlier in [self._written[slot] for slot in reads] + [self._used[slot] for slot in writes]:
            waits |= earlier
        self.program.append(isa.Instruction(body, tuple(waits[queue] for queue in isa.WAITED)))
        self._given[body.opcode] += 1
        for users in [self._written[slot] for slot in writes] + [
            self._used[slot] for slot in (*reads, *writes)
        ]:
            users[body.opcode] = self._given[body.opcode]

    def barrier(self):
        self._floor = self._given.copy()

    def source(self, nbytes):
        base, offset = self.rng.randrange(1, BASES - 1), self.rng.randint(0, SOURCE_BYTES - nbytes)
        return Span(base=base, offset=offset, run_bytes=nbytes)

    def load(self):
        slot, local, nbytes = self._some_bytes()
        self.add(isa.Load(span=self.source(nbytes), local=local), writes=[slot])

    def store(self):
        slot, local, nbytes = self._some_bytes()
        self._store([slot], local, nbytes)

    def store_all(self):
        self._store(range(SLOTS), 0, self.config.activation_bytes)

    def _store(self, slots, local, nbytes):
        span = Span(base=BASES - 1, offset=self._stored, run_bytes=nbytes)
        self.add(isa.Store(span=span, local=local), reads=slots)
        self._stored += nbytes + 1

    def vector(self, taps=None):
        mode = self.rng.choice([Mode.SUM, Mode.LOOKUP])
        lanes = self.config.table_lanes if mode == Mode.LOOKUP else self.config.vector_lanes
        loops = (1, taps) if taps else (self.rng.choice([1, 1, 4, 16]), self.rng.randint(1, 2))
        fields, slots = self._operands(lanes, *loops)
        self.add(isa.Vector(mode=mode, lanes=lanes, weight_zero_point=-3, **fields), *slots)

    def backlog(self):
        """Short instructions, which queue up while the output stage works off a long one's results."""
        lanes = self.config.vector_lanes
        for pixels in (40, *[1] * 20):
            fields, slots = self._operands(lanes, pixels, 1, planes=BIAS_PLANES * (pixels > 1))
            self.add(isa.Vector(mode=Mode.SUM, lanes=lanes, weight_zero_point=-3, **fields), *slots)
        self.store_all()

    def array(self):
        """One pass, of any shape that the array has."""
        config, rng = self.config, self.rng
        split = rng.randrange(config.array_blocks.bit_length())
        depth, channels = isa.pass_shape(config, split)
        plane_words = -(-channels // config.columns)
        offsets = (rng.randint(0, config.reach_bytes - config.block_rows) for _ in range(config.array_blocks))
        shape = {"offsets": isa.pack_offsets(config, offsets), "whole_tiles": config.array_blocks > 1}
        fields, slots = self._operands(
            channels, rng.choice([1, 4, config.accumulator_depth // plane_words]), 1
        )
        self.add(isa.Array(run_bytes=depth, split=split, **shape, **fields), *slots)
        for words in (BIAS_PLANES * plane_words, 1, config.rows - 1):
            self.add(isa.Weights(span=self.source(words * config.columns)))

    def _operands(self, channels, pixels, taps, planes=BIAS_PLANES):
        """All pixels give the same sums at the same place, so any number of them fit."""
        (source, target), size = self.rng.sample(range(SLOTS), 2), self.slot_bytes
        window = isa.Window(
            address=source * size, left=self.rng.randrange(size // 2), row_bytes=size, kernel_rows=taps
        )
        address = target * size + self.rng.randint(0, size - 4 * channels)
        output = isa.Output(address=address, columns=pixels, channels=channels, planes=planes, raw=1)
        return {"window": window, "output": output}, ([source], [target])

    def _some_bytes(self):
        slot, nbytes = self.rng.randrange(SLOTS), self.rng.randint(1, self.slot_bytes)
        return slot, slot * self.slot_bytes + self.rng.randint(0, self.slot_bytes - nbytes), nbytes


@functools.cache
def crowd(config):
    """Its instructions' bytes."""
    c = _Crowd(config)
    c.add(isa.Load(span=c.source(config.activation_bytes), local=0))
    constants = c.source(config.constant_rows * config.constant_row_bytes)
    c.add(isa.Load(span=constants, local=0, target=isa.Target.CONSTANTS))
    kinds = (c.load, c.store, c.vector, c.array)
    # Nothing overtakes here, so a wait that is misread by any amount shows.
    for kind in c.rng.choices(kinds, k=IN_TURN):
        c.barrier()
        kind()
    c.barrier()
    c.backlog()
    for kind in kinds:
        c.barrier()
        c.vector(SLOW_TAPS)
        c.barrier()
        for _ in range(RUN):
            kind()
        c.store_all()
    for kind in c.rng.choices(kinds, k=MIXED):
        kind()
    c.store_all()
    return b"".join(isa.encode(each, config) for each in c.program)
