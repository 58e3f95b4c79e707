/* Threads, what they wait on, and time. */
#ifndef CLDNN_SYSTEM_THREADS_H
#define CLDNN_SYSTEM_THREADS_H

#include <stdbool.h>
#include <stddef.h>

/* In the child of a fork, every lock is free. */
typedef struct system_lock system_lock;
system_lock *system_lock_new(void);
void system_lock_free(system_lock *lock);
void system_lock_acquire(system_lock *lock);
void system_lock_release(system_lock *lock);
/* Makes a fork wait for the lock, so that the child finds what it guards whole. */
void system_lock_delay_forks(system_lock *lock);
/* Guards what is done once for a process, and the search for devices, which drivers do not make safe. */
system_lock *system_global_lock(void);

/* Differs in the child of a fork. Makes no system call. */
unsigned system_forks(void);

/* It starts at 0 and never passes 1. The signatures are those that an image's scheduler calls. */
typedef struct system_semaphore system_semaphore;
system_semaphore *system_semaphore_new(void);
int system_semaphore_wait(system_semaphore *semaphore, int one);
void system_semaphore_post(system_semaphore *semaphore);
void system_yield(void);

/* A thread that takes none of the program's signals. NULL if the system refuses it. */
typedef struct system_thread system_thread;
system_thread *system_thread_start(void (*work)(void *), void *argument);

/* These take NULL. What `is_inherited` through a fork has lost its thread, and is only forgotten. */
void system_thread_join(system_thread *thread, bool is_inherited);
void system_semaphore_free(system_semaphore *semaphore, bool is_inherited);

/* The cores that the process can keep busy, given its affinity and any quota. At least 1. */
size_t system_cores(void);

double system_seconds(void);
void system_sleep(double seconds);

#endif
