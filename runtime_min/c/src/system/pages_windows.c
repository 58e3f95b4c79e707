#include <string.h>
#include <windows.h>

#include "system/pages.h"

#define GUARD_BYTES ((size_t)64 << 10)

static bool reserve(system_pages *pages, size_t size, DWORD kind, DWORD protection) {
    void *mapping = VirtualAlloc(NULL, size ? size : 1, kind, protection);
    if (mapping) *pages = (system_pages){mapping, mapping, size};
    return mapping != NULL;
}

/* Passes `succeeded` on, and releases the pages without it. */
static bool keep_if(bool succeeded, system_pages *pages) {
    if (!succeeded) system_release(pages);
    return succeeded;
}

/* Large pages would need a privilege that programs do not have. */
bool system_allocate(system_pages *pages, size_t size) {
    return reserve(pages, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

bool system_allocate_stack(system_pages *pages, size_t size) {
    if (!reserve(pages, GUARD_BYTES + size, MEM_RESERVE, PAGE_NOACCESS)) return false;
    pages->data += GUARD_BYTES;
    return keep_if(VirtualAlloc(pages->data, size, MEM_COMMIT, PAGE_READWRITE) != NULL, pages);
}

bool system_allocate_code(system_pages *pages, const void *code, size_t size) {
    if (!system_allocate(pages, size)) return false;
    memcpy(pages->data, code, size);
    DWORD before;
    return keep_if(VirtualProtect(pages->data, size, PAGE_EXECUTE_READ, &before) &&
                       FlushInstructionCache(GetCurrentProcess(), pages->data, size),
                   pages);
}

void system_use_huge_pages(unsigned char *data, size_t size, bool is_wanted) {
    (void)data, (void)size, (void)is_wanted;
}

void system_release(system_pages *pages) {
    if (pages->mapping) VirtualFree(pages->mapping, 0, MEM_RELEASE);
    *pages = (system_pages){0};
}
