#include "tree.h"

#include <stdint.h>
#include <string.h>

/* msgpack-c allocates whatever an array's header claims, so the claims are first held against the bytes. */
static bool lengths_are_real(const unsigned char *data, size_t size) {
    /* For the tags 0xc0 to 0xdf: the bytes of the length field, and of any fixed payload. */
    static const unsigned char length_bytes[32] = {0, 0, 0, 0, 1, 2, 4, 1, 2, 4, 0, 0, 0, 0, 0, 0,
                                                   0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 4, 2, 4, 2, 4};
    static const unsigned char payload_bytes[32] = {0, 0, 0, 0, 0, 0, 0, 1, 1,  1, 4, 8, 1, 2, 4, 8,
                                                    1, 2, 4, 8, 2, 3, 5, 9, 17, 0, 0, 0, 0, 0, 0, 0};
    uint64_t position = 0;
    for (uint64_t pending = 1; pending > 0; pending--) {
        if (position + pending > size) return false;
        unsigned tag = data[position++];
        if (tag < 0x80 || tag >= 0xe0) continue; /* small integers */
        uint64_t length = tag & (tag < 0xa0 ? 0x0f : 0x1f);
        if (tag >= 0xc0) {
            if (position + length_bytes[tag - 0xc0] > size) return false;
            length = 0;
            for (unsigned byte = 0; byte < length_bytes[tag - 0xc0]; byte++)
                length = length << 8 | data[position++];
            length += payload_bytes[tag - 0xc0];
        }
        if (tag < 0x90 || tag >= 0xde) {
            pending += 2 * length; /* maps */
        } else if (tag < 0xa0 || tag >= 0xdc) {
            pending += length; /* arrays */
        } else {
            position += length;
        }
    }
    return position <= size;
}

size_t tree_unpack(tree *reader, const unsigned char *data, size_t size, msgpack_object *root) {
    size_t end = 0;
    bool unpacked = lengths_are_real(data, size) &&
                    msgpack_unpack((const char *)data, size, &end, reader->zone, root) > 0;
    return tree_require(reader, unpacked, "the header's msgpack") ? end : 0;
}

bool tree_require(tree *reader, bool holds, const char *what) {
    if (!holds && !reader->fault) reader->fault = what;
    return !reader->fault;
}

static bool has_type(node value, msgpack_object_type type) { return value && value->type == type; }

node tree_field(node map, const char *key) {
    if (!has_type(map, MSGPACK_OBJECT_MAP)) return NULL;
    size_t length = strlen(key);
    for (size_t index = 0; index < map->via.map.size; index++) {
        const msgpack_object_kv *entry = &map->via.map.ptr[index];
        if (entry->key.type == MSGPACK_OBJECT_STR && entry->key.via.str.size == length &&
            memcmp(entry->key.via.str.ptr, key, length) == 0) {
            return entry->val.type == MSGPACK_OBJECT_NIL ? NULL : &entry->val;
        }
    }
    return NULL;
}

size_t tree_count(tree *reader, node value, const char *what) {
    bool fits = has_type(value, MSGPACK_OBJECT_POSITIVE_INTEGER) && value->via.u64 <= SIZE_MAX / 2;
    return tree_require(reader, fits, what) ? (size_t)value->via.u64 : 0;
}

double tree_number(tree *reader, node value, const char *what) {
    if (has_type(value, MSGPACK_OBJECT_POSITIVE_INTEGER)) return (double)value->via.u64;
    if (has_type(value, MSGPACK_OBJECT_NEGATIVE_INTEGER)) return (double)value->via.i64;
    bool is_float = has_type(value, MSGPACK_OBJECT_FLOAT64) || has_type(value, MSGPACK_OBJECT_FLOAT32);
    return tree_require(reader, is_float, what) ? value->via.f64 : 0;
}

const char *tree_text(tree *reader, node value, const char *what) {
    if (!tree_require(reader, has_type(value, MSGPACK_OBJECT_STR), what)) return "";
    char *text = tree_allocate(reader, (size_t)value->via.str.size + 1, 1);
    if (text && value->via.str.size) memcpy(text, value->via.str.ptr, value->via.str.size);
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

msgpack_object_array tree_array_at(tree *reader, node map, const char *key) {
    node value = tree_field(map, key);
    if (value && tree_require(reader, value->type == MSGPACK_OBJECT_ARRAY, key)) return value->via.array;
    return (msgpack_object_array){0, NULL};
}

msgpack_object_map tree_map_at(tree *reader, node map, const char *key) {
    node value = tree_field(map, key);
    if (value && tree_require(reader, value->type == MSGPACK_OBJECT_MAP, key)) return value->via.map;
    return (msgpack_object_map){0, NULL};
}

const size_t *tree_counts_at(tree *reader, node map, const char *key, size_t *length) {
    tree_require(reader, tree_field(map, key) != NULL, key);
    msgpack_object_array items = tree_array_at(reader, map, key);
    size_t *counts = tree_allocate(reader, items.size, sizeof *counts);
    UNTIL_FAULT(reader, index, items.size) counts[index] = tree_count(reader, &items.ptr[index], key);
    *length = reader->fault ? 0 : items.size;
    return counts;
}

void *tree_allocate(tree *reader, size_t count, size_t size) {
    if (!tree_require(reader, count < SIZE_MAX / 2 / size, "an array's length")) return NULL;
    /* msgpack-c may align to an int only. */
    unsigned char *memory = msgpack_zone_malloc_no_align(reader->zone, count * size + sizeof(uint64_t));
    if (!tree_require(reader, memory != NULL, "its size for this host's memory")) return NULL;
    return memset(memory + -(uintptr_t)memory % sizeof(uint64_t), 0, count * size);
}
