"""Runs `Context` against the IP inside any top level that cocotb simulates.

The driver is ordinary blocking code, on threads of its own. They hand their bus accesses to one from cocotb's
`bridge`, on which `resume` lets each take simulated time. No time passes while they compute.
"""

import functools
import inspect
import queue
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from cocotb.task import bridge, resume
from cocotb.triggers import ClockCycles, select
from cocotbext.axi import AxiBus, AxiResp

from opendpu_hdl.registers import Status

from .arguments import whole
from .context import Context
from .devices.window import offset_of
from .errors import DeviceError
from .register_access import count_cores, joint_status


class CocotbDevice:
    """The IP, as a CPU in the user's design would see it. The caller drives the clock and the reset.

    `registers` is a master from cocotbext-axi, which finds the IP at `register_start`. `memory` has
    `read(address, nbytes)` and `write(address, data)`, for the IP's own bus addresses: a RAM model, or
    a master with a path to the design's RAM. An access or a job fails after `timeout_cycles` of `clock`.
    """

    counts_cycles = True

    def __init__(
        self,
        *,
        clock: Any,
        irq: Any,
        registers: Any,
        memory: Any,
        memory_start: int,
        memory_bytes: int,
        register_start: int = 0,
        timeout_cycles: int = 1_000_000,
    ) -> None:
        self._clock, self._irq, self._registers, self._memory = clock, irq, registers, memory
        self.memory_start = whole("memory_start", memory_start, 0, 1 << 64)
        self.memory_bytes = whole("memory_bytes", memory_bytes, 1, 1 << 64)
        self._register_start = whole("register_start", register_start, 0, 1 << 64)
        self._timeout_cycles = whole("timeout_cycles", timeout_cycles, 1)
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future] | None] = queue.SimpleQueue()

    async def run[Result](self, work: Callable[[Context], Result]) -> Result:
        """Calls `work`, a plain function, with a new `Context`, and gives its result or its exception."""

        def session() -> Result:
            with Context(self) as context:
                return work(context)

        def serve() -> Result:
            with ThreadPoolExecutor(1) as pool:
                ending = pool.submit(session)
                ending.add_done_callback(lambda _: self._calls.put(None))
                for call, answer in iter(self._calls.get, None):
                    try:
                        answer.set_result(call())
                    except BaseException as error:
                        answer.set_exception(error)
            return ending.result()

        return await bridge(serve)()

    def read_register(self, offset: int) -> int:
        data = self._access(self._registers.read, self._register_start + offset, 4)
        return int.from_bytes(bytes(data), "little")

    def write_register(self, offset: int, value: int) -> None:
        self._access(self._registers.write, self._register_start + offset, value.to_bytes(4, "little"))

    def read_memory(self, address: int, nbytes: int) -> bytes:
        offset_of(address, nbytes, self.memory_start, self.memory_bytes)
        return bytes(self._access(self._memory.read, address, nbytes)) if nbytes else b""

    def write_memory(self, address: int, data: bytes) -> None:
        offset_of(address, len(data), self.memory_start, self.memory_bytes)
        if len(data):
            self._access(self._memory.write, address, bytes(data))

    def wait_for_interrupt(self) -> None:
        async def raised() -> None:
            while self._irq.value != 1:
                await self._irq.value_change

        in_time, _ = self._simulate(raised)
        if not in_time:
            done = joint_status(self, count_cores(self)) & Status.DONE
            cause = "the job is done, so check the wiring of irq" if done else "raise timeout_cycles"
            raise DeviceError(f"no interrupt came in {self._timeout_cycles:,} cycles; {cause}")

    def advance(self) -> bool:
        self.wait_for_interrupt()
        return True

    def close(self) -> None:
        """The simulation belongs to the caller, and goes on."""

    def _access(self, call: Callable[[int, Any], Any], address: int, operand: int | bytes) -> Any:
        if not inspect.iscoroutinefunction(call):
            return self._on_bridge(functools.partial(call, address, operand))
        in_time, answer = self._simulate(functools.partial(call, address, operand))
        if not in_time:
            raise DeviceError(
                f"an access to {address:#x} got no answer in {self._timeout_cycles:,} cycles; "
                "check the address and the reset"
            )
        if (response := getattr(answer, "resp", AxiResp.OKAY)) != AxiResp.OKAY:
            raise DeviceError(f"an access to {address:#x} was answered with {response.name}")
        return answer

    def _simulate(self, operation: Callable[[], Awaitable[Any]]) -> tuple[bool, Any]:
        return self._on_bridge(functools.partial(resume(self._within_limit), operation))

    def _on_bridge[Result](self, call: Callable[[], Result]) -> Result:
        answer: Future[Result] = Future()
        self._calls.put((call, answer))
        return answer.result()

    async def _within_limit(self, operation: Callable[[], Awaitable[Any]]) -> tuple[bool, Any]:
        first, result = await select(operation(), ClockCycles(self._clock, self._timeout_cycles))
        return first == 0, result


def master_bus(entity: Any, prefix: str = "m_axi") -> AxiBus:
    """The IP's master port, AXI4 or AXI3, for a slave model of cocotbext-axi."""
    bus = AxiBus.from_prefix(entity, prefix)
    # The models insist on AXI4's widths of these attributes, but sample the pins that were found above.
    for channel, name in ((bus.write.aw, "aw"), (bus.read.ar, "ar")):
        for field, bits in (("len", 8), ("lock", 1)):
            setattr(channel, name + field, range(bits))
    return bus
