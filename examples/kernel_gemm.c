/* A small recurrent network. Each step has serial code, parallel code and a product on the array. */
#include "opendpu_kernel.h"

int8_t *state;         /* SIZE by SIZE, replaced in each step */
const int8_t *weights; /* SIZE by SIZE */
int32_t *sums;         /* room for their product */
array_program product;
int steps;

static int32_t largest[32];
static int shift;

static void find_largest(void) {
    int32_t own = 0;
    for (int row = core_id(); row < SIZE; row += core_count())
        for (const int32_t *sum = sums + row * SIZE; sum < sums + (row + 1) * SIZE; sum++)
            if (*sum > own) own = *sum;
    largest[core_id()] = own;
}

static void activate(void) {
    for (int row = core_id(); row < SIZE; row += core_count())
        for (int at = row * SIZE; at < (row + 1) * SIZE; at++) state[at] = sums[at] > 0 ? sums[at] >> shift : 0;
}

int main(void) {
    for (int step = 0; step < steps; step++) {
        array_start(&product, state, weights, sums);
        array_wait();
        parallel_start(find_largest);
        shift = 0;
        for (int worker = 0; worker < core_count(); worker++)
            while (largest[worker] >> shift > 127) shift++;
        parallel_start(activate);
        printf("step %d shifts by %d\n", step, shift);
    }
}
