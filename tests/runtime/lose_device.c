/* Preloaded in front of the OpenCL loader: the device is lost once `calls_left` calls have been made. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_icd.h>

int calls_left = 1 << 30;

#define DRIVER(object) (*(cl_icd_dispatch **)(object))
#define IS_LOST (__atomic_sub_fetch(&calls_left, 1, __ATOMIC_SEQ_CST) < 0)
#define ENQUEUE(name, ...) (IS_LOST ? CL_OUT_OF_RESOURCES : DRIVER(queue)->name(queue, __VA_ARGS__))
#define EVENT_PARAMETERS cl_uint count, const cl_event *after, cl_event *event
#define EVENTS count, after, event

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t at, size_t size,
                           void *host, EVENT_PARAMETERS) {
    return ENQUEUE(clEnqueueReadBuffer, buffer, blocks, at, size, host, EVENTS);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t at, size_t size,
                            const void *host, EVENT_PARAMETERS) {
    return ENQUEUE(clEnqueueWriteBuffer, buffer, blocks, at, size, host, EVENTS);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                              const size_t *global, const size_t *local, EVENT_PARAMETERS) {
    return ENQUEUE(clEnqueueNDRangeKernel, kernel, rank, offset, global, local, EVENTS);
}

cl_int clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem buffer, void *host, EVENT_PARAMETERS) {
    return ENQUEUE(clEnqueueUnmapMemObject, buffer, host, EVENTS);
}

void *clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, cl_map_flags flags, size_t at,
                         size_t size, EVENT_PARAMETERS, cl_int *code) {
    if (!IS_LOST) return DRIVER(queue)->clEnqueueMapBuffer(queue, buffer, blocks, flags, at, size, EVENTS, code);
    *code = CL_OUT_OF_RESOURCES;
    return NULL;
}

cl_int clFlush(cl_command_queue queue) {
    return IS_LOST ? CL_OUT_OF_RESOURCES : DRIVER(queue)->clFlush(queue);
}

/* The real device still works, and must be done with the caller's memory before this returns. */
cl_int clFinish(cl_command_queue queue) {
    cl_int code = DRIVER(queue)->clFinish(queue);
    return IS_LOST ? CL_OUT_OF_RESOURCES : code;
}
