#define _GNU_SOURCE
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __APPLE__
#include <libkern/OSCacheControl.h>
#include <pthread.h>
#endif

#include "system/pages.h"

#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#define COLLAPSE_ADVICE 25             /* MADV_COLLAPSE, from Linux 6.1 */
#define GUARD_BYTES ((size_t)64 << 10) /* whole pages on every system */

static bool reserve(system_pages *pages, size_t size, int protection, int flags) {
    if (size == 0) size = 1;
    void *mapping = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANON | flags, -1, 0);
    if (mapping == MAP_FAILED) return false;
    *pages = (system_pages){mapping, mapping, size};
    return true;
}

/* Passes `succeeded` on, and releases the pages without it. */
static bool keep_if(bool succeeded, system_pages *pages) {
    if (!succeeded) system_release(pages);
    return succeeded;
}

bool system_allocate(system_pages *pages, size_t size) {
#ifdef MADV_HUGEPAGE
    if (size >= HUGE_PAGE_BYTES) {
        if (!reserve(pages, size + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE, 0)) return false;
        pages->data += -(uintptr_t)pages->data % HUGE_PAGE_BYTES;
        madvise(pages->data, size, MADV_HUGEPAGE);
        return true;
    }
#endif
    return reserve(pages, size, PROT_READ | PROT_WRITE, 0);
}

bool system_allocate_stack(system_pages *pages, size_t size) {
    if (!reserve(pages, GUARD_BYTES + size, PROT_NONE, 0)) return false;
    pages->data += GUARD_BYTES;
    return keep_if(mprotect(pages->data, size, PROT_READ | PROT_WRITE) == 0, pages);
}

static void flush_instructions(unsigned char *code, size_t size) {
#ifdef __APPLE__
    sys_icache_invalidate(code, size);
#else
    __builtin___clear_cache((char *)code, (char *)code + size);
#endif
}

bool system_allocate_code(system_pages *pages, const void *code, size_t size) {
#if defined(__APPLE__) && defined(__aarch64__)
    /* What a hardened program may run. Each thread sees such pages as writable or executable, never both. */
    if (reserve(pages, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_JIT)) {
        pthread_jit_write_protect_np(false);
        memcpy(pages->data, code, size);
        pthread_jit_write_protect_np(true);
        flush_instructions(pages->data, size);
        return true;
    }
#endif
    if (!reserve(pages, size, PROT_READ | PROT_WRITE, 0)) return false;
    memcpy(pages->data, code, size);
    flush_instructions(pages->data, size);
    return keep_if(mprotect(pages->data, size, PROT_READ | PROT_EXEC) == 0, pages);
}

void system_use_huge_pages(unsigned char *data, size_t size, bool is_wanted) {
#ifdef MADV_HUGEPAGE
    size_t before = -(uintptr_t)data % HUGE_PAGE_BYTES;
    if (size <= before) return;
    data += before;
    size = (size - before) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    madvise(data, size, is_wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    if (!is_wanted) return;
    volatile unsigned char *bytes = data;
    for (size_t at = 0; at < size; at += HUGE_PAGE_BYTES) bytes[at] = bytes[at]; /* or it passes them over */
    madvise(data, size, COLLAPSE_ADVICE);
#else
    (void)data, (void)size, (void)is_wanted;
#endif
}

void system_release(system_pages *pages) {
    if (pages->mapping) munmap(pages->mapping, pages->mapping_size);
    *pages = (system_pages){0};
}
