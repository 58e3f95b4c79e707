/* What pocl_posix.c knows of PoCL's cache and linker does not hold on Windows, so nothing is checked. */
#include "opencl/pocl.h"

void pocl_find_cache(void) {}

double pocl_now(void) { return 0; }

cldnn_status pocl_require_room_to_build(const device *owner, const program *source) {
    (void)owner, (void)source;
    return CLDNN_OK;
}

cldnn_status pocl_require_compiler(const device *owner, size_t kernels) {
    (void)owner, (void)kernels;
    return CLDNN_OK;
}

cldnn_status pocl_require_launchable(const device *owner, const launch *calls, size_t count,
                                     const double *built_at) {
    (void)owner, (void)calls, (void)count, (void)built_at;
    return CLDNN_OK;
}

void pocl_explain(const device *owner) { (void)owner; }
