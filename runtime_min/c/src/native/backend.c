#include "native/backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "inputs.h"
#include "native/memory.h"
#include "native/team.h"
#include "processor.h"
#include "tensor.h"

#define BLOB_ALIGNMENT 64 /* which kernels may count on, as a file gives it */
#define BATCH_BYTES ((size_t)16 << 20)

typedef struct native_model {
    host_memory memory;
    system_pages *code;  /* for each blob that is a plan's image */
    schedule *schedules; /* for each plan */
    team *crew;
    size_t runs; /* of the caller's */
} native_model;

static const char *lacking_feature(const image *code) {
    for (size_t index = 0; index < code->feature_count; index++) {
        if (!processor_has(code->features[index])) return code->features[index];
    }
    return NULL;
}

static bool is_own_architecture(const image *code) {
    return !strcmp(code->architecture, PROCESSOR_ARCHITECTURE);
}

static const image *image_for(const plan *declared) {
    for (const image *code = declared->images; code < declared->images + declared->image_count; code++) {
        if (is_own_architecture(code) && !lacking_feature(code)) return code;
    }
    return NULL;
}

static bool can_run(const device *candidate, const plan *declared, bool explain) {
    (void)candidate;
    if (image_for(declared)) return true;
    if (!explain) return false;
    const image *least = declared->image_count ? &declared->images[declared->image_count - 1] : NULL;
    if (!least) {
        error_append("needs an OpenCL driver");
    } else if (is_own_architecture(least)) {
        error_append("needs '%s', which the processor lacks", lacking_feature(least));
    } else {
        error_append("is machine code for '%s', and the processor is " PROCESSOR_ARCHITECTURE,
                     least->architecture);
    }
    return false;
}

static cldnn_status load_images(cldnn_model *model, native_model *native) {
    const instance *loaded = &model->loaded;
    size_t scratch_bytes = 0;
    for (const loaded_plan *which = loaded->plans; which < loaded->plans + loaded->plan_count; which++) {
        const image *code = image_for(which->declared);
        const blob *source = &model->contents.blobs[code->blob];
        system_pages *pages = &native->code[code->blob];
        if (!pages->data && !system_allocate_code(pages, source->data, source->size))
            return error_raise(CLDNN_DEVICE_ERROR, "the system does not let this process load machine code");
        if (code->scratch_bytes > scratch_bytes) scratch_bytes = code->scratch_bytes;
    }
    const image *first = image_for(loaded->plans[0].declared);
#ifdef _WIN32
    size_t offset = first->windows_entry;
#else
    size_t offset = first->entry;
#endif
    return team_new((uintptr_t)native->code[first->blob].data + offset, scratch_bytes, model->threads,
                    &native->crew);
}

/* `kernel` is an index into the image's kernels. */
static void add_launch(cldnn_model *model, const loaded_plan *which, const image *code, const launch *call,
                       size_t kernel, schedule *work) {
    const native_model *native = model->loaded.resources;
    tree *reader = &model->contents.reader;
    uint64_t *addresses = tree_allocate(reader, call->argument_count, sizeof *addresses);
    UNTIL_FAULT(reader, index, call->argument_count)
        addresses[index] = (uintptr_t)host_address(&native->memory, which, &call->arguments[index]);
    size_t groups = shape_elements(call->dimensions, call->global_size);
    if (call->local_size) groups /= shape_elements(call->dimensions, call->local_size);
    schedule_add(work, (step){(uintptr_t)native->code[code->blob].data + code->kernels[kernel],
                              (uintptr_t)addresses, groups, call->most_groups, call->cycles});
}

/* Its arguments are the flag and the word for faults. `run` sets the rest. */
static void add_jump(cldnn_model *model, const loaded_plan *which, const plan_step *jump, schedule *work) {
    const native_model *native = model->loaded.resources;
    const plan *declared = which->declared;
    uint64_t *addresses = tree_allocate(&model->contents.reader, 2, sizeof *addresses);
    if (!addresses) return;
    addresses[0] = (uintptr_t)host_address(&native->memory, which, &jump->flag);
    if (declared->fault_count)
        addresses[1] = (uintptr_t)native->memory.states[which->states[declared->status]] + sizeof(uint32_t);
    work->steps[work->count++] = (step){.arguments = (uintptr_t)addresses, .groups = jump->target};
}

static cldnn_status schedule_launches(cldnn_model *model, const loaded_plan *which, schedule *work) {
    const plan *declared = which->declared;
    const image *code = image_for(declared);
    tree *reader = &model->contents.reader;
    work->steps = tree_allocate(reader, declared->step_count, sizeof(step));
    work->commit = declared->commit + declared->step_count - declared->launch_count; /* after all jumps */
    UNTIL_FAULT(reader, index, declared->step_count) {
        size_t number = declared->steps[index].launch;
        if (number == NONE) {
            add_jump(model, which, &declared->steps[index], work);
        } else {
            add_launch(model, which, code, &declared->launches[number], number, work);
        }
    }
    return reader->fault ? error_out_of_memory() : CLDNN_OK;
}

/* Lets a packing launch read its blobs in the bundle, or in `copies` where the caller's memory is not
 * aligned. Returns their size, or NONE. */
static size_t expose_sources(cldnn_model *model, const launch *call, zone *copies) {
    native_model *native = model->loaded.resources;
    size_t size = 0;
    for (const place *each = call->arguments; each < call->arguments + call->argument_count; each++) {
        if (each->space != SPACE_WEIGHT || model->loaded.is_weight[each->index]) continue;
        blob source = model->contents.blobs[each->index];
        if ((uintptr_t)source.data % BLOB_ALIGNMENT) {
            unsigned char *copy = zone_allocate(copies, source.size + 2 * BLOB_ALIGNMENT);
            if (!copy) return NONE;
            source.data = memcpy(copy + -(uintptr_t)copy % BLOB_ALIGNMENT, source.data, source.size);
        }
        native->memory.weights[each->index] = source.data;
        size += source.size;
    }
    return size;
}

/* In batches, so that little of what they read is in memory at a time. */
static cldnn_status pack(cldnn_model *model, const loaded_plan *which) {
    const native_model *native = model->loaded.resources;
    const plan *declared = which->declared;
    const image *code = image_for(declared);
    tree *reader = &model->contents.reader;
    step *steps = tree_allocate(reader, declared->packing_count, sizeof *steps);
    for (size_t next = 0; next < declared->packing_count;) {
        schedule batch = {.steps = steps};
        zone copies = {0};
        for (size_t bytes = 0; !reader->fault && next < declared->packing_count && bytes < BATCH_BYTES;
             next++) {
            const launch *call = &declared->packing[next];
            if (!is_own_packing(which, call)) continue;
            size_t size = expose_sources(model, call, &copies);
            if (!tree_require(reader, size != NONE, "its size for this host's memory")) break;
            add_launch(model, which, code, call, declared->launch_count + next, &batch);
            bytes += size;
        }
        batch.commit = batch.count;
        cldnn_status status = reader->fault ? error_out_of_memory() : team_run(native->crew, &batch, 0);
        zone_free(&copies);
        TRY(status);
        if (model->contents.is_mapped) system_evict(model->file.data, model->file.size);
    }
    return CLDNN_OK;
}

static cldnn_status create(cldnn_model *model) {
    instance *loaded = &model->loaded;
    tree *reader = &model->contents.reader;
    native_model *native = tree_allocate(reader, 1, sizeof *native);
    if (!native) return error_out_of_memory();
    const native_model *shared = model->original ? model->original->loaded.resources : NULL;
    native->code =
        shared ? shared->code : tree_allocate(reader, model->contents.blob_count, sizeof *native->code);
    native->schedules = tree_allocate(reader, loaded->plan_count, sizeof *native->schedules);
    if (reader->fault) return error_out_of_memory();
    loaded->resources = native;
    TRY(load_images(model, native));
    TRY(host_memory_create(model, &native->memory, shared ? &shared->memory : NULL));
    for (size_t index = 0; index < loaded->plan_count; index++) {
        TRY(schedule_launches(model, &loaded->plans[index], &native->schedules[index]));
        if (!shared) TRY(pack(model, &loaded->plans[index]));
    }
    /* A fork in the middle of a run or a self-test would leave the child a state that is half written. */
    for (size_t index = 0; index < loaded->state_count; index++) {
        if (loaded->states[index]->name[0] != '#') system_lock_delay_forks(model->lock);
    }
    return CLDNN_OK;
}

static bool destroy(cldnn_model *model) {
    native_model *native = model->loaded.resources;
    if (native->crew && team_is_overdue(native->crew)) return false;
    team_free(native->crew);
    for (size_t index = 0; !model->original && index < model->contents.blob_count; index++)
        system_release(&native->code[index]);
    system_release(&native->memory.pages);
    return true;
}

static cldnn_status require_idle(cldnn_model *model) {
    const native_model *native = model->loaded.resources;
    return team_is_overdue(native->crew) ? error_overdue() : CLDNN_OK;
}

static unsigned char *block_at(const cldnn_model *model, const loaded_plan *which, size_t index) {
    const native_model *native = model->loaded.resources;
    return native->memory.arena + which->declared->blocks[index].offset;
}

static cldnn_status run(cldnn_model *model, job *work) {
    native_model *native = model->loaded.resources;
    /* The first result does not wait for a cache's pages, and no later run adds to the memory. */
    if (!work->is_aside && ++native->runs == 2) host_memory_occupy(&model->loaded, &native->memory);
    const loaded_plan *which = work->which;
    const plan *declared = which->declared;
    for (const port *input = declared->inputs; input < declared->inputs + declared->input_count; input++)
        inputs_copy(input, inputs_find(declared, work->inputs, input->name),
                    block_at(model, which, input->block));
    if (work->has_new_sizes)
        write_given_extents(&model->loaded, which,
                            native->memory.states[which->states[declared->given_extents]]);
    if (declared->found_count) work->found = block_at(model, which, declared->found_extents);
    const schedule *steps = &native->schedules[which - model->loaded.plans];
    for (size_t index = 0; declared->step_count > declared->launch_count && index < steps->count; index++) {
        if (steps->steps[index].kernel) continue;
        steps->steps[index].most_groups = declared->fault_count && work->most_repeats == NONE;
        steps->steps[index].cycles = work->most_repeats == NONE ? UINT64_MAX : work->most_repeats;
    }
    TRY(team_run(native->crew, steps, work->timeout));
    if (declared->status != NONE)
        memcpy(work->status, native->memory.states[which->states[declared->status]], status_bytes(declared));
    return CLDNN_OK;
}

static output_data locate(const cldnn_model *model, const job *work, const port *source,
                          const cldnn_tensor *output) {
    (void)output;
    return (output_data){
        block_at(model, work->which, source->block),
        source->length_block == NONE ? NULL : block_at(model, work->which, source->length_block)};
}

static cldnn_status read_block(cldnn_model *model, const loaded_plan *which, size_t index, void *to,
                               size_t size) {
    memcpy(to, block_at(model, which, index), size);
    return CLDNN_OK;
}

static cldnn_status read_state(cldnn_model *model, size_t index, size_t offset, void *to, size_t size) {
    const native_model *native = model->loaded.resources;
    memcpy(to, native->memory.states[index] + offset, size);
    return CLDNN_OK;
}

static cldnn_status write_state(cldnn_model *model, size_t index, size_t offset, const void *from,
                                size_t size) {
    const native_model *native = model->loaded.resources;
    if (from) {
        memcpy(native->memory.states[index] + offset, from, size);
    } else {
        memset(native->memory.states[index] + offset, 0, size);
    }
    return CLDNN_OK;
}

void native_describe(device *result) {
    static const backend own = {can_run, create, destroy, require_idle, NULL,       NULL,
                                run,     NULL,   locate,  read_block,   read_state, write_state};
    *result = (device){.backend = &own, .platform = "native", .kind = "cpu"};
    snprintf(result->name, sizeof result->name, "%s", processor_name());
    result->vector_width = processor_vector_width();
    /* A pass of the self-test is on record for one image, and processors of one name may take different ones.
     */
    snprintf(result->driver_version, sizeof result->driver_version, "%x", processor_features());
}
