#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "error.h"
#include "opencl/pocl.h"
#include "system/files.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

/* Every build writes the preprocessed source, even one that is in the cache. */
#define BUILD_BYTES ((size_t)2 << 20)
#define KERNEL_BYTES ((size_t)64 << 10)
#define TICK_SECONDS 0.02 /* by which the time of a file may lag the clock */
#define FORMAT_PATH(path, ...) (snprintf(path, sizeof path, __VA_ARGS__) < (int)sizeof path)

/* Where its kernels are kept, and the folder that it is told of. */
static char cache[MAX_PATH_BYTES], workplace[MAX_PATH_BYTES];
static pid_t workplace_owner;

/* An errno, or 0. Only an attempt sees quotas too. */
static int lack_of_room(const char *folder, size_t size) {
    struct rlimit limit; /* a file past it would end the process */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size) return EFBIG;
    char path[MAX_PATH_BYTES];
    if (!FORMAT_PATH(path, "%s/room-XXXXXX", folder)) return ENAMETOOLONG;
    int failure = system_make_parents(path), file = mkstemp(path);
    if (file < 0) return failure && errno == ENOENT ? failure : errno;
    unlink(path);
#ifdef __APPLE__
    failure = EOPNOTSUPP;
#else
    failure = posix_fallocate(file, 0, (off_t)size);
#endif
    close(file);
    return failure == EOPNOTSUPP || failure == EINVAL ? 0 : failure;
}

/* Returns whether anything matches `pattern` in `folder`. The caller frees `found` either way. */
static bool find(const char *folder, const char *pattern, glob_t *found) {
    char escaped[2 * MAX_PATH_BYTES], whole[3 * MAX_PATH_BYTES];
    size_t length = 0;
    for (; *folder && length + 2 < sizeof escaped; folder++) {
        if (strchr("*?[\\", *folder)) escaped[length++] = '\\';
        escaped[length++] = *folder;
    }
    escaped[length] = '\0';
    *found = (glob_t){0};
    return FORMAT_PATH(whole, "%s/%s", escaped, pattern) && glob(whole, GLOB_NOSORT, NULL, found) == 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *position) {
    (void)status, (void)kind, (void)position;
    return remove(path);
}

static void remove_workplace(void) {
    if (getpid() == workplace_owner) nftw(workplace, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

/* So that what PoCL has compiled stays in use. */
static void link_cache(void) {
    char whole[MAX_PATH_BYTES], link_path[MAX_PATH_BYTES];
    if (!realpath(cache, whole)) return;
    glob_t found;
    find(whole, "??", &found);
    for (size_t index = 0; index < found.gl_pathc; index++) {
        const char *folder = found.gl_pathv[index];
        if (!FORMAT_PATH(link_path, "%s%s", workplace, strrchr(folder, '/')) || symlink(folder, link_path))
            break;
    }
    globfree(&found);
}

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

void pocl_find_cache(void) {
    if (cache[0]) return;
    const char *own = variable("POCL_CACHE_DIR"), *user = variable("XDG_CACHE_HOME"),
               *home = variable("HOME");
    snprintf(cache, sizeof cache, "%s%s",
             own    ? own
             : user ? user
             : home ? home
                    : "/tmp",
             own             ? ""
             : user || !home ? "/pocl/kcache"
                             : "/.cache/pocl/kcache");
    strcpy(workplace, cache);
    int failure = lack_of_room(cache, 2 * BUILD_BYTES);
    const char *parents[] = {variable("TMPDIR"), "/tmp", "/dev/shm"};
    for (size_t index = 0; failure && index < sizeof parents / sizeof *parents; index++) {
        char made[MAX_PATH_BYTES];
        const char *parent = parents[index];
        if (!parent || access(parent, W_OK) || lack_of_room(parent, 2 * BUILD_BYTES)) continue;
        if (!FORMAT_PATH(made, "%s/cldnn-pocl-XXXXXX", parent) || !mkdtemp(made)) continue;
        setenv("POCL_CACHE_DIR", strcpy(workplace, made), 1);
        workplace_owner = getpid();
        atexit(remove_workplace);
        if (failure == ENOSPC || failure == EDQUOT) {
            link_cache();
        } else {
            strcpy(cache, workplace);
        }
        return;
    }
}

static double seconds_of(struct timespec time) { return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec; }

double pocl_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return seconds_of(now);
}

static bool links_kernels(const device *owner) { return owner->is_pocl && !strcmp(owner->kind, "cpu"); }

static bool has_linker(const device *owner) {
    const char *beside_clang =
        strstr(owner->platform_version, "debian") ? "/usr/bin/ld" : "/usr/local/bin/ld";
    for (const char *folder = getenv("PATH"); folder && *folder; folder += *folder == ':') {
        char path[MAX_PATH_BYTES];
        int length = (int)strcspn(folder, ":");
        if (FORMAT_PATH(path, "%.*s/ld", length, folder) && access(path, X_OK) == 0) return true;
        folder += length;
    }
    return access(beside_clang, X_OK) == 0;
}

/* From version 7 on, a launch can safely find out whether there is a linker somewhere else. */
static bool would_abort_in_linking(const device *owner) {
    const char *name = strcasestr(owner->platform_version, "PoCL ");
    return name && atoi(name + strlen("PoCL ")) < 7 && !has_linker(owner);
}

static int lack_of_room_for(size_t kernels) { return lack_of_room(cache, (kernels + 4) * KERNEL_BYTES); }

/* `failure` is an errno, or 0 for the linker. */
static cldnn_status append_cause(const char *folder, int failure) {
    if (failure) {
        error_append("PoCL cannot write to its cache '%s': %s; make room, or set POCL_CACHE_DIR", folder,
                     strerror(failure));
    } else {
        error_append("PoCL needs the linker `ld`, which is not on the PATH; install binutils");
    }
    return CLDNN_DEVICE_ERROR;
}

void pocl_explain(const device *owner) {
    if (!links_kernels(owner)) return;
    int failure = lack_of_room_for(1);
    if (!failure && has_linker(owner)) return;
    error_append("\n");
    append_cause(cache, failure);
}

cldnn_status pocl_require_room_to_build(const device *owner, const program *source) {
    int failure = owner->is_pocl ? lack_of_room(workplace, BUILD_BYTES + 2 * strlen(source->source)) : 0;
    if (!failure) return CLDNN_OK;
    error_raise(CLDNN_DEVICE_ERROR, "the kernels cannot be built: ");
    return append_cause(workplace, failure);
}

cldnn_status pocl_require_compiler(const device *owner, size_t kernels) {
    if (!links_kernels(owner)) return CLDNN_OK;
    int failure = lack_of_room_for(kernels);
    if (!failure && !would_abort_in_linking(owner)) return CLDNN_OK;
    error_raise(CLDNN_DEVICE_ERROR, "the kernels cannot be compiled: ");
    return append_cause(cache, failure);
}

static bool is_compiled(const char *folder, const launch *call) {
    size_t sizes[3] = {1, 1, 1};
    char pattern[MAX_PATH_BYTES];
    if (call->local_size) {
        memcpy(sizes, call->local_size, call->dimensions * sizeof *sizes);
        snprintf(pattern, sizeof pattern, "%s/%zu-%zu-%zu-*/*.so", call->kernel, sizes[0], sizes[1],
                 sizes[2]);
    } else {
        snprintf(pattern, sizeof pattern, "%s/[1-9]*/*.so", call->kernel);
    }
    glob_t found;
    bool exists = find(folder, pattern, &found);
    globfree(&found);
    return exists;
}

/* Whether no earlier launch has the same program, and with `by_kernel` the same kernel. */
static bool is_first(const launch *calls, const launch *call, bool by_kernel) {
    for (const launch *earlier = calls; earlier < call; earlier++) {
        if (earlier->program == call->program && (!by_kernel || !strcmp(earlier->kernel, call->kernel)))
            return false;
    }
    return true;
}

/* Of one program's kernels. PoCL marks a program's folder in the cache each time that it builds it. */
static size_t count_uncompiled(const launch *calls, size_t count, size_t which, double built_at) {
    size_t fewest = NONE;
    glob_t marks;
    find(workplace, "?\?/*/last_accessed", &marks);
    for (size_t index = 0; index < marks.gl_pathc; index++) {
        char *path = marks.gl_pathv[index];
        struct stat status;
        if (stat(path, &status) || seconds_of(status.st_mtim) < built_at - TICK_SECONDS) continue;
        *strrchr(path, '/') = '\0';
        size_t missing = 0;
        for (const launch *call = calls; call < calls + count; call++)
            missing += call->program == which && is_first(calls, call, true) && !is_compiled(path, call);
        if (missing < fewest) fewest = missing;
    }
    globfree(&marks);
    return fewest == NONE ? 0 : fewest;
}

cldnn_status pocl_require_launchable(const device *owner, const launch *calls, size_t count,
                                     const double *built_at) {
    if (!links_kernels(owner)) return CLDNN_OK;
    const launch *end = calls + count;
    size_t kernels = 0, missing = 0;
    for (const launch *call = calls; call < end; call++) kernels += is_first(calls, call, true);
    if (!lack_of_room_for(kernels) && !would_abort_in_linking(owner)) return CLDNN_OK;
    for (const launch *call = calls; call < end; call++) {
        if (is_first(calls, call, false))
            missing += count_uncompiled(calls, count, call->program, built_at[call->program]);
    }
    return missing ? pocl_require_compiler(owner, missing) : CLDNN_OK;
}
