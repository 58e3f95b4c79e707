/* The machine's devices, and which of a bundle's targets they can run. The rules are the Python runtime's. */
#ifndef CLDNN_DEVICE_H
#define CLDNN_DEVICE_H

#include "cl_api.h"
#include "format.h"

typedef struct device {
    cl_device_id handle;
    char name[256], platform[256], platform_version[512], driver_version[256];
    const char *kind; /* "gpu", "cpu" or "other" */
    cl_uint compute_units, vector_width;
    cl_uint compute_capability, nvidia_release; /* on NVIDIA's own driver, as 90 and 580; otherwise 0 */
    bool is_pocl, has_64_bit_integers;
    cl_bool shares_host_memory;
    size_t max_work_group_size;
    cl_ulong local_memory, global_memory, max_allocation;
} device;

/* How well a target suits a device. */
typedef enum fit { FIT_NONE, FIT_SECOND_BEST, FIT_BEST } fit;

/* The best device that matches `request`, or CLDNN_DEVICE without one, and can run the bundle. */
cldnn_status device_choose(const bundle *contents, const char *request, device *chosen);

/* The fit of the target whose first plan is `first`. FIT_NONE for a plan that is not its target's first. */
fit device_fit(const device *candidate, const bundle *contents, size_t first);

#endif
