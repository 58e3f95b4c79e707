/* Whether a plan can go on from the sizes that a model's state has. */
#ifndef CLDNN_STATE_SIZES_H
#define CLDNN_STATE_SIZES_H

#include "format.h"

/* Completes the sizes of the plan's ranges, which are NONE where no input gives them. `held` are those of the
 * state. With `explain`, a refusal sets the error text. */
bool state_sizes_add(const plan *declared, const size_t *held, size_t *ranges, bool explain);

/* The size that a run with these extents starts from. */
size_t state_size_at(const state_size *own, const size_t *extents);

#endif
