#define _DEFAULT_SOURCE
#include <errno.h>
#include <fcntl.h>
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

bool system_replace_file(const char *path, const void *data, size_t size) {
    char partial[MAX_PATH_BYTES];
    if (snprintf(partial, sizeof partial, "%s.XXXXXX", path) >= (int)sizeof partial) return false;
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(partial, 0700);
        *slash = '/';
    }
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
