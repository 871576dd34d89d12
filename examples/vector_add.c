/* c = a + b, with a stretch of the vectors for each worker. */
#include "opendpu_kernel.h"

const int32_t *a, *b;
int32_t *c;
int n;

static void add(void) {
    const int share = (n + core_count() - 1) / core_count();
    const int first = share * core_id(), end = first + share < n ? first + share : n;
    for (int i = first; i < end; i++) c[i] = a[i] + b[i];
}

int main(void) {
    parallel_start(add);
    printf("%d workers added %d pairs\n", core_count(), n);
}
