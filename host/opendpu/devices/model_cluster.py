"""The cluster of the `model` device. Its processors take turns, from one call that waits to the next."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opendpu_hdl.cluster import (
    CALL_ADDRESS,
    CALL_BITS,
    CODE_BASE,
    LINE_BYTES,
    MASTER,
    REGION_BYTES,
    SLOT_BITS,
    STACK_BASE,
    STACK_BYTES,
    Call,
    region_address,
)
from opendpu_hdl.registers import BASES, KernelFault

from . import riscv

PAGE_BYTES = 1 << riscv.PAGE_BITS
LOAD_BYTES = 32
_BASES = {region_address(base): base for base in range(BASES)}


class KernelStop(Exception):
    """`clock` is the master's, if the kernel ended well."""

    def __init__(self, fault: KernelFault, processor: int = MASTER, address: int = 0, clock: int = 0) -> None:
        super().__init__(fault)
        self.fault, self.processor, self.address, self.clock = fault, processor, address, clock


class _Unmapped(LookupError):
    """A page that a kernel may not reach."""


def _interrupted(event: Exception) -> tuple[int, int]:
    """The line of the block that raised it, and the address of that block's latest access."""
    frame, line = list(traceback.walk_tb(event.__traceback__))[1]
    return line, frame.f_locals.get("at", 0)


@dataclass(eq=False)
class _Processor:
    """`clock` counts instructions, of which the hardware does at most one in a cycle."""

    number: int
    pc: int = region_address(CODE_BASE)
    registers: list[int] = field(default_factory=lambda: [0] * riscv.REGISTERS)
    clock: int = 0
    waiting: Call | None = None


class _Pages(dict):
    def __init__(self, find: Callable[[int, bool], Any], kind: str, store: bool) -> None:
        self._find, self._kind, self._store = find, kind, store

    def __missing__(self, page: int) -> memoryview:
        self[page] = self._find(page, self._store).cast(self._kind)
        return self[page]


class ModelCluster:
    """`window` is the memory from the bus address `start` on. It has no caches, so a store shows at once.

    It runs one kernel.
    """

    def __init__(
        self, window: np.ndarray, start: int, bases: list[int], run_array: Callable[[list[int], int], None]
    ) -> None:
        self._window, self._start, self._bases, self._run_array = (
            window.data.cast("B"),
            start,
            bases,
            run_array,
        )
        self._array_bases = [0] * BASES
        self._blocks: dict[int, riscv.Block] = {}
        self._memory = {
            prefix + name: _Pages(self._page, kind, bool(prefix))
            for kind, name in riscv.VIEWS.items()
            for prefix in ("", "writable_")
        }

    def run(self, workers: int, cycle_limit: int) -> KernelStop:
        everyone = [_Processor(n) for n in range(workers + 1)]
        try:
            while True:
                # The master goes last, or it could end before the workers had cleared their records.
                for processor in (*everyone[1:], everyone[MASTER]):
                    while processor.waiting is None:
                        self._advance(processor, workers, cycle_limit)
                at_barrier = [each for each in everyone if each.waiting == Call.BARRIER]
                if at_barrier and at_barrier != everyone[1:]:
                    return KernelStop(KernelFault.DEADLOCK)
                latest = max(each.clock for each in at_barrier or everyone)
                for processor in at_barrier or everyone:
                    processor.clock, processor.waiting = latest, None
        except KernelStop as stop:
            # Not the one that was raised, whose traceback would hold the device's memory.
            return KernelStop(stop.fault, stop.processor, stop.address, everyone[MASTER].clock)
        finally:
            # The pages and the blocks refer back to this, and would keep the memory until a collection.
            for pages in self._memory.values():
                pages.clear()
            vars(self).clear()

    def _advance(self, processor: _Processor, workers: int, cycle_limit: int) -> None:
        """Runs to a trap or a call, and past it."""
        blocks, registers, pc, clock = self._blocks, processor.registers, processor.pc, processor.clock
        try:
            while clock < cycle_limit:
                run, length = blocks.get(pc) or self._block(processor, pc)
                pc, clock = run(registers), clock + length
            raise KernelStop(KernelFault.CYCLE_LIMIT)
        except (riscv.Trap, _Unmapped, IndexError) as event:
            line, address = _interrupted(event)
            pc, processor.clock = pc + 4 * (line - 2), clock + line - 1
            if isinstance(event, riscv.Trap):
                registers[riscv.MEPC], (registers[riscv.MCAUSE], registers[riscv.MTVAL]) = pc, event.args
                processor.pc = registers[riscv.MTVEC] & -4
            else:
                processor.pc = pc + 4
                self._call(processor, workers, address, self._code(processor, pc)[:4])

    def _call(self, processor: _Processor, workers: int, address: int, instruction: bytes) -> None:
        word = int.from_bytes(instruction, "little")
        store, (call, _) = word & 0x7F == 0x23, divmod(address - CALL_ADDRESS, 4)
        if not 0 <= call < 1 << CALL_BITS:
            # A processor does not cache the upper half of its addresses.
            nbytes = 4 if store or address >> 31 else LOAD_BYTES
            raise KernelStop(KernelFault.BAD_ADDRESS, processor.number, address & -nbytes)
        value = processor.registers[word >> 20 & 31]
        if not store and (result := word >> 7 & 31):
            processor.registers[result] = processor.number | workers << 8
        if call in (Call.BARRIER, Call.RENDEZVOUS):
            processor.waiting = Call(call)
        elif call == Call.TRAP:
            raise KernelStop(KernelFault.TRAP, processor.number)
        elif call == Call.EXIT:
            raise KernelStop(KernelFault.NONE)
        elif call == Call.ARRAY_START:
            self._run_array(self._array_bases, value)
        elif call >= Call.ARRAY_BASE:
            self._array_bases[call - Call.ARRAY_BASE] = self._bus_address(value)

    def _block(self, processor: _Processor, pc: int) -> riscv.Block:
        self._blocks[pc] = riscv.translate(pc, self._code(processor, pc), self._memory)
        return self._blocks[pc]

    def _code(self, processor: _Processor, pc: int) -> bytes:
        try:
            code = self._memory["uint8"][pc // PAGE_BYTES][pc % PAGE_BYTES :][: riscv.BLOCK_BYTES]
        except _Unmapped:
            code = b""
        if not code:
            raise KernelStop(KernelFault.BAD_ADDRESS, processor.number, pc & -LOAD_BYTES)
        return bytes(code)

    def _page(self, page: int, store: bool) -> Any:
        """It ends early where the window does."""
        pointer = page * PAGE_BYTES
        base = _BASES.get(pointer & -REGION_BYTES)
        below_stack = base == STACK_BASE and pointer % (1 << SLOT_BITS) < (1 << SLOT_BITS) - STACK_BYTES
        if (
            base is None
            or below_stack
            or (store and base == CODE_BASE)
            or self._bus_address(pointer) < self._start
        ):
            raise _Unmapped
        return self._window[self._bus_address(pointer) - self._start :][:PAGE_BYTES]

    def _bus_address(self, pointer: int) -> int:
        region, offset = divmod(pointer % (BASES * REGION_BYTES), REGION_BYTES)
        base = _BASES[region * REGION_BYTES]
        if base == STACK_BASE:
            offset = (offset >> SLOT_BITS) * STACK_BYTES + offset % STACK_BYTES
        return (self._bases[base] & -LINE_BYTES) + offset
