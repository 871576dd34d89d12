"""From a kernel's pointer to a line of memory, and to that line's place in the shared cache."""

import functools
import operator
from collections.abc import Sequence

from amaranth import Cat, Mux

from ...cluster import (
    CODE_BASE,
    LINE_BYTES,
    REGION_BITS,
    SHARED_CACHE_BYTES,
    SLOT_BITS,
    STACK_BASE,
    STACK_BYTES,
    region_address,
)
from ...config import Config
from ..plumbing import Wire, log2, select, split

OFFSET_BITS = log2(LINE_BYTES)
LINE_WORDS = LINE_BYTES // 4
SETS = SHARED_CACHE_BYTES // LINE_BYTES


def line_bits(config: Config) -> int:
    return config.axi_address_bits - OFFSET_BITS


def line_of(pointer: Wire, bases: Sequence[Wire]) -> Wire:
    """The bus address over `LINE_BYTES`. Bases count as multiples of that."""
    by_region = [bases[n][OFFSET_BITS:] for n in sorted(range(len(bases)), key=region_address)]
    in_stack = Cat(pointer[OFFSET_BITS : log2(STACK_BYTES)], pointer[SLOT_BITS:REGION_BITS])
    offset = Mux(_lies_in(pointer, STACK_BASE), in_stack, pointer[OFFSET_BITS:REGION_BITS])
    return (select(pointer[REGION_BITS:], by_region) + offset)[: len(by_region[0])]


def is_forbidden(pointer: Wire, store: Wire) -> Wire:
    below_stack = _lies_in(pointer, STACK_BASE) & ~pointer[log2(STACK_BYTES) : SLOT_BITS].all()
    return pointer[-1] | below_stack | (store & _lies_in(pointer, CODE_BASE))


def set_of(line: Wire) -> Wire:
    """All of the address counts, or arrays and stacks a power of two apart would evict each other."""
    return functools.reduce(operator.xor, split(line, log2(SETS)))


def _lies_in(pointer: Wire, base: int) -> Wire:
    return pointer[REGION_BITS:-1] == region_address(base) >> REGION_BITS
