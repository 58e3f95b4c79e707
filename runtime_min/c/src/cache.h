/* Built programs on disk. A failure to read or write them only costs time. */
#ifndef CLDNN_CACHE_H
#define CLDNN_CACHE_H

#include "device.h"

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

#endif
