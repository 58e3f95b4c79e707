/* The calls that load, run and free a model, and the turns that threads take with it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bundle.h"
#include "cache.h"
#include "error.h"
#include "inputs.h"
#include "pocl.h"
#include "program.h"
#include "run.h"
#include "selftest.h"

static cldnn_status refuse_after_fork(void) {
    if (!system_forked()) return CLDNN_OK;
    return error_raise(CLDNN_DEVICE_ERROR,
                       "OpenCL was in use before this process was forked, and does not survive a "
                       "fork; fork before loading any model");
}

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
    return CLDNN_OK;
}

static cldnn_status open_device(cldnn_model *model, const cldnn_options *options) {
    const char *folder = getenv("CLDNN_CACHE_DIR");
    if (options->cache_dir || (folder && *folder)) {
        snprintf(model->cache_folder, sizeof model->cache_folder, "%s",
                 options->cache_dir ? options->cache_dir : folder);
    } else {
        system_cache_folder(model->cache_folder);
    }
    model->timeout = options->timeout;
    TRY(refuse_after_fork());
    system_lock_acquire(system_global_lock());
    pocl_find_cache();
    system_lock_release(system_global_lock());
    TRY(device_choose(&model->contents, options->device, &model->device));
    cl_int code;
    model->context = clCreateContext(NULL, 1, &model->device.handle, NULL, NULL, &code);
    if (code == CL_SUCCESS)
        model->queue = clCreateCommandQueue(model->context, model->device.handle, 0, &code);
    return error_from_opencl(code, "opening it");
}

/* With `has_successor`, every plan is tested now: after the load, the next target's weights are gone. */
static cldnn_status try_target(cldnn_model *model, const char *target, const cldnn_options *options,
                               bool has_successor) {
    TRY(instance_create(model, target));
    loaded_plan *plans = model->loaded.plans;
    TRY(plan_build(model, plans));
    if (options->verify) return goldens_run(model);
    for (loaded_plan *which = plans; !options->no_verify && which < plans + model->loaded.plan_count;
         which++) {
        which->needs_test =
            which->declared->expected_count > 0 &&
            !cache_has_pass(model->cache_folder, &model->device, &model->contents, which->declared);
        if (which == plans || has_successor) TRY(plan_prove(model, which));
    }
    return CLDNN_OK;
}

static cldnn_status load_best_target(cldnn_model *model, const cldnn_options *options) {
    size_t untried = 0;
    for (size_t first = 0; first < model->contents.plan_count; first++)
        untried += device_fit(&model->device, &model->contents, first) != FIT_NONE;
    cldnn_status status = CLDNN_DEVICE_ERROR;
    for (fit wanted = FIT_BEST; wanted != FIT_NONE; wanted--) {
        for (size_t first = 0; first < model->contents.plan_count; first++) {
            if (device_fit(&model->device, &model->contents, first) != wanted) continue;
            const char *target = model->contents.plans[first].target;
            status = try_target(model, target, options, --untried > 0);
            if (status == CLDNN_OK || status == CLDNN_BUNDLE_ERROR) return status;
            error_raise(status, "so target '%s' failed on %s", target, model->device.name);
            instance_destroy(model);
        }
    }
    return status;
}

static void mark_goldens(const plan *declared, bool *is_kept) {
    for (const port *each = declared->inputs; each < declared->inputs + declared->input_count; each++) {
        if (each->golden != NONE) is_kept[each->golden] = true;
    }
    for (size_t index = 0; index < declared->expected_count; index++) {
        const expected *each = &declared->expected[index];
        is_kept[each->blob] = true;
        if (each->positions != NONE) is_kept[each->positions] = true;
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
    TRY(open_device(model, &options));
    TRY(load_best_target(model, &options));
    TRY(keep_blobs(model));
    if (!reads_in_place(model)) system_unmap(&model->file);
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

/* Whether a run that timed out is still on the device. OpenCL cannot cancel it. */
static bool is_overdue(cldnn_model *model) {
    if (!model->overdue) return false;
    cl_int progress = CL_COMPLETE;
    clGetEventInfo(model->overdue, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof progress, &progress, NULL);
    if (progress > CL_COMPLETE) return true;
    clReleaseEvent(model->overdue);
    model->overdue = NULL;
    return false;
}

void cldnn_free(cldnn_model *model) {
    if (!model) return;
    /* After a fork, or under a run that may never end, releasing the driver's objects could hang. */
    if (model->context && !system_forked() && !is_overdue(model)) {
        instance_destroy(model);
        if (model->queue) {
            clFinish(model->queue);
            clReleaseCommandQueue(model->queue);
        }
        clReleaseContext(model->context);
    }
    if (!model->overdue) system_unmap(&model->file);
    bundle_free(&model->contents);
    system_lock_free(model->lock);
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
    TRY(refuse_after_fork()); /* before the lock, which a thread of the parent may have held */
    system_lock_acquire(model->lock);
    if (!is_overdue(model)) return CLDNN_OK;
    return model_leave(
        model, error_raise(CLDNN_DEVICE_ERROR, "the device is still busy with a run whose timeout expired"));
}

cldnn_status cldnn_reset(cldnn_model *model) {
    TRY(model_enter(model));
    return model_leave(model, states_reset(model, ""));
}

cldnn_status cldnn_run(cldnn_model *model, const cldnn_tensor *inputs, size_t input_count,
                       cldnn_tensor *outputs, size_t output_count) {
    TRY(model_enter(model));
    loaded_plan *which = NULL;
    cldnn_status status = inputs_select(&model->loaded, inputs, input_count, &which);
    if (status == CLDNN_OK) status = plan_prove(model, which);
    if (status == CLDNN_OK) status = plan_run(model, which, inputs, outputs, output_count, false);
    return model_leave(model, status);
}

cldnn_status cldnn_self_test(cldnn_model *model) {
    TRY(model_enter(model));
    return model_leave(model, goldens_run(model));
}

cldnn_status cldnn_prepare(cldnn_model *model) {
    TRY(model_enter(model));
    cldnn_status status = plans_warm_up(model);
    return model_leave(model, status == CLDNN_OK ? programs_store(model) : status);
}
