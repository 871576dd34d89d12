/* Where the master and every worker begin, and where they go at a trap. */
#include "runtime.h"

    .option arch, +zicsr
    .section .header, "ax"
    .globl _start, opendpu_launch
_start:
    j begin
    .ascii "KRN1"
opendpu_launch:
    .word 0, 0
    .word opendpu_data_bytes

begin:
    /* A simulator with unknown values would otherwise store those when a function saves a register. */
    .irp n, 1, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    li x\n, 0
    .endr
    li t0, CALL_ADDRESS
    lw gp, 4 * CALL_IDENTIFY(t0)
    andi t0, gp, 0xFF
    addi sp, t0, 1
    slli sp, sp, SLOT_BITS
    slli t0, t0, RECORD_BITS
    la tp, opendpu_records
    add tp, tp, t0
    la t0, trap
    csrw mtvec, t0
    j opendpu_begin

/* These two need no stack, which may be what went wrong. */
trap:
    csrr a0, mcause
    csrr a1, mepc
    csrr a2, mtval
    .globl opendpu_trap
opendpu_trap:
    sw a0, 0(tp)
    sw a1, 4(tp)
    sw a2, 8(tp)
    li t0, CALL_ADDRESS
1:  lw zero, 4 * CALL_TRAP(t0)
    j 1b
