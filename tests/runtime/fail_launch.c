/* Preloaded in front of the OpenCL loader: launch number $FAILING_LAUNCH is accepted and then fails, as
 * on PoCL 7 when it cannot link the kernel. Only its event tells. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl_icd.h>
#include <stdlib.h>

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                              const size_t *global, const size_t *local, cl_uint count, const cl_event *after,
                              cl_event *event) {
    static int launches;
    const cl_icd_dispatch *driver = *(cl_icd_dispatch **)queue;
    if (launches++ != atoi(getenv("FAILING_LAUNCH")))
        return driver->clEnqueueNDRangeKernel(queue, kernel, rank, offset, global, local, count, after,
                                              event);
    if (!event) return CL_SUCCESS;
    cl_context context;
    driver->clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof context, &context, NULL);
    *event = driver->clCreateUserEvent(context, NULL);
    return driver->clSetUserEventStatus(*event, CL_OUT_OF_RESOURCES);
}
