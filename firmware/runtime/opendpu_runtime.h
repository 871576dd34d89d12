/* Runs what `opendpu export` wrote. Freestanding C99: no heap, no C library and no static state. */
#ifndef OPENDPU_RUNTIME_H
#define OPENDPU_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#include "opendpu.h"
#include "opendpu_program.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    OPENDPU_OK,
    OPENDPU_NOT_FOUND,
    OPENDPU_WRONG_VERSION,
    OPENDPU_WRONG_CONFIG,
    OPENDPU_MEMORY_TOO_SMALL,
    OPENDPU_MEMORY_MISALIGNED,
    OPENDPU_MEMORY_OUT_OF_REACH,
    OPENDPU_NOT_LOADED,
    OPENDPU_NOT_STARTED,
    OPENDPU_BUSY,
    OPENDPU_JOB_FAILED
} opendpu_result;

/* The registers of core n, counted from 0, given the IP's. It has CONFIG_CORES of them. */
#define OPENDPU_CORE(registers, n) ((registers) + (size_t)(n) * (OPENDPU_CORE_STRIDE / 4))

/* One core of an IP. Any hook may be NULL.
 *
 * A CPU that caches the job's memory, or may reorder its accesses, needs `clean` and `invalidate`. Each
 * must cover every cache line that its range touches, and end with a barrier. */
typedef struct {
    volatile uint32_t *registers;
    /* Write the range back from the cache: the IP is about to read or write it. */
    void (*clean)(void *context, void *start, size_t bytes);
    /* Drop the range from the cache: the CPU is about to read what the IP wrote. */
    void (*invalidate)(void *context, void *start, size_t bytes);
    /* Sleep until `irq` is high; it may be already. Returning early is harmless. NULL polls instead.
     * All cores share `irq`, so it is also high while another core's job waits for `opendpu_finish`. */
    void (*wait)(void *context);
    void *context;
} opendpu_device;

/* Contiguous memory that both the CPU and the IP reach, and that nothing else uses. */
typedef struct {
    void *start;
    uint64_t bus_address; /* `start` as the IP sees it: a multiple of OPENDPU_PAGE_BYTES */
    size_t bytes;
} opendpu_memory;

/* A program in its memory. Several may share a device, and take turns; on different cores they run at once. */
typedef struct {
    const opendpu_device *device;
    const opendpu_program *program; /* NULL unless loading succeeded */
    opendpu_memory memory;
    int started;
    /* After OPENDPU_WRONG_CONFIG, the first setting that the device does not share. */
    const opendpu_setting *mismatch;
    /* After a job: an OPENDPU_FAULT_ value, and the cycles that it took. */
    uint32_t fault;
    uint64_t cycles;
} opendpu_job;

/* Checks the device against the program, abandons any job on it, and copies the program to `memory`.
 * `device` and `program` must outlive `job`. */
opendpu_result opendpu_load(opendpu_job *job, const opendpu_device *device, const opendpu_program *program,
                            opendpu_memory memory);

/* One frame. There is a pointer for each of the program's `inputs` and `outputs`, in their order, to a
 * dense array of that tensor's type. These arrays may lie anywhere but in the job's memory. */
opendpu_result opendpu_run(opendpu_job *job, const void *const inputs[], void *const outputs[]);

/* The halves of `opendpu_run`. Between them the CPU is free, and may change the inputs. */
opendpu_result opendpu_start(opendpu_job *job, const void *const inputs[]);
opendpu_result opendpu_finish(opendpu_job *job, void *const outputs[]);

/* The cause and the remedy, in a sentence. */
const char *opendpu_describe(opendpu_result result);

#ifdef __cplusplus
}
#endif

#endif
