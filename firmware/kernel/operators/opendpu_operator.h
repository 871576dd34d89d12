/* A kernel for a network's operator, say LRN, defines one or both of these:
 *
 *     void prepare_LRN(const op_node *node);   optional; runs once for each node, as the model is compiled
 *     void run_LRN(const op_node *node);       runs on every worker, for each node in each frame
 *
 * Stored programs hold code that was built with these structures, so they cannot change. */
#ifndef OPENDPU_OPERATOR_H
#define OPENDPU_OPERATOR_H

#include "opendpu_kernel.h"

/* An input, the output or an attribute. An optional input that is left out is all zeros. */
typedef struct {
    const char *name; /* of an attribute */
    int size, rank;
    /* By the model's own axes. Element (i, j, ...) lies at i * stride[0] + j * stride[1] + ... */
    const int *shape, *stride;

    /* What is computed in each frame has the values scale * (level - zero_point). Preparing has no levels. */
    int8_t *levels;
    float scale;
    int zero_point;

    /* A constant or an attribute has `floats`, and `ints` too if it is of integers; or else `text`. */
    const float *floats;
    const int *ints;
    const char *text;
} op_tensor;

typedef struct {
    const char *name;
    int input_count, attribute_count;
    const op_tensor *inputs, *attributes, *output;
    const void *prepared; /* what op_keep() gave, as preparing left it */
} op_node;

/* Null if the node lacks it. A standard operator's node has all those that ONNX gives a default. */
const op_tensor *op_attribute(const op_node *node, const char *name);

/* An attribute of one number, or `otherwise` if the node lacks it. */
int op_int(const op_node *node, const char *name, int otherwise);
float op_float(const op_node *node, const char *name, float otherwise);

/* Zeroed memory that the program stores. Call it at most once, when preparing, and put no pointer in it. */
void *op_keep(size_t bytes);

/* Refuses the node unless `condition` holds. The reason follows, as for printf(). */
#define op_require(condition, ...) ((condition) ? (void)0 : (printf(__VA_ARGS__), abort()))

static inline int8_t op_saturate(int level) { return (int8_t)(level < -128 ? -128 : level > 127 ? 127 : level); }

/* The build defines both lists. */
typedef void op_function(const op_node *node);
op_function OPENDPU_RUNS;
__attribute__((weak)) op_function OPENDPU_PREPARES;

#endif
