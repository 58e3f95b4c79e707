/* The part of OpenCL 1.2 that the runtime uses, declared here so that it builds and loads with no SDK. */
#ifndef CLDNN_OPENCL_API_H
#define CLDNN_OPENCL_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cldnnrt.h"

typedef int32_t cl_int;
typedef uint32_t cl_uint;
typedef uint64_t cl_ulong;
typedef struct _cl_platform_id *cl_platform_id;
typedef struct _cl_device_id *cl_device_id;
typedef struct _cl_context *cl_context;
typedef struct _cl_command_queue *cl_command_queue;
typedef struct _cl_mem *cl_mem;
typedef struct _cl_program *cl_program;
typedef struct _cl_kernel *cl_kernel;
typedef struct _cl_event *cl_event;

#define CL_SUCCESS 0
#define CL_MEM_OBJECT_ALLOCATION_FAILURE (-4)
#define CL_OUT_OF_HOST_MEMORY (-6)
#define CL_INVALID_BUFFER_SIZE (-61)
#define CL_FALSE 0
#define CL_TRUE 1
#define CL_PLATFORM_VERSION 0x0901
#define CL_PLATFORM_NAME 0x0902
#define CL_DEVICE_TYPE_CPU (1 << 1)
#define CL_DEVICE_TYPE_GPU (1 << 2)
#define CL_DEVICE_TYPE_ALL 0xFFFFFFFF
#define CL_DEVICE_TYPE 0x1000
#define CL_DEVICE_MAX_COMPUTE_UNITS 0x1002
#define CL_DEVICE_MAX_WORK_GROUP_SIZE 0x1004
#define CL_DEVICE_MAX_MEM_ALLOC_SIZE 0x1010
#define CL_DEVICE_GLOBAL_MEM_SIZE 0x101F
#define CL_DEVICE_LOCAL_MEM_SIZE 0x1023
#define CL_DEVICE_AVAILABLE 0x1027
#define CL_DEVICE_NAME 0x102B
#define CL_DRIVER_VERSION 0x102D
#define CL_DEVICE_PROFILE 0x102E
#define CL_DEVICE_VERSION 0x102F
#define CL_DEVICE_EXTENSIONS 0x1030
#define CL_DEVICE_HOST_UNIFIED_MEMORY 0x1035
#define CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT 0x103A
#define CL_MEM_READ_WRITE (1 << 0)
#define CL_MEM_READ_ONLY (1 << 2)
#define CL_MEM_USE_HOST_PTR (1 << 3)
#define CL_MEM_ALLOC_HOST_PTR (1 << 4)
#define CL_MAP_READ (1 << 0)
#define CL_MAP_WRITE (1 << 1)
#define CL_PROGRAM_BINARY_SIZES 0x1165
#define CL_PROGRAM_BINARIES 0x1166
#define CL_PROGRAM_NUM_KERNELS 0x1167
#define CL_PROGRAM_BUILD_LOG 0x1183
#define CL_KERNEL_NUM_ARGS 0x1191
#define CL_KERNEL_WORK_GROUP_SIZE 0x11B0
#define CL_EVENT_COMMAND_EXECUTION_STATUS 0x11D3
#define CL_COMPLETE 0x0
#define CL_QUEUED 0x3

#define CL_ANSWER size_t, void *, size_t *
#define CL_EVENTS cl_uint, const cl_event *, cl_event *
/* clang-format off */
#define CL_FUNCTIONS(F) \
    F(cl_int, GetPlatformIDs, cl_uint, cl_platform_id *, cl_uint *) \
    F(cl_int, GetPlatformInfo, cl_platform_id, cl_uint, CL_ANSWER) \
    F(cl_int, GetDeviceIDs, cl_platform_id, cl_ulong, cl_uint, cl_device_id *, cl_uint *) \
    F(cl_int, GetDeviceInfo, cl_device_id, cl_uint, CL_ANSWER) \
    F(cl_context, CreateContext, const intptr_t *, cl_uint, const cl_device_id *, \
      void (*)(const char *, const void *, size_t, void *), void *, cl_int *) \
    F(cl_int, ReleaseContext, cl_context) \
    F(cl_command_queue, CreateCommandQueue, cl_context, cl_device_id, cl_ulong, cl_int *) \
    F(cl_int, ReleaseCommandQueue, cl_command_queue) \
    F(cl_mem, CreateBuffer, cl_context, cl_ulong, size_t, void *, cl_int *) \
    F(cl_int, ReleaseMemObject, cl_mem) \
    F(cl_program, CreateProgramWithSource, cl_context, cl_uint, const char **, const size_t *, cl_int *) \
    F(cl_program, CreateProgramWithBinary, cl_context, cl_uint, const cl_device_id *, const size_t *, \
      const unsigned char **, cl_int *, cl_int *) \
    F(cl_int, BuildProgram, cl_program, cl_uint, const cl_device_id *, const char *, \
      void (*)(cl_program, void *), void *) \
    F(cl_int, GetProgramInfo, cl_program, cl_uint, CL_ANSWER) \
    F(cl_int, GetProgramBuildInfo, cl_program, cl_device_id, cl_uint, CL_ANSWER) \
    F(cl_int, ReleaseProgram, cl_program) \
    F(cl_kernel, CreateKernel, cl_program, const char *, cl_int *) \
    F(cl_int, GetKernelInfo, cl_kernel, cl_uint, CL_ANSWER) \
    F(cl_int, GetKernelWorkGroupInfo, cl_kernel, cl_device_id, cl_uint, CL_ANSWER) \
    F(cl_int, SetKernelArg, cl_kernel, cl_uint, size_t, const void *) \
    F(cl_int, ReleaseKernel, cl_kernel) \
    F(cl_int, GetEventInfo, cl_event, cl_uint, CL_ANSWER) \
    F(cl_int, ReleaseEvent, cl_event) \
    F(cl_int, EnqueueReadBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, void *, CL_EVENTS) \
    F(cl_int, EnqueueWriteBuffer, cl_command_queue, cl_mem, cl_uint, size_t, size_t, const void *, \
      CL_EVENTS) \
    F(cl_int, EnqueueFillBuffer, cl_command_queue, cl_mem, const void *, size_t, size_t, size_t, CL_EVENTS) \
    F(void *, EnqueueMapBuffer, cl_command_queue, cl_mem, cl_uint, cl_ulong, size_t, size_t, CL_EVENTS, \
      cl_int *) \
    F(cl_int, EnqueueUnmapMemObject, cl_command_queue, cl_mem, void *, CL_EVENTS) \
    F(cl_int, EnqueueNDRangeKernel, cl_command_queue, cl_kernel, cl_uint, const size_t *, const size_t *, \
      const size_t *, CL_EVENTS) \
    F(cl_int, EnqueueMarkerWithWaitList, cl_command_queue, CL_EVENTS) \
    F(cl_int, Flush, cl_command_queue) \
    F(cl_int, Finish, cl_command_queue)
/* clang-format on */

#define CL_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
extern struct opencl_functions {
    CL_FUNCTIONS(CL_MEMBER)
} cl;

/* Opens the system's library and fills `cl`, unless that is done. The caller holds the global lock. */
bool opencl_open(void);
/* Whether the process that first used a driver was another, which then forked. */
bool opencl_is_inherited(void);
cldnn_status opencl_refuse_after_fork(void);

/* CLDNN_OK for CL_SUCCESS, and a device error for any other code. */
cldnn_status error_from_opencl(cl_int code, const char *doing);

#endif
