/* Drives the C runtime for test_c.py, which compiles both with sanitizers. */
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "expect.h"

/* Prints the status of each bundle in a file of sizes and bundles. Exact
 * allocations show any overrun. */
static void load_all(const char *path, size_t no_verify) {
  const cldnn_options options = {.struct_size = sizeof options,
                                 .no_verify = no_verify};
  FILE *file = fopen(path, "rb");
  for (unsigned size; fread(&size, sizeof size, 1, file) == 1;) {
    void *data = malloc(size);
    EXPECT(fread(data, 1, size, file) == size);
    cldnn_model *model;
    cldnn_status status = cldnn_load_memory(data, size, &options, &model);
    EXPECT(status == CLDNN_OK ? model != NULL : !model && *cldnn_error());
    printf("%d\n", status);
    cldnn_free(model);
    free(data);
  }
  fclose(file);
}

static void load_each(const char *path) { load_all(path, 0); }

static void load_each_untested(const char *path) { load_all(path, 1); }

static void *run_squares(void *model) {
  for (int round = 0; round < 1000; round++) {
    float value = (float)(rand() % 1000), x[8] = {0, 0, 0, 0, 0, 0, 0, value},
          y[8];
    cldnn_tensor input = {"x", CLDNN_F32, 2, {2, 4}, x, sizeof x};
    cldnn_tensor output = {.name = "y", .data = y, .capacity = sizeof y};
    EXPECT(cldnn_run(model, &input, 1, &output, 1) == CLDNN_OK);
    EXPECT(output.rank == 2 && output.shape[0] == 2 && y[7] == 16 * value);
  }
  return NULL;
}

static void threads(const char *path) {
  cldnn_model *model = load(path, NULL);
  pthread_t workers[8];
  for (int index = 0; index < 8; index++)
    pthread_create(&workers[index], NULL, run_squares, model);
  for (int index = 0; index < 8; index++)
    pthread_join(workers[index], NULL);
  cldnn_free(model);
}

static void misuse(const char *path) {
  struct {
    cldnn_options known;
    size_t later;
  } newer = {CLDNN_OPTIONS_INIT, 1};
  newer.known.struct_size = sizeof newer;
  cldnn_model *model;
  EXPECT_ERROR(cldnn_load(path, &newer.known, &model), CLDNN_INPUT_ERROR,
               "newer");
  newer.later = 0;
  cldnn_free(load(path, &newer.known));
  newer.known.threads = CLDNN_MAX_THREADS + 1;
  EXPECT_ERROR(cldnn_load(path, &newer.known, &model), CLDNN_INPUT_ERROR,
               "threads is at most 1024");
  cldnn_options older = {
      offsetof(cldnn_options, device), "never read", NULL, 0, 0, 0, 0};
  model = load(path, &older);
  EXPECT(!strcmp(cldnn_metadata(model, "labels"), "cat,dog") &&
         !cldnn_metadata(model, "absent"));

  float x[4] = {0}, y[4];
  const cldnn_tensor input = {"x", CLDNN_F32, 2, {1, 4}, x, sizeof x};
  cldnn_tensor wrong = input,
               output = {.name = "y", .data = y, .capacity = sizeof y};
  wrong.name = "z";
  EXPECT_ERROR(cldnn_run(model, &wrong, 1, &output, 1), CLDNN_INPUT_ERROR,
               "takes 'x'");
  EXPECT_ERROR(cldnn_run(model, &input, 1, &wrong, 1), CLDNN_INPUT_ERROR,
               "gives 'y'");
  EXPECT_ERROR(cldnn_run(model, NULL, 0, &output, 1), CLDNN_INPUT_ERROR,
               "missing");
  wrong = input, wrong.type = CLDNN_I32;
  EXPECT_ERROR(cldnn_run(model, &wrong, 1, &output, 1), CLDNN_INPUT_ERROR,
               "type i32");
  wrong = input, wrong.shape[0] = 2;
  EXPECT_ERROR(cldnn_run(model, &wrong, 1, &output, 1), CLDNN_INPUT_ERROR,
               "'x' [1, 4]");
  wrong = input, wrong.capacity--;
  EXPECT_ERROR(cldnn_run(model, &wrong, 1, &output, 1), CLDNN_INPUT_ERROR,
               "16 bytes");
  output.capacity--;
  EXPECT_ERROR(cldnn_run(model, &input, 1, &output, 1), CLDNN_INPUT_ERROR,
               "room for 16");

  pid_t child = fork();
  if (child == 0)
    _exit(cldnn_run(model, &input, 1, NULL, 0) != CLDNN_DEVICE_ERROR ||
          !strstr(cldnn_error(), "fork"));
  int outcome;
  EXPECT(waitpid(child, &outcome, 0) == child && outcome == 0);
  cldnn_free(model);
}

static float step(cldnn_model *model) {
  float x[4] = {10}, y[4];
  cldnn_tensor input = {"x", CLDNN_F32, 1, {4}, x, sizeof x},
               output = {.name = "y", .data = y, .capacity = sizeof y};
  EXPECT(cldnn_run(model, &input, 1, &output, 1) == CLDNN_OK);
  return y[0];
}

static void state(const char *path) {
  cldnn_model *model = load(path, NULL);
  EXPECT(truncate(path, 0) == 0);
  EXPECT(step(model) == 11);
  EXPECT(cldnn_self_test(model) == CLDNN_OK);
  EXPECT(step(model) == 21);
  EXPECT(cldnn_reset(model) == CLDNN_OK);
  EXPECT(step(model) == 11);
  cldnn_free(model);
}

static void in_place(const char *path) {
  EXPECT(chmod(path, 0444) == 0);
  cldnn_options options = CLDNN_OPTIONS_INIT;
  options.device = "cpu";
  cldnn_model *model = load(path, &options);
  EXPECT(cldnn_self_test(model) == CLDNN_OK);
  EXPECT(chmod(path, 0644) == 0 && truncate(path, 0) == 0);
  EXPECT_ERROR(cldnn_self_test(model), CLDNN_BUNDLE_ERROR, "overwritten");
  cldnn_free(model);
}

static cldnn_status spin(cldnn_model *model, int rounds) {
  cldnn_tensor input = {"x", CLDNN_I32, 0, {0}, &rounds, sizeof rounds};
  return cldnn_run(model, &input, 1, NULL, 0);
}

static void stalls(const char *path) {
  cldnn_model *model = load(path, NULL);
  EXPECT_ERROR(spin(model, -1), CLDNN_DEVICE_ERROR, "status 7");
  EXPECT(spin(model, 1) == CLDNN_OK);
  cldnn_free(model);
  cldnn_options options = CLDNN_OPTIONS_INIT;
  options.timeout = 0.05;
  model = load(path, &options);
  EXPECT_ERROR(spin(model, 400000000), CLDNN_DEVICE_ERROR, "timeout expired");
  EXPECT_ERROR(spin(model, 1), CLDNN_DEVICE_ERROR, "still busy");
  for (int tries = 0; spin(model, 1) != CLDNN_OK; tries++)
    EXPECT(usleep(50000) == 0 && tries < 1000);
  cldnn_free(model);
}

/* A loop that ends only if `by` makes `x` small. */
static void endless(const char *path) {
  cldnn_options options = CLDNN_OPTIONS_INIT;
  cldnn_model *model = load(path, &options);
  EXPECT(cldnn_prepare(model) == CLDNN_OK);
  cldnn_free(model);
  options.timeout = 0.5;
  model = load(path, &options);
  float x[6] = {1}, by = 1, y[6];
  cldnn_tensor inputs[] = {{"x", CLDNN_F32, 1, {6}, x, sizeof x},
                           {"by", CLDNN_F32, 0, {0}, &by, sizeof by}};
  cldnn_tensor output = {"y", CLDNN_F32, 1, {6}, y, sizeof y};
  EXPECT_ERROR(cldnn_run(model, inputs, 2, &output, 1), CLDNN_DEVICE_ERROR,
               "timeout expired");
  by = 0.5f;
  for (int tries = 0; cldnn_run(model, inputs, 2, &output, 1); tries++)
    EXPECT(usleep(50000) == 0 && tries < 1000);
  EXPECT(y[0] == 0.0625f);
  cldnn_free(model);
}

static void verify(const char *path) {
  cldnn_options options = CLDNN_OPTIONS_INIT;
  options.verify = 1;
  cldnn_model *model = load(path, &options);
  EXPECT(!strcmp(cldnn_target(model), "generic") &&
         strstr(cldnn_error(), "'faulty' failed"));
  cldnn_free(model);
}

static void faults(const char *path) {
  cldnn_model *model = load(path, NULL);
  int index = 1;
  float total;
  cldnn_tensor input = {"x", CLDNN_I32, 0, {0}, &index, sizeof index};
  cldnn_tensor output = {.name = "y", .data = &total, .capacity = sizeof total};
  EXPECT(cldnn_run(model, &input, 1, &output, 1) == CLDNN_OK && total == 2);
  EXPECT_ERROR(spin(model, 4), CLDNN_INPUT_ERROR, "layer 'pick?[2J': an index");
  EXPECT_ERROR(spin(model, 100), CLDNN_RANGE_ERROR, "too large");
  EXPECT(cldnn_self_test(model) == CLDNN_OK); /* whose own input is at fault */
  EXPECT(spin(model, 0) == CLDNN_OK);
  EXPECT_ERROR(spin(model, 1000), CLDNN_DEVICE_ERROR, "fault 3");
  EXPECT_ERROR(spin(model, -7), CLDNN_DEVICE_ERROR, "gave up");
  EXPECT(cldnn_run(model, &input, 1, &output, 1) == CLDNN_OK && total == 5);
  cldnn_free(model);
}

/* The plan for one row is wrong, and is tested when the file has gone and the
 * state has moved on. */
static void first_use(const char *path) {
  cldnn_model *model = load(path, NULL);
  EXPECT(truncate(path, 0) == 0 && step(model) == 11);
  float x[8] = {0};
  cldnn_tensor input = {"x", CLDNN_F32, 2, {1, 4}, x, sizeof x};
  for (int round = 0; round < 2; round++)
    EXPECT_ERROR(cldnn_run(model, &input, 1, NULL, 0), CLDNN_SELF_TEST_ERROR,
                 "'y' differs");
  input.shape[0] = 2;
  EXPECT(cldnn_run(model, &input, 1, NULL, 0) == CLDNN_OK && step(model) == 21);
  cldnn_free(model);
}

static cldnn_status keep_positives(cldnn_model *model, float *x, size_t count,
                                   cldnn_tensor *output) {
  cldnn_tensor input = {"x", CLDNN_F32, 1, {count}, x, count * sizeof *x};
  return cldnn_run(model, &input, 1, output, 1);
}

/* Each run that counts adds 1 to the results of the next. */
static void ranges(const char *path) {
  cldnn_model *model = load(path, NULL);
  cldnn_tensor output;
  cldnn_range range;
  EXPECT(cldnn_describe_output(model, 0, 0, &output) == CLDNN_OK);
  size_t most = output.shape[0];
  EXPECT(cldnn_input_range(model, 0, 0, 0, &range) == CLDNN_OK &&
         !strcmp(range.name, "n"));
  EXPECT(range.low == 1 && range.typical == 2 && range.high == most);
  EXPECT(cldnn_output_range(model, 0, 0, 0, &range) == CLDNN_OK &&
         !*range.name && range.low == 0);
  EXPECT_ERROR(cldnn_input_range(model, 0, 0, 1, &range), CLDNN_INPUT_ERROR,
               "no axis 1");

  float *x = calloc(most + 1, sizeof *x), *two = malloc(2 * sizeof *two),
        *all = malloc(output.capacity);
  x[0] = 10, x[2] = 20, x[3] = 30;
  output.data = two, output.capacity = 2 * sizeof *two;
  EXPECT(keep_positives(model, x, 3, &output) == CLDNN_OK &&
         output.shape[0] == 2 && two[1] == 20);
  EXPECT_ERROR(keep_positives(model, x, 4, &output), CLDNN_INPUT_ERROR,
               "room for 12 bytes");
  EXPECT(output.shape[0] == 3);
  EXPECT_ERROR(keep_positives(model, x, 0, &output), CLDNN_INPUT_ERROR,
               "'n' in 1..");
  EXPECT_ERROR(keep_positives(model, x, most + 1, &output), CLDNN_INPUT_ERROR,
               "'n' in 1..");
  EXPECT(cldnn_self_test(model) == CLDNN_OK &&
         cldnn_prepare(model) == CLDNN_OK);
  EXPECT(keep_positives(model, x, 1, &output) == CLDNN_OK &&
         output.shape[0] == 1 && two[0] == 11);

  output.data = all, output.capacity = most * sizeof *all;
  EXPECT(keep_positives(model, x, most, &output) == CLDNN_OK &&
         output.shape[0] == 3 && all[2] == 32);
  x[1] = 15; /* more than last time */
  EXPECT(keep_positives(model, x, most, &output) == CLDNN_OK &&
         output.shape[0] == 4 && all[3] == 33);
  x[0] = 0; /* and fewer */
  EXPECT(keep_positives(model, x, most, &output) == CLDNN_OK &&
         output.shape[0] == 3 && all[0] == 19);
  x[0] = -7;
  EXPECT_ERROR(keep_positives(model, x, 2, &output), CLDNN_DEVICE_ERROR,
               "impossible shape");
  free(x), free(two), free(all);
  cldnn_free(model);
}

int main(int count, char **words) {
  const struct {
    const char *name;
    void (*run)(const char *);
  } scenarios[] = {{"load_each", load_each},
                   {"threads", threads},
                   {"misuse", misuse},
                   {"state", state},
                   {"stalls", stalls},
                   {"endless", endless},
                   {"verify", verify},
                   {"in_place", in_place},
                   {"faults", faults},
                   {"first_use", first_use},
                   {"ranges", ranges},
                   {"load_each_untested", load_each_untested}};
  for (size_t index = 0;
       count == 3 && index < sizeof scenarios / sizeof *scenarios; index++) {
    if (strcmp(words[1], scenarios[index].name) != 0)
      continue;
    scenarios[index].run(words[2]);
    return 0;
  }
  return 2;
}
