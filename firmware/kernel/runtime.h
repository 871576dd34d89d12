/* What the runtime's files share with each other, with the hardware and with the host. */
#ifndef OPENDPU_KERNEL_RUNTIME_H
#define OPENDPU_KERNEL_RUNTIME_H

/* `Call` in opendpu_hdl/cluster.py says what these do. */
#define CALL_ADDRESS 0xF0000000
#define CALL_IDENTIFY 0
#define CALL_BARRIER 1
#define CALL_RENDEZVOUS 2
#define CALL_TRAP 3
#define CALL_EXIT 4
#define CALL_FLUSH 5
#define CALL_ARRAY_WAIT 6
#define CALL_ARRAY_START 7
#define CALL_ARRAY_BASE 8
#define SLOT_BITS 22
#define RECORD_BITS 5

#ifndef __ASSEMBLER__
#include "opendpu_kernel.h"

/* The causes of a trap that RISC-V leaves to custom use. */
enum { ABORTED = 24, NOT_THE_MASTER, WRONG_TENSORS, EXITED, WRONG_CONVERSION };
_Noreturn void opendpu_trap(uint32_t cause, uintptr_t pc, uint32_t value);
#define CALLER ((uintptr_t)__builtin_return_address(0) - 4)

/* Each processor keeps one, at the start of the data, for the host to read. */
struct record {
    uint32_t cause, pc, value; /* of a trap */
    int32_t status;            /* what main() returned */
    uint32_t printed_bytes, dropped_calls;
    uint32_t phase; /* rises at each synchronization, so that the host can put the text in order */
    uint32_t unused;
};
_Static_assert(sizeof(struct record) == 1 << RECORD_BITS, "start.S counts on this");

/* `bytes` bytes follow, up to a multiple of 4, and then the next. The last has no `global`. */
struct argument {
    void *global;
    uint32_t bytes;
};

/* The host writes this into the image, behind its first instruction and its signature. */
extern const struct {
    const struct argument *arguments;
    uint32_t printf_bytes;
} opendpu_launch;

extern struct record opendpu_records[];

static inline struct record *own_record(void) { return &opendpu_records[core_id() + 1]; }
#endif

#endif
