#include "opencl/memory.h"

#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "extents.h"

#define KEPT_ALIGNMENT 128

driver_plan *driver_plan_of(const cldnn_model *model, const loaded_plan *which) {
    const driver_model *driver = model->loaded.resources;
    return &driver->plans[which - model->loaded.plans];
}

size_t slots_bytes(const port *ports, size_t count) {
    size_t bytes = 0;
    for (size_t index = 0; index < count; index++) {
        bytes += SLOT_ALIGNMENT + (ports[index].bytes + SLOT_ALIGNMENT - 1) / SLOT_ALIGNMENT * SLOT_ALIGNMENT;
    }
    return bytes;
}

size_t extents_offset(const plan *declared) {
    return SLOT_ALIGNMENT + slots_bytes(declared->inputs, declared->input_count) +
           slots_bytes(declared->outputs, declared->output_count);
}

static size_t staging_bytes(const plan *declared) {
    return extents_offset(declared) + declared->found_count * sizeof(int64_t) + given_extents_bytes(declared);
}

size_t most_commands(const plan *declared) {
    return declared->input_count + declared->launch_count + 2 * declared->output_count + 3;
}

static int by_offset(const void *one, const void *other) {
    size_t first = (*(const block *const *)one)->offset, second = (*(const block *const *)other)->offset;
    return (first > second) - (first < second);
}

/* Spreads the blocks over buffers of at most `limit` bytes, where no single block is larger. */
static void split_arena(tree *reader, driver_model *driver, const plan *declared, driver_plan *which,
                        cl_ulong limit) {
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
        if (end - starts[part] > driver->part_sizes[part]) driver->part_sizes[part] = end - starts[part];
        which->blocks[order[index] - declared->blocks] = (arena_place){part, offset - starts[part]};
    }
    if (count > driver->part_count) driver->part_count = count;
}

static void add_plan(cldnn_model *model, driver_model *driver, const plan *declared, driver_plan *added) {
    tree *reader = &model->contents.reader;
    added->blocks = tree_allocate(reader, declared->block_count, sizeof(arena_place));
    added->kernels = tree_allocate(reader, declared->launch_count, sizeof(cl_kernel));
    added->events = tree_allocate(reader, most_commands(declared), sizeof(cl_event));
    added->loops = tree_allocate(reader, declared->step_count, sizeof(loop_count));
    added->read_ahead = tree_allocate(reader, declared->output_count, sizeof(size_t));
    if (reader->fault) return;
    if (declared->arena_bytes > model->device.max_allocation) {
        split_arena(reader, driver, declared, added, model->device.max_allocation);
    } else {
        for (size_t index = 0; index < declared->block_count; index++)
            added->blocks[index].offset = declared->blocks[index].offset;
        if (declared->arena_bytes > driver->part_sizes[0]) driver->part_sizes[0] = declared->arena_bytes;
    }
}

typedef struct demand {
    cl_ulong total, largest;
} demand;

static void add_demand(demand *sum, size_t size) {
    sum->total += size;
    if (size > sum->largest) sum->largest = size;
}

/* The most that one packing launch needs on the device beside what stays there. */
static demand packing_demand(const cldnn_model *model, const plan *declared, demand most) {
    for (const launch *call = declared->packing; call < declared->packing + declared->packing_count; call++) {
        demand own = {0, most.largest};
        for (const place *each = call->arguments; each < call->arguments + call->argument_count; each++) {
            if (each->space == SPACE_WEIGHT && !model->loaded.is_weight[each->index])
                add_demand(&own, model->contents.blobs[each->index].size);
        }
        most = (demand){own.total > most.total ? own.total : most.total, own.largest};
    }
    return most;
}

static cldnn_status require_room(const cldnn_model *model) {
    const instance *loaded = &model->loaded;
    const driver_model *driver = loaded->resources;
    demand sum = {0, 0};
    for (size_t index = 0; index < loaded->plan_count; index++)
        sum = packing_demand(model, loaded->plans[index].declared, sum);
    for (size_t index = 0; index < driver->part_count; index++) add_demand(&sum, driver->part_sizes[index]);
    for (size_t index = 0; index < loaded->state_count; index++)
        add_demand(&sum, loaded->states[index]->size);
    for (size_t index = 0; index < loaded->packed_count; index++)
        add_demand(&sum, loaded->packed[index]->size);
    for (size_t index = 0; index < model->contents.blob_count; index++) {
        if (loaded->is_weight[index]) add_demand(&sum, model->contents.blobs[index].size);
    }
    if (sum.total <= model->device.global_memory && sum.largest <= model->device.max_allocation)
        return CLDNN_OK;
    return error_raise(
        CLDNN_DEVICE_ERROR,
        "out of memory: the model needs %llu bytes, %llu in one allocation; the device has %llu and %llu",
        (unsigned long long)sum.total, (unsigned long long)sum.largest,
        (unsigned long long)model->device.global_memory, (unsigned long long)model->device.max_allocation);
}

cldnn_status buffers_lay_out(cldnn_model *model) {
    instance *loaded = &model->loaded;
    bundle *contents = &model->contents;
    tree *reader = &contents->reader;
    size_t most_parts = 1;
    for (const loaded_plan *which = loaded->plans; which < loaded->plans + loaded->plan_count; which++) {
        if (which->declared->block_count > most_parts) most_parts = which->declared->block_count;
    }
    driver_model *driver = tree_allocate(reader, 1, sizeof *driver);
    if (!driver) return error_out_of_memory();
    driver->part_count = 1;
    driver->plans = tree_allocate(reader, loaded->plan_count, sizeof(driver_plan));
    driver->part_sizes = tree_allocate(reader, most_parts, sizeof(size_t));
    driver->parts = tree_allocate(reader, most_parts, sizeof(cl_mem));
    driver->states = tree_allocate(reader, loaded->state_count, sizeof(cl_mem));
    const driver_model *shared = model->original ? model->original->loaded.resources : NULL;
    driver->packed = shared ? shared->packed : tree_allocate(reader, loaded->packed_count, sizeof(cl_mem));
    driver->weights = shared ? shared->weights : tree_allocate(reader, contents->blob_count, sizeof(cl_mem));
    driver->programs = tree_allocate(reader, contents->program_count, sizeof(cl_program));
    driver->built_at = tree_allocate(reader, contents->program_count, sizeof(double));
    UNTIL_FAULT(reader, index, loaded->plan_count)
        add_plan(model, driver, loaded->plans[index].declared, &driver->plans[index]);
    if (reader->fault) return error_out_of_memory();
    loaded->resources = driver;
    return require_room(model);
}

static cldnn_status allocate(const driver_model *driver, cl_ulong flags, size_t size, cl_mem *buffer) {
    cl_int code;
    *buffer = cl.CreateBuffer(driver->context, flags, size ? size : 1, NULL, &code); /* none may be empty */
    return error_from_opencl(code, "allocating memory");
}

static cldnn_status upload(const driver_model *driver, cl_mem buffer, size_t offset, const void *data,
                           size_t size) {
    return error_from_opencl(
        cl.EnqueueWriteBuffer(driver->queue, buffer, CL_TRUE, offset, size, data, 0, NULL, NULL),
        "loading the model");
}

cldnn_status weight_load(cldnn_model *model, size_t index) {
    driver_model *driver = model->loaded.resources;
    const blob *source = &model->contents.blobs[index];
    cl_mem *buffer = &driver->weights[index];
    /* A file that is not read-only could be overwritten under the model. */
    if (model->file.is_read_only && !strcmp(model->device.kind, "cpu") && source->size) {
        cl_int code;
        *buffer = cl.CreateBuffer(driver->context, CL_MEM_READ_ONLY | CL_MEM_USE_HOST_PTR, source->size,
                                  (void *)source->data, &code);
        model->loaded.reads_in_place |= model->loaded.is_weight[index];
        return error_from_opencl(code, "mapping the weights");
    }
    TRY(allocate(driver, CL_MEM_READ_ONLY, source->size, buffer));
    for (size_t start = 0; start < source->size; start += PIECE_BYTES) {
        size_t length = source->size - start < PIECE_BYTES ? source->size - start : PIECE_BYTES;
        TRY(upload(driver, *buffer, start, source->data + start, length));
        if (model->contents.is_mapped) system_evict(source->data + start, length);
    }
    return CLDNN_OK;
}

static cldnn_status allocate_staging(cldnn_model *model) {
    const instance *loaded = &model->loaded;
    driver_model *driver = loaded->resources;
    size_t size = 0;
    for (size_t index = 0; index < loaded->plan_count; index++) {
        size_t needed = staging_bytes(loaded->plans[index].declared);
        if (needed > size) size = needed;
    }
    if (model->device.shares_host_memory || size > model->device.max_allocation) {
        driver->staging = malloc(size);
        return driver->staging ? CLDNN_OK : error_out_of_memory();
    }
    TRY(allocate(driver, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, size, &driver->pinned));
    cl_int code;
    driver->staging = cl.EnqueueMapBuffer(driver->queue, driver->pinned, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE,
                                          0, size, 0, NULL, NULL, &code);
    return error_from_opencl(code, "pinning host memory");
}

cldnn_status buffers_create(cldnn_model *model) {
    const instance *loaded = &model->loaded;
    driver_model *driver = loaded->resources;
    for (size_t index = 0; index < model->contents.blob_count; index++) {
        if (loaded->is_weight[index] && !model->original) TRY(weight_load(model, index));
    }
    for (size_t index = 0; index < driver->part_count; index++) {
        TRY(allocate(driver, CL_MEM_READ_WRITE, driver->part_sizes[index], &driver->parts[index]));
        TRY(upload(driver, driver->parts[index], 0, "", 1)); /* drivers allocate on first use */
    }
    for (size_t index = 0; index < loaded->state_count; index++)
        TRY(allocate(driver, CL_MEM_READ_WRITE, loaded->states[index]->size, &driver->states[index]));
    for (size_t index = 0; !model->original && index < loaded->packed_count; index++)
        TRY(allocate(driver, CL_MEM_READ_WRITE, loaded->packed[index]->size, &driver->packed[index]));
    return allocate_staging(model);
}

static void release(const cl_mem *buffers, size_t count) {
    for (size_t index = 0; index < count; index++) {
        if (buffers[index]) cl.ReleaseMemObject(buffers[index]);
    }
}

void buffers_release(cldnn_model *model) {
    const driver_model *driver = model->loaded.resources;
    if (!model->original) release(driver->weights, model->contents.blob_count);
    release(driver->parts, driver->part_count);
    release(driver->states, model->loaded.state_count);
    if (!model->original) release(driver->packed, model->loaded.packed_count);
    if (!driver->pinned) {
        free(driver->staging);
    } else if (driver->staging) {
        cl.EnqueueUnmapMemObject(driver->queue, driver->pinned, driver->staging, 0, NULL, NULL);
    }
    release(&driver->pinned, 1);
}

cldnn_status buffers_read_block(cldnn_model *model, const loaded_plan *which, size_t index, void *to,
                                size_t size) {
    const driver_model *driver = model->loaded.resources;
    arena_place at = driver_plan_of(model, which)->blocks[index];
    cl_int code = cl.EnqueueReadBuffer(driver->queue, driver->parts[at.part], CL_TRUE, at.offset, size, to, 0,
                                       NULL, NULL);
    return error_from_opencl(code, "running the self-test");
}

cldnn_status buffers_read_state(cldnn_model *model, size_t index, size_t offset, void *to, size_t size) {
    const driver_model *driver = model->loaded.resources;
    cl_int code =
        cl.EnqueueReadBuffer(driver->queue, driver->states[index], CL_TRUE, offset, size, to, 0, NULL, NULL);
    return error_from_opencl(code, "keeping the state");
}

cldnn_status buffers_write_state(cldnn_model *model, size_t index, size_t offset, const void *from,
                                 size_t size) {
    const driver_model *driver = model->loaded.resources;
    cl_mem buffer = driver->states[index];
    cl_int code =
        from ? cl.EnqueueWriteBuffer(driver->queue, buffer, CL_TRUE, offset, size, from, 0, NULL, NULL)
             : cl.EnqueueFillBuffer(driver->queue, buffer, "", 1, offset, size, 0, NULL, NULL);
    return error_from_opencl(code ? code : cl.Finish(driver->queue), "setting the state");
}
