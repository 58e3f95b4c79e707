#include "opencl/devices.h"

#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "opencl/api.h"
#include "opencl/pocl.h"
#include "system/files.h"

#define MAX_PLATFORMS 16
#define MAX_DEVICES 64
#define COMPUTE_CAPABILITY_MAJOR_NV 0x4000
#define COMPUTE_CAPABILITY_MINOR_NV 0x4001
#define QUERY(handle, key, result) cl.GetDeviceInfo(handle, key, sizeof(result), &(result), NULL)

static bool has_extension(cl_device_id handle, const char *name) {
    size_t size = 0, length = strlen(name);
    cl.GetDeviceInfo(handle, CL_DEVICE_EXTENSIONS, 0, NULL, &size);
    char *all = calloc(size + 1, 1);
    bool found = false;
    if (all && length && cl.GetDeviceInfo(handle, CL_DEVICE_EXTENSIONS, size, all, NULL) == CL_SUCCESS) {
        for (const char *at = strstr(all, name); at && !found; at = strstr(at + 1, name)) {
            found = (at == all || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0');
        }
    }
    free(all);
    return found;
}

/* Returns whether the device is usable. */
static bool describe(cl_platform_id platform, cl_device_id handle, device *result) {
    *result = (device){.handle = handle};
    cl_ulong type = 0;
    cl_uint available = CL_FALSE;
    cl_int failed =
        cl.GetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof result->platform, result->platform, NULL);
    failed |= cl.GetPlatformInfo(platform, CL_PLATFORM_VERSION, sizeof result->platform_version,
                                 result->platform_version, NULL);
    failed |= QUERY(handle, CL_DEVICE_NAME, result->name);
    failed |= QUERY(handle, CL_DRIVER_VERSION, result->driver_version);
    failed |= QUERY(handle, CL_DEVICE_TYPE, type);
    failed |= QUERY(handle, CL_DEVICE_AVAILABLE, available);
    failed |= QUERY(handle, CL_DEVICE_MAX_COMPUTE_UNITS, result->compute_units);
    failed |= QUERY(handle, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT, result->vector_width);
    failed |= QUERY(handle, CL_DEVICE_HOST_UNIFIED_MEMORY, result->shares_host_memory);
    failed |= QUERY(handle, CL_DEVICE_MAX_WORK_GROUP_SIZE, result->max_work_group_size);
    failed |= QUERY(handle, CL_DEVICE_LOCAL_MEM_SIZE, result->local_memory);
    failed |= QUERY(handle, CL_DEVICE_GLOBAL_MEM_SIZE, result->global_memory);
    failed |= QUERY(handle, CL_DEVICE_MAX_MEM_ALLOC_SIZE, result->max_allocation);
    /* PoCL 3 reports the 16 lanes of Zen 4, but compiles for Zen 3. */
    char version[256] = "";
    if (QUERY(handle, CL_DEVICE_VERSION, version) == CL_SUCCESS && strstr(version, "znver3")) {
        result->vector_width = 8;
    }
    result->kind = type & CL_DEVICE_TYPE_GPU ? "gpu" : type & CL_DEVICE_TYPE_CPU ? "cpu" : "other";
    char profile[64] = "";
    QUERY(handle, CL_DEVICE_PROFILE, profile);
    result->has_64_bit_integers = !strstr(profile, "EMBEDDED") || has_extension(handle, "cles_khr_int64");
    result->is_pocl = !strcmp(result->platform, "Portable Computing Language");
    /* PoCL's CUDA device has the extension too. */
    if (!strcmp(result->platform, "NVIDIA CUDA") && has_extension(handle, "cl_nv_device_attribute_query")) {
        result->nvidia_release = (cl_uint)strtoul(result->driver_version, NULL, 10);
        cl_uint major = 0, minor = 0;
        QUERY(handle, COMPUTE_CAPABILITY_MAJOR_NV, major);
        QUERY(handle, COMPUTE_CAPABILITY_MINOR_NV, minor);
        result->compute_capability = 10 * major + minor;
    }
    return !failed && available;
}

size_t driver_devices(device *found, size_t capacity) {
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint platform_count = 0;
    size_t count = 0;
    pocl_find_cache();
    /* With this optimisation, PoCL 7 computes wrong values in kernels that have barriers. */
    system_default_variable("POCL_PREGION_VALUE_REMAT", "0");
    if (cl.GetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count) != CL_SUCCESS) return 0;
    for (cl_uint platform = 0; platform < platform_count && platform < MAX_PLATFORMS; platform++) {
        cl_device_id handles[MAX_DEVICES];
        cl_uint handle_count = 0;
        if (cl.GetDeviceIDs(platforms[platform], CL_DEVICE_TYPE_ALL, MAX_DEVICES, handles, &handle_count))
            continue;
        for (cl_uint index = 0; index < handle_count && index < MAX_DEVICES && count < capacity; index++)
            count += describe(platforms[platform], handles[index], &found[count]);
    }
    return count;
}

/* PTX ISA 8.0 brought wgmma, and 7.5 the form of cp.async that may skip its source. */
static bool has_recent_ptx(const device *candidate, size_t capability, bool explain) {
    unsigned least = capability >= 90 ? 525 : 495, has = candidate->nvidia_release;
    if (!has || has >= least) return true;
    if (explain) error_append("needs NVIDIA's driver %u or later, has %u", least, has);
    return false;
}

bool driver_can_run(const device *candidate, const plan *declared, bool explain) {
    const needs *wanted = &declared->needs;
    if (declared->image_count) {
        if (explain) error_append("is machine code for a CPU");
        return false;
    }
    if (!candidate->has_64_bit_integers) {
        if (explain)
            error_append("needs 64-bit integers (cles_khr_int64), which this embedded-profile device lacks");
        return false;
    }
    for (size_t index = 0; index < wanted->extension_count; index++) {
        if (has_extension(candidate->handle, wanted->extensions[index])) continue;
        if (explain)
            error_append("needs the extension '%s', which the device lacks", wanted->extensions[index]);
        return false;
    }
    if (wanted->work_group_size > candidate->max_work_group_size) {
        if (explain)
            error_append("needs work-groups of %zu, has %zu", wanted->work_group_size,
                         candidate->max_work_group_size);
        return false;
    }
    const size_t *range = wanted->compute_capability;
    if (range) { /* NVIDIA reports less local memory than kernels can declare, so there the build decides */
        size_t has = candidate->compute_capability;
        if (has && range[0] <= has && has <= range[1]) return has_recent_ptx(candidate, range[0], explain);
        if (explain)
            error_append("needs NVIDIA compute capability %.1f to %.1f, ", range[0] / 10.0, range[1] / 10.0);
        if (explain)
            error_append(has ? "the device has %.1f" : "the device is not on NVIDIA's driver", has / 10.0);
        return false;
    }
    if (wanted->local_memory <= candidate->local_memory) return true;
    if (explain)
        error_append("needs %zu bytes of local memory, has %zu", wanted->local_memory,
                     (size_t)candidate->local_memory);
    return false;
}
