/* One run: the copies in, the launches and the copies out, with one wait at the end. */
#ifndef CLDNN_OPENCL_QUEUE_H
#define CLDNN_OPENCL_QUEUE_H

#include "opencl/memory.h"

cldnn_status queue_run(cldnn_model *model, job *work);
cldnn_status queue_fetch_rest(cldnn_model *model, const job *work);
output_data queue_locate(const cldnn_model *model, const job *work, const port *source,
                         const cldnn_tensor *output);

/* Runs one launch outside a run, and waits for it. */
cldnn_status queue_launch(const cldnn_model *model, const launch *call, cl_kernel kernel, const char *doing);

#endif
