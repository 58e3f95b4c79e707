/* Describes, self-tests, runs and times a bundle. Tensors are raw files of little-endian, row-major elements.
 */
#include <cldnnrt.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef _WIN32
#include <windows.h>
#endif

static const char usage[] =
    "usage: cldnn-run BUNDLE [-i NAME=FILE]... [-o NAME=FILE]... [--shape NAME=1x3x224x224]...\n"
    "                 [--plan N] [--device D] [--self-test] [--no-verify] [--prepare] [--time RUNS]\n"
    "                 [--threads N] [--seed N] [--timeout SECONDS]\n"
    "With a bundle alone, lists its plans. Inputs have the shapes of plan N (default 0), with each range\n"
    "at its typical size, unless --shape gives others. With --time, inputs without a file are zeros.\n";

typedef struct arguments {
    int count;
    char **words;
} arguments;

static void fail(const char *subject, const char *message) {
    fprintf(stderr, "error: %s%s%s\n", subject, *subject ? ": " : "", message);
    exit(1);
}

static void check(cldnn_status status) {
    if (status != CLDNN_OK) fail("", cldnn_error());
}

static void *zeros(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) fail("", "out of memory");
    return memory;
}

#ifdef _WIN32
static FILE *open_file(const char *path, const char *mode) {
    int length = MultiByteToWideChar(CP_UTF8, 0, path, -1, NULL, 0);
    wchar_t *wide = zeros((size_t)length, sizeof *wide);
    MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, length);
    FILE *file = _wfopen(wide, *mode == 'r' ? L"rb" : L"wb");
    free(wide);
    return file;
}

static double milliseconds(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return 1e3 * (double)ticks.QuadPart / (double)rate.QuadPart;
}
#else
#define open_file fopen

static double milliseconds(void) {
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}
#endif

static bool is_switch(const char *word) {
    return !strcmp(word, "--self-test") || !strcmp(word, "--no-verify") || !strcmp(word, "--prepare");
}

static bool is_valid(arguments given) {
    static const char *const options[] = {"-i",     "-o",        "--shape", "--plan",   "--device",
                                          "--time", "--threads", "--seed",  "--timeout"};
    for (int index = 2; index < given.count; index++) {
        if (is_switch(given.words[index])) continue;
        bool known = false;
        for (size_t each = 0; each < sizeof options / sizeof *options; each++)
            known |= !strcmp(given.words[index], options[each]);
        if (!known || ++index == given.count) return false;
    }
    return given.count >= 2 && given.words[1][0] != '-';
}

/* The value of `option`, or with `name` what follows "name=" in it. NULL if absent. */
static const char *find(arguments given, const char *option, const char *name) {
    for (int index = 2; index < given.count; index++) {
        const char *word = given.words[index], *value = is_switch(word) ? word : given.words[++index];
        if (strcmp(word, option) != 0) continue;
        if (!name) return value;
        if (!strncmp(value, name, strlen(name)) && value[strlen(name)] == '=')
            return value + strlen(name) + 1;
    }
    return NULL;
}

/* Fails if `option` names a tensor that is not among `tensors`. */
static void check_names(arguments given, const char *option, const cldnn_tensor *tensors, size_t count) {
    for (int index = 2; index + 1 < given.count; index++) {
        if (strcmp(given.words[index], option) != 0) continue;
        arguments single = {4, given.words + index - 2};
        bool known = false;
        for (size_t each = 0; each < count; each++) known |= find(single, option, tensors[each].name) != NULL;
        if (!known) fail(given.words[index + 1], "the model has no such tensor");
    }
}

static uint64_t number(const char *text) {
    if (text && (!*text || text[strspn(text, "0123456789")])) fail(text, "not a whole number");
    errno = 0;
    uint64_t value = text ? strtoull(text, NULL, 10) : 0;
    if (errno) fail(text, "too large");
    return value;
}

static double seconds(const char *text) {
    char *end;
    double value = strtod(text, &end);
    if (*end || !(value > 0)) fail(text, "not a positive number of seconds");
    return value;
}

typedef cldnn_status range_finder(const cldnn_model *, size_t, size_t, size_t, cldnn_range *);

/* With `ranges`, it is tensor `index` of a plan. */
static void print_tensor(const char *role, const cldnn_tensor *tensor, range_finder *ranges,
                         const cldnn_model *model, size_t plan, size_t index) {
    printf("  %s %s: %s [", role, tensor->name, cldnn_type_name(tensor->type));
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        cldnn_range range = {0};
        if (ranges) check(ranges(model, plan, index, axis, &range));
        if (axis) printf(", ");
        if (range.name) printf("%s%s%zu..", range.name, *range.name ? "=" : "", range.low);
        printf("%zu", tensor->shape[axis]);
    }
    printf("]\n");
}

static cldnn_status state_range(const cldnn_model *model, size_t plan, size_t index, size_t axis,
                                cldnn_range *range) {
    (void)plan;
    return cldnn_state_range(model, index, axis, range);
}

static void print_plans(const cldnn_model *model) {
    cldnn_tensor tensor;
    for (size_t plan = 0; plan < cldnn_plan_count(model); plan++) {
        printf("plan %zu\n", plan);
        for (size_t index = 0; !cldnn_describe_input(model, plan, index, &tensor); index++)
            print_tensor("input", &tensor, cldnn_input_range, model, plan, index);
        for (size_t index = 0; !cldnn_describe_output(model, plan, index, &tensor); index++)
            print_tensor("output", &tensor, cldnn_output_range, model, plan, index);
        for (size_t index = 0; !cldnn_describe_state(model, index, &tensor); index++)
            print_tensor("state", &tensor, state_range, model, plan, index);
    }
}

static void read_input(arguments given, cldnn_tensor *tensor) {
    const char *shape = find(given, "--shape", tensor->name), *path = find(given, "-i", tensor->name);
    if (shape) tensor->rank = 0;
    for (char *end; shape && *shape; shape = end + (*end == 'x')) {
        if (tensor->rank == CLDNN_MAX_RANK) fail(tensor->name, "the shape has too many axes");
        tensor->shape[tensor->rank++] = strtoul(shape, &end, 10);
        if (end == shape) fail(tensor->name, "a shape looks like 1x3x224x224");
    }
    tensor->capacity = cldnn_tensor_bytes(tensor);
    tensor->data = zeros(tensor->capacity, 1);
    if (!path && find(given, "--time", NULL)) return;
    if (!path) fail(tensor->name, "this input needs a file; give it with -i NAME=FILE");
    FILE *file = open_file(path, "rb");
    if (!file) fail(path, strerror(errno));
    if (fread(tensor->data, 1, tensor->capacity + 1, file) != tensor->capacity) {
        fprintf(stderr, "error: %s: input %s takes exactly %zu bytes\n", path, tensor->name,
                tensor->capacity);
        exit(1);
    }
    fclose(file);
}

static void write_output(const char *path, const cldnn_tensor *tensor) {
    size_t size = cldnn_tensor_bytes(tensor);
    FILE *file = open_file(path, "wb");
    if (!file || fwrite(tensor->data, 1, size, file) != size || fclose(file) != 0)
        fail(path, strerror(errno));
}

static int ascending(const void *one, const void *other) {
    double difference = *(const double *)one - *(const double *)other;
    return (difference > 0) - (difference < 0);
}

static void run(cldnn_model *model, arguments given) {
    size_t input_count = cldnn_input_count(model), output_count = cldnn_output_count(model);
    cldnn_tensor *inputs = zeros(input_count + output_count, sizeof *inputs), *outputs = inputs + input_count;
    for (size_t index = 0; index < input_count; index++) {
        size_t plan = number(find(given, "--plan", NULL));
        check(cldnn_describe_input(model, plan, index, &inputs[index]));
        for (size_t axis = 0; axis < inputs[index].rank; axis++) {
            cldnn_range range;
            check(cldnn_input_range(model, plan, index, axis, &range));
            inputs[index].shape[axis] = range.typical;
        }
    }
    for (size_t index = 0; index < output_count;
         index++) { /* room for the largest plan, since shapes choose it */
        for (size_t plan = 0; plan < cldnn_plan_count(model); plan++) {
            cldnn_tensor candidate;
            check(cldnn_describe_output(model, plan, index, &candidate));
            if (candidate.capacity >= outputs[index].capacity) outputs[index] = candidate;
        }
        outputs[index].data = zeros(outputs[index].capacity, 1);
    }
    check_names(given, "-i", inputs, input_count);
    check_names(given, "--shape", inputs, input_count);
    check_names(given, "-o", outputs, output_count);
    for (size_t index = 0; index < input_count; index++) read_input(given, &inputs[index]);

    check(cldnn_run(model, inputs, input_count, outputs, output_count));
    for (size_t index = 0; index < output_count; index++) {
        const char *path = find(given, "-o", outputs[index].name);
        print_tensor("output", &outputs[index], NULL, NULL, 0, 0);
        if (path) write_output(path, &outputs[index]);
    }

    size_t runs = number(find(given, "--time", NULL));
    double *times = zeros(runs, sizeof *times);
    for (size_t index = 0; index < runs; index++) {
        if (cldnn_state_count(model)) check(cldnn_reset(model)); /* or the inputs might no longer fit */
        double started = milliseconds();
        check(cldnn_run(model, inputs, input_count, outputs, output_count));
        times[index] = milliseconds() - started;
    }
    qsort(times, runs, sizeof *times, ascending);
    if (runs)
        printf("%zu runs, host to host: median %.3f ms, fastest %.3f ms\n", runs, times[runs / 2], times[0]);
    free(times);
    for (size_t index = 0; index < input_count + output_count; index++) free(inputs[index].data);
    free(inputs);
}

static int execute(arguments given) {
    if (!is_valid(given)) {
        fputs(usage, stderr);
        return 2;
    }
    cldnn_options options = CLDNN_OPTIONS_INIT;
    options.device = find(given, "--device", NULL);
    options.threads = number(find(given, "--threads", NULL));
    if (find(given, "--threads", NULL) && !options.threads) fail("--threads", "must be at least 1");
    options.seed = number(find(given, "--seed", NULL));
    if (find(given, "--timeout", NULL)) options.timeout = seconds(find(given, "--timeout", NULL));
    bool prepare = find(given, "--prepare", NULL), self_test = find(given, "--self-test", NULL);
    options.no_verify = self_test || find(given, "--no-verify", NULL); /* --self-test gives its own report */
    cldnn_model *model;
    check(cldnn_load(given.words[1], &options, &model));
    if (*cldnn_error()) fprintf(stderr, "warning: %s\n", cldnn_error());
    printf("%s on %s\n", cldnn_target(model), cldnn_device_name(model));

    if (prepare) check(cldnn_prepare(model));
    if (self_test) {
        check(cldnn_self_test(model));
        printf("self-test passed\n");
    }
    if (find(given, "-i", NULL) || find(given, "-o", NULL) || find(given, "--time", NULL)) {
        run(model, given);
    } else if (!prepare && !self_test) {
        print_plans(model);
    }
    cldnn_free(model);
    return 0;
}

#ifdef _WIN32
/* The arguments of main would have lost what the system's code page lacks. */
int wmain(int count, wchar_t **wide) {
    char **words = zeros((size_t)count, sizeof *words);
    for (int index = 0; index < count; index++) {
        int size = WideCharToMultiByte(CP_UTF8, 0, wide[index], -1, NULL, 0, NULL, NULL);
        words[index] = zeros((size_t)size, 1);
        WideCharToMultiByte(CP_UTF8, 0, wide[index], -1, words[index], size, NULL, NULL);
    }
    return execute((arguments){count, words});
}
#else
int main(int count, char **words) { return execute((arguments){count, words}); }
#endif
