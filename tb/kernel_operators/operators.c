/* Kernels for the tests. They go by the strides, so they take any layout. Blend's `mode` makes it misbehave. */
#include "opendpu_operator.h"

/* Of the output's element `n`, in the model's order, in a tensor that is broadcast to it. */
static int place(const op_tensor *tensor, const op_tensor *output, int n) {
    int at = 0;
    for (int axis = tensor->rank - 1, own = output->rank - 1; axis >= 0; n /= output->shape[own--], axis--)
        at += n % output->shape[own] % tensor->shape[axis] * tensor->stride[axis];
    return at;
}

static int centred(const op_tensor *tensor, int at) { return tensor->levels[at] - tensor->zero_point; }
static int fixed(float value) { return (int)roundf(value * 65536); }

static void put(const op_tensor *y, int at, int64_t value) {
    y->levels[at] = op_saturate((int)((value + 32768) >> 16) + y->zero_point);
}

void run_Mul(const op_node *node) {
    const op_tensor *a = &node->inputs[0], *b = &node->inputs[1], *y = node->output;
    const int gain = fixed(a->scale * b->scale / y->scale);
    for (int n = core_id(); n < y->size; n += core_count())
        put(y, place(y, y, n), centred(a, place(a, y, n)) * centred(b, place(b, y, n)) * gain);
}

void prepare_Softmax(const op_node *node) {
    int *powers = op_keep(256 * sizeof(int));
    for (int n = 0; n < 256; n++) powers[n] = fixed(expf(-n * node->inputs[0].scale));
}

void run_Softmax(const op_node *node) {
    const op_tensor *x = &node->inputs[0], *y = node->output;
    const int axis = (op_int(node, "axis", 0) + x->rank) % x->rank, *powers = node->prepared;
    const int step = x->stride[axis], length = step * x->shape[axis], gain = fixed(1 / y->scale);
    for (int row = core_id(); row < x->size / x->shape[axis]; row += core_count()) {
        const int first = row / step * length + row % step;
        int top = -128, sum = 0;
        for (int at = first; at < first + length; at += step) top = x->levels[at] > top ? x->levels[at] : top;
        for (int at = first; at < first + length; at += step) sum += powers[top - x->levels[at]];
        for (int at = first; at < first + length; at += step)
            put(y, at, (int64_t)powers[top - x->levels[at]] * gain / sum);
    }
}

/* Blend(a, b, weights) = a * weights[channel] + b * factors[1] * times, with an input left out before b. */
static char mode(const op_node *node) { return op_attribute(node, "mode") ? *op_attribute(node, "mode")->text : 0; }

void prepare_Blend(const op_node *node) {
    op_require(mode(node) != 'r', "%s has %d inputs", node->name, node->input_count);
    op_require(!node->inputs[1].size, "its second input must be left out");
    const op_tensor *weights = &node->inputs[3];
    const float factor = op_attribute(node, "factors")->floats[1] * op_int(node, "times", 1);
    int *gains = op_keep((weights->size + 1) * sizeof(int));
    gains[0] = fixed(factor * node->inputs[2].scale / node->output->scale);
    for (int n = 0; n < weights->size; n++)
        gains[n + 1] = fixed(weights->floats[n] * node->inputs[0].scale / node->output->scale);
}

void run_Blend(const op_node *node) {
    const op_tensor *a = &node->inputs[0], *b = &node->inputs[2], *y = node->output;
    const int *gains = node->prepared;
    while (mode(node) == 'e') __asm__ volatile("");
    if (mode(node) == 'p') {
        if (core_id() == core_count() - 1) printf("%s on %d\n", node->name, core_count());
        if (a->levels[0] == 127 && a->levels[1] == 127) abort(); /* the trap */
    }
    if (mode(node) == 'o') y->levels[y->size] = 0;
    for (int n = core_id(); n < y->size - (mode(node) == 's'); n += core_count()) {
        const int gain = gains[1 + (mode(node) == 'w' ? 0 : place(&node->inputs[3], y, n))];
        put(y, place(y, y, n), centred(a, place(a, y, n)) * gain + centred(b, place(b, y, n)) * gains[0]);
    }
}
