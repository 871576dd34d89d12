"""What a kernel sees of the cluster: its addresses, and the calls that it makes to the hardware."""

import enum

# An address is a region in its top bits, and an offset from that region's base register.
REGION_BITS = 28
REGION_BYTES = 1 << REGION_BITS
# The kernel's image, which is read-only. Every processor starts at its first byte.
CODE_BASE = 0
# Its region lies at address 0, so that a null pointer falls into the gap below the first stack.
STACK_BASE = 7
# Each processor's stack is the top of a slot. The rest of the slot is unmapped.
SLOT_BITS = 22
STACK_BYTES = 1 << 16
LINE_BYTES = 64
# Of each processor's data cache, which is direct-mapped.
OWN_CACHE_BYTES = 1 << 12
SHARED_CACHE_BYTES = 1 << 15
# The master is processor 0, and worker n is processor n + 1.
MASTER = 0
CALL_ADDRESS = 0xF000_0000
CALL_BITS = 4


class Call(enum.IntEnum):
    """A load or a store at `CALL_ADDRESS` plus 4 times this. It follows all the processor's earlier stores.

    A load returns when the call has ended. It gives the processor's number, and from bit 8 on the
    number of workers. Only the master makes the calls from EXIT on.
    """

    IDENTIFY = 0
    BARRIER = 1  # ends when all workers make it
    RENDEZVOUS = 2  # ends when all workers and the master make it
    TRAP = 3
    EXIT = 4
    FLUSH = 5  # writes the shared cache back, and empties it
    # These wait until the array is idle.
    ARRAY_WAIT = 6
    ARRAY_START = 7  # stores the length of the instructions
    ARRAY_BASE = 8  # plus n: stores a pointer to the array's region n


def region_address(base: int) -> int:
    """Where a kernel finds the memory that this base register points at."""
    return (base + 1) % (STACK_BASE + 1) * REGION_BYTES


def stack_bytes(workers: int) -> int:
    """The size of the stacks' region."""
    return (workers + 1) * STACK_BYTES
