/* The functions of string.h and stdlib.h that the compiler lacks. A kernel may define its own. */
#include "stdlib.h"
#include "string.h"

#define WEAK __attribute__((weak, no_builtin))

WEAK int strncmp(const char *a, const char *b, size_t count) {
    for (; count; count--, a++, b++)
        if (!*a || *a != *b) return *a - *b;
    return 0;
}

WEAK int strcmp(const char *a, const char *b) { return strncmp(a, b, SIZE_MAX); }

WEAK char *strcpy(char *to, const char *from) { return memcpy(to, from, strlen(from) + 1); }

static void swap(char *a, char *b, size_t size) {
    while (size--) {
        const char kept = a[size];
        a[size] = b[size];
        b[size] = kept;
    }
}

/* Shell's sort, which needs no stack. */
WEAK void qsort(void *elements, size_t count, size_t size, int (*compare)(const void *, const void *)) {
    size_t gap = 1;
    while (gap < count / 3) gap = 3 * gap + 1;
    for (char *first = elements; gap; gap /= 3)
        for (size_t n = gap, step = gap * size; n < count; n++)
            for (char *at = first + n * size; at >= first + step && compare(at - step, at) > 0; at -= step)
                swap(at - step, at, size);
}
