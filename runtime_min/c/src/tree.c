#include "tree.h"

#include <stdint.h>
#include <string.h>

bool tree_require(tree *reader, bool holds, const char *what) {
    if (!holds && !reader->fault) reader->fault = what;
    return !reader->fault;
}

static bool has_type(node value, node_type type) { return value && value->type == type; }

node tree_field(node map, const char *key) {
    if (!has_type(map, NODE_MAP)) return NULL;
    size_t length = strlen(key);
    for (const map_entry *each = map->as.entries; each < map->as.entries + map->size; each++) {
        if (each->key.type == NODE_TEXT && each->key.size == length &&
            !memcmp(each->key.as.text, key, length))
            return each->value.type == NODE_NIL ? NULL : &each->value;
    }
    return NULL;
}

size_t tree_count(tree *reader, node value, const char *what) {
    bool fits = has_type(value, NODE_COUNT) && value->as.count <= SIZE_MAX / 2;
    return tree_require(reader, fits, what) ? (size_t)value->as.count : 0;
}

double tree_number(tree *reader, node value, const char *what) {
    if (has_type(value, NODE_COUNT)) return (double)value->as.count;
    return tree_require(reader, has_type(value, NODE_NUMBER), what) ? value->as.number : 0;
}

const char *tree_text(tree *reader, node value, const char *what) {
    if (!tree_require(reader, has_type(value, NODE_TEXT), what)) return "";
    char *text = tree_allocate(reader, (size_t)value->size + 1, 1);
    if (text && value->size) memcpy(text, value->as.text, value->size);
    return text ? text : "";
}

size_t tree_count_at(tree *reader, node map, const char *key) {
    return tree_count(reader, tree_field(map, key), key);
}

const char *tree_text_at(tree *reader, node map, const char *key) {
    return tree_text(reader, tree_field(map, key), key);
}

size_t tree_index_at(tree *reader, node map, const char *key, size_t limit) {
    size_t index = tree_count_at(reader, map, key);
    return tree_require(reader, index < limit, key) ? index : 0;
}

node_array tree_array_at(tree *reader, node map, const char *key) {
    node value = tree_field(map, key);
    if (value && tree_require(reader, value->type == NODE_ARRAY, key))
        return (node_array){value->size, value->as.items};
    return (node_array){0, NULL};
}

node_map tree_map_at(tree *reader, node map, const char *key) {
    node value = tree_field(map, key);
    if (value && tree_require(reader, value->type == NODE_MAP, key))
        return (node_map){value->size, value->as.entries};
    return (node_map){0, NULL};
}

const size_t *tree_counts_at(tree *reader, node map, const char *key, size_t *length) {
    tree_require(reader, tree_field(map, key) != NULL, key);
    node_array listed = tree_array_at(reader, map, key);
    size_t *counts = tree_allocate(reader, listed.size, sizeof *counts);
    UNTIL_FAULT(reader, index, listed.size) counts[index] = tree_count(reader, &listed.items[index], key);
    *length = reader->fault ? 0 : listed.size;
    return counts;
}

const char **tree_texts_at(tree *reader, node map, const char *key, size_t *count) {
    node_array listed = tree_array_at(reader, map, key);
    const char **texts = listed.size ? tree_allocate(reader, listed.size, sizeof *texts) : NULL;
    UNTIL_FAULT(reader, index, listed.size) texts[index] = tree_text(reader, &listed.items[index], key);
    *count = listed.size;
    return texts;
}

size_t tree_optional_count_at(tree *reader, node map, const char *key) {
    return tree_field(map, key) ? tree_count_at(reader, map, key) : 0;
}

bool tree_flag_at(tree *reader, node map, const char *key) {
    node value = tree_field(map, key);
    return value && tree_require(reader, value->type == NODE_FLAG, key) && value->as.count;
}

size_t tree_product(tree *reader, size_t count, const size_t *sizes, const char *what) {
    uint64_t product = 1;
    bool is_empty = false;
    UNTIL_FAULT(reader, index, count) {
        is_empty |= sizes[index] == 0;
        if (sizes[index] && tree_require(reader, sizes[index] <= MAX_COUNT / product, what))
            product *= sizes[index];
    }
    return tree_require(reader, product <= SIZE_MAX / 16, what) && !is_empty ? (size_t)product : 0;
}

void *tree_allocate(tree *reader, size_t count, size_t size) {
    if (!tree_require(reader, count < SIZE_MAX / 2 / size, "an array's length")) return NULL;
    void *memory = zone_allocate(&reader->memory, count * size);
    return tree_require(reader, memory != NULL, "its size for this host's memory") ? memory : NULL;
}
