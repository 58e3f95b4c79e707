/* All that C99 lacks. A port to another operating system replaces the two *_posix.c files. */
#ifndef CLDNN_SYSTEM_H
#define CLDNN_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>

#if defined(_MSC_VER)
#define THREAD_LOCAL __declspec(thread)
#else
#define THREAD_LOCAL __thread
#endif

#define MAX_PATH_BYTES 4096

typedef struct system_file {
    const unsigned char *data; /* NULL unless it is mapped */
    size_t size;
    bool is_read_only;
    int handle;
    double modified;
} system_file;

/* Maps a file for reading. Returns NULL, or why it cannot. */
const char *system_map(const char *path, system_file *file);
void system_unmap(system_file *file);
/* Whether a file that is still mapped has been written to. */
bool system_changed(const system_file *file);
/* Lets a range of a mapped file leave memory until it is read again. */
void system_evict(const unsigned char *data, size_t size);

/* Writes the runtime's folder in the user's cache, or "" if there is none, to MAX_PATH_BYTES at `folder`. */
void system_cache_folder(char *folder);
/* Makes the folders that `path` lies in. Returns 0, or the last errno. */
int system_make_parents(char *path);
/* Writes a file atomically, and makes its folders. */
bool system_replace_file(const char *path, const void *data, size_t size);

/* Sets an environment variable that is not set yet. */
void system_default_variable(const char *name, const char *value);

typedef struct system_lock system_lock;
system_lock *system_lock_new(void);
void system_lock_free(system_lock *lock);
void system_lock_acquire(system_lock *lock);
void system_lock_release(system_lock *lock);
/* Guards the search for devices, which drivers do not make safe for threads. */
system_lock *system_global_lock(void);

/* Whether the first call of this function was made in another process, which then forked. */
bool system_forked(void);

double system_seconds(void);
void system_sleep(double seconds);

#endif
