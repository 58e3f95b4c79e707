#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "system/cgroup.h"
#include "system/threads.h"

struct system_lock {
    pthread_mutex_t mutex;
    bool delays_forks;
    system_lock *next;
};

/* The global lock heads the list of all locks. A fork holds the list's mutex. */
static system_lock global_lock = {PTHREAD_MUTEX_INITIALIZER, false, NULL};
static pthread_mutex_t list_mutex = PTHREAD_MUTEX_INITIALIZER;
static bool is_forking;
static unsigned forks;

static void before_fork(void) {
    pthread_mutex_lock(&list_mutex);
    __atomic_store_n(&is_forking, true, __ATOMIC_RELAXED);
    for (system_lock *lock = &global_lock; lock; lock = lock->next) {
        if (lock->delays_forks) pthread_mutex_lock(&lock->mutex);
    }
}

static void in_parent(void) {
    for (system_lock *lock = &global_lock; lock; lock = lock->next) {
        if (lock->delays_forks) pthread_mutex_unlock(&lock->mutex);
    }
    __atomic_store_n(&is_forking, false, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&list_mutex);
}

static void in_child(void) {
    for (system_lock *lock = &global_lock; lock; lock = lock->next) pthread_mutex_init(&lock->mutex, NULL);
    pthread_mutex_init(&list_mutex, NULL);
    is_forking = false;
    forks++;
}

static void register_handlers(void) { pthread_atfork(before_fork, in_parent, in_child); }

static void watch_forks(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_handlers);
}

unsigned system_forks(void) {
    watch_forks();
    return forks;
}

system_lock *system_global_lock(void) {
    watch_forks();
    return &global_lock;
}

system_lock *system_lock_new(void) {
    system_lock *lock = calloc(1, sizeof *lock), *head = system_global_lock();
    if (!lock) return NULL;
    pthread_mutex_init(&lock->mutex, NULL);
    pthread_mutex_lock(&list_mutex);
    lock->next = head->next;
    head->next = lock;
    pthread_mutex_unlock(&list_mutex);
    return lock;
}

void system_lock_free(system_lock *lock) {
    if (!lock) return;
    pthread_mutex_lock(&list_mutex);
    system_lock *before = &global_lock;
    while (before->next != lock) before = before->next;
    before->next = lock->next;
    pthread_mutex_unlock(&list_mutex);
    pthread_mutex_destroy(&lock->mutex);
    free(lock);
}

void system_lock_delay_forks(system_lock *lock) {
    pthread_mutex_lock(&list_mutex);
    lock->delays_forks = true;
    pthread_mutex_unlock(&list_mutex);
}

void system_lock_acquire(system_lock *lock) {
    /* Mutexes are not fair, so a thread that runs a model in a loop could hold a fork up for ever. */
    if (lock->delays_forks && __atomic_load_n(&is_forking, __ATOMIC_RELAXED)) {
        pthread_mutex_lock(&list_mutex);
        pthread_mutex_unlock(&list_mutex);
    }
    pthread_mutex_lock(&lock->mutex);
}

void system_lock_release(system_lock *lock) { pthread_mutex_unlock(&lock->mutex); }

/* macOS has no unnamed sem_t. */
struct system_semaphore {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool is_posted;
};

system_semaphore *system_semaphore_new(void) {
    system_semaphore *semaphore = calloc(1, sizeof *semaphore);
    if (!semaphore) return NULL;
    pthread_mutex_init(&semaphore->mutex, NULL);
    pthread_cond_init(&semaphore->changed, NULL);
    return semaphore;
}

int system_semaphore_wait(system_semaphore *semaphore, int one) {
    pthread_mutex_lock(&semaphore->mutex);
    while (!semaphore->is_posted) pthread_cond_wait(&semaphore->changed, &semaphore->mutex);
    semaphore->is_posted = false;
    pthread_mutex_unlock(&semaphore->mutex);
    return one;
}

void system_semaphore_post(system_semaphore *semaphore) {
    pthread_mutex_lock(&semaphore->mutex);
    semaphore->is_posted = true;
    pthread_mutex_unlock(&semaphore->mutex);
    pthread_cond_signal(&semaphore->changed);
}

void system_semaphore_free(system_semaphore *semaphore, bool is_inherited) {
    if (semaphore && !is_inherited) {
        pthread_cond_destroy(&semaphore->changed);
        pthread_mutex_destroy(&semaphore->mutex);
    }
    free(semaphore);
}

void system_yield(void) { sched_yield(); }

struct system_thread {
    pthread_t handle;
    void (*work)(void *);
    void *argument;
};

static void *thread_main(void *own) {
    const system_thread *thread = own;
    thread->work(thread->argument);
    return NULL;
}

system_thread *system_thread_start(void (*work)(void *), void *argument) {
    system_thread *thread = malloc(sizeof *thread);
    if (!thread) return NULL;
    thread->work = work;
    thread->argument = argument;
    /* A thread starts with its maker's mask. Its own faults must still reach the program's crash handler. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t index = 0; index < sizeof faults / sizeof *faults; index++)
        sigdelset(&blocked, faults[index]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int failure = pthread_create(&thread->handle, NULL, thread_main, thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!failure) return thread;
    free(thread);
    return NULL;
}

void system_thread_join(system_thread *thread, bool is_inherited) {
    if (thread && !is_inherited) pthread_join(thread->handle, NULL);
    free(thread);
}

static long allowed_cores(void) {
#ifdef __linux__
    cpu_set_t sets[8]; /* one is too small for a machine with over 1024 cores */
    if (sched_getaffinity(0, sizeof sets, sets) == 0) return CPU_COUNT_S(sizeof sets, sets);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

size_t system_cores(void) {
    long allowed = allowed_cores();
    if (allowed <= 1) return 1;
    size_t quota = cgroup_cores("/proc/self");
    return quota < (size_t)allowed ? quota : (size_t)allowed;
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
