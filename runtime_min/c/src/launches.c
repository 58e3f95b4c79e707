#include "launches.h"

#include <string.h>

#define MAX_SCRATCH_BYTES ((size_t)1 << 30)

static void read_place(bundle *contents, node map, const plan *owner, place *result) {
    tree *reader = &contents->reader;
    const char *name = tree_text_at(reader, map, "space");
    size_t index = result->index = tree_count_at(reader, map, "index");
    size_t offset = result->offset = tree_optional_count_at(reader, map, "offset");
    if (reader->fault) return;
    bool inside = false;
    if (strcmp(name, "arena") == 0) {
        result->space = SPACE_ARENA;
        inside = index < owner->block_count && offset <= owner->blocks[index].size;
    } else if (strcmp(name, "weight") == 0) {
        result->space = SPACE_WEIGHT;
        inside = index < contents->blob_count && offset <= contents->blobs[index].size;
    } else if (strcmp(name, "packed") == 0) {
        result->space = SPACE_PACKED;
        inside = index < owner->packed_count && offset <= owner->packed[index].size;
    } else if (strcmp(name, "state") == 0) {
        result->space = SPACE_STATE;
        inside = index < owner->state_count && offset <= owner->states[index].size;
    }
    tree_require(reader, inside, "a launch's arguments");
}

static void read_launch(bundle *contents, node map, const plan *owner, launch *result) {
    tree *reader = &contents->reader;
    result->program = tree_index_at(reader, map, "program", contents->program_count);
    result->kernel = tree_text_at(reader, map, "kernel");
    size_t local_count;
    const size_t *whole = result->global_size =
        tree_counts_at(reader, map, "global_size", &result->dimensions);
    const size_t *group = tree_counts_at(reader, map, "local_size", &local_count);
    result->local_size = local_count ? group : NULL;
    size_t items = tree_product(reader, result->dimensions, whole, "global_size");
    tree_require(reader, items > 0 && result->dimensions >= 1 && result->dimensions <= 3, "global_size");
    tree_require(reader, local_count == 0 || local_count == result->dimensions, "local_size");
    UNTIL_FAULT(reader, axis, local_count) {
        tree_require(reader, group[axis] > 0 && whole[axis] % group[axis] == 0, "local_size");
    }
    result->most_groups = tree_optional_count_at(reader, map, "most_groups");
    if (result->most_groups && !reader->fault) {
        bool can_grow = local_count == 1 && group[0] == 1 && whole[0] <= result->most_groups;
        tree_require(reader, can_grow && result->most_groups <= MAX_COUNT, "most_groups");
    }
    result->most_repeats = tree_optional_count_at(reader, map, "most_repeats");
    bool can_repeat = result->dimensions == 1 && result->most_repeats <= MAX_COUNT;
    tree_require(reader, !result->most_repeats || can_repeat, "a launch's most_repeats");
    result->cycles = tree_optional_count_at(reader, map, "cycles");
    result->written = NONE;
    node_array places = tree_array_at(reader, map, "arguments");
    result->argument_count = places.size;
    result->arguments = tree_allocate(reader, places.size, sizeof(place));
    UNTIL_FAULT(reader, index, places.size)
        read_place(contents, &places.items[index], owner, &result->arguments[index]);
}

static launch *read_launches(bundle *contents, node map, const char *key, const plan *owner, size_t *count) {
    node_array listed = tree_array_at(&contents->reader, map, key);
    launch *launches = tree_allocate(&contents->reader, listed.size, sizeof *launches);
    UNTIL_FAULT(&contents->reader, index, listed.size)
        read_launch(contents, &listed.items[index], owner, &launches[index]);
    *count = listed.size;
    return launches;
}

static void read_packed(tree *reader, node map, plan *result) {
    node_array listed = tree_array_at(reader, map, "packed");
    result->packed_count = listed.size;
    result->packed = tree_allocate(reader, listed.size, sizeof(packed_weight));
    UNTIL_FAULT(reader, index, listed.size) {
        result->packed[index].size = tree_count_at(reader, &listed.items[index], "size");
        result->packed[index].sha256 = tree_text_at(reader, &listed.items[index], "sha256");
        tree_require(reader, result->packed[index].size <= MAX_COUNT, "a packed weight's size");
    }
}

static void find_written(tree *reader, launch *call) {
    size_t others = 0;
    for (const place *each = call->arguments; each < call->arguments + call->argument_count; each++) {
        if (each->space == SPACE_PACKED) call->written = each->index;
        others += each->space != SPACE_WEIGHT;
    }
    tree_require(reader, others == 1 && call->written != NONE, "the arguments of a packing launch");
}

static void require_all_made(tree *reader, const plan *owner) {
    char *is_made = tree_allocate(reader, owner->packed_count, 1);
    UNTIL_FAULT(reader, index, owner->packed_count) is_made[index] = 0;
    UNTIL_FAULT(reader, index, owner->packing_count) is_made[owner->packing[index].written] = 1;
    UNTIL_FAULT(reader, index, owner->packed_count)
        tree_require(reader, is_made[index], "the launches that make a packed weight");
}

static void read_image(bundle *contents, node map, const plan *owner, image *result) {
    tree *reader = &contents->reader;
    result->architecture = tree_text_at(reader, map, "architecture");
    tree_require(reader, tree_field(map, "features") != NULL, "features");
    result->features = tree_texts_at(reader, map, "features", &result->feature_count);
    result->blob = tree_index_at(reader, map, "blob", contents->blob_count);
    if (reader->fault) return;
    size_t size = contents->blobs[result->blob].size, count;
    result->entry = tree_index_at(reader, map, "entry", size);
    result->windows_entry = tree_index_at(reader, map, "windows_entry", size);
    result->kernels = tree_counts_at(reader, map, "kernels", &count);
    tree_require(reader, count == owner->launch_count + owner->packing_count, "an image's kernels");
    UNTIL_FAULT(reader, index, count)
        tree_require(reader, result->kernels[index] < size, "an image's kernels");
    result->scratch_bytes = tree_index_at(reader, map, "scratch_bytes", MAX_SCRATCH_BYTES + 1);
    tree_require(reader, result->scratch_bytes > 0 && result->scratch_bytes % 64 == 0, "scratch_bytes");
}

void launches_read(bundle *contents, node map, plan *result) {
    tree *reader = &contents->reader;
    read_packed(reader, map, result);
    tree_require(reader, tree_field(map, "launches") != NULL, "launches");
    result->launches = read_launches(contents, map, "launches", result, &result->launch_count);
    result->packing = read_launches(contents, map, "packing", result, &result->packing_count);
    UNTIL_FAULT(reader, index, result->packing_count) find_written(reader, &result->packing[index]);
    require_all_made(reader, result);
    result->commit = tree_field(map, "commit")
                         ? tree_index_at(reader, map, "commit", result->launch_count + 1)
                         : result->launch_count;
    node_array images = tree_array_at(reader, map, "images");
    result->image_count = images.size;
    result->images = tree_allocate(reader, images.size, sizeof(image));
    UNTIL_FAULT(reader, index, images.size)
        read_image(contents, &images.items[index], result, &result->images[index]);
}
