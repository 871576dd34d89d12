/* main() of a network with kernels. It follows the steps that kernels/network_image.py lays out. */
#include "opendpu_operator.h"
#include "runtime.h"

#define MOST_KEPT_BYTES (1 << 24)

struct step {
    enum { END, ARRAY, RUN, PREPARE } kind;
    uint32_t function;
    const op_node *node;
    void *tensors;
    array_program program;
};

/* Where the tensors would be, when preparing. */
struct kept {
    uint64_t bytes, content[];
};

static op_function *const runs[] = {OPENDPU_RUNS}, *const prepares[] = {OPENDPU_PREPARES};
static const struct step *step;

static bool same(const char *a, const char *b) {
    while (*a && *a == *b) a++, b++;
    return *a == *b;
}

const op_tensor *op_attribute(const op_node *node, const char *name) {
    for (int n = 0; n < node->attribute_count; n++)
        if (same(node->attributes[n].name, name)) return &node->attributes[n];
    return NULL;
}

int op_int(const op_node *node, const char *name, int otherwise) {
    const op_tensor *found = op_attribute(node, name);
    op_require(!found || (found->ints && found->size == 1), "its attribute %s is not one integer\n", name);
    return found ? *found->ints : otherwise;
}

float op_float(const op_node *node, const char *name, float otherwise) {
    const op_tensor *found = op_attribute(node, name);
    op_require(!found || (found->floats && found->size == 1), "its attribute %s is not one number\n", name);
    return found ? *found->floats : otherwise;
}

void *op_keep(size_t bytes) {
    struct kept *kept = step->tensors;
    op_require(step->kind == PREPARE && !kept->bytes, "op_keep() serves once, and only when preparing\n");
    op_require(bytes <= MOST_KEPT_BYTES, "op_keep() gives at most %d bytes, not %zu\n", MOST_KEPT_BYTES, bytes);
    kept->bytes = bytes;
    return kept->content;
}

static void run_node(void) { runs[step->function](step->node); }

int main(void) {
    /* The steps follow the list of arguments, which is empty. */
    for (step = (const struct step *)((const uint32_t *)opendpu_launch.arguments + 1); step->kind != END; step++) {
        if (step->kind == ARRAY) {
            array_start(&step->program, step->tensors);
            array_wait();
        } else if (step->kind == RUN) {
            parallel_start(run_node);
        } else if (prepares[step->function]) {
            prepares[step->function](step->node);
        }
    }
}
