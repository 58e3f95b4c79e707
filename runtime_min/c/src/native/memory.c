#include "native/memory.h"

#include <string.h>

#include "carried_format.h"
#include "error.h"

#define ALIGNMENT 128
/* Less is copied even from a read-only file, which saves each run from asking whether that has changed. */
#define LEAST_IN_PLACE ((size_t)256 << 10)
#define EAGER_STATE_BYTES ((size_t)64 << 20) /* in huge pages, a first run would clear all of it */
#define LEAST_PAGE_BYTES 4096

/* Deals out one allocation, so that small weights share huge pages. Without a `start` it only measures. */
typedef struct layout {
    unsigned char *start;
    size_t size;
} layout;

static unsigned char *take(layout *whole, size_t size) {
    size_t offset = whole->size, most = SIZE_MAX / 2 - ALIGNMENT;
    whole->size = offset > most || size > most - offset ? SIZE_MAX / 2 : offset + size + -size % ALIGNMENT;
    return whole->start ? whole->start + offset : NULL;
}

/* `resident` counts the bytes of the file that have been read since they last left memory. */
static void copy_weight(const cldnn_model *model, const blob *source, unsigned char *to, size_t *resident) {
    for (size_t start = 0; start < source->size; start += PIECE_BYTES) {
        size_t length = source->size - start < PIECE_BYTES ? source->size - start : PIECE_BYTES;
        memcpy(to + start, source->data + start, length);
        if ((*resident += length) < PIECE_BYTES || !model->contents.is_mapped) continue;
        system_evict(model->file.data, model->file.size);
        *resident = 0;
    }
}

static size_t lay_out(const cldnn_model *model, host_memory *memory) {
    const instance *loaded = &model->loaded;
    layout whole = {memory->pages.data, 0};
    size_t arena_bytes = 0;
    for (const loaded_plan *which = loaded->plans; which < loaded->plans + loaded->plan_count; which++) {
        if (which->declared->arena_bytes > arena_bytes) arena_bytes = which->declared->arena_bytes;
    }
    memory->arena = take(&whole, arena_bytes);
    for (size_t index = 0; index < loaded->state_count; index++)
        memory->states[index] = take(&whole, loaded->states[index]->size);
    if (model->original) return whole.size;
    for (size_t index = 0; index < loaded->packed_count; index++)
        memory->packed[index] = take(&whole, loaded->packed[index]->size);
    size_t resident = 0;
    for (size_t index = 0; index < model->contents.blob_count; index++) {
        const blob *source = &model->contents.blobs[index];
        if (!loaded->is_weight[index]) continue;
        unsigned char *copy = loaded->reads_in_place ? NULL : take(&whole, source->size);
        memory->weights[index] = copy ? copy : source->data;
        if (copy) copy_weight(model, source, copy, &resident);
    }
    return whole.size;
}

static size_t carried_bytes(const instance *loaded, size_t index) {
    return is_carried_memory(loaded->states[index]) ? loaded->states[index]->size : 0;
}

void host_memory_occupy(const instance *loaded, const host_memory *memory) {
    for (size_t index = 0; index < loaded->state_count; index++) {
        volatile unsigned char *bytes = memory->states[index];
        system_use_huge_pages(memory->states[index], carried_bytes(loaded, index), true);
        for (size_t at = 0; at < carried_bytes(loaded, index); at += LEAST_PAGE_BYTES) bytes[at] = bytes[at];
    }
}

cldnn_status host_memory_create(cldnn_model *model, host_memory *memory, const host_memory *shares) {
    instance *loaded = &model->loaded;
    tree *reader = &model->contents.reader;
    memory->weights =
        shares ? shares->weights : tree_allocate(reader, model->contents.blob_count, sizeof *memory->weights);
    memory->packed =
        shares ? shares->packed : tree_allocate(reader, loaded->packed_count, sizeof *memory->packed);
    memory->states = tree_allocate(reader, loaded->state_count, sizeof *memory->states);
    if (reader->fault) return error_out_of_memory();
    size_t weight_bytes = 0;
    for (size_t index = 0; index < model->contents.blob_count; index++)
        weight_bytes += loaded->is_weight[index] ? model->contents.blobs[index].size : 0;
    /* A file that is not read-only could be overwritten under the model. */
    loaded->reads_in_place = model->file.is_read_only && weight_bytes >= LEAST_IN_PLACE;
    size_t size = lay_out(model, memory);
    if (!system_allocate(&memory->pages, size))
        return error_raise(CLDNN_DEVICE_ERROR, "out of memory: the system refused the model %zu bytes", size);
    lay_out(model, memory);
    size_t total = 0;
    for (size_t index = 0; index < loaded->state_count; index++) total += carried_bytes(loaded, index);
    for (size_t index = 0; total > EAGER_STATE_BYTES && index < loaded->state_count; index++)
        system_use_huge_pages(memory->states[index], carried_bytes(loaded, index), false);
    return CLDNN_OK;
}

const unsigned char *host_address(const host_memory *memory, const loaded_plan *which, const place *at) {
    switch (at->space) {
        case SPACE_ARENA: return memory->arena + which->declared->blocks[at->index].offset + at->offset;
        case SPACE_WEIGHT: return memory->weights[at->index] + at->offset;
        case SPACE_PACKED: return memory->packed[which->packed[at->index]] + at->offset;
        default: return memory->states[which->states[at->index]] + at->offset;
    }
}
