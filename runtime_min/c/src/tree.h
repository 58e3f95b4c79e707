/* Typed reads of an unpacked msgpack tree. After a fault they return harmless values, so that callers
 * check once. Everything they allocate belongs to the zone. */
#ifndef CLDNN_TREE_H
#define CLDNN_TREE_H

#include <msgpack.h>
#include <stdbool.h>

typedef const msgpack_object *node;

typedef struct tree {
    msgpack_zone *zone;
    const char *fault; /* names the first thing that was wrong */
} tree;

/* Unpacks the object at the start of `data`, and returns its size in bytes, or 0. */
size_t tree_unpack(tree *reader, const unsigned char *data, size_t size, msgpack_object *root);

/* Notes `what` as the fault unless `holds`. Returns whether there has been no fault at all. */
bool tree_require(tree *reader, bool holds, const char *what);

/* The value under `key`, or NULL when it is absent or nil. */
node tree_field(node map, const char *key);

size_t tree_count(tree *reader, node value, const char *what);
double tree_number(tree *reader, node value, const char *what);
const char *tree_text(tree *reader, node value, const char *what);
size_t tree_count_at(tree *reader, node map, const char *key);
const char *tree_text_at(tree *reader, node map, const char *key);
/* A count that must be below `limit`. */
size_t tree_index_at(tree *reader, node map, const char *key, size_t limit);

/* An absent array or map is an empty one. */
msgpack_object_array tree_array_at(tree *reader, node map, const char *key);
msgpack_object_map tree_map_at(tree *reader, node map, const char *key);
const size_t *tree_counts_at(tree *reader, node map, const char *key, size_t *length);

/* Zeroed memory. On failure NULL, with a fault. */
void *tree_allocate(tree *reader, size_t count, size_t size);

/* Loops over `count` things, until there is a fault. */
#define UNTIL_FAULT(reader, index, count) for (size_t index = 0; index < (count) && !(reader)->fault; index++)

#endif
