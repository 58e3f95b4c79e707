/* Many allocations that are freed together. */
#ifndef CLDNN_ZONE_H
#define CLDNN_ZONE_H

#include <stddef.h>

/* Start from zeros. */
typedef struct zone {
    struct chunk *chunks;
    unsigned char *next;
    size_t left;
} zone;

/* Zeros at a multiple of 8, or NULL. `size` is at most SIZE_MAX / 2. */
void *zone_allocate(zone *owner, size_t size);
void zone_free(zone *owner);

#endif
