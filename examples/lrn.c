/* ONNX's LRN in integers: y = x / (bias + alpha / size * the sum of squares over `size` channels) ^ beta. */
#include "opendpu_operator.h"

/* The gain for a sum comes from a table of 16 entries to an octave, with straight lines between them. */
enum { STEPS = 16, OCTAVES = 20, GAIN_BITS = 15, MOST_SIZE = 127 };

struct plan {
    int before, after;
    int32_t gains[STEPS * OCTAVES + 1];
};

void prepare_LRN(const op_node *node) {
    const op_tensor *x = &node->inputs[0], *y = node->output;
    const int size = op_int(node, "size", 0);
    op_require(size <= MOST_SIZE, "its size is %d, and the kernel's sums hold %d squares", size, MOST_SIZE);
    op_require(x->stride[1] == 1, "its channels must lie side by side, as they do with a batch of 1");

    struct plan *plan = op_keep(sizeof *plan);
    plan->before = (size - 1) / 2;
    plan->after = size / 2;
    const float bias = op_float(node, "bias", 1), beta = op_float(node, "beta", 0.75f);
    const float weight = op_float(node, "alpha", 1e-4f) / size * x->scale * x->scale;
    for (int n = 0; n <= STEPS * OCTAVES; n++) {
        const int sum = n < STEPS ? n : (STEPS + n % STEPS) << (n / STEPS - 1);
        const float gain = x->scale / y->scale * expf(-beta * logf(bias + weight * sum));
        /* A gain of 255 saturates any value, and keeps the product within 31 bits. */
        plan->gains[n] = (int32_t)roundf(fminf(gain, 255) * (1 << GAIN_BITS));
    }
}

static inline int squared(int value) { return value * value; }

void run_LRN(const op_node *node) {
    const struct plan *plan = node->prepared;
    const op_tensor *input = &node->inputs[0];
    const int channels = input->shape[1], zero = input->zero_point, before = plan->before, after = plan->after;
    const int output_zero = node->output->zero_point;

    for (int start = core_id() * channels; start < input->size; start += core_count() * channels) {
        const int8_t *x = input->levels + start;
        int8_t *y = node->output->levels + start;
        int sum = 0, octave = 0;
        for (int c = 0; c < after && c < channels; c++) sum += squared(x[c] - zero);
        for (int c = 0; c < channels; c++) {
            if (c + after < channels) sum += squared(x[c + after] - zero);
            const int value = x[c] - zero;
            int product = 0;
            /* After a ReLU, about half are zero. */
            if (value) {
                /* Neighbours have like sums, so the octave seldom moves far. */
                while (sum >> octave >= 2 * STEPS) octave++;
                while (octave && sum >> octave < STEPS) octave--;
                const int32_t *gains = plan->gains + STEPS * octave + (sum >> octave);
                const int fraction = (sum << 8 >> octave) & 255;
                product = value * (gains[0] + ((gains[1] - gains[0]) * fraction >> 8));
            }
            y[c] = op_saturate(output_zero + ((product + (1 << (GAIN_BITS - 1))) >> GAIN_BITS));
            if (c >= before) sum -= squared(x[c - before] - zero);
        }
    }
}
