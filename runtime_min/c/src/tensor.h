/* Element types, and copies between tensors of different shapes. */
#ifndef CLDNN_TENSOR_H
#define CLDNN_TENSOR_H

#include <stdbool.h>

#include "cldnnrt.h"

size_t type_size(cldnn_type type);
bool type_from_name(const char *name, cldnn_type *type);

double element_value(cldnn_type type, const void *element);
void elements_fill(cldnn_type type, double value, void *elements, size_t bytes);

size_t shape_elements(size_t rank, const size_t *shape);
bool shapes_equal(size_t rank, const size_t *shape, size_t other_rank, const size_t *other);

/* Copies the corner that two row-major tensors of one rank have in common. */
void copy_corner(cldnn_type type, size_t rank, void *to, const size_t *to_shape, const void *from,
                 const size_t *from_shape);

#endif
