"""The `model` device: the IP's registers and instructions in NumPy. The same bytes, but no cycles."""

import contextlib
import functools
import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from opendpu_hdl import isa, registers
from opendpu_hdl.config import Config
from opendpu_hdl.registers import ALL_REGISTERS as REGISTERS
from opendpu_hdl.registers import (
    BASES,
    CORE_STRIDE,
    OVERDUE_FACTOR,
    PAGE_BYTES,
    Control,
    Fault,
    KernelFault,
    Status,
)

from ..errors import DeviceError, InvalidError
from ..waiting import Lock
from .hosted_memory import DEFAULT_MEMORY_BYTES, HostedMemory
from .machine import Machine


class JobFault(Exception):
    def __init__(self, fault: Fault, queue: int = 0, index: int = 0) -> None:
        super().__init__(fault, queue, index)


@dataclass(frozen=True)
class Step:
    """An instruction; for an ARRAY instruction, with the spans of the WEIGHTS that follow it."""

    body: isa.Body
    waits: tuple[int, ...]
    stream: list[isa.Span]


@functools.lru_cache(maxsize=16)
def steps(program: bytes, config: Config) -> list[Step]:
    found: list[Step] = []
    given: Counter[isa.Opcode] = Counter()
    stream: list[isa.Span] = []
    try:
        for body, waits in isa.decode(program, config):
            if any(count > given[queue] for queue, count in zip(isa.WAITED, waits, strict=True)):
                raise JobFault(Fault.UNMET_DEPENDENCY, 0, given.total())
            given[body.opcode] += 1
            if isinstance(body, isa.Weights):
                stream.append(body.span)
                continue
            found.append(Step(body, waits, []))
            stream = found[-1].stream if isinstance(body, isa.Array) else stream
    except isa.DecodeError:
        raise JobFault(Fault.ILLEGAL_INSTRUCTION, 0, given.total()) from None
    return found


def least_cycles(body: isa.Body, config: Config) -> int:
    """The IP takes a cycle at least for each beat, and for each tap."""
    if not isinstance(body, isa.Array | isa.Vector):
        return body.span.runs * -(-body.span.run_bytes // config.beat_bytes)
    window, output = body.window, body.output
    if isinstance(body, isa.Array):
        depth, lanes = isa.pass_shape(config, body.split)
        passes = -(-body.run_bytes // depth)
    else:
        passes, lanes = 1, body.lanes
    groups = -(-output.channels // lanes)
    return math.prod((groups, output.rows, output.columns, window.kernel_rows, window.kernel_columns, passes))


class ModelDevice(HostedMemory):
    """Runs a job's instructions in the program's order, within the write that starts it.

    So its cores take turns on one machine, of which a job assumes nothing.
    """

    counts_cycles = False

    def __init__(self, config: Config, memory_bytes: int = DEFAULT_MEMORY_BYTES) -> None:
        super().__init__(config, memory_bytes)
        self._config, self._machine = config, Machine(config)
        self._lock = Lock()
        self._banks: list[Counter[int]] = [Counter() for _ in range(config.cores)]
        self._writable = {
            register.offset + 4 * n
            for register in registers.present(config).values()
            for n in range(register.words * (register.access == "rw"))
        }
        for bank in self._banks:
            self._words = bank  # those of the core that `_get` and `_set` work on
            resets = registers.RESET_VALUES.keys() & registers.present(config)
            self._set(
                **registers.constants(config), **{name: registers.RESET_VALUES[name] for name in resets}
            )
        self._moved_bytes = self._moved_spans = 0

    def read_register(self, offset: int) -> int:
        core, offset = divmod(offset, CORE_STRIDE)
        return self._banks[core][offset] if 0 <= core < len(self._banks) else 0

    def write_register(self, offset: int, value: int) -> None:
        core, offset = divmod(offset, CORE_STRIDE)
        if not 0 <= core < len(self._banks):
            return
        if offset in self._writable:
            self._banks[core][offset] = value
        elif offset == REGISTERS["CONTROL"].offset and value:
            self._banks[core][REGISTERS["STATUS"].offset] = 0
            if value & Control.START and not value & Control.RESET:
                with self._lock:
                    self._words = self._banks[core]
                    self._run()
        elif offset == REGISTERS["LAUNCH"].offset and (workers := min(value, self._config.workers)):
            with self._lock:
                self._words = self._banks[core]
                self._run_kernel(workers)

    def wait_for_interrupt(self) -> None:
        enable, status = (REGISTERS[name].offset for name in ("IRQ_ENABLE", "STATUS"))
        if not any(bank[enable] & 1 and bank[status] & Status.DONE for bank in self._banks):
            raise DeviceError("no interrupt is on its way: no job has ended, or IRQ_ENABLE is clear")

    def runs(self, span: isa.Span) -> np.ndarray:
        start = self._get(f"BASE{span.base}") + span.offset
        nbytes = (span.runs - 1) * span.stride_bytes + span.run_bytes
        first, last = (self._get(name) // PAGE_BYTES for name in ("WINDOW_START", "WINDOW_END"))
        if start // PAGE_BYTES < first or (start + nbytes - 1) // PAGE_BYTES > last:
            raise JobFault(Fault.OUTSIDE_WINDOW)
        try:
            memory = self._bytes(start, nbytes)
        except InvalidError:
            raise JobFault(Fault.BUS_ERROR) from None
        beat = self._config.beat_bytes
        skipped = (start + span.stride_bytes * np.arange(span.runs)) % beat
        self._moved_bytes += int((-(-(skipped + span.run_bytes) // beat)).sum()) * beat
        self._moved_spans += 1
        shape = (span.runs, span.run_bytes)
        return np.ndarray(shape, np.int8, memory, 0, (span.stride_bytes, 1))

    def execute(self, step: Step) -> None:
        self._machine.execute(step.body, self, step.stream)

    def order(self, program: list[Step]) -> list[Step]:
        """The order to run a program in. Any that keeps to its waits must give the same bytes."""
        return program

    def _run(self) -> None:
        done: Counter[int] = Counter()
        moved: Counter[bool] = Counter()
        self._set(FAULT=Fault.NONE, FAULT_QUEUE=0, FAULT_INDEX=0, STATUS=Status.DONE)
        self._moved_bytes, queue = 0, 0
        overdue = OVERDUE_FACTOR * self._get("TIMEOUT")
        try:
            for step in self.order(steps(self._fetch(), self._config)):
                starved = isinstance(step.body, isa.Array) and not step.stream
                if starved or least_cycles(step.body, self._config) > overdue:
                    queue = 0
                    raise JobFault(Fault.TIMEOUT)
                queue, self._moved_spans = isa.Opcode.WEIGHTS if step.stream else step.body.opcode, 0
                self.execute(step)
                done[queue] += len(step.stream) or 1
                moved[queue == isa.Opcode.STORE] += self._moved_bytes
                self._moved_bytes = 0
        except JobFault as failure:
            fault, _, index = failure.args
            index = done[queue] + self._moved_spans if queue else index
            self._set(FAULT=fault, FAULT_QUEUE=queue, FAULT_INDEX=index, STATUS=Status.DONE | Status.ERROR)
        except MemoryError as error:
            raise DeviceError(f"out of host memory; `sim` needs less for such a program: {error}") from error
        except (ValueError, TypeError, IndexError, KeyError) as error:
            raise DeviceError(f"the program has an instruction that the IP cannot run: {error}") from error
        self._set(READ_BYTES=moved[False], WRITE_BYTES=moved[True])

    def _fetch(self) -> bytes:
        """Page by page, so that a fault names the first instruction that lacks a word."""
        length, program = self._get("PROGRAM_BYTES") // isa.WORD_BYTES * isa.WORD_BYTES, bytearray()
        try:
            while (at := len(program)) < length:
                nbytes = min(length - at, PAGE_BYTES - (self._get("BASE0") + at) % PAGE_BYTES)
                program += self.runs(isa.Span(base=0, offset=at, run_bytes=nbytes)).tobytes()
        except JobFault as failure:
            whole = 0
            with contextlib.suppress(isa.DecodeError):
                for _ in isa.decode(bytes(program), self._config):
                    whole += 1
            raise JobFault(failure.args[0], 0, whole) from None
        return bytes(program)

    def _run_kernel(self, workers: int) -> None:
        from .model_cluster import KernelStop, ModelCluster

        own, moved = self._words, Counter[str]()

        def run_array(bases: list[int], program_bytes: int) -> None:
            self._words = own.copy()
            try:
                self._set(**{f"BASE{n}": base for n, base in enumerate(bases)}, PROGRAM_BYTES=program_bytes)
                self._run()
                moved.update({name: self._get(name) for name in ("READ_BYTES", "WRITE_BYTES")})
                report = {name: self._get(name) for name in ("FAULT", "FAULT_QUEUE", "FAULT_INDEX")}
            finally:
                self._words = own
            if report["FAULT"]:
                self._set(**report)
                raise KernelStop(KernelFault.ARRAY)

        first = max(self._get("WINDOW_START") & -PAGE_BYTES, self.memory_start)
        end = min((self._get("WINDOW_END") | PAGE_BYTES - 1) + 1, self.memory_start + self.memory_bytes)
        window = self._bytes(first, end - first) if first < end else self._memory[:0]
        bases = [self._get(f"BASE{n}") for n in range(BASES)]
        self._set(FAULT=Fault.KERNEL, FAULT_QUEUE=0, FAULT_INDEX=0)
        stop = ModelCluster(window, first, bases, run_array).run(workers, self._get("KERNEL_CYCLES"))
        self._set(KERNEL_FAULT=stop.fault, KERNEL_PROCESSOR=stop.processor, KERNEL_ADDRESS=stop.address)
        self._set(
            READ_BYTES=moved["READ_BYTES"],
            WRITE_BYTES=moved["WRITE_BYTES"],
            STATUS=Status.DONE | Status.ERROR,
        )
        if not stop.fault:
            self._set(FAULT=Fault.NONE, STATUS=Status.DONE)

    def _get(self, name: str) -> int:
        register = REGISTERS[name]
        return sum(self._words[register.offset + 4 * n] << 32 * n for n in range(register.words))

    def _set(self, **values: int) -> None:
        for name, value in values.items():
            for n in range(REGISTERS[name].words):
                self._words[REGISTERS[name].offset + 4 * n] = int(value) >> 32 * n & 0xFFFF_FFFF
