#include "zone.h"

#include <stdint.h>
#include <stdlib.h>

#define CHUNK_BYTES ((size_t)32 << 10)

struct chunk {
    struct chunk *earlier;
    uint64_t words[];
};

static void *add_chunk(zone *owner, size_t size) {
    struct chunk *added = calloc(1, sizeof *added + size);
    if (!added) return NULL;
    added->earlier = owner->chunks;
    owner->chunks = added;
    return added->words;
}

void *zone_allocate(zone *owner, size_t size) {
    size += -size % sizeof(uint64_t);
    if (size > CHUNK_BYTES / 4) return add_chunk(owner, size);
    if (!owner->next || size > owner->left) {
        if (!(owner->next = add_chunk(owner, CHUNK_BYTES))) return NULL;
        owner->left = CHUNK_BYTES;
    }
    owner->next += size;
    owner->left -= size;
    return owner->next - size;
}

void zone_free(zone *owner) {
    while (owner->chunks) {
        struct chunk *last = owner->chunks;
        owner->chunks = last->earlier;
        free(last);
    }
    *owner = (zone){0};
}
