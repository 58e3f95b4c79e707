/* Element types, and copies between tensors of different shapes. */
#ifndef CLDNN_TENSOR_H
#define CLDNN_TENSOR_H

#include <stdbool.h>
#include <stdint.h>

#include "cldnnrt.h"

size_t type_size(cldnn_type type);
bool type_from_name(const char *name, cldnn_type *type);

double element_value(cldnn_type type, const void *element);
void elements_fill(cldnn_type type, double value, void *elements, size_t bytes);

/* How f32 elements are stored. */
typedef enum narrowing { NOT_NARROWED, NARROWED_TO_F16, NARROWED_TO_BF16 } narrowing;
uint16_t element_narrowed(narrowing to, const void *element);
/* Whether a finite one would become infinite. */
bool elements_overflow(narrowing to, const void *elements, size_t count);
/* In place: the narrow ones lie at the start. */
void elements_widen(narrowing from, void *elements, size_t count);

void bytes_repeat(void *to, size_t size, const void *pattern, size_t pattern_size);

size_t shape_elements(size_t rank, const size_t *shape);
bool shapes_equal(size_t rank, const size_t *shape, size_t other_rank, const size_t *other);

/* Copies the corner that two row-major tensors of one rank have in common. */
void copy_corner(cldnn_type type, size_t rank, void *to, const size_t *to_shape, const void *from,
                 const size_t *from_shape);

#endif
