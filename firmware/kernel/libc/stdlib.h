#pragma once
#include "../opendpu_kernel.h"

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1

/* Any status but 0 is a failure that names the line. Only the master may give 0. */
OPENDPU_LOCATED _Noreturn void exit(int);

void qsort(void *, size_t, size_t, int (*)(const void *, const void *));

static inline int abs(int x) { return x < 0 ? -x : x; }
static inline long labs(long x) { return x < 0 ? -x : x; }
static inline long long llabs(long long x) { return x < 0 ? -x : x; }

#define OPENDPU_NO_HEAP __attribute__((unavailable("a kernel has no heap; use a global array or a buffer")))
OPENDPU_NO_HEAP void *malloc(size_t), *calloc(size_t, size_t), *realloc(void *, size_t), free(void *);
