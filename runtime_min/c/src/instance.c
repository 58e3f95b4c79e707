#include "instance.h"

#include <stdlib.h>
#include <string.h>

#include "error.h"

#define KEPT_ALIGNMENT 128

size_t slots_bytes(const port *ports, size_t count) {
    size_t bytes = 0;
    for (size_t index = 0; index < count; index++) {
        bytes += SLOT_ALIGNMENT + (ports[index].bytes + SLOT_ALIGNMENT - 1) / SLOT_ALIGNMENT * SLOT_ALIGNMENT;
    }
    return bytes;
}

static size_t staging_bytes(const plan *declared) {
    return SLOT_ALIGNMENT + slots_bytes(declared->inputs, declared->input_count) +
           slots_bytes(declared->outputs, declared->output_count);
}

size_t most_commands(const plan *declared) {
    return declared->input_count + declared->launch_count + 2 * declared->output_count + 1;
}

static int by_offset(const void *one, const void *other) {
    size_t first = (*(const block *const *)one)->offset, second = (*(const block *const *)other)->offset;
    return (first > second) - (first < second);
}

/* Spreads the blocks over buffers of at most `limit` bytes, where no single block is larger. */
static void split_arena(tree *reader, instance *loaded, loaded_plan *which, cl_ulong limit) {
    const plan *declared = which->declared;
    const block **order = tree_allocate(reader, declared->block_count, sizeof *order);
    size_t *starts = tree_allocate(reader, declared->block_count, sizeof *starts);
    if (reader->fault) return;
    for (size_t index = 0; index < declared->block_count; index++) order[index] = &declared->blocks[index];
    qsort(order, declared->block_count, sizeof *order, by_offset);
    size_t count = 0;
    for (size_t index = 0; index < declared->block_count; index++) {
        size_t offset = order[index]->offset, end = offset + order[index]->size, part = 0;
        while (part < count && end - starts[part] > limit) part++;
        if (part == count) starts[count++] = offset - offset % KEPT_ALIGNMENT;
        if (end - starts[part] > loaded->part_sizes[part]) loaded->part_sizes[part] = end - starts[part];
        which->blocks[order[index] - declared->blocks] = (arena_place){part, offset - starts[part]};
    }
    if (count > loaded->part_count) loaded->part_count = count;
}

static loaded_state *shared_state(instance *loaded, const state *declared) {
    for (loaded_state *known = loaded->states; known < loaded->states + loaded->state_count; known++) {
        if (known->declared->size == declared->size && !strcmp(known->declared->name, declared->name))
            return known;
    }
    loaded->states[loaded->state_count].declared = declared;
    return &loaded->states[loaded->state_count++];
}

static void add_plan(cldnn_model *model, const plan *declared, bool *is_weight) {
    tree *reader = &model->contents.reader;
    instance *loaded = &model->loaded;
    loaded_plan added = {.declared = declared};
    added.blocks = tree_allocate(reader, declared->block_count, sizeof(arena_place));
    added.states = tree_allocate(reader, declared->state_count, sizeof(loaded_state *));
    added.kernels = tree_allocate(reader, declared->launch_count, sizeof(cl_kernel));
    added.events = tree_allocate(reader, most_commands(declared), sizeof(cl_event));
    if (reader->fault) return;
    if (declared->arena_bytes > model->device.max_allocation) {
        split_arena(reader, loaded, &added, model->device.max_allocation);
    } else {
        for (size_t index = 0; index < declared->block_count; index++)
            added.blocks[index].offset = declared->blocks[index].offset;
        if (declared->arena_bytes > loaded->part_sizes[0]) loaded->part_sizes[0] = declared->arena_bytes;
    }
    for (size_t index = 0; index < declared->state_count; index++) {
        added.states[index] = shared_state(loaded, &declared->states[index]);
    }
    for (const launch *call = declared->launches; call < declared->launches + declared->launch_count;
         call++) {
        for (const place *argument = call->arguments; argument < call->arguments + call->argument_count;
             argument++) {
            if (argument->space == SPACE_WEIGHT) is_weight[argument->index] = true;
        }
    }
    loaded->plans[loaded->plan_count++] = added;
}

/* Fills the instance's arrays on the host, and returns for each blob whether it is a weight. */
static const bool *lay_out(cldnn_model *model, const char *target) {
    bundle *contents = &model->contents;
    tree *reader = &contents->reader;
    size_t max_parts = 1, max_states = 0;
    for (size_t index = 0; index < contents->plan_count; index++) {
        if (contents->plans[index].block_count > max_parts) max_parts = contents->plans[index].block_count;
        max_states += contents->plans[index].state_count;
    }
    instance empty = {.part_count = 1};
    empty.plans = tree_allocate(reader, contents->plan_count, sizeof(loaded_plan));
    empty.part_sizes = tree_allocate(reader, max_parts, sizeof(size_t));
    empty.parts = tree_allocate(reader, max_parts, sizeof(cl_mem));
    empty.states = tree_allocate(reader, max_states, sizeof(loaded_state));
    empty.weights = tree_allocate(reader, contents->blob_count, sizeof(cl_mem));
    empty.programs = tree_allocate(reader, contents->program_count, sizeof(cl_program));
    empty.built_at = tree_allocate(reader, contents->program_count, sizeof(double));
    bool *is_weight = tree_allocate(reader, contents->blob_count, sizeof *is_weight);
    if (!reader->fault) model->loaded = empty;
    UNTIL_FAULT(reader, index, contents->plan_count) {
        if (!strcmp(contents->plans[index].target, target))
            add_plan(model, &contents->plans[index], is_weight);
    }
    return reader->fault ? NULL : is_weight;
}

typedef struct demand {
    cl_ulong total, largest;
} demand;

static void add_demand(demand *sum, size_t size) {
    sum->total += size;
    if (size > sum->largest) sum->largest = size;
}

static cldnn_status require_room(const cldnn_model *model, const bool *is_weight) {
    const instance *loaded = &model->loaded;
    demand sum = {0, 0};
    for (size_t index = 0; index < loaded->part_count; index++) add_demand(&sum, loaded->part_sizes[index]);
    for (size_t index = 0; index < loaded->state_count; index++)
        add_demand(&sum, loaded->states[index].declared->size);
    for (size_t index = 0; index < model->contents.blob_count; index++) {
        if (is_weight[index]) add_demand(&sum, model->contents.blobs[index].size);
    }
    if (sum.total <= model->device.global_memory && sum.largest <= model->device.max_allocation)
        return CLDNN_OK;
    return error_raise(
        CLDNN_DEVICE_ERROR,
        "out of memory: the model needs %llu bytes, %llu in one allocation; the device has %llu and %llu",
        (unsigned long long)sum.total, (unsigned long long)sum.largest,
        (unsigned long long)model->device.global_memory, (unsigned long long)model->device.max_allocation);
}

static cldnn_status allocate(cldnn_model *model, cl_mem_flags flags, size_t size, cl_mem *buffer) {
    cl_int code;
    *buffer =
        clCreateBuffer(model->context, flags, size ? size : 1, NULL, &code); /* OpenCL has no empty buffer */
    return error_from_opencl(code, "allocating memory");
}

static cldnn_status upload(cldnn_model *model, cl_mem buffer, size_t offset, const void *data, size_t size) {
    return error_from_opencl(
        clEnqueueWriteBuffer(model->queue, buffer, CL_TRUE, offset, size, data, 0, NULL, NULL),
        "loading the model");
}

/* A file that is not read-only could be overwritten under the model. */
bool reads_in_place(const cldnn_model *model) {
    return model->file.is_read_only && !strcmp(model->device.kind, "cpu");
}

static cldnn_status load_weight(cldnn_model *model, const blob *source, cl_mem *buffer) {
    if (reads_in_place(model) && source->size) {
        cl_int code;
        *buffer = clCreateBuffer(model->context, CL_MEM_READ_ONLY | CL_MEM_USE_HOST_PTR, source->size,
                                 (void *)source->data, &code);
        return error_from_opencl(code, "mapping the weights");
    }
    TRY(allocate(model, CL_MEM_READ_ONLY, source->size, buffer));
    for (size_t start = 0; start < source->size; start += PIECE_BYTES) {
        size_t length = source->size - start < PIECE_BYTES ? source->size - start : PIECE_BYTES;
        TRY(upload(model, *buffer, start, source->data + start, length));
        if (model->contents.is_mapped) system_evict(source->data + start, length);
    }
    return CLDNN_OK;
}

static cldnn_status allocate_staging(cldnn_model *model) {
    instance *loaded = &model->loaded;
    size_t size = 0;
    for (size_t index = 0; index < loaded->plan_count; index++) {
        size_t needed = staging_bytes(loaded->plans[index].declared);
        if (needed > size) size = needed;
    }
    if (model->device.shares_host_memory || size > model->device.max_allocation) {
        loaded->staging = malloc(size);
        return loaded->staging ? CLDNN_OK : error_out_of_memory();
    }
    TRY(allocate(model, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, size, &loaded->pinned));
    cl_int code;
    loaded->staging = clEnqueueMapBuffer(model->queue, loaded->pinned, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                                         size, 0, NULL, NULL, &code);
    return error_from_opencl(code, "pinning host memory");
}

cldnn_status instance_create(cldnn_model *model, const char *target) {
    instance *loaded = &model->loaded;
    const bool *is_weight = lay_out(model, target);
    if (!is_weight) return error_out_of_memory();
    TRY(require_room(model, is_weight));
    for (size_t index = 0; index < model->contents.blob_count; index++) {
        if (is_weight[index]) TRY(load_weight(model, &model->contents.blobs[index], &loaded->weights[index]));
    }
    for (size_t index = 0; index < loaded->part_count; index++) {
        TRY(allocate(model, CL_MEM_READ_WRITE, loaded->part_sizes[index], &loaded->parts[index]));
        TRY(upload(model, loaded->parts[index], 0, "", 1)); /* drivers allocate on first use */
    }
    for (size_t index = 0; index < loaded->state_count; index++) {
        TRY(allocate(model, CL_MEM_READ_WRITE, loaded->states[index].declared->size,
                     &loaded->states[index].buffer));
    }
    TRY(states_reset(model, ""));
    return allocate_staging(model);
}

static void release(cl_mem buffer) {
    if (buffer) clReleaseMemObject(buffer);
}

void instance_destroy(cldnn_model *model) {
    instance *loaded = &model->loaded;
    if (!loaded->plans) return;
    for (loaded_plan *which = loaded->plans; which < loaded->plans + loaded->plan_count; which++) {
        for (size_t index = 0; index < which->declared->launch_count; index++) {
            if (which->kernels[index]) clReleaseKernel(which->kernels[index]);
        }
    }
    for (size_t index = 0; index < model->contents.program_count; index++) {
        if (loaded->programs[index]) clReleaseProgram(loaded->programs[index]);
    }
    for (size_t index = 0; index < model->contents.blob_count; index++) release(loaded->weights[index]);
    for (size_t index = 0; index < loaded->part_count; index++) release(loaded->parts[index]);
    for (size_t index = 0; index < loaded->state_count; index++) release(loaded->states[index].buffer);
    if (!loaded->pinned) {
        free(loaded->staging);
    } else if (loaded->staging) {
        clEnqueueUnmapMemObject(model->queue, loaded->pinned, loaded->staging, 0, NULL, NULL);
    }
    release(loaded->pinned);
    *loaded = (instance){0};
}

static cldnn_status state_reset(cldnn_model *model, const loaded_state *which) {
    const state *declared = which->declared;
    if (declared->size == 0) return CLDNN_OK;
    if (declared->initial != NONE) {
        return upload(model, which->buffer, 0, model->contents.blobs[declared->initial].data, declared->size);
    }
    cl_int code = clEnqueueFillBuffer(model->queue, which->buffer, "", 1, 0, declared->size, 0, NULL, NULL);
    return error_from_opencl(code ? code : clFinish(model->queue), "resetting the state");
}

cldnn_status states_reset(cldnn_model *model, const char *prefix) {
    instance *loaded = &model->loaded;
    for (const loaded_state *each = loaded->states; each < loaded->states + loaded->state_count; each++) {
        if (!strncmp(each->declared->name, prefix, strlen(prefix))) TRY(state_reset(model, each));
    }
    loaded->has_stopped_early = false;
    return CLDNN_OK;
}
