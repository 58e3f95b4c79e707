#include "device.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "system.h"

#define MAX_PLATFORMS 16
#define MAX_DEVICES 64
#define COMPUTE_CAPABILITY_MAJOR_NV 0x4000
#define COMPUTE_CAPABILITY_MINOR_NV 0x4001
#define QUERY(handle, key, result) clGetDeviceInfo(handle, key, sizeof(result), &(result), NULL)

static bool has_extension(cl_device_id handle, const char *name) {
    size_t size = 0, length = strlen(name);
    clGetDeviceInfo(handle, CL_DEVICE_EXTENSIONS, 0, NULL, &size);
    char *all = calloc(size + 1, 1);
    bool found = false;
    if (all && length && clGetDeviceInfo(handle, CL_DEVICE_EXTENSIONS, size, all, NULL) == CL_SUCCESS) {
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
    cl_device_type type = 0;
    cl_bool available = CL_FALSE;
    cl_int failed =
        clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof result->platform, result->platform, NULL);
    failed |= clGetPlatformInfo(platform, CL_PLATFORM_VERSION, sizeof result->platform_version,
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

static int rank_of(const device *candidate) {
    int kind = !strcmp(candidate->kind, "gpu") ? 0 : !strcmp(candidate->kind, "cpu") ? 1 : 2;
    return 2 * kind + (candidate->shares_host_memory != 0);
}

static bool is_better(const device *one, const device *other) {
    return rank_of(one) != rank_of(other) ? rank_of(one) < rank_of(other)
                                          : one->compute_units > other->compute_units;
}

/* Fills `found`, best first, and returns the count. */
static size_t list_devices(device *found) {
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint platform_count = 0;
    size_t count = 0;
    /* With this optimisation, PoCL 7 computes wrong values in kernels that have barriers. */
    system_default_variable("POCL_PREGION_VALUE_REMAT", "0");
    if (clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count) != CL_SUCCESS) return 0;
    for (cl_uint platform = 0; platform < platform_count && platform < MAX_PLATFORMS; platform++) {
        cl_device_id handles[MAX_DEVICES];
        cl_uint handle_count = 0;
        if (clGetDeviceIDs(platforms[platform], CL_DEVICE_TYPE_ALL, MAX_DEVICES, handles, &handle_count))
            continue;
        for (cl_uint index = 0; index < handle_count && index < MAX_DEVICES && count < MAX_DEVICES; index++) {
            device next;
            if (!describe(platforms[platform], handles[index], &next)) continue;
            size_t position = count++;
            for (; position > 0 && is_better(&next, &found[position - 1]); position--)
                found[position] = found[position - 1];
            found[position] = next;
        }
    }
    return count;
}

static void to_lower(char *to, size_t capacity, const char *from) {
    size_t length = 0;
    while (isspace((unsigned char)*from)) from++;
    for (; from[length] && length + 1 < capacity; length++)
        to[length] = (char)tolower((unsigned char)from[length]);
    while (length > 0 && isspace((unsigned char)to[length - 1])) length--;
    to[length] = '\0';
}

static bool matches(const device *candidate, size_t index, const char *request) {
    char wanted[sizeof candidate->name], name[sizeof candidate->name], platform[sizeof candidate->platform];
    to_lower(wanted, sizeof wanted, request);
    size_t digits = strspn(wanted, "0123456789"); /* a longer number, such as 4090, is part of a name */
    if (digits > 0 && digits <= 2 && !wanted[digits]) return strtoul(wanted, NULL, 10) == index;
    if (!strcmp(wanted, "cpu") || !strcmp(wanted, "gpu")) return !strcmp(wanted, candidate->kind);
    to_lower(name, sizeof name, candidate->name);
    to_lower(platform, sizeof platform, candidate->platform);
    return strstr(name, wanted) || strstr(platform, wanted);
}

/* PTX ISA 8.0 brought wgmma, and 7.5 the form of cp.async that may skip its source. */
static bool has_recent_ptx(const device *candidate, size_t capability, bool explain) {
    unsigned least = capability >= 90 ? 525 : 495, has = candidate->nvidia_release;
    if (!has || has >= least) return true;
    if (explain) error_append("needs NVIDIA's driver %u or later, has %u", least, has);
    return false;
}

/* With `explain`, the first unmet need joins the error text. */
static bool meets(const device *candidate, const needs *wanted, bool explain) {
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

static bool is_second_best(const device *candidate, const bundle *contents, const needs *wanted) {
    if (strcmp(wanted->prefers, "any") != 0 && strcmp(wanted->prefers, candidate->kind) != 0) return true;
    if (wanted->vector_width == 0 || wanted->vector_width == candidate->vector_width) return false;
    for (size_t index = 0; index < contents->plan_count; index++) {
        if (contents->plans[index].needs.vector_width == candidate->vector_width) return true;
    }
    return false;
}

static fit judge(const device *candidate, const bundle *contents, size_t first, bool explain) {
    const plan *leader = &contents->plans[first];
    for (size_t index = 0; index < contents->plan_count; index++) {
        const plan *member = &contents->plans[index];
        if (strcmp(member->target, leader->target) != 0) continue;
        if (index < first) return FIT_NONE;
        if (meets(candidate, &member->needs, false)) continue;
        if (explain) {
            error_append("\n  target '%s' on %s: ", leader->target, candidate->name);
            meets(candidate, &member->needs, true);
        }
        return FIT_NONE;
    }
    return is_second_best(candidate, contents, &leader->needs) ? FIT_SECOND_BEST : FIT_BEST;
}

fit device_fit(const device *candidate, const bundle *contents, size_t first) {
    return judge(candidate, contents, first, false);
}

static cldnn_status choose_among(const device *found, size_t count, const bundle *contents,
                                 const char *request, device *chosen) {
    fit best = FIT_NONE;
    bool any_matches = false;
    for (size_t index = 0; index < count; index++) {
        if (!matches(&found[index], index, request)) continue;
        any_matches = true;
        for (size_t first = 0; first < contents->plan_count; first++) {
            fit next = device_fit(&found[index], contents, first);
            if (next <= best) continue;
            best = next;
            *chosen = found[index];
        }
    }
    if (best != FIT_NONE) return CLDNN_OK;
    if (!any_matches) {
        error_raise(CLDNN_DEVICE_ERROR, "no device matches '%s'. This machine has:", request);
        for (size_t index = 0; index < count; index++) {
            error_append("\n  %zu: %s (%s, %s)", index, found[index].name, found[index].kind,
                         found[index].platform);
        }
        return CLDNN_DEVICE_ERROR;
    }
    error_raise(CLDNN_DEVICE_ERROR, "no target of this bundle can run here:");
    for (size_t index = 0; index < count; index++) {
        if (!matches(&found[index], index, request)) continue;
        for (size_t first = 0; first < contents->plan_count; first++)
            judge(&found[index], contents, first, true);
    }
    return CLDNN_DEVICE_ERROR;
}

cldnn_status device_choose(const bundle *contents, const char *request, device *chosen) {
    device *found = malloc(MAX_DEVICES * sizeof *found);
    if (!found) return error_out_of_memory();
    system_lock_acquire(system_global_lock());
    size_t count = list_devices(found);
    system_lock_release(system_global_lock());
    if (!request) request = getenv("CLDNN_DEVICE");
    cldnn_status status =
        count ? choose_among(found, count, contents, request ? request : "", chosen)
              : error_raise(CLDNN_DEVICE_ERROR,
                            "no OpenCL device was found. Install your GPU vendor's driver, or one "
                            "for the CPU: `apt install pocl-opencl-icd`");
    free(found);
    return status;
}
