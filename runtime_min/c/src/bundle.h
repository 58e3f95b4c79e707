/* Reads and checks a bundle's file. */
#ifndef CLDNN_BUNDLE_H
#define CLDNN_BUNDLE_H

#include "format.h"

/* `name` is for messages. Call bundle_free whatever the result. */
cldnn_status bundle_read(bundle *contents, const char *name, const unsigned char *data, size_t size,
                         bool is_mapped);
void bundle_free(bundle *contents);

#endif
