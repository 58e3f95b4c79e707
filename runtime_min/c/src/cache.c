/* An entry is its whole key, the binary and a CRC-32 of both, so a clash of file names is only a miss. */
#include "cache.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "system.h"

void bytes_append(bytes *to, const void *data, size_t size) {
    if (to->failed || size == 0) return;
    if (size > to->capacity - to->size) {
        size_t capacity = 2 * to->size + size;
        unsigned char *larger = realloc(to->data, capacity);
        to->failed = !larger;
        if (!larger) return;
        to->data = larger;
        to->capacity = capacity;
    }
    memcpy(to->data + to->size, data, size);
    to->size += size;
}

static void append_text(bytes *to, const char *text) { bytes_append(to, text, strlen(text) + 1); }

static uint32_t checksum(const unsigned char *data, size_t size) {
    return (uint32_t)crc32(0, data, (uInt)size);
}

/* Makes the key, and the path of its entry. */
static bool locate(const char *folder, const device *owner, const program *source, bytes *key, char *path) {
    if (!folder[0]) return false;
    const char *parts[] = {owner->name,           owner->platform, owner->platform_version,
                           owner->driver_version, source->options, source->source};
    for (size_t index = 0; index < sizeof parts / sizeof *parts; index++) append_text(key, parts[index]);
    bytes_append(key, &source->substitution_count, sizeof source->substitution_count);
    for (size_t index = 0; index < source->substitution_count; index++) {
        append_text(key, source->substitutions[index].first);
        append_text(key, source->substitutions[index].second);
    }
    return !key->failed &&
           snprintf(path, MAX_PATH_BYTES, "%s/c-%08lx-%zx", folder,
                    (unsigned long)checksum(key->data, key->size), key->size) < MAX_PATH_BYTES;
}

bool cache_fetch(const char *folder, const device *owner, const program *source, bytes *binary) {
    bytes key = {0};
    char path[MAX_PATH_BYTES];
    system_file file;
    if (locate(folder, owner, source, &key, path) && !system_map(path, &file)) {
        const unsigned char *entry = file.data;
        size_t size = file.size;
        if (size > key.size + sizeof(uint32_t) && memcmp(entry, key.data, key.size) == 0) {
            size_t end = size - sizeof(uint32_t);
            uint32_t sum = checksum(entry, end);
            if (memcmp(entry + end, &sum, sizeof sum) == 0)
                bytes_append(binary, entry + key.size, end - key.size);
        }
        system_unmap(&file);
    }
    free(key.data);
    return binary->size > 0;
}

bool cache_store(const char *folder, const device *owner, const program *source, const bytes *binary) {
    bytes entry = {0};
    char path[MAX_PATH_BYTES];
    bool stored = false;
    if (binary->size > 0 && locate(folder, owner, source, &entry, path)) {
        bytes_append(&entry, binary->data, binary->size);
        uint32_t sum = checksum(entry.data, entry.size);
        bytes_append(&entry, &sum, sizeof sum);
        stored = !entry.failed && system_replace_file(path, entry.data, entry.size);
    }
    free(entry.data);
    return stored;
}
