#undef clGetDeviceInfo
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdlib.h>

/* The library is compiled to call this, so that a CPU can stand in for a small discrete device. */
cl_int pretended_device_info(cl_device_id device, cl_device_info key, size_t size, void *value,
                             size_t *used) {
    cl_int code = clGetDeviceInfo(device, key, size, value, used);
    if (getenv("PRETEND_DISCRETE") && key == CL_DEVICE_HOST_UNIFIED_MEMORY) *(cl_bool *)value = CL_FALSE;
    if (getenv("PRETEND_DISCRETE") && key == CL_DEVICE_MAX_MEM_ALLOC_SIZE) *(cl_ulong *)value = 4096;
    return code;
}
