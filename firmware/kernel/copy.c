/* The compiler turns loops and assignments into these calls. Its own store a byte at a time, which takes as
 * long as storing a word. */
#include "opendpu_kernel.h"

typedef uint32_t __attribute__((may_alias)) word;

static bool aligned(const void *pointer) { return (uintptr_t)pointer % sizeof(word) == 0; }

/* Upwards, so it also serves memmove() for a target below the source. */
__attribute__((no_builtin)) static void copy_up(uint8_t *to, const uint8_t *from, size_t count) {
    for (; count && !aligned(to); count--) *to++ = *from++;
    if (aligned(from)) {
#pragma unroll 4
        for (; count >= sizeof(word); count -= sizeof(word), to += sizeof(word), from += sizeof(word))
            *(word *)to = *(const word *)from;
    }
    while (count--) *to++ = *from++;
}

__attribute__((weak)) void *memcpy(void *to, const void *from, size_t count) {
    copy_up(to, from, count);
    return to;
}

__attribute__((weak, no_builtin)) void *memmove(void *target, const void *source, size_t count) {
    uint8_t *to = target;
    const uint8_t *from = source;
    if ((uintptr_t)to - (uintptr_t)from >= count) {
        copy_up(to, from, count);
        return to;
    }
    while (count) {
        if (count >= sizeof(word) && aligned(to + count) && aligned(from + count))
            count -= sizeof(word), *(word *)(to + count) = *(const word *)(from + count);
        else
            count--, to[count] = from[count];
    }
    return to;
}
