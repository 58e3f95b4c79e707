/* In front of the OpenCL loader, so that a CPU can stand in for another device. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_icd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DRIVER(object) (*(cl_icd_dispatch **)(object))

/* Answers with the text in `variable`, if that is set. */
static int pretend(const char *variable, size_t size, void *value, size_t *used) {
    const char *text = getenv(variable);
    if (text && value) snprintf(value, size, "%s", text);
    if (text && used) *used = strlen(text) + 1;
    return text != NULL;
}

cl_int clGetPlatformInfo(cl_platform_id platform, cl_platform_info key, size_t size, void *value,
                         size_t *used) {
    if (key == CL_PLATFORM_NAME && pretend("PRETEND_PLATFORM", size, value, used)) return CL_SUCCESS;
    return DRIVER(platform)->clGetPlatformInfo(platform, key, size, value, used);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info key, size_t size, void *value, size_t *used) {
    if (key == CL_DEVICE_PROFILE && pretend("PRETEND_PROFILE", size, value, used)) return CL_SUCCESS;
    if (key == CL_DRIVER_VERSION && pretend("PRETEND_DRIVER", size, value, used)) return CL_SUCCESS;
    if (key == CL_DEVICE_EXTENSIONS && pretend("PRETEND_EXTENSIONS", size, value, used)) return CL_SUCCESS;
    if (getenv("PRETEND_DRIVER") && (key == 0x4000 || key == 0x4001)) { /* NVIDIA's capability 9.0 */
        *(cl_uint *)value = key == 0x4000 ? 9 : 0;
        return CL_SUCCESS;
    }
    cl_int code = DRIVER(device)->clGetDeviceInfo(device, key, size, value, used);
    if (getenv("PRETEND_DISCRETE") && key == CL_DEVICE_HOST_UNIFIED_MEMORY) *(cl_bool *)value = CL_FALSE;
    if (getenv("PRETEND_DISCRETE") && key == CL_DEVICE_MAX_MEM_ALLOC_SIZE) *(cl_ulong *)value = 4096;
    if (getenv("PRETEND_GPU") && key == CL_DEVICE_TYPE) *(cl_device_type *)value = CL_DEVICE_TYPE_GPU;
    return code;
}

/* With LOG_BUFFERS, these tell when buffers come and go. */
cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *code) {
    if (getenv("LOG_BUFFERS")) fprintf(stderr, "created %zu\n", size);
    return DRIVER(context)->clCreateBuffer(context, flags, size, host, code);
}

cl_int clReleaseMemObject(cl_mem buffer) {
    size_t size = 0;
    DRIVER(buffer)->clGetMemObjectInfo(buffer, CL_MEM_SIZE, sizeof size, &size, NULL);
    if (getenv("LOG_BUFFERS")) fprintf(stderr, "released %zu\n", size);
    return DRIVER(buffer)->clReleaseMemObject(buffer);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                              const size_t *global, const size_t *local, cl_uint count, const cl_event *after,
                              cl_event *event) {
    if (getenv("LOG_BUFFERS")) fputs("launched\n", stderr);
    return DRIVER(queue)->clEnqueueNDRangeKernel(queue, kernel, rank, offset, global, local, count, after,
                                                 event);
}
