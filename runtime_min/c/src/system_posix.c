#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "system.h"

static double seconds_of(struct timespec time) { return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec; }

const char *system_map(const char *path, system_file *file) {
    int handle = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (handle < 0) return strerror(errno);
    const char *fault = "it is empty, or not a regular file";
    struct stat status;
    if (fstat(handle, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0) {
        size_t size = (size_t)status.st_size;
        void *data = mmap(NULL, size, PROT_READ, MAP_SHARED, handle, 0);
        if (data != MAP_FAILED) {
            *file = (system_file){data, size, !(status.st_mode & 0222), handle, seconds_of(status.st_mtim)};
            return NULL;
        }
        fault = strerror(errno);
    }
    close(handle);
    return fault;
}

void system_unmap(system_file *file) {
    if (!file->data) return;
    munmap((void *)file->data, file->size);
    close(file->handle);
    file->data = NULL;
}

bool system_changed(const system_file *file) {
    struct stat status;
    if (!file->data) return false;
    return fstat(file->handle, &status) != 0 || (size_t)status.st_size != file->size ||
           seconds_of(status.st_mtim) != file->modified;
}

void system_evict(const unsigned char *data, size_t size) {
    size_t into_page = (uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
    madvise((void *)(data - into_page), size + into_page, MADV_DONTNEED);
}

void system_default_variable(const char *name, const char *value) { setenv(name, value, 0); }

void system_cache_folder(char *folder) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    folder[0] = '\0';
    if (cache && *cache) {
        snprintf(folder, MAX_PATH_BYTES, "%s/cldnn", cache);
    } else if (home && *home) {
        snprintf(folder, MAX_PATH_BYTES, "%s/.cache/cldnn", home);
    }
}

int system_make_parents(char *path) {
    int failure = 0;
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0700) != 0 && errno != EEXIST && errno != ENOENT) failure = errno;
        *slash = '/';
    }
    return failure;
}

/* The file has no name until it is whole, so a process that is killed leaves nothing. */
static bool write_unnamed(const char *path, const void *data, size_t size) {
    bool written = false;
#ifdef O_TMPFILE
    char folder[MAX_PATH_BYTES], handle[64];
    snprintf(folder, sizeof folder, "%s", path);
    int file = open(dirname(folder), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (file < 0) return false;
    snprintf(handle, sizeof handle, "/proc/self/fd/%d", file);
    if (write(file, data, size) == (ssize_t)size) {
        unlink(path); /* a reader in between finds no file, and never half of one */
        written = linkat(AT_FDCWD, handle, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
    }
    close(file);
#else
    (void)path, (void)data, (void)size;
#endif
    return written;
}

bool system_replace_file(const char *path, const void *data, size_t size) {
    char partial[MAX_PATH_BYTES];
    if (snprintf(partial, sizeof partial, "%s.XXXXXX", path) >= (int)sizeof partial) return false;
    system_make_parents(partial);
    if (write_unnamed(path, data, size)) return true;
    int file = mkstemp(partial);
    if (file < 0) return false;
    bool written = write(file, data, size) == (ssize_t)size;
    written = close(file) == 0 && written && rename(partial, path) == 0;
    if (!written) unlink(partial);
    return written;
}

struct system_lock {
    pthread_mutex_t mutex;
};

system_lock *system_lock_new(void) {
    system_lock *lock = malloc(sizeof *lock);
    if (lock) pthread_mutex_init(&lock->mutex, NULL);
    return lock;
}

void system_lock_free(system_lock *lock) {
    if (lock) pthread_mutex_destroy(&lock->mutex);
    free(lock);
}

void system_lock_acquire(system_lock *lock) { pthread_mutex_lock(&lock->mutex); }

void system_lock_release(system_lock *lock) { pthread_mutex_unlock(&lock->mutex); }

system_lock *system_global_lock(void) {
    static system_lock lock = {PTHREAD_MUTEX_INITIALIZER};
    return &lock;
}

static pid_t first_process;

static void note_process(void) { first_process = getpid(); }

bool system_forked(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, note_process);
    return first_process != getpid();
}

double system_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return seconds_of(now);
}

void system_sleep(double seconds) {
    struct timespec pause = {(time_t)seconds, (long)(1e9 * (seconds - (double)(time_t)seconds))};
    nanosleep(&pause, NULL);
}
