"""A kernel on a device, and its launches."""

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from opendpu_hdl.cluster import CODE_BASE, REGION_BYTES, STACK_BASE, region_address, stack_bytes
from opendpu_hdl.registers import COUNTER_BITS

from ..arguments import whole
from ..driver import Counters, Driver, KernelStart
from ..errors import InvalidError
from ..frame_queue import FrameQueue
from ..memory import Buffer
from ..turns import Ticket
from ..waiting import Lock
from .binding import Binder
from .image import DATA_BASE, MOST_PRINTF_BYTES
from .running import FEWEST_CYCLES, default_cycles, run_kernel

if TYPE_CHECKING:
    from .elf import Elf

USUAL_ARGUMENT_BYTES = 1024


class Launch:
    """One run of a kernel. Its properties wait for it to end, and raise its error if it failed."""

    def __init__(self, queue: FrameQueue, work: Callable[[int, Ticket], tuple[Counters, str]]) -> None:
        self.thread = threading.get_ident()
        # The threads that have had its result.
        self.told: set[int] = set()
        self._queue, self._frame = queue, queue.put(work)

    @property
    def output(self) -> str:
        """What the kernel printed."""
        return self._result()[1]

    @property
    def counters(self) -> Counters:
        """Of the whole kernel, with all the programs that it ran on the array."""
        return self._result()[0]

    @property
    def cycles(self) -> int | None:
        return self.counters["cycles"]

    def wait(self) -> Self:
        """Ctrl-C stops the kernel."""
        self._result()
        return self

    def _result(self) -> tuple[Counters, str]:
        try:
            return self._frame.future.result()
        finally:
            self._queue.abandon([self._frame])
            self.told.add(threading.get_ident())


class Launches:
    """Those of one context that a call must wait for.

    A failure is raised once in each thread that makes a call, until the one that launched it has had it.
    """

    def __init__(self) -> None:
        self.lock = Lock()
        self._open: list[Launch] = []

    def add(self, launch: Launch) -> Launch:
        self._open.append(launch)
        return launch

    def wait(self) -> None:
        with self.lock:
            for launch in list(self._open):
                try:
                    if threading.get_ident() not in launch.told and launch.thread not in launch.told:
                        launch.wait()
                        launch.told.add(launch.thread)
                finally:
                    if launch.thread in launch.told:
                        self._open.remove(launch)


class KernelProgram:
    """Holds a kernel's code, globals and stacks in device memory until it is closed."""

    def __init__(
        self,
        driver: Driver,
        launches: Launches,
        elf: Elf,
        workers: int | None,
        timeout_cycles: int | None,
        printf_bytes: int,
    ) -> None:
        most = driver.config.workers
        self.workers = most if workers is None else whole("workers", workers, 1, most)
        if timeout_cycles is not None:
            timeout_cycles = whole("timeout_cycles", timeout_cycles, FEWEST_CYCLES, (1 << COUNTER_BITS) - 1)
        self._driver, self._launches, self._elf, self._timeout = driver, launches, elf, timeout_cycles
        self._image = elf.image.with_printf(whole("printf_bytes", printf_bytes, 0, MOST_PRINTF_BYTES))
        if (nbytes := self._image.data_bytes(self.workers)) > REGION_BYTES:
            raise InvalidError(
                f"the kernel's globals and printf take {nbytes:,} bytes; the limit is {REGION_BYTES:,}"
            )
        self._queue, self._placed = FrameQueue([driver.turns], 1), contextlib.ExitStack()
        # At exit this comes before the device's own finalizer, so that no thread or DMA outlives it.
        weakref.finalize(self, self._queue.close, abandon=True)
        with contextlib.ExitStack() as stack:
            self._buffers = {
                CODE_BASE: self._place(stack, len(self._image.code) + USUAL_ARGUMENT_BYTES, self._image.code),
                DATA_BASE: self._place(stack, nbytes),
                STACK_BASE: self._place(stack, stack_bytes(self.workers)),
            }
            self._closing = stack.pop_all()

    @property
    def elf(self) -> bytes:
        """The built kernel. `create_program` takes it, or a file of it, without the compiler."""
        return self._elf.content

    def launch(self, arguments: Mapping[str, Any] | None = None, /, **named: Any) -> Launch:
        """Starts `main()` with these globals set and all others as the source has them, and returns at once.

        The context's later calls wait for the kernel.
        """
        if not isinstance(arguments, Mapping | None):
            raise InvalidError("the arguments go by the names of the kernel's globals, as in launch(n=100)")
        with self._launches.lock, contextlib.ExitStack() as stack:
            self._launches.wait()
            if self._buffers[CODE_BASE] not in self._driver.memory:
                raise InvalidError("the program or its context is closed")
            binder = Binder(
                self._driver, self._elf, lambda nbytes, content: self._place(stack, nbytes, content)
            )
            self._write_arguments(binder.bind({**(arguments or {}), **named}))
            nbytes = binder.bound_bytes + self._image.logs_offset
            start = KernelStart(self.workers, self._timeout or default_cycles(self._driver, nbytes))
            self._placed.close()  # of a launch that was stopped before it began
            self._placed = stack.pop_all()
            bases = {base: buffer.address for base, buffer in self._buffers.items()} | binder.pointers.bases
            work = functools.partial(self._run, [bases[n] for n in sorted(bases)], start)
            return self._launches.add(Launch(self._queue, work))

    def close(self, *, abandon: bool = False) -> None:
        """Waits for its launch, or with `abandon` stops it, and frees its memory."""
        with self._closing, self._placed:
            try:
                if not abandon:
                    self._launches.wait()
            finally:
                self._queue.close(abandon=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        self.close(abandon=failure is not None)

    def _write_arguments(self, listed: bytes) -> None:
        """They follow the code, which moves if they find no room."""
        code, memory = self._image.code, self._driver.memory
        if len(code) + len(listed) > (old := self._buffers[CODE_BASE]).nbytes:
            self._buffers[CODE_BASE] = self._place(self._closing, len(code) + len(listed), code)
            memory.free(old)
        header = self._image.header(region_address(CODE_BASE) + len(code), self._image.printf_bytes)
        memory.copy(self._buffers[CODE_BASE], header)
        memory.copy(self._buffers[CODE_BASE], listed, dst_offset=len(code))

    def _run(self, bases: list[int], start: KernelStart, _: int, ticket: Ticket) -> tuple[Counters, str]:
        driver, elf = self._driver, self._elf
        with self._placed, driver.turns.core(ticket) as core:
            outcome, text = run_kernel(
                driver, core, bases, self._image, start, elf.place, returns_status=elf.returns_status
            )
        return outcome.counters, text

    def _place(self, stack: contextlib.ExitStack, nbytes: int, content: bytes = b"") -> Buffer:
        memory = self._driver.memory
        buffer = memory.malloc(nbytes)
        stack.callback(lambda: memory.free(buffer) if buffer in memory else None)
        if content:
            memory.upload(buffer, content)
        return buffer
