#include "opendpu_runtime.h"

#include "opendpu_transfer.h"

/* A reset waits only for the open bursts. After this many reads of STATUS, the bus is taken to be dead. */
#define RESET_POLLS 1000000u

/* Define both where registers need other instructions than a 32-bit load and store. */
#ifndef OPENDPU_READ
#define OPENDPU_READ(registers, offset) ((registers)[(offset) / 4])
#define OPENDPU_WRITE(registers, offset, value) ((registers)[(offset) / 4] = (value))
#endif

static uint32_t get(const opendpu_device *device, uint32_t offset) {
    return OPENDPU_READ(device->registers, offset);
}

static void set(const opendpu_device *device, uint32_t offset, uint32_t value) {
    OPENDPU_WRITE(device->registers, offset, value);
}

static uint64_t get_wide(const opendpu_device *device, uint32_t offset) {
    return (uint64_t)get(device, offset + 4) << 32 | get(device, offset);
}

static void set_wide(const opendpu_device *device, uint32_t offset, uint64_t value) {
    set(device, offset, (uint32_t)value);
    set(device, offset + 4, (uint32_t)(value >> 32));
}

static void *at(const opendpu_job *job, size_t offset) { return (uint8_t *)job->memory.start + offset; }

static void clean(const opendpu_job *job, size_t offset, size_t bytes) {
    if (job->device->clean) job->device->clean(job->device->context, at(job, offset), bytes);
}

static opendpu_result reset(const opendpu_device *device) {
    set(device, OPENDPU_REG_CONTROL, OPENDPU_CONTROL_RESET);
    for (uint32_t n = 0; n < RESET_POLLS; ++n)
        if (!(get(device, OPENDPU_REG_STATUS) & OPENDPU_STATUS_BUSY)) return OPENDPU_OK;
    return OPENDPU_BUSY;
}

static opendpu_result check_device(opendpu_job *job, const opendpu_program *program) {
    if (get(job->device, OPENDPU_REG_IDENTITY) != OPENDPU_IDENTITY) return OPENDPU_NOT_FOUND;
    if (get(job->device, OPENDPU_REG_VERSION) != OPENDPU_VERSION || program->version != OPENDPU_VERSION)
        return OPENDPU_WRONG_VERSION;
    for (size_t n = 0; n < program->setting_count; ++n)
        if (get(job->device, program->settings[n].offset) != program->settings[n].value) {
            job->mismatch = &program->settings[n];
            return OPENDPU_WRONG_CONFIG;
        }
    return OPENDPU_OK;
}

static opendpu_result check_memory(const opendpu_job *job, const opendpu_program *program) {
    const uint32_t bits = get(job->device, OPENDPU_REG_CONFIG_AXI_ADDRESS_BITS);
    const uint64_t first = job->memory.bus_address, highest = UINT64_MAX >> (64 - bits);
    if (job->memory.bytes < program->memory_bytes) return OPENDPU_MEMORY_TOO_SMALL;
    if (first % OPENDPU_PAGE_BYTES || (uintptr_t)job->memory.start % sizeof(int32_t))
        return OPENDPU_MEMORY_MISALIGNED;
    if (first > highest || program->memory_bytes - 1 > highest - first) return OPENDPU_MEMORY_OUT_OF_REACH;
    return OPENDPU_OK;
}

opendpu_result opendpu_load(opendpu_job *job, const opendpu_device *device, const opendpu_program *program,
                            opendpu_memory memory) {
    *job = (opendpu_job){.device = device, .memory = memory};
    opendpu_result result = check_device(job, program);
    if (result == OPENDPU_OK) result = check_memory(job, program);
    if (result == OPENDPU_OK) result = reset(device);
    if (result != OPENDPU_OK) return result;

    volatile uint32_t *image = at(job, program->region_offsets[0]);
    for (size_t n = 0; n < program->image_words; ++n) image[n] = program->image[n];
    /* All of it: a line that is dirty from an earlier use could later be evicted onto the IP's results. */
    clean(job, 0, program->memory_bytes);
    job->program = program;
    return OPENDPU_OK;
}

opendpu_result opendpu_start(opendpu_job *job, const void *const inputs[]) {
    const opendpu_device *device = job->device;
    const opendpu_program *program = job->program;
    if (!program) return OPENDPU_NOT_LOADED;
    /* DONE stays until `opendpu_finish`, so this also guards another job's results. */
    if (get(device, OPENDPU_REG_STATUS) & (OPENDPU_STATUS_BUSY | OPENDPU_STATUS_DONE)) return OPENDPU_BUSY;

    for (size_t n = 0; n < program->upload_count; ++n) {
        const opendpu_transfer *upload = &program->uploads[n];
        opendpu_convert(upload, inputs[upload->tensor], at(job, upload->offset));
        clean(job, upload->offset, upload->elements);
    }
    const uint64_t first = job->memory.bus_address;
    set_wide(device, OPENDPU_REG_WINDOW_START_LO, first);
    set_wide(device, OPENDPU_REG_WINDOW_END_LO, first + program->memory_bytes - 1);
    for (uint32_t n = 0; n < program->region_count; ++n)
        set_wide(device, OPENDPU_REG_BASE0_LO + n * (OPENDPU_REG_BASE1_LO - OPENDPU_REG_BASE0_LO),
                 first + program->region_offsets[n]);
    set(device, OPENDPU_REG_PROGRAM_BYTES, (uint32_t)program->instruction_bytes);
    set(device, OPENDPU_REG_IRQ_ENABLE, device->wait != NULL);
#ifdef OPENDPU_REG_LAUNCH
    if (program->workers) {
        set_wide(device, OPENDPU_REG_KERNEL_CYCLES_LO, program->kernel_cycles);
        set(device, OPENDPU_REG_LAUNCH, program->workers);
    }
#endif
    if (!program->workers) set(device, OPENDPU_REG_CONTROL, OPENDPU_CONTROL_START);
    job->started = 1;
    return OPENDPU_OK;
}

opendpu_result opendpu_finish(opendpu_job *job, void *const outputs[]) {
    const opendpu_device *device = job->device;
    if (!job->started) return OPENDPU_NOT_STARTED;
    job->started = 0;
    /* After a load has abandoned this job, the one on the IP may be another. */
    if (get_wide(device, OPENDPU_REG_WINDOW_START_LO) != job->memory.bus_address) return OPENDPU_NOT_STARTED;

    /* The IP's watchdog ends a job that hangs. One that is neither busy nor done has been reset. */
    uint32_t status;
    while (!((status = get(device, OPENDPU_REG_STATUS)) & OPENDPU_STATUS_DONE)) {
        if (!(status & OPENDPU_STATUS_BUSY)) return OPENDPU_NOT_STARTED;
        if (device->wait) device->wait(device->context);
    }
    job->fault = get(device, OPENDPU_REG_FAULT);
    job->cycles = get_wide(device, OPENDPU_REG_CYCLES_LO);
    set(device, OPENDPU_REG_CONTROL, OPENDPU_CONTROL_ACKNOWLEDGE);
    if (status & OPENDPU_STATUS_ERROR) return OPENDPU_JOB_FAILED;

    for (size_t n = 0; n < job->program->download_count; ++n) {
        const opendpu_transfer *download = &job->program->downloads[n];
        const size_t bytes = download->elements * (download->from_type == OPENDPU_INT32 ? sizeof(int32_t) : 1);
        if (device->invalidate) device->invalidate(device->context, at(job, download->offset), bytes);
        opendpu_convert(download, at(job, download->offset), outputs[download->tensor]);
    }
    return OPENDPU_OK;
}

opendpu_result opendpu_run(opendpu_job *job, const void *const inputs[], void *const outputs[]) {
    const opendpu_result result = opendpu_start(job, inputs);
    return result == OPENDPU_OK ? opendpu_finish(job, outputs) : result;
}

const char *opendpu_describe(opendpu_result result) {
    switch (result) {
    case OPENDPU_OK: return "no error";
    case OPENDPU_NOT_FOUND: return "the registers are not an OpenDPU's; check their address and core";
    case OPENDPU_WRONG_VERSION: return "the IP, the runtime and the program must come from one release";
    case OPENDPU_WRONG_CONFIG: return "the program is for another configuration; compile it for this one";
    case OPENDPU_MEMORY_TOO_SMALL: return "the memory is smaller than the program's memory_bytes";
    case OPENDPU_MEMORY_MISALIGNED: return "the memory must start at a multiple of 4 KiB";
    case OPENDPU_MEMORY_OUT_OF_REACH: return "the memory lies above what the IP's axi_address_bits reach";
    case OPENDPU_NOT_LOADED: return "opendpu_load has not succeeded for this job";
    case OPENDPU_NOT_STARTED: return "the job was not started, or was abandoned by a later opendpu_load";
    case OPENDPU_BUSY: return "the IP has a job that is not finished, or its bus does not answer";
    case OPENDPU_JOB_FAILED: return "the job failed; its `fault` says why";
    }
    return "not a result of this runtime";
}
