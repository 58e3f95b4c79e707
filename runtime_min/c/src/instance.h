/* A loaded model: one target's plans, and their memory on the device. */
#ifndef CLDNN_INSTANCE_H
#define CLDNN_INSTANCE_H

#include "device.h"
#include "system.h"

typedef struct arena_place {
    size_t part, offset;
} arena_place;

typedef struct loaded_state {
    const state *declared;
    cl_mem buffer;
} loaded_state;

typedef struct loaded_plan {
    const plan *declared;
    arena_place *blocks;
    loaded_state **states;
    cl_kernel *kernels; /* one for each launch, with its arguments set */
    cl_event *events;   /* room for those of one run */
    bool is_built, has_run;
    bool needs_test; /* before its first use */
} loaded_plan;

/* All that depends on the target. Its arrays live in the bundle's zone. */
typedef struct instance {
    size_t plan_count, part_count, state_count;
    loaded_plan *plans;
    size_t *part_sizes; /* the arena, in buffers that the device can allocate */
    cl_mem *parts;
    loaded_state *states;
    cl_mem *weights;      /* for each blob; NULL where no launch uses it */
    cl_program *programs; /* NULL until built */
    double *built_at;
    bool has_stopped_early; /* which leaves the status set, or the kernels' other states half way */
    /* Host memory for one run's inputs and outputs, which `pinned` holds on a discrete device. */
    unsigned char *staging;
    cl_mem pinned;
} instance;

struct cldnn_model {
    bundle contents;
    system_file file; /* stays mapped after the load if the weights are read in place */
    device device;
    cl_context context;
    cl_command_queue queue;
    instance loaded;
    char cache_folder[MAX_PATH_BYTES];
    double timeout;
    cl_event overdue; /* the end of a run that timed out */
    system_lock *lock;
};

/* Staging memory is a slot for the status, then one for each input, then for each output its length and
 * itself. */
#define SLOT_ALIGNMENT 256
size_t slots_bytes(const port *ports, size_t count);

size_t most_commands(const plan *declared);
bool reads_in_place(const cldnn_model *model);
cldnn_status instance_create(cldnn_model *model, const char *target);
void instance_destroy(cldnn_model *model);
/* Gives the states whose names start with `prefix` their initial values. */
cldnn_status states_reset(cldnn_model *model, const char *prefix);

#endif
