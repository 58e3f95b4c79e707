/* Builds a plan's programs, through the cache, and gives its kernels their arguments. */
#ifndef CLDNN_OPENCL_PROGRAM_H
#define CLDNN_OPENCL_PROGRAM_H

#include "opencl/memory.h"

/* Fills `kernel` unless that is done, and checks it against the launch. The caller releases it either way. */
cldnn_status kernel_build(cldnn_model *model, const launch *call, cl_kernel *kernel);
cldnn_status kernel_bind(const cldnn_model *model, const loaded_plan *which, const launch *call,
                         cl_kernel kernel);

cldnn_status plan_build(cldnn_model *model, const loaded_plan *which);
cldnn_status programs_store(cldnn_model *model);
void programs_release(cldnn_model *model);

#endif
