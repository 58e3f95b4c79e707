/* What a run does on any device: it checks the outputs' room and the status, and shapes the results. */
#ifndef CLDNN_RUN_H
#define CLDNN_RUN_H

#include "instance.h"

cldnn_status plan_make_ready(cldnn_model *model, const loaded_plan *which);

/* The caller holds the lock, and the tensors fit the plan. The run of a `test` is not the caller's: it has
 * no timeout, and ignores faults in the data. */
cldnn_status plan_run(cldnn_model *model, loaded_plan *which, const cldnn_tensor *inputs,
                      cldnn_tensor *outputs, size_t output_count, const golden *test);

#endif
