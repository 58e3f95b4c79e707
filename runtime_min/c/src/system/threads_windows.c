#include <process.h>
#include <stdlib.h>
#include <windows.h>

#include "system/threads.h"

struct system_lock {
    SRWLOCK handle;
};

system_lock *system_lock_new(void) {
    system_lock *lock = malloc(sizeof *lock);
    if (lock) InitializeSRWLock(&lock->handle);
    return lock;
}

void system_lock_free(system_lock *lock) { free(lock); }

void system_lock_acquire(system_lock *lock) { AcquireSRWLockExclusive(&lock->handle); }

void system_lock_release(system_lock *lock) { ReleaseSRWLockExclusive(&lock->handle); }

system_lock *system_global_lock(void) {
    static system_lock lock = {SRWLOCK_INIT};
    return &lock;
}

/* Windows has no fork. */
void system_lock_delay_forks(system_lock *lock) { (void)lock; }

unsigned system_forks(void) { return 0; }

system_semaphore *system_semaphore_new(void) { return CreateSemaphoreW(NULL, 0, 1, NULL); }

int system_semaphore_wait(system_semaphore *semaphore, int one) {
    WaitForSingleObject(semaphore, INFINITE);
    return one;
}

void system_semaphore_post(system_semaphore *semaphore) { ReleaseSemaphore(semaphore, 1, NULL); }

void system_semaphore_free(system_semaphore *semaphore, bool is_inherited) {
    if (semaphore && !is_inherited) CloseHandle(semaphore);
}

void system_yield(void) { SwitchToThread(); }

struct system_thread {
    HANDLE handle;
    void (*work)(void *);
    void *argument;
};

static unsigned __stdcall thread_main(void *own) {
    const system_thread *thread = own;
    thread->work(thread->argument);
    return 0;
}

system_thread *system_thread_start(void (*work)(void *), void *argument) {
    system_thread *thread = malloc(sizeof *thread);
    if (!thread) return NULL;
    *thread = (system_thread){NULL, work, argument};
    thread->handle = (HANDLE)_beginthreadex(NULL, 0, thread_main, thread, 0, NULL);
    if (thread->handle) return thread;
    free(thread);
    return NULL;
}

void system_thread_join(system_thread *thread, bool is_inherited) {
    if (thread && !is_inherited) {
        WaitForSingleObject(thread->handle, INFINITE);
        CloseHandle(thread->handle);
    }
    free(thread);
}

/* A container's quota is a hard cap on its job, in ten-thousandths of the machine. */
static size_t capped_cores(size_t machine) {
    JOBOBJECT_CPU_RATE_CONTROL_INFORMATION rate = {0};
    const DWORD capped = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
    QueryInformationJobObject(NULL, JobObjectCpuRateControlInformation, &rate, sizeof rate, NULL);
    return (rate.ControlFlags & capped) == capped ? (rate.CpuRate * machine + 9999) / 10000 : machine;
}

size_t system_cores(void) {
    size_t cores = capped_cores(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS)), allowed = 0;
    DWORD_PTR mask = 0, whole; /* it stays 0 for a process that spans groups of 64 cores */
    GetProcessAffinityMask(GetCurrentProcess(), &mask, &whole);
    for (; mask; mask &= mask - 1) allowed++;
    if (allowed && allowed < cores) cores = allowed;
    return cores ? cores : 1;
}

double system_seconds(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

/* Under a millisecond this only yields, since a real sleep may take 16. */
void system_sleep(double seconds) { Sleep((DWORD)(1e3 * seconds)); }
