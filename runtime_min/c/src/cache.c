/* An entry is its whole key, the binary and a CRC-32 of both, so a clash of file names is only a miss. */
#include "cache.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "crc.h"
#include "system/files.h"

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

static uint32_t checksum(const unsigned char *data, size_t size) { return crc_update(0, data, size); }

static bytes device_key(const device *owner) {
    bytes key = {0};
    const char *parts[] = {owner->name, owner->platform, owner->platform_version, owner->driver_version};
    for (size_t index = 0; index < sizeof parts / sizeof *parts; index++) append_text(&key, parts[index]);
    return key;
}

static bytes program_key(const device *owner, const program *source) {
    bytes key = device_key(owner);
    append_text(&key, source->options);
    append_text(&key, source->source);
    bytes_append(&key, &source->substitution_count, sizeof source->substitution_count);
    for (size_t index = 0; index < source->substitution_count; index++) {
        append_text(&key, source->substitutions[index].first);
        append_text(&key, source->substitutions[index].second);
    }
    return key;
}

static bytes pass_key(const device *owner, const bundle *contents, const plan *which) {
    bytes key = device_key(owner);
    size_t index = (size_t)(which - contents->plans);
    append_text(&key, "verified");
    bytes_append(&key, contents->fingerprint, sizeof contents->fingerprint);
    bytes_append(&key, &index, sizeof index);
    return key;
}

static bool locate(const char *folder, const bytes *key, char *path) {
    return folder[0] && !key->failed &&
           snprintf(path, MAX_PATH_BYTES, "%s/c-%08lx-%zx", folder,
                    (unsigned long)checksum(key->data, key->size), key->size) < MAX_PATH_BYTES;
}

/* This and `store` free the key. */
static bool fetch(const char *folder, bytes key, bytes *binary) {
    char path[MAX_PATH_BYTES];
    system_file file;
    if (locate(folder, &key, path) && !system_map(path, &file)) {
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

static bool store(const char *folder, bytes key, const void *value, size_t size) {
    char path[MAX_PATH_BYTES];
    bool stored = false;
    if (size > 0 && locate(folder, &key, path)) {
        bytes_append(&key, value, size);
        uint32_t sum = checksum(key.data, key.size);
        bytes_append(&key, &sum, sizeof sum);
        stored = !key.failed && system_replace_file(path, key.data, key.size);
    }
    free(key.data);
    return stored;
}

bool cache_fetch(const char *folder, const device *owner, const program *source, bytes *binary) {
    return fetch(folder, program_key(owner, source), binary);
}

bool cache_store(const char *folder, const device *owner, const program *source, const bytes *binary) {
    return store(folder, program_key(owner, source), binary->data, binary->size);
}

bool cache_has_pass(const char *folder, const device *owner, const bundle *contents, const plan *which) {
    bytes record = {0};
    bool exists = fetch(folder, pass_key(owner, contents, which), &record);
    free(record.data);
    return exists;
}

void cache_store_pass(const char *folder, const device *owner, const bundle *contents, const plan *which) {
    store(folder, pass_key(owner, contents, which), "passed", strlen("passed"));
}
