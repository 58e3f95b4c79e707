/* The calls that load, run and free a model, and the turns that threads take with it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bundle.h"
#include "cache.h"
#include "carried.h"
#include "choice.h"
#include "error.h"
#include "inputs.h"
#include "run.h"
#include "selftest.h"

/* Takes the struct of an older or newer header, unless it sets an option that this library lacks. */
static cldnn_status read_options(const cldnn_options *given, cldnn_options *options) {
    if (!given) return CLDNN_OK;
    if (given->struct_size < sizeof given->struct_size) {
        return error_raise(CLDNN_INPUT_ERROR, "options must start from CLDNN_OPTIONS_INIT");
    }
    for (size_t byte = sizeof *options; byte < given->struct_size; byte++) {
        if (((const char *)given)[byte])
            return error_raise(CLDNN_INPUT_ERROR, "an option is newer than this library");
    }
    memcpy(options, given, given->struct_size < sizeof *options ? given->struct_size : sizeof *options);
    if (options->verify && options->no_verify)
        return error_raise(CLDNN_INPUT_ERROR, "the options verify and no_verify exclude each other");
    if (options->threads > CLDNN_MAX_THREADS)
        return error_raise(CLDNN_INPUT_ERROR, "the option threads is at most %d", CLDNN_MAX_THREADS);
    return CLDNN_OK;
}

static void apply_options(cldnn_model *model, const cldnn_options *options) {
    if (options->cache_dir) {
        snprintf(model->cache_folder, sizeof model->cache_folder, "%s", options->cache_dir);
    } else {
        system_variable("CLDNN_CACHE_DIR", model->cache_folder);
        if (!model->cache_folder[0]) system_cache_folder(model->cache_folder);
    }
    model->timeout = options->timeout;
    model->threads = options->threads;
    model->seed = options->seed;
}

typedef struct loading {
    cldnn_model *model;
    const cldnn_options *options;
} loading;

/* With `has_successor`, every plan is tested now: after the load, the next target's weights are gone. */
static cldnn_status try_target(void *context, const device *on, const char *target, bool has_successor) {
    cldnn_model *model = ((loading *)context)->model;
    const cldnn_options *options = ((loading *)context)->options;
    instance_destroy(model); /* of the target that failed before */
    model->device = *on;
    TRY(instance_create(model, target));
    TRY(carried_reset(model));
    loaded_plan *plans = model->loaded.plans;
    TRY(plan_make_ready(model, plans));
    if (options->verify) return goldens_run(model);
    for (loaded_plan *which = plans; !options->no_verify && which < plans + model->loaded.plan_count;
         which++) {
        which->needs_test =
            which->declared->golden_count > 0 &&
            !cache_has_pass(model->cache_folder, &model->device, &model->contents, which->declared);
        if (which == plans || has_successor) TRY(plan_prove(model, which));
    }
    return CLDNN_OK;
}

static void mark_goldens(const plan *declared, bool *is_kept) {
    for (const golden *test = declared->goldens; test < declared->goldens + declared->golden_count; test++) {
        for (size_t index = 0; index < declared->input_count; index++) is_kept[test->inputs[index]] = true;
        for (size_t index = 0; index < declared->carried_count; index++) {
            if (test->state[index] != NONE) is_kept[test->state[index]] = true;
        }
        for (const expected *each = test->expected; each < test->expected + test->expected_count; each++) {
            is_kept[each->blob] = true;
            if (each->positions != NONE) is_kept[each->positions] = true;
        }
    }
}

/* Copies the blobs that are read after the load, goldens and initial states, out of the caller's file or
 * memory. */
static cldnn_status keep_blobs(cldnn_model *model) {
    bundle *contents = &model->contents;
    bool *is_kept = tree_allocate(&contents->reader, contents->blob_count, sizeof *is_kept);
    UNTIL_FAULT(&contents->reader, index, model->loaded.plan_count) {
        const plan *declared = model->loaded.plans[index].declared;
        mark_goldens(declared, is_kept);
        for (const state *each = declared->states; each < declared->states + declared->state_count; each++) {
            if (each->initial != NONE) is_kept[each->initial] = true;
        }
    }
    UNTIL_FAULT(&contents->reader, index, contents->blob_count) {
        blob *original = &contents->blobs[index];
        void *copy = is_kept[index] ? tree_allocate(&contents->reader, original->size, 1) : NULL;
        original->data = copy ? memcpy(copy, original->data, original->size) : NULL;
    }
    return contents->reader.fault ? error_out_of_memory() : CLDNN_OK;
}

/* From the file at `path`, or without one from `data`. */
static cldnn_status fill(cldnn_model *model, const char *path, const void *data, size_t size,
                         const cldnn_options *given) {
    cldnn_options options = CLDNN_OPTIONS_INIT;
    TRY(read_options(given, &options));
    if (!(model->lock = system_lock_new())) return error_out_of_memory();
    if (path) {
        const char *fault = system_map(path, &model->file);
        if (fault) return error_raise(CLDNN_BUNDLE_ERROR, "cannot read %s: %s", path, fault);
        data = model->file.data;
        size = model->file.size;
    }
    TRY(bundle_read(&model->contents, path ? path : "the bundle", data, size, path != NULL));
    apply_options(model, &options);
    TRY(choose_target(&model->contents, options.device, try_target, &(loading){model, &options}));
    TRY(states_seed(model));
    TRY(keep_blobs(model));
    if (!model->loaded.reads_in_place) system_unmap(&model->file);
    return CLDNN_OK;
}

static cldnn_status load(const char *path, const void *data, size_t size, const cldnn_options *given,
                         cldnn_model **result) {
    error_clear();
    if (result) *result = NULL;
    if (!(path || data) || !result)
        return error_raise(CLDNN_INPUT_ERROR, "the bundle and the result must not be NULL");
    cldnn_model *model = calloc(1, sizeof *model);
    if (!model) return error_out_of_memory();
    model->users = 1;
    cldnn_status status = fill(model, path, data, size, given);
    if (status == CLDNN_OK) {
        *result = model;
    } else {
        cldnn_free(model);
    }
    return status;
}

cldnn_status cldnn_load_memory(const void *data, size_t size, const cldnn_options *options,
                               cldnn_model **model) {
    return load(NULL, data, size, options, model);
}

cldnn_status cldnn_load(const char *path, const cldnn_options *options, cldnn_model **model) {
    return load(path, NULL, 0, options, model);
}

void cldnn_free(cldnn_model *model) {
    if (!model) return;
    system_lock_acquire(system_global_lock());
    bool has_clones = --model->users > 0;
    system_lock_release(system_global_lock());
    if (has_clones) return;
    system_lock_free(model->lock);
    if (instance_destroy(model)) { /* otherwise a kernel that may never end still uses all this */
        if (!model->original) system_unmap(&model->file);
        bundle_free(&model->contents);
        cldnn_free(model->original);
    }
    free(model);
}

static cldnn_status model_leave(cldnn_model *model, cldnn_status status) {
    system_lock_release(model->lock);
    return status;
}

/* If this succeeds, `model_leave` must follow. */
static cldnn_status model_enter(cldnn_model *model) {
    error_clear();
    if (!model) return error_raise(CLDNN_INPUT_ERROR, "the model is NULL");
    system_lock_acquire(model->lock);
    cldnn_status status = model->device.backend->require_idle(model);
    return status == CLDNN_OK ? status : model_leave(model, status);
}

static cldnn_status reset(cldnn_model *model) {
    TRY(states_reset(model, ""));
    TRY(carried_reset(model));
    return states_seed(model);
}

cldnn_status cldnn_reset(cldnn_model *model) {
    TRY(model_enter(model));
    return model_leave(model, reset(model));
}

/* `twin` starts as a copy of `model`. It reads the bundle where the original has it, and allocates from a
 * zone of its own. The model's lock is not held, since a fork that waits for it keeps new locks from being
 * made. */
static cldnn_status fill_clone(cldnn_model *twin, cldnn_model *model) {
    twin->contents.reader = (tree){0};
    twin->loaded = (instance){0};
    twin->users = 1;
    twin->original = model->original ? model->original : model;
    system_lock_acquire(system_global_lock());
    twin->original->users++;
    system_lock_release(system_global_lock());
    if (!(twin->lock = system_lock_new())) return error_out_of_memory();
    TRY(instance_create(twin, cldnn_target(model)));
    TRY(reset(twin));
    TRY(model_enter(model));
    for (size_t index = 0; index < twin->loaded.plan_count; index++)
        twin->loaded.plans[index].needs_test = model->loaded.plans[index].needs_test;
    return model_leave(model, CLDNN_OK);
}

cldnn_status cldnn_clone(cldnn_model *model, cldnn_model **clone) {
    if (clone) *clone = NULL;
    TRY(model_enter(model));
    cldnn_model *twin = clone ? malloc(sizeof *twin) : NULL;
    if (twin) *twin = *model;
    model_leave(model, CLDNN_OK);
    if (!twin)
        return clone ? error_out_of_memory() : error_raise(CLDNN_INPUT_ERROR, "the result must not be NULL");
    cldnn_status status = fill_clone(twin, model);
    if (status == CLDNN_OK) {
        *clone = twin;
    } else {
        cldnn_free(twin);
    }
    return status;
}

cldnn_status cldnn_get_state(cldnn_model *model, cldnn_tensor *tensors, size_t count) {
    TRY(model_enter(model));
    return model_leave(model, carried_get(model, tensors, count));
}

cldnn_status cldnn_set_state(cldnn_model *model, const cldnn_tensor *tensors, size_t count) {
    TRY(model_enter(model));
    return model_leave(model, carried_set(model, tensors, count));
}

cldnn_status cldnn_reseed(cldnn_model *model, uint64_t seed) {
    TRY(model_enter(model));
    model->seed = seed;
    return model_leave(model, states_seed(model));
}

cldnn_status cldnn_run(cldnn_model *model, const cldnn_tensor *inputs, size_t input_count,
                       cldnn_tensor *outputs, size_t output_count) {
    TRY(model_enter(model));
    loaded_plan *which = NULL;
    cldnn_status status = inputs_select(&model->loaded, inputs, input_count, &which);
    if (status == CLDNN_OK) status = plan_prove(model, which);
    if (status == CLDNN_OK) status = plan_run(model, which, inputs, outputs, output_count, NULL);
    return model_leave(model, status);
}

cldnn_status cldnn_self_test(cldnn_model *model) {
    TRY(model_enter(model));
    return model_leave(model, goldens_run(model));
}

cldnn_status cldnn_prepare(cldnn_model *model) {
    TRY(model_enter(model));
    cldnn_status status = plans_warm_up(model);
    const backend *own = model->device.backend;
    return model_leave(model, status == CLDNN_OK && own->fill_cache ? own->fill_cache(model) : status);
}
