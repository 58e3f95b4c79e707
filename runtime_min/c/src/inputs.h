/* Checks the caller's tensors, and finds the plan that fits their shapes. */
#ifndef CLDNN_INPUTS_H
#define CLDNN_INPUTS_H

#include "instance.h"

/* Sets the `wanted` sizes of the chosen plan. */
cldnn_status inputs_select(const instance *loaded, const cldnn_tensor *inputs, size_t count,
                           loaded_plan **chosen);

/* The bytes of `input` that a run reads, and a copy of those: the caller's tensor, and any padding. */
size_t inputs_bytes(const port *input, const cldnn_tensor *given);
void inputs_copy(const port *input, const cldnn_tensor *given, void *to);

/* These take one tensor for each of the plan's inputs, in any order. */
const cldnn_tensor *inputs_find(const plan *declared, const cldnn_tensor *inputs, const char *name);
/* Sets the type and shape of `output`, trimmed as the inputs are padded. */
void inputs_shape_output(const plan *declared, const cldnn_tensor *inputs, const port *source,
                         cldnn_tensor *output);

#endif
