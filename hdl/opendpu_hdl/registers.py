"""The AXI4-Lite register map. Hardware, driver, C header and register page all derive from it."""

import dataclasses
import enum

from .config import MOST_WORKERS, Config

IDENTITY = int.from_bytes(b"ODPU", "big")
# Changes whenever instructions or registers change their meaning.
INTERFACE_VERSION = 2
ADDRESS_BITS = 12
# Each core has the whole map to itself, from its number times this on.
CORE_STRIDE = 0x200
BASES = 8
PAGE_BYTES = 4096
COUNTER_BITS = 48
WORKER_BITS = MOST_WORKERS.bit_length()
DEFAULT_KERNEL_CYCLES = 1 << 32
DEFAULT_TIMEOUT_CYCLES = 1 << 24
# A job also fails if no instruction finishes in this many times TIMEOUT cycles.
OVERDUE_FACTOR = 256


class Control(enum.IntFlag):
    START = 1
    RESET = 2
    ACKNOWLEDGE = 4


class Status(enum.IntFlag):
    BUSY = 1
    DONE = 2
    ERROR = 4


class Fault(enum.IntEnum):
    NONE = 0
    ILLEGAL_INSTRUCTION = 1
    UNMET_DEPENDENCY = 2
    OUTSIDE_WINDOW = 3
    BUS_ERROR = 4
    TIMEOUT = 5
    START_WHILE_BUSY = 6
    KERNEL = 7


class KernelFault(enum.IntEnum):
    NONE = 0
    TRAP = 1
    BAD_ADDRESS = 2
    DEADLOCK = 3
    CYCLE_LIMIT = 4
    ARRAY = 5


@dataclasses.dataclass(frozen=True)
class Register:
    """`words` 32-bit words from `offset` on, the least significant first."""

    name: str
    offset: int
    access: str  # "r", "w" or "rw"
    description: str
    words: int = 1

    def offset_in(self, core: int) -> int:
        return core * CORE_STRIDE + self.offset


COUNTERS = {
    "CYCLES": "Cycles from the start to the end of the job.",
    "ARRAY_CYCLES": "Cycles in which the array took a row of activations.",
    "WEIGHT_STALLS": "Cycles in which the array waited for weights.",
    "OUTPUT_STALLS": "Cycles in which the array waited for the output stage.",
    "BANK_STALLS": "Cycles in which the array lost its activation bank to another reader.",
    "VECTOR_CYCLES": "Cycles in which the vector engine took a tap.",
    "READ_BYTES": "Bytes that the core read, in whole beats of `axi_data_bits`.",
    "WRITE_BYTES": "Bytes that the core wrote, in whole beats of `axi_data_bits`.",
}

_MAP = [
    Register("IDENTITY", 0x00, "r", 'The letters "ODPU", the first in the top byte.'),
    Register("VERSION", 0x04, "r", "Version of the instructions and registers."),
    Register(
        "CONTROL",
        0x08,
        "w",
        "START runs the program. RESET abandons the job, finishing open bursts; BUSY falls when they "
        "have. ACKNOWLEDGE clears DONE and ERROR, as the other two do.",
    ),
    Register("STATUS", 0x0C, "r", "BUSY during a job; then DONE, with ERROR if it failed."),
    Register("IRQ_ENABLE", 0x10, "rw", "With bit 0 set, DONE holds `irq` high."),
    Register("PROGRAM_BYTES", 0x14, "rw", "Length of the instructions, which start at BASE0."),
    Register(
        "TIMEOUT",
        0x18,
        "rw",
        f"A job fails after this many cycles without progress, or {OVERDUE_FACTOR} times as many in which no "
        "instruction finishes.",
    ),
    Register("FAULT", 0x1C, "r", "Why the last job failed."),
    Register("FAULT_QUEUE", 0x20, "r", "Opcode of the queue that failed, or 0 for the sequencer."),
    Register(
        "FAULT_INDEX",
        0x24,
        "r",
        "The failing instruction, from 0: within its queue, or for the sequencer within the program.",
    ),
    Register("WINDOW_START", 0x30, "rw", "First address that the DMA may touch; a multiple of 4 KiB.", 2),
    Register("WINDOW_END", 0x38, "rw", "Last such address, rounded up to the end of its 4 KiB page.", 2),
    *(Register(f"BASE{n}", 0x40 + 8 * n, "rw", f"Address of memory region {n}.", 2) for n in range(BASES)),
    *(Register(name, 0x80 + 8 * n, "r", text, 2) for n, (name, text) in enumerate(COUNTERS.items())),
    *(
        Register(f"CONFIG_{field.name.upper()}", 0x100 + 4 * n, "r", f"The configuration's `{field.name}`.")
        for n, field in enumerate(dataclasses.fields(Config))
    ),
]
REGISTERS = {register.name: register for register in _MAP}

_CLUSTER_MAP = [
    Register("LAUNCH", 0xC0, "w", "Begins a job, as START does: the kernel at BASE0, on this many workers."),
    Register("KERNEL_CYCLES", 0xC8, "rw", "Cycles after which a kernel is stopped.", 2),
    Register("KERNEL_FAULT", 0xD0, "r", "Why the last kernel failed. After ARRAY, FAULT is the array's."),
    Register(
        "KERNEL_PROCESSOR", 0xD4, "r", "Of a TRAP or a BAD_ADDRESS: 0 for the master, n + 1 for worker n."
    ),
    Register("KERNEL_ADDRESS", 0xD8, "r", "The pointer of a BAD_ADDRESS; for a load, its multiple of 32."),
]
# Only a configuration with workers has these.
CLUSTER_REGISTERS = {register.name: register for register in _CLUSTER_MAP}
ALL_REGISTERS = REGISTERS | CLUSTER_REGISTERS
# What does not start at zero. The window starts empty: its first page lies above its last.
RESET_VALUES = {
    "TIMEOUT": DEFAULT_TIMEOUT_CYCLES,
    "WINDOW_START": PAGE_BYTES,
    "KERNEL_CYCLES": DEFAULT_KERNEL_CYCLES,
}


def present(config: Config) -> dict[str, Register]:
    return ALL_REGISTERS if config.workers else REGISTERS


def bits(config: Config, name: str) -> int:
    """How many of a register's low bits exist. The others read as zero."""
    if name in (*COUNTERS, "KERNEL_CYCLES"):
        return COUNTER_BITS
    if ALL_REGISTERS[name].words == 2:
        return config.axi_address_bits
    return {"CONTROL": len(Control), "IRQ_ENABLE": 1, "LAUNCH": WORKER_BITS}.get(name, 32)


def values(config: Config) -> dict[str, type[enum.IntEnum]]:
    """The registers that hold one of a list of values."""
    return {"FAULT": Fault, "KERNEL_FAULT": KernelFault} if config.workers else {"FAULT": Fault}


def constants(config: Config) -> dict[str, int]:
    """The registers whose values are fixed when the IP is generated."""
    settings = {f"CONFIG_{name.upper()}": int(value) for name, value in dataclasses.asdict(config).items()}
    return {"IDENTITY": IDENTITY, "VERSION": INTERFACE_VERSION, **settings}
