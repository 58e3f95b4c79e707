/* Where a plan can run: the host's processor, or a device of an OpenCL driver. */
#ifndef CLDNN_DEVICE_H
#define CLDNN_DEVICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct device {
    const struct backend *backend;
    char name[256], platform[256], platform_version[512], driver_version[256];
    const char *kind; /* "gpu", "cpu" or "other" */
    uint32_t vector_width;
    /* The rest is a driver's. */
    void *handle;
    uint32_t compute_units, shares_host_memory;
    uint32_t compute_capability, nvidia_release; /* on NVIDIA's own driver, as 90 and 580; otherwise 0 */
    bool is_pocl, has_64_bit_integers;
    size_t max_work_group_size;
    uint64_t local_memory, global_memory, max_allocation;
} device;

#endif
