/* Reads and checks the part of a plan that describes the inputs which stay on the device. */
#ifndef CLDNN_CARRIED_FORMAT_H
#define CLDNN_CARRIED_FORMAT_H

#include "format.h"

/* Once the plan's states and ranges are read. */
void carried_read(tree *reader, node map, plan *result);

/* Whether two plans can share the state. Those of one target must also keep it in the same place. */
bool carried_are_alike(const plan *one, const plan *other);

/* Whether it is one of those that carried tensors lie in, whose bytes are neither cleared nor saved whole. */
bool is_carried_memory(const state *each);

/* The index of the tensor with this name, or NONE. */
size_t carried_find(const plan *declared, const char *name);

#endif
