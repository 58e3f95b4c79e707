#include "opencl/api.h"

#include "error.h"
#include "system/files.h"
#include "system/threads.h"

#if defined(_WIN32)
static const char *const libraries[] = {"OpenCL.dll"};
#elif defined(__APPLE__)
static const char *const libraries[] = {"/System/Library/Frameworks/OpenCL.framework/OpenCL"};
#else
static const char *const libraries[] = {"libOpenCL.so.1", "libOpenCL.so"};
#endif

struct opencl_functions cl;
static bool is_open;
static unsigned forks_at_opening;

bool opencl_open(void) {
    if (is_open) return true;
    void *library = NULL;
    for (size_t index = 0; !library && index < sizeof libraries / sizeof *libraries; index++)
        library = system_open_library(libraries[index]);
    size_t missing = 0;
#define FIND(result, name, ...) \
    missing += !(cl.name = (result (*)(__VA_ARGS__))system_find_function(library, "cl" #name));
    CL_FUNCTIONS(FIND)
    forks_at_opening = system_forks();
    return is_open = !missing;
}

bool opencl_is_inherited(void) { return is_open && forks_at_opening != system_forks(); }

cldnn_status opencl_refuse_after_fork(void) {
    if (!opencl_is_inherited()) return CLDNN_OK;
    return error_raise(CLDNN_DEVICE_ERROR,
                       "OpenCL was in use before this process was forked, and does not survive a "
                       "fork; fork before loading any model that needs a driver");
}

cldnn_status error_from_opencl(cl_int code, const char *doing) {
    if (code == CL_SUCCESS) return CLDNN_OK;
    bool no_memory = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY ||
                     code == CL_INVALID_BUFFER_SIZE;
    return error_raise(CLDNN_DEVICE_ERROR, "the device %s while %s (OpenCL error %d)",
                       no_memory ? "ran out of memory" : "failed or was lost", doing, code);
}
