#include "opencl/backend.h"

#include "error.h"
#include "opencl/devices.h"
#include "opencl/memory.h"
#include "opencl/packing.h"
#include "opencl/program.h"
#include "opencl/queue.h"

static cldnn_status create(cldnn_model *model) {
    TRY(buffers_lay_out(model));
    driver_model *driver = model->loaded.resources;
    cl_device_id handle = model->device.handle;
    const driver_model *shared = model->original ? model->original->loaded.resources : NULL;
    cl_int code = CL_SUCCESS;
    driver->context = shared ? shared->context : cl.CreateContext(NULL, 1, &handle, NULL, NULL, &code);
    if (code == CL_SUCCESS) driver->queue = cl.CreateCommandQueue(driver->context, handle, 0, &code);
    TRY(error_from_opencl(code, "opening it"));
    TRY(buffers_create(model));
    return shared ? CLDNN_OK : weights_pack(model);
}

/* Whether a run that timed out is still on the device. OpenCL cannot cancel it. */
static bool is_overdue(driver_model *driver) {
    if (!driver->overdue) return false;
    cl_int progress = CL_COMPLETE;
    cl.GetEventInfo(driver->overdue, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof progress, &progress, NULL);
    if (progress > CL_COMPLETE) return true;
    cl.ReleaseEvent(driver->overdue);
    driver->overdue = NULL;
    return false;
}

static bool destroy(cldnn_model *model) {
    driver_model *driver = model->loaded.resources;
    /* After a fork, or under a run that may never end, releasing the driver's objects could hang. */
    if (opencl_is_inherited()) return true;
    if (is_overdue(driver)) return false;
    programs_release(model);
    buffers_release(model);
    if (driver->queue) {
        cl.Finish(driver->queue);
        cl.ReleaseCommandQueue(driver->queue);
    }
    if (driver->context && !model->original) cl.ReleaseContext(driver->context);
    return true;
}

static cldnn_status require_idle(cldnn_model *model) {
    TRY(opencl_refuse_after_fork());
    return is_overdue(model->loaded.resources) ? error_overdue() : CLDNN_OK;
}

size_t opencl_list_devices(device *found, size_t capacity) {
    static const backend own = {driver_can_run,
                                create,
                                destroy,
                                require_idle,
                                plan_build,
                                programs_store,
                                queue_run,
                                queue_fetch_rest,
                                queue_locate,
                                buffers_read_block,
                                buffers_read_state,
                                buffers_write_state};
    system_lock_acquire(system_global_lock());
    size_t count = opencl_open() && !opencl_is_inherited() ? driver_devices(found, capacity) : 0;
    system_lock_release(system_global_lock());
    for (size_t index = 0; index < count; index++) found[index].backend = &own;
    return count;
}

void opencl_explain_absence(void) {
    if (opencl_refuse_after_fork() != CLDNN_OK) return;
    error_raise(CLDNN_DEVICE_ERROR,
                "no OpenCL device was found. Install your GPU vendor's driver, or one for the CPU: "
                "`apt install pocl-opencl-icd`. A bundle for --target portable needs none");
}
