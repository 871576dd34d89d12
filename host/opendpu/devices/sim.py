"""The generated Verilog in Verilator, behind the C++ harness."""

import contextlib
import ctypes
import os
import weakref
from collections.abc import Iterator, Mapping
from ctypes import c_bool, c_char_p, c_double, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path

import numpy as np

from opendpu_hdl.config import Config
from opendpu_hdl.registers import (
    CLUSTER_REGISTERS,
    CORE_STRIDE,
    COUNTERS,
    DEFAULT_TIMEOUT_CYCLES,
    REGISTERS,
    Control,
    Status,
)

from ..arguments import whole
from ..device import check_register
from ..errors import DeviceError, InvalidError
from ..files import replacing
from ..register_access import Registers, joint_status
from ..waiting import Lock
from .hosted_memory import DEFAULT_MEMORY_BYTES, MEMORY_START, HostedMemory
from .mishaps import Mishaps, Traffic

# Python handles Ctrl-C between slices of this many cycles.
SLICE_CYCLES = 10_000


class _State(ctypes.Structure):
    _fields_ = (
        *((name, c_uint64) for name in ("cycle", "last_transfer", "interrupt_cycle", "irq", "open_bursts")),
        ("violation", c_char_p),
        ("traffic", Traffic),
    )


class _Watch(ctypes.Structure):
    _fields_ = tuple(
        (name, c_uint64) for name in ("counter", "mark_count", "marks", "samples", "reached", "previous")
    )


class SimDevice(HostedMemory):
    """The clock runs only during register accesses, `advance` and `wait_for_interrupt`.

    `stalls` is the fraction of cycles in which each AXI channel is held up. `seed` fixes those and the
    state at power-up. `waveform` names a VCD file to write. A job fails once it has left the bus
    alone for `hang_cycles`, which by default gives the IP's own timeout the first say.
    """

    counts_cycles = True

    def __init__(
        self,
        config: Config,
        memory_bytes: int = DEFAULT_MEMORY_BYTES,
        stalls: float = 0.0,
        seed: int = 0,
        waveform: str | Path | None = None,
        hang_cycles: int = 2 * DEFAULT_TIMEOUT_CYCLES,
    ) -> None:
        from .sim_build import load_library, simulator_library

        super().__init__(config, memory_bytes)
        if not isinstance(stalls, int | float) or not 0 <= stalls < 1:
            raise InvalidError(f"stalls is {stalls!r}; it must be a fraction from 0 to below 1")
        seed = whole("seed", seed, 0, 2**31 - 2)
        self._hang_cycles = whole("hang_cycles", hang_cycles, 1)
        with contextlib.ExitStack() as stack:
            if waveform is not None:
                waveform = stack.enter_context(replacing(waveform))
                waveform.touch()  # Verilator says nothing when it cannot open the file
            closing = stack.pop_all()

        self._library = load_library(
            simulator_library(config, waveforms=waveform is not None),
            sim_open=(c_void_p, c_void_p, c_uint64, c_uint64, c_double, c_int, c_char_p),
            sim_close=(None, c_void_p),
            sim_run=(None, c_void_p, c_uint64),
            sim_access=(c_uint32, c_void_p, c_uint32, c_bool, c_uint32),
            sim_watch=(c_bool, c_void_p, c_void_p, c_size_t, c_void_p, c_size_t),
            sim_suffer=(None, c_void_p, c_void_p),
            sim_state=(None, c_void_p, c_void_p),
        )
        self._start_cycle, self._cores, self._lock = 0, config.cores, Lock()
        self._quiet_until = 0
        path = None if waveform is None else os.fsencode(waveform)
        self._handle = self._library.sim_open(
            self._memory.ctypes.data, MEMORY_START, self.memory_bytes, stalls, seed, path
        )
        closing.callback(self._library.sim_close, self._handle)
        self._finalizer = weakref.finalize(self, closing.close)

    @property
    def job_cycles(self) -> int:
        """Cycles from the first of the last start command to the interrupt."""
        return self._state().interrupt_cycle - self._start_cycle

    @property
    def cycle(self) -> int:
        return self._state().cycle

    @property
    def traffic(self) -> Traffic:
        return self._state().traffic

    def suffer(self, mishaps: Mishaps) -> None:
        """From now on the memory has these, in place of any earlier ones."""
        with self._lock:
            self._library.sim_suffer(self._harness, ctypes.byref(mishaps))

    def tick(self, cycles: int) -> bool:
        """Runs the clock for so many cycles, to the interrupt at most, and tells whether that has come."""
        with self._lock:
            self._library.sim_run(self._harness, cycles)
            return bool(self._state().irq)

    def read_register(self, offset: int) -> int:
        return self._access(offset, write=False)

    def write_register(self, offset: int, value: int) -> None:
        core, own = divmod(offset, CORE_STRIDE)
        if own == REGISTERS["CONTROL"].offset and value & Control.START:
            self._start_cycle = self._state().cycle
        elif own == CLUSTER_REGISTERS["LAUNCH"].offset and value:
            # A kernel may leave the bus alone for as long as it may run.
            allowed = Registers(self, core).read("KERNEL_CYCLES")
            self._start_cycle = self._state().cycle
            self._quiet_until = max(self._quiet_until, self._start_cycle + allowed)
        self._access(offset, write=True, value=value)

    def wait_for_interrupt(self) -> None:
        while not self.advance():
            pass

    def advance(self) -> bool:
        with self._lock:
            self._library.sim_run(self._harness, SLICE_CYCLES)
            state = self._state()
            if state.irq:
                # With several cores, the open bursts may be another job's.
                if state.open_bursts and self._cores == 1 and not joint_status(self, 1) & Status.ERROR:
                    raise DeviceError("the IP reported a job as done while bursts were still open")
            elif not joint_status(self, self._cores) & Status.BUSY:
                if not self.tick(SLICE_CYCLES):  # the job may just have ended
                    raise DeviceError("no interrupt will come: no job is running, or IRQ_ENABLE is clear")
            elif (
                state.cycle - max(state.last_transfer, self._start_cycle, self._quiet_until)
                > self._hang_cycles
            ):
                raise DeviceError(
                    f"the job hangs: no interrupt and no transfer for {self._hang_cycles:,} cycles"
                )
            return bool(state.irq)

    @contextlib.contextmanager
    def sampling(self, marks: Mapping[str, np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
        """For each counter named, a row of all `COUNTERS` from when it reached each of its rising marks.

        The rows are filled in while one job runs on core 0.
        """
        marks = {name: np.ascontiguousarray(values, np.int64) for name, values in marks.items()}
        samples = {name: np.zeros((len(values), len(COUNTERS)), np.int64) for name, values in marks.items()}
        names = (c_char_p * len(COUNTERS))(*(name.lower().encode() for name in COUNTERS))
        watches = (_Watch * len(marks))(
            *(
                _Watch(list(COUNTERS).index(name), len(values), values.ctypes.data, samples[name].ctypes.data)
                for name, values in marks.items()
            )
        )
        if not self._library.sim_watch(self._harness, names, len(names), watches, len(watches)):
            raise DeviceError("no module of the simulated design has all the counters")
        try:
            yield samples
        finally:
            self._library.sim_watch(self._harness, None, 0, None, 0)

    def close(self) -> None:
        self._finalizer()
        super().close()

    @property
    def _harness(self) -> int:
        if not self._finalizer.alive:
            raise InvalidError("the device is closed")
        return self._handle

    def _state(self) -> _State:
        state = _State()
        self._library.sim_state(self._harness, ctypes.byref(state))
        if state.violation:
            raise DeviceError(f"the IP broke the AXI protocol: {state.violation.decode()}")
        return state

    def _access(self, offset: int, *, write: bool, value: int = 0) -> int:
        check_register(offset)
        with self._lock:
            data = self._library.sim_access(self._harness, offset, write, value)
            self._state()
        return data
