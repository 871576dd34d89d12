/* A kernel's life: its globals, main(), the workers and the array. */
#include "runtime.h"

/* Below this many bytes of globals, starting the workers takes longer than they save. */
#define SHARED_SETUP_BYTES 1024

extern const uint32_t opendpu_initial_data[];
extern uint32_t opendpu_data[], opendpu_bss[], opendpu_bss_end[];

int main(int, char **);

/* Both are set before they are read, and must outlast the setting up of the globals. */
__attribute__((section(".noinit"))) struct record opendpu_records[33];
__attribute__((section(".noinit.task"))) static void (*task)(void);

#define CALLS ((volatile uint32_t *)CALL_ADDRESS)

static void call(int which) {
    __asm__ volatile("" ::: "memory");
    (void)CALLS[which];
    __asm__ volatile("" ::: "memory");
}

/* Empties this processor's data cache with VexRiscv's own instruction, and then makes the call. Emptying
 * takes 128 cycles, which the wait hides. They are one statement, so that nothing is loaded between them. */
static void synchronize(int which) {
    __asm__ volatile(".word 0x500F\n lw t0, 0(%0)" : : "r"(CALLS + which) : "t0", "memory");
}

static void require_master(uintptr_t caller) {
    if (core_id() >= 0) opendpu_trap(NOT_THE_MASTER, caller, 0);
}

void parallel_start(void (*function)(void)) {
    require_master(CALLER);
    task = function;
    call(CALL_RENDEZVOUS);
    synchronize(CALL_RENDEZVOUS);
    opendpu_records[0].phase = opendpu_records[1].phase + 1;
}

void barrier(void) {
    if (core_id() < 0) return;
    own_record()->phase++;
    synchronize(CALL_BARRIER);
}

void abort(void) { opendpu_trap(ABORTED, CALLER, 0); }

_Noreturn static void finish(void) {
    call(CALL_ARRAY_WAIT);
    for (;;) call(CALL_EXIT);
}

__attribute__((weak)) void exit(int status) {
    if (status) opendpu_trap(EXITED, CALLER, (uint32_t)status);
    require_master(CALLER);
    finish();
}

void opendpu_array_start(const array_program *program, const void *const *tensors, unsigned count) {
    require_master(CALLER);
    if (count != program->tensor_count) opendpu_trap(WRONG_TENSORS, CALLER, program->tensor_count);
    call(CALL_FLUSH);
    CALLS[CALL_ARRAY_BASE] = (uintptr_t)program->image;
    CALLS[CALL_ARRAY_BASE + 1] = (uintptr_t)program->scratch;
    for (unsigned n = 0; n < count; n++) CALLS[CALL_ARRAY_BASE + 2 + n] = (uintptr_t)tensors[n];
    CALLS[CALL_ARRAY_START] = program->instruction_bytes;
}

void array_wait(void) {
    require_master(CALLER);
    call(CALL_ARRAY_WAIT);
    synchronize(CALL_FLUSH);
}

static void set_up(size_t first, size_t end) {
    const size_t initialized = (size_t)(opendpu_bss - opendpu_data);
    const size_t middle = initialized < first ? first : initialized < end ? initialized : end;
    if (first < middle) memcpy(opendpu_data + first, opendpu_initial_data + first, 4 * (middle - first));
    if (middle < end) memset(opendpu_data + middle, 0, 4 * (end - middle));
}

static void set_up_share(void) {
    const size_t words = (size_t)(opendpu_bss_end - opendpu_data), share = words / core_count() + 1;
    const size_t first = share * core_id();
    set_up(first, first + share < words ? first + share : words);
}

static void run_master(void) {
    const size_t words = (size_t)(opendpu_bss_end - opendpu_data);
    if (4 * words < SHARED_SETUP_BYTES)
        set_up(0, words);
    else
        parallel_start(set_up_share);
    for (const struct argument *next = opendpu_launch.arguments; next && next->global;) {
        memcpy(next->global, next + 1, next->bytes);
        next = (const struct argument *)((const uint32_t *)(next + 1) + (next->bytes + 3) / 4);
    }
    opendpu_records[0].status = main(1, (char *[]){"kernel", NULL});
    finish();
}

__attribute__((noreturn)) static void run_worker(void) {
    for (;;) {
        synchronize(CALL_RENDEZVOUS);
        own_record()->phase = opendpu_records[0].phase + 1;
        task();
        call(CALL_RENDEZVOUS);
    }
}

void opendpu_begin(void) {
    *own_record() = (struct record){0};
    if (core_id() < 0) run_master();
    run_worker();
}
