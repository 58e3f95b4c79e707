/* Typed reads of an unpacked msgpack tree. After a fault they return harmless values, so that callers
 * check once. Everything they allocate belongs to the zone. */
#ifndef CLDNN_TREE_H
#define CLDNN_TREE_H

#include <stdbool.h>

#include "msgpack.h"

typedef const object *node;

typedef struct node_array {
    size_t size;
    const object *items;
} node_array;

typedef struct node_map {
    size_t size;
    const map_entry *entries;
} node_map;

typedef struct tree {
    zone memory;
    const char *fault; /* names the first thing that was wrong */
} tree;

/* Notes `what` as the fault unless `holds`. Returns whether there has been no fault at all. */
bool tree_require(tree *reader, bool holds, const char *what);

/* The value under `key`, or NULL when it is absent or nil. */
node tree_field(node map, const char *key);

size_t tree_count(tree *reader, node value, const char *what);
double tree_number(tree *reader, node value, const char *what);
const char *tree_text(tree *reader, node value, const char *what);
size_t tree_count_at(tree *reader, node map, const char *key);
const char *tree_text_at(tree *reader, node map, const char *key);
/* 0 when it is absent. */
size_t tree_optional_count_at(tree *reader, node map, const char *key);
/* False when it is absent. */
bool tree_flag_at(tree *reader, node map, const char *key);
/* A count that must be below `limit`. */
size_t tree_index_at(tree *reader, node map, const char *key, size_t limit);

/* An absent array or map is an empty one. */
node_array tree_array_at(tree *reader, node map, const char *key);
node_map tree_map_at(tree *reader, node map, const char *key);
const size_t *tree_counts_at(tree *reader, node map, const char *key, size_t *length);
/* NULL when there are none. */
const char **tree_texts_at(tree *reader, node map, const char *key, size_t *count);

/* Of bytes in an arena, elements in a tensor and work-items in a launch. */
#define MAX_COUNT ((uint64_t)1 << 40)
/* The product of `sizes`, which must stay within that limit even with its zeros left out. */
size_t tree_product(tree *reader, size_t count, const size_t *sizes, const char *what);

/* Zeroed memory. On failure NULL, with a fault. */
void *tree_allocate(tree *reader, size_t count, size_t size);

/* Loops over `count` things, until there is a fault. */
#define UNTIL_FAULT(reader, index, count) for (size_t index = 0; index < (count) && !(reader)->fault; index++)

#endif
