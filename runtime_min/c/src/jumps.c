#include "jumps.h"

#include <string.h>

#define MAX_PASSES 65536

typedef struct open_region {
    size_t entry, end; /* the step that jumps past it, and the launch after it */
    bool repeats;
} open_region;

static place read_flag(tree *reader, node map, const plan *owner) {
    tree_require(reader, !strcmp(tree_text_at(reader, map, "space"), "arena"), "a region's flag");
    place flag = {SPACE_ARENA, tree_index_at(reader, map, "index", owner->block_count),
                  tree_optional_count_at(reader, map, "offset")};
    if (reader->fault) return flag;
    const block *home = &owner->blocks[flag.index];
    bool is_inside = home->size >= sizeof(int32_t) && flag.offset <= home->size - sizeof(int32_t);
    tree_require(reader, is_inside && (home->offset + flag.offset) % sizeof(int32_t) == 0, "a region's flag");
    return flag;
}

void jumps_read(bundle *contents, node map, plan *result) {
    tree *reader = &contents->reader;
    node_array listed = tree_array_at(reader, map, "regions");
    plan_step *steps = tree_allocate(reader, result->launch_count + 2 * listed.size, sizeof *steps);
    open_region *open = tree_allocate(reader, listed.size, sizeof *open);
    size_t next = 0, depth = 0, count = 0;
    UNTIL_FAULT(reader, number, result->launch_count) {
        for (; next < listed.size && !reader->fault; next++) {
            node region = &listed.items[next];
            if (tree_count_at(reader, region, "first_launch") != number) break;
            size_t end = tree_count_at(reader, region, "end_launch");
            bool is_nested = number < end && end <= (depth ? open[depth - 1].end : result->commit);
            tree_require(reader, is_nested, "a region's launches");
            const char *kind = tree_text_at(reader, region, "kind");
            tree_require(reader, !strcmp(kind, "loop") || !strcmp(kind, "branch"), "a region's kind");
            open[depth++] = (open_region){count, end, !strcmp(kind, "loop")};
            size_t passes = tree_optional_count_at(reader, region, "passes");
            tree_require(reader, passes <= (open[depth - 1].repeats ? MAX_PASSES : 0), "a region's passes");
            place flag = read_flag(reader, tree_field(region, "flag"), result);
            steps[count++] = (plan_step){NONE, 0, flag, passes};
        }
        steps[count++] = (plan_step){.launch = number};
        for (; depth && open[depth - 1].end == number + 1; depth--) {
            size_t entry = open[depth - 1].entry;
            if (open[depth - 1].repeats)
                steps[count++] = (plan_step){NONE, entry + 1, steps[entry].flag, steps[entry].passes};
            steps[entry].target = count;
        }
    }
    tree_require(reader, next == listed.size, "a region's launches");
    result->steps = steps;
    result->step_count = count;
}
