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

const char *system_map(const char *path, const unsigned char **data, size_t *size) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return strerror(errno);
    const char *fault = NULL;
    struct stat status;
    if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0) {
        fault = "it is empty, or not a regular file";
    } else {
        *size = (size_t)status.st_size;
        *data = mmap(NULL, *size, PROT_READ, MAP_SHARED, file, 0);
        if (*data == MAP_FAILED) fault = strerror(errno);
    }
    close(file);
    return fault;
}

void system_unmap(const unsigned char *data, size_t size) { munmap((void *)data, size); }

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
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void system_sleep(double seconds) {
    struct timespec pause = {(time_t)seconds, (long)(1e9 * (seconds - (double)(time_t)seconds))};
    nanosleep(&pause, NULL);
}
