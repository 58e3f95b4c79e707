#include "opencl/packing.h"

#include "error.h"
#include "opencl/pocl.h"
#include "opencl/program.h"
#include "opencl/queue.h"

static bool reads(const launch *call, size_t blob_index) {
    for (const place *each = call->arguments; each < call->arguments + call->argument_count; each++) {
        if (each->space == SPACE_WEIGHT && each->index == blob_index) return true;
    }
    return false;
}

static cldnn_status run_launch(cldnn_model *model, const loaded_plan *which, const launch *call,
                               cl_kernel kernel) {
    const driver_model *driver = model->loaded.resources;
    for (const place *each = call->arguments; each < call->arguments + call->argument_count; each++) {
        if (each->space == SPACE_WEIGHT && !driver->weights[each->index])
            TRY(weight_load(model, each->index));
    }
    TRY(kernel_bind(model, which, call, kernel));
    return queue_launch(model, call, kernel, "packing the weights");
}

/* A blob that no run reads stays on the device only while one launch after another reads it. */
static void release_sources(cldnn_model *model, const launch *call, const launch *next) {
    driver_model *driver = model->loaded.resources;
    for (const place *each = call->arguments; each < call->arguments + call->argument_count; each++) {
        if (each->space != SPACE_WEIGHT || model->loaded.is_weight[each->index]) continue;
        if (!driver->weights[each->index] || (next && reads(next, each->index))) continue;
        cl.ReleaseMemObject(driver->weights[each->index]);
        driver->weights[each->index] = NULL;
    }
}

static cldnn_status run_launches(cldnn_model *model, const loaded_plan *which, const launch *calls,
                                 cl_kernel *kernels, size_t count) {
    const driver_model *driver = model->loaded.resources;
    if (count == 0) return CLDNN_OK;
    for (size_t index = 0; index < count; index++) TRY(kernel_build(model, &calls[index], &kernels[index]));
    TRY(pocl_require_launchable(&model->device, calls, count, driver->built_at));
    for (size_t index = 0; index < count; index++) {
        TRY(run_launch(model, which, &calls[index], kernels[index]));
        release_sources(model, &calls[index], index + 1 < count ? &calls[index + 1] : NULL);
    }
    return CLDNN_OK;
}

static cldnn_status pack(cldnn_model *model, const loaded_plan *which) {
    const plan *declared = which->declared;
    tree *reader = &model->contents.reader;
    launch *calls = tree_allocate(reader, declared->packing_count, sizeof *calls);
    cl_kernel *kernels = tree_allocate(reader, declared->packing_count, sizeof *kernels);
    if (reader->fault) return error_out_of_memory();
    size_t count = 0;
    for (const launch *call = declared->packing; call < declared->packing + declared->packing_count; call++) {
        if (is_own_packing(which, call)) calls[count++] = *call;
    }
    cldnn_status status = run_launches(model, which, calls, kernels, count);
    for (size_t index = 0; index < count && kernels[index]; index++) cl.ReleaseKernel(kernels[index]);
    return status;
}

cldnn_status weights_pack(cldnn_model *model) {
    for (size_t index = 0; index < model->loaded.plan_count; index++)
        TRY(pack(model, &model->loaded.plans[index]));
    return CLDNN_OK;
}
