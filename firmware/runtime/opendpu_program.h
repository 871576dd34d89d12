/* The constant data that `opendpu export` writes. Applications read only the tensors and `memory_bytes`. */
#ifndef OPENDPU_PROGRAM_H
#define OPENDPU_PROGRAM_H

#include <stddef.h>
#include <stdint.h>

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the OpenDPU runtime needs a little-endian CPU"
#endif

#define OPENDPU_WALK_LOOPS 8

typedef enum { OPENDPU_INT8, OPENDPU_UINT8, OPENDPU_INT32, OPENDPU_FLOAT32 } opendpu_type;

/* An input or output, as the source model has it. */
typedef struct {
    const char *name; /* UTF-8 */
    opendpu_type type;
    size_t rank;
    const uint32_t *shape;
    size_t bytes;
} opendpu_tensor;

/* An order of a tensor's elements: nested loops, the innermost first, whose strides count elements. */
typedef struct {
    size_t depth;
    struct {
        uint32_t count, stride;
    } loops[OPENDPU_WALK_LOOPS];
} opendpu_walk;

/* Between real numbers and integer levels. Quantizing rounds ties to even, or away from zero. */
typedef struct {
    enum { OPENDPU_DEQUANTIZE, OPENDPU_QUANTIZE_TO_EVEN, OPENDPU_QUANTIZE_AWAY } kind;
    int32_t zero_point;
    int per_channel;
    const float *scales;
} opendpu_step;

/* A copy between one of the model's tensors and the IP's form of it, with steps on the way. */
typedef struct {
    size_t tensor; /* in `inputs` or `outputs` */
    size_t offset; /* in the job's memory */
    size_t elements;
    opendpu_type from_type, to_type;
    opendpu_walk from, to, channel;
    size_t step_count;
    const opendpu_step *steps;
    /* After the first `softmax_after` steps, a softmax over each run of this many elements, if not 0. */
    size_t softmax_after, softmax_elements;
} opendpu_transfer;

/* A register, and what it must read. */
typedef struct {
    const char *name;
    uint32_t offset, value;
} opendpu_setting;

typedef struct {
    size_t input_count, output_count;
    const opendpu_tensor *inputs, *outputs;
    size_t memory_bytes;

    uint32_t version;
    size_t setting_count;
    const opendpu_setting *settings;
    /* Instructions, then weights. They go to the start of the first region. */
    const uint32_t *image;
    size_t image_words, instruction_bytes;
    /* With C kernels the image is a job for this many workers, and is stopped after these cycles. */
    uint32_t workers;
    uint64_t kernel_cycles;
    size_t region_count;
    const size_t *region_offsets;
    size_t upload_count, download_count;
    const opendpu_transfer *uploads, *downloads;
} opendpu_program;

#endif
