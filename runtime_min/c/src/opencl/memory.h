/* What a model holds of a driver, and its memory on the device. */
#ifndef CLDNN_OPENCL_MEMORY_H
#define CLDNN_OPENCL_MEMORY_H

#include "instance.h"
#include "opencl/api.h"

typedef struct arena_place {
    size_t part, offset;
} arena_place;

typedef struct loop_count {
    size_t certain, taken; /* jumps back */
} loop_count;

typedef struct driver_plan {
    arena_place *blocks;
    cl_kernel *kernels; /* one for each launch, with its arguments set */
    cl_event *events;   /* room for those of one run */
    size_t *read_ahead; /* for each output, the bytes that are read before its shape is found */
    loop_count *loops;  /* for each step */
    bool is_built, has_run;
} driver_plan;

/* An instance's `resources`. Its arrays live in the bundle's zone. */
typedef struct driver_model {
    cl_context context;
    cl_command_queue queue;
    cl_event overdue; /* the end of a run that timed out */
    driver_plan *plans;
    size_t part_count, *part_sizes; /* the arena, in buffers that the device can allocate */
    cl_mem *parts, *states, *packed;
    cl_mem *weights;      /* for each blob; NULL where no launch uses it */
    cl_program *programs; /* NULL until built */
    double *built_at;
    /* Host memory for one run's inputs and outputs, which `pinned` holds on a discrete device. */
    unsigned char *staging;
    cl_mem pinned;
} driver_model;

driver_plan *driver_plan_of(const cldnn_model *model, const loaded_plan *which);

/* Staging memory is a slot for the status and a flag, then one for each input, then for each output its
 * length and itself, and last the found extents and the given ones. */
#define SLOT_ALIGNMENT 256
size_t slots_bytes(const port *ports, size_t count);
size_t extents_offset(const plan *declared);
size_t most_commands(const plan *declared);

/* Sets `resources`, and checks that the device has room. */
cldnn_status buffers_lay_out(cldnn_model *model);
cldnn_status buffers_create(cldnn_model *model);
void buffers_release(cldnn_model *model);

/* Fills a blob's entry in `weights`. */
cldnn_status weight_load(cldnn_model *model, size_t index);

cldnn_status buffers_read_block(cldnn_model *model, const loaded_plan *which, size_t index, void *to,
                                size_t size);
cldnn_status buffers_read_state(cldnn_model *model, size_t index, size_t offset, void *to, size_t size);
cldnn_status buffers_write_state(cldnn_model *model, size_t index, size_t offset, const void *from,
                                 size_t size);

#endif
