/* Drives native models for test_c_native.py. The linker sends the library's calls to the wrappers. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "expect.h"

#define TILES 4096

static int started, joined, thread_limit = 1 << 30;
static bool refuses_code;

void *__real_mmap(void *, size_t, int, int, int, off_t);
int __real_mprotect(void *, size_t, int);
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __real_pthread_join(pthread_t, void **);

void *__wrap_mmap(void *at, size_t size, int protection, int flags, int file, off_t offset) {
    EXPECT(!(protection & PROT_EXEC));
    return __real_mmap(at, size, protection, flags, file, offset);
}

int __wrap_mprotect(void *at, size_t size, int protection) {
    EXPECT(!(protection & PROT_EXEC && protection & PROT_WRITE));
    return refuses_code && protection & PROT_EXEC ? -1 : __real_mprotect(at, size, protection);
}

typedef struct beginning {
    void *(*work)(void *), *with;
    bool is_under_way;
} beginning;

static void *begin(void *given) {
    beginning own = *(beginning *)given;
    __atomic_store_n(&((beginning *)given)->is_under_way, true, __ATOMIC_RELEASE);
    return own.work(own.with);
}

/* A thread that is starting can hold the sanitizer's own locks, which the child of a fork would never get. */
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*work)(void *), void *with) {
    if (started == thread_limit) return EAGAIN;
    started++;
    beginning own = {work, with, false};
    int code = __real_pthread_create(thread, how, begin, &own);
    while (!code && !__atomic_load_n(&own.is_under_way, __ATOMIC_ACQUIRE)) sched_yield();
    return code;
}

int __wrap_pthread_join(pthread_t thread, void **result) {
    joined++;
    return __real_pthread_join(thread, result);
}

static bool has_mapped(const char *name) {
    FILE *maps = fopen("/proc/self/maps", "r");
    bool found = false;
    for (char line[4096]; fgets(line, sizeof line, maps);) found |= strstr(line, name) != NULL;
    fclose(maps);
    return found;
}

static cldnn_model *load_with(const char *path, size_t threads, double timeout) {
    const cldnn_options options = {.struct_size = sizeof options, .timeout = timeout, .threads = threads};
    return load(path, &options);
}

static cldnn_status churn(cldnn_model *model, int rounds, unsigned *runs) {
    cldnn_tensor input = {"x", CLDNN_I32, 0, {0}, &rounds, sizeof rounds};
    cldnn_tensor output = {.name = "runs", .data = runs, .capacity = TILES * sizeof *runs};
    return cldnn_run(model, &input, 1, &output, runs != NULL);
}

/* Runs once more, and returns how many runs the state has counted, in all tiles alike. */
static unsigned count_runs(cldnn_model *model) {
    unsigned runs[TILES];
    EXPECT(churn(model, 10, runs) == CLDNN_OK);
    for (int tile = 0; tile < TILES; tile++) EXPECT(runs[tile] == runs[0]);
    return runs[0];
}

static int workers_for(const char *path, size_t threads) {
    started = joined = 0;
    cldnn_model *model = load_with(path, threads, 0);
    EXPECT(started == 0 && count_runs(model) == 1 && count_runs(model) == 2 && joined == 0);
    cldnn_free(model);
    EXPECT(joined == started);
    return started;
}

static void large(const char *path) {
    EXPECT(workers_for(path, 1) == 0 && workers_for(path, 7) == 6);
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    EXPECT(sched_setaffinity(0, sizeof one, &one) == 0 && workers_for(path, 0) == 0);
    thread_limit = 2;
    EXPECT(workers_for(path, 7) == 2);
    EXPECT(!has_mapped("OpenCL"));
}

static void small(const char *path) { EXPECT(workers_for(path, 7) == 0); }

static void no_code(const char *path) {
    cldnn_model *model;
    refuses_code = true;
    EXPECT_ERROR(cldnn_load(path, NULL, &model), CLDNN_DEVICE_ERROR, "does not let this process load");
}

/* The whole run would take many minutes. */
static void stopped(const char *path) {
    for (size_t threads = 1; threads <= 3; threads += 2) {
        cldnn_model *model = load_with(path, threads, 0.01);
        for (int round = 0; round < 2; round++)
            EXPECT_ERROR(churn(model, 30000000, NULL), CLDNN_DEVICE_ERROR, "timeout expired");
        unsigned runs[TILES];
        while (churn(model, 0, runs) != CLDNN_OK) EXPECT(strstr(cldnn_error(), "before the device finished"));
        EXPECT(runs[0] == 1 && runs[TILES - 1] == 1);
        cldnn_free(model);
    }
}

static void endless(const char *path) {
    cldnn_model *model = load_with(path, 1, 0.01);
    /* On a busy machine the run may be stopped before any tile has started. */
    for (int tries = 0; !strstr(cldnn_error(), "still busy"); tries++)
        EXPECT(churn(model, -1, NULL) == CLDNN_DEVICE_ERROR && tries < 1000);
    EXPECT_ERROR(cldnn_reset(model), CLDNN_DEVICE_ERROR, "still busy");
    cldnn_free(model);
    EXPECT(joined == 0 && usleep(20000) == 0); /* the kernel goes on, in memory that must still be there */
}

static void expect_success(pid_t child) {
    int outcome;
    EXPECT(waitpid(child, &outcome, 0) == child && outcome == 0);
}

static bool is_done;

static void *keep_running(void *model) {
    while (!__atomic_load_n(&is_done, __ATOMIC_RELAXED)) churn(model, 10, NULL);
    return NULL;
}

static void forks(const char *path) {
    cldnn_model *model = load_with(path, 3, 0);
    EXPECT(count_runs(model) == 1);
    for (int runs_in_child = 0; runs_in_child < 2; runs_in_child++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(100);
            started = 0;
            if (runs_in_child) EXPECT(count_runs(model) == 2 && count_runs(model) == 3 && started == 2);
            cldnn_free(model);
            EXPECT(workers_for(path, 2) == 1);
            _exit(0);
        }
        expect_success(child);
    }
    EXPECT(count_runs(model) == 2);
    cldnn_free(model);
}

static void forks_in_a_run(const char *path) {
    cldnn_model *model = load_with(path, 3, 0);
    count_runs(model);
    pthread_t other;
    pthread_create(&other, NULL, keep_running, model);
    for (int round = 0; round < 20; round++) {
        usleep(500);
        pid_t child = fork();
        if (child == 0) {
            alarm(100);
            count_runs(model);
            cldnn_free(model);
            _exit(0);
        }
        expect_success(child);
    }
    __atomic_store_n(&is_done, true, __ATOMIC_RELAXED);
    pthread_join(other, NULL);
    cldnn_free(model);
}

static cldnn_status scale(cldnn_model *model, size_t rows, float *y) {
    float x[12] = {1, 1, 1, 1};
    cldnn_tensor input = {"x", CLDNN_F32, 2, {rows, 4}, x, sizeof x};
    cldnn_tensor output = {.name = "y", .data = y, .capacity = sizeof x};
    return cldnn_run(model, &input, 1, &output, 1);
}

static void in_place(const char *path) {
    float y[12];
    cldnn_model *copied = load(path, NULL);
    EXPECT(!has_mapped(path) && chmod(path, 0444) == 0);
    cldnn_model *model = load(path, NULL);
    EXPECT(has_mapped(path) && scale(model, 1, y) == CLDNN_OK && y[3] == 16);
    EXPECT(chmod(path, 0644) == 0 && truncate(path, 0) == 0);
    EXPECT_ERROR(scale(model, 1, y), CLDNN_BUNDLE_ERROR, "overwritten");
    EXPECT(scale(copied, 1, y) == CLDNN_OK && y[3] == 16);
    cldnn_free(model);
    cldnn_free(copied);
}

static void odd_memory(const char *path) {
    static char data[1 << 20];
    size_t size = fread(data + 1, 1, sizeof data - 1, fopen(path, "rb"));
    cldnn_model *model;
    EXPECT(cldnn_load_memory(data + 1, size, NULL, &model) == CLDNN_OK);
    memset(data, 0, sizeof data);
    float y[12];
    EXPECT(scale(model, 3, y) == CLDNN_OK && y[0] == 8 && y[3] == 20);
    cldnn_free(model);
}

/* Of a bundle that has plans for drivers too. */
static void driver_stays_closed(const char *path) {
    cldnn_options options = CLDNN_OPTIONS_INIT;
    options.device = "cpu";
    cldnn_free(load(path, &options));
    EXPECT(!has_mapped("OpenCL"));
    cldnn_model *model = load(path, NULL);
    EXPECT(has_mapped("OpenCL"));
    pid_t child = fork();
    if (child == 0) _exit(strcmp(cldnn_target(load(path, NULL)), "native"));
    expect_success(child);
    cldnn_free(model);
}

int main(int count, char **words) {
#define SCENARIO(name) \
    if (count == 3 && !strcmp(words[1], #name)) return name(words[2]), 0
    SCENARIO(large);
    SCENARIO(small);
    SCENARIO(no_code);
    SCENARIO(stopped);
    SCENARIO(endless);
    SCENARIO(forks);
    SCENARIO(forks_in_a_run);
    SCENARIO(in_place);
    SCENARIO(odd_memory);
    SCENARIO(driver_stays_closed);
    return 2;
}
