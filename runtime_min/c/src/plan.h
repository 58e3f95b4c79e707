/* Reads a plan, and checks that every index, offset and size that a run uses is in range. */
#ifndef CLDNN_PLAN_H
#define CLDNN_PLAN_H

#include "format.h"

/* Reads and checks one plan, once the programs and blobs are read. */
void plan_read(bundle *contents, node map, plan *result);

/* One of the positions in such a blob, which may lie at any address. */
size_t position_at(const blob *positions, size_t index);

/* The index of the port with this name, or NONE. */
size_t port_find(const port *ports, size_t count, const char *name);

/* That of an output whose name is known to be the plan's. */
const port *port_of(const plan *declared, const cldnn_tensor *output);

void port_describe(const port *declared, cldnn_tensor *tensor);

#endif
