/* Sizes that vary from run to run: reading a plan's ranges, and the shapes that follow from them. */
#ifndef CLDNN_EXTENTS_H
#define CLDNN_EXTENTS_H

#include "format.h"

void port_extents_read(tree *reader, node map, port *result);
/* Once the plan's blocks, states and ports are read. */
void extents_read(tree *reader, node map, plan *result);

/* Of the sizes that the runtime writes to `given_extents`. */
size_t given_extents_bytes(const plan *declared);

/* The number of the axis's extent, or NONE. */
size_t axis_extent(const port *declared, size_t axis);
cldnn_range axis_range(const plan *owner, const port *declared, size_t axis);

/* Sets the tensor's type and shape from the first `count` extents. Other axes get their largest size. */
void port_shape_at(const port *declared, const size_t *extents, size_t count, cldnn_tensor *tensor);

#endif
