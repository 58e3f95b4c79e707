/* The inputs that stay on the device. The host knows their sizes, so a run counts only when it says so.
 * Callers hold the model's lock. */
#ifndef CLDNN_CARRIED_H
#define CLDNN_CARRIED_H

#include "instance.h"

/* A cache that starts empty is not touched. */
cldnn_status carried_reset(cldnn_model *model);

/* As a test's run needs them: zeros at its sizes, but for its patterns. */
cldnn_status carried_start(cldnn_model *model, const plan *declared, const golden *test);

/* Makes a run that has succeeded count. */
cldnn_status carried_advance(instance *loaded, const loaded_plan *which);

/* The caller frees `*saved`, whatever the result. NULL stands for the initial state. */
cldnn_status carried_save(cldnn_model *model, size_t **saved);
cldnn_status carried_restore(cldnn_model *model, size_t *saved);

/* With the largest shape that it can have. */
void carried_describe(const plan *declared, const carried *own, cldnn_tensor *tensor);
cldnn_status carried_get(cldnn_model *model, cldnn_tensor *tensors, size_t count);
cldnn_status carried_set(cldnn_model *model, const cldnn_tensor *tensors, size_t count);

#endif
