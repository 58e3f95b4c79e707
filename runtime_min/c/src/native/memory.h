/* A native model's weights, arena and states. */
#ifndef CLDNN_NATIVE_MEMORY_H
#define CLDNN_NATIVE_MEMORY_H

#include "instance.h"
#include "system/pages.h"

typedef struct host_memory {
    system_pages pages;
    unsigned char *arena;
    const unsigned char **weights; /* for each blob; NULL where no launch reads it */
    unsigned char **packed, **states;
} host_memory;

/* Loads the weights too, but leaves the packed ones as zeros. A clone takes both from the memory that it
 * `shares`. The caller releases `pages`. */
cldnn_status host_memory_create(cldnn_model *model, host_memory *memory, const host_memory *shares);

/* Makes the system provide all the pages of the carried tensors now. */
void host_memory_occupy(const instance *loaded, const host_memory *memory);

const unsigned char *host_address(const host_memory *memory, const loaded_plan *which, const place *at);

#endif
