/* What PoCL needs of the machine: a cache with room, and a linker for each kernel at its first launch.
 * Without them it aborts the process, or from version 7 on fails the launch and names no cause.
 * The rules are the Python runtime's. On another driver, the checks pass and nothing is explained. */
#ifndef CLDNN_OPENCL_POCL_H
#define CLDNN_OPENCL_POCL_H

#include "device.h"
#include "format.h"

/* Call before PoCL starts. It shows no device if its cache is read-only, and builds nothing if it is full. */
void pocl_find_cache(void);

/* The time of day, to be noted before a program is built. */
double pocl_now(void);

cldnn_status pocl_require_room_to_build(const device *owner, const program *source);
cldnn_status pocl_require_compiler(const device *owner, size_t kernels);
/* Passes also if the cache has all of their kernels. `built_at` has a time for each program. */
cldnn_status pocl_require_launchable(const device *owner, const launch *calls, size_t count,
                                     const double *built_at);

/* Adds the likely cause of a failed build or launch to the error text. */
void pocl_explain(const device *owner);

#endif
