/* Memory in whole pages, of which the child of a fork has its own copy. */
#ifndef CLDNN_SYSTEM_PAGES_H
#define CLDNN_SYSTEM_PAGES_H

#include <stdbool.h>
#include <stddef.h>

typedef struct system_pages {
    unsigned char *data; /* at the start of a page */
    void *mapping;       /* all that was reserved, or NULL */
    size_t mapping_size;
} system_pages;

/* Each returns whether it succeeded. */

/* Zeros, in huge pages where the size and the system allow. */
bool system_allocate(system_pages *pages, size_t size);
/* Zeros, above pages that cannot be touched. */
bool system_allocate_stack(system_pages *pages, size_t size);
/* A copy of `code` that can be run. It is never writable and executable at once. */
bool system_allocate_code(system_pages *pages, const void *code, size_t size);

/* For a part of an allocation. To want them also joins the small pages that are in use. */
void system_use_huge_pages(unsigned char *data, size_t size, bool is_wanted);

void system_release(system_pages *pages);

#endif
