/* What a kernel may use. The master runs main(), and the workers run what it gives to parallel_start(). */
#ifndef OPENDPU_KERNEL_H
#define OPENDPU_KERNEL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

static inline unsigned opendpu_identity(void) {
    unsigned identity;
    __asm__("mv %0, gp" : "=r"(identity));
    return identity;
}

/* An error names the line of such a call, so the compiler must neither merge it nor make it a jump. */
#define OPENDPU_LOCATED __attribute__((nomerge, not_tail_called))

/* From 0 to core_count() - 1 on a worker, and -1 on the master. */
static inline int core_id(void) { return (int)(opendpu_identity() & 0xFF) - 1; }

/* The number of workers. */
static inline int core_count(void) { return (int)(opendpu_identity() >> 8); }

/* Runs a function on every worker, and returns when all have ended. The workers see all that was written
 * before, and afterwards everyone sees what they wrote. Only the master may call it. */
OPENDPU_LOCATED void parallel_start(void (*)(void));

/* Waits for all workers. Each then sees what the others wrote before it. On the master it does nothing. */
void barrier(void);

/* The host prints the text when the kernel has ended, also if it failed. */
OPENDPU_LOCATED __attribute__((__format__(__printf__, 1, 2))) void printf(const char *, ...);

/* Stops the kernel with an error that names the line. */
OPENDPU_LOCATED _Noreturn void abort(void);

/* A program for the array. Declare one as a global, and bind it at the launch. */
typedef struct {
    uint32_t instruction_bytes, tensor_count;
    const void *image;
    void *scratch;
} array_program;

/* Starts a program on the array, given pointers to its inputs and then its outputs. The master goes on,
 * and must leave those alone until array_wait(). Only the master may use the array. */
#define array_start(program, ...)                                     \
    opendpu_array_start(program, (const void *const[]){__VA_ARGS__}, \
                        sizeof((const void *const[]){__VA_ARGS__}) / sizeof(void *))
OPENDPU_LOCATED void opendpu_array_start(const array_program *, const void *const *, unsigned);

/* Returns when the array is idle. Everyone then sees its results. */
OPENDPU_LOCATED void array_wait(void);

/* The standard headers in libc/ have more. Floats are computed in software. */
void *memcpy(void *, const void *, size_t), *memmove(void *, const void *, size_t), *memset(void *, int, size_t);
int memcmp(const void *, const void *, size_t);
float sqrtf(float), expf(float), exp2f(float), logf(float), log2f(float), sinf(float), cosf(float), tanf(float);
float fabsf(float), floorf(float), ceilf(float), truncf(float), roundf(float);
float fminf(float, float), fmaxf(float, float), fmodf(float, float);
double sqrt(double), exp(double), exp2(double), log(double), log2(double), sin(double), cos(double), tan(double);
double fabs(double), floor(double), ceil(double), trunc(double), round(double);
double fmin(double, double), fmax(double, double), fmod(double, double);

#endif
