"""Runs a kernel that is in memory, and tells what it printed and why it failed."""

import sys
from collections.abc import Callable, Sequence

import numpy as np

from opendpu_hdl.cluster import CODE_BASE, MASTER, REGION_BYTES, SLOT_BITS, STACK_BYTES, region_address
from opendpu_hdl.registers import DEFAULT_KERNEL_CYCLES, KernelFault

from ..driver import Driver, KernelEnding, KernelStart, Outcome
from ..errors import KernelError
from .image import DATA_BASE, RECORD, KernelImage
from .printed import text_of

# RISC-V's exception codes, and those that runtime.h adds.
_CAUSES = {
    0: "jumped to the misaligned address {value:#010x}",
    2: "met an illegal instruction",
    4: "loaded from the misaligned address {value:#010x}",
    6: "stored to the misaligned address {value:#010x}",
    11: "made a system call",
    24: "called abort()",
    25: "made a call that only the master may make",
    26: "gave array_start() the wrong number of pointers; the program takes {value}, or 0 if it is not bound",
    27: "called exit({signed})",
    28: "gave printf() a conversion with {letter!r}, which it lacks",
}
# A simulator takes about a minute for this, and a little more is allowed for each byte that is bound.
SIMULATED_CYCLES = 10_000_000
SIMULATED_CYCLES_A_BYTE = 32
# Start-up takes less.
FEWEST_CYCLES = 10_000
NULL_BYTES = 1 << 20


def default_cycles(driver: Driver, bound_bytes: int) -> int:
    """The limit that ends an endless loop within about a minute, on hardware or not."""
    return (
        SIMULATED_CYCLES if driver.emulated else DEFAULT_KERNEL_CYCLES
    ) + SIMULATED_CYCLES_A_BYTE * bound_bytes


def run_kernel(
    driver: Driver,
    core: int,
    bases: Sequence[int],
    image: KernelImage,
    start: KernelStart,
    place: Callable[[int], str] = hex,
    *,
    returns_status: bool = True,
) -> tuple[Outcome, str]:
    """On a core from `driver.turns`. The text is also printed. `place` names an instruction's address."""
    outcome = driver.run(core, bases, 0, start)

    def read(offset: int, nbytes: int) -> bytes:
        return driver.shared.read_memory(bases[DATA_BASE] + offset, nbytes)

    try:
        text = conclude(read, image, start, outcome.kernel_ending, place, returns_status=returns_status)
    except KernelError as error:
        sys.stdout.write(error.output)
        raise
    sys.stdout.write(text)
    return outcome, text


def conclude(
    read: Callable[[int, int], bytes],
    image: KernelImage,
    start: KernelStart,
    ending: KernelEnding | None,
    place: Callable[[int], str],
    *,
    returns_status: bool = True,
) -> str:
    """What a kernel printed, or its error. `read` takes an offset in its data and a length."""
    records = np.frombuffer(read(0, (start.workers + 1) * RECORD.itemsize), RECORD)
    logs = [
        read(image.logs_offset + n * image.printf_bytes, nbytes) if nbytes else b""
        for n, nbytes in enumerate(np.minimum(records["printed_bytes"], image.printf_bytes).tolist())
    ]
    text = text_of(logs)
    if dropped := int(records["dropped_calls"].sum()):
        text += (
            f"[{dropped:,} calls of printf found no room; raise printf_bytes from {image.printf_bytes:,}]\n"
        )
    if ending:
        raise KernelError(f"the kernel failed: {_reason(ending, records, start, place)}", text)
    if returns_status and (status := records["status"][MASTER]):
        raise KernelError(f"the kernel failed: main() returned {status}", text)
    return text


def _reason(
    ending: KernelEnding, records: np.ndarray, start: KernelStart, place: Callable[[int], str]
) -> str:
    who = "the master" if ending.processor == MASTER else f"worker {ending.processor - 1}"
    match ending.fault:
        case KernelFault.TRAP:
            cause, pc, value = records[["cause", "pc", "value"]][ending.processor].tolist()
            forms = {"value": value, "signed": value - (value >> 31 << 32), "letter": chr(value & 0xFF)}
            return f"at {place(pc)}, {who} {_CAUSES.get(cause, f'took trap {cause}').format(**forms)}"
        case KernelFault.BAD_ADDRESS:
            return f"{who} reached {ending.address:#010x}, {_whereabouts(ending.address, ending.processor)}"
        case KernelFault.DEADLOCK:
            return "some workers wait in barrier(), and the others have ended without it"
        case KernelFault.CYCLE_LIMIT:
            return (
                f"it was still running after {start.cycles:,} cycles. "
                "If that is no endless loop, raise timeout_cycles"
            )
    return f"on the array, {ending.array_fault}"


def _whereabouts(pointer: int, processor: int) -> str:
    if pointer < NULL_BYTES:
        return "which is outside the window: a null pointer, as a global is until the launch binds it"
    if pointer >> SLOT_BITS == processor:
        return f"which is below its stack of {STACK_BYTES:,} bytes; make large arrays global"
    if 0 <= pointer - region_address(CODE_BASE) < REGION_BYTES:
        return "which is outside the window, or among the code and constants, which are read-only"
    return "which is outside the window"
