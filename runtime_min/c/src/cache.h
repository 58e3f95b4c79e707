/* Built programs and passed self-tests on disk. A failure to read or write them only costs time. */
#ifndef CLDNN_CACHE_H
#define CLDNN_CACHE_H

#include "device.h"
#include "format.h"

/* Bytes that grow. Start from zeros, and free `data`. */
typedef struct bytes {
    unsigned char *data;
    size_t size, capacity;
    bool failed; /* some of them could not be allocated */
} bytes;

void bytes_append(bytes *to, const void *data, size_t size);

/* `folder` is "" for no cache. Both return whether they succeeded. */
bool cache_fetch(const char *folder, const device *owner, const program *source, bytes *binary);
bool cache_store(const char *folder, const device *owner, const program *source, const bytes *binary);

/* The record that the goldens of the bundle's plan `which` have passed. */
bool cache_has_pass(const char *folder, const device *owner, const bundle *contents, const plan *which);
void cache_store_pass(const char *folder, const device *owner, const bundle *contents, const plan *which);

#endif
