/* Makes the calls that a script of test_c_state.py lists, and writes each one's status and results. */
#include "expect.h"

#define MOST_TENSORS 16

static cldnn_tensor tensors[MOST_TENSORS], results[MOST_TENSORS];
static char names[MOST_TENSORS][64];

/* Exact allocations show any overrun. */
static void read_tensor(FILE *script, size_t index) {
    cldnn_tensor *own = &tensors[index];
    int type;
    EXPECT(fscanf(script, "%63s %d %zu", names[index], &type, &own->rank) == 3);
    for (size_t axis = 0; axis < own->rank; axis++) EXPECT(fscanf(script, "%zu", &own->shape[axis]) == 1);
    own->name = names[index];
    own->type = (cldnn_type)type;
    own->capacity = cldnn_tensor_bytes(own);
    own->data = realloc(own->data, own->capacity ? own->capacity : 1);
    EXPECT(fgetc(script) == '\n' && fread(own->data, 1, own->capacity, script) == own->capacity);
}

static cldnn_status get_state(cldnn_model *model, size_t count) {
    for (size_t index = 0; index < count; index++) {
        free(results[index].data);
        EXPECT(cldnn_describe_state(model, index, &results[index]) == CLDNN_OK);
    }
    cldnn_get_state(model, results, count); /* for their shapes */
    for (size_t index = 0; index < count; index++) {
        EXPECT(cldnn_tensor_bytes(&results[index]) <= results[index].capacity);
        results[index].data = malloc(results[index].capacity = cldnn_tensor_bytes(&results[index]));
    }
    return cldnn_get_state(model, results, count);
}

static cldnn_status run(cldnn_model *model, size_t given, size_t count) {
    for (size_t index = 0; index < count; index++) {
        free(results[index].data);
        EXPECT(cldnn_describe_output(model, 0, index, &results[index]) == CLDNN_OK);
        results[index].data = malloc(results[index].capacity);
    }
    return cldnn_run(model, tensors, given, results, count);
}

static cldnn_status replace_with_clone(cldnn_model **model) {
    cldnn_model *original = *model;
    cldnn_status status = cldnn_clone(original, model);
    cldnn_free(original);
    return status;
}

int main(int count, char **words) {
    EXPECT(count == 4);
    cldnn_model *model = load(words[1], NULL);
    FILE *script = fopen(words[2], "rb"), *out = fopen(words[3], "wb");
    char call[16];
    for (size_t given; fscanf(script, "%15s %zu", call, &given) == 2;) {
        for (size_t index = 0; index < given; index++) read_tensor(script, index);
        size_t returned = 0;
        cldnn_status status = !strcmp(call, "run") ? run(model, given, returned = cldnn_output_count(model))
                              : !strcmp(call, "get_state")
                                  ? get_state(model, returned = cldnn_state_count(model))
                              : !strcmp(call, "set_state") ? cldnn_set_state(model, tensors, given)
                              : !strcmp(call, "reset")     ? cldnn_reset(model)
                              : !strcmp(call, "clone")     ? replace_with_clone(&model)
                              : !strcmp(call, "warmup")    ? cldnn_prepare(model)
                                                           : cldnn_self_test(model);
        fprintf(out, "%s %d\n", call, status);
        puts(cldnn_error());
        for (size_t index = 0; status == CLDNN_OK && index < returned; index++) {
            for (size_t axis = 0; axis < results[index].rank; axis++)
                fprintf(out, "%zu ", results[index].shape[axis]);
            fwrite(results[index].data, 1, cldnn_tensor_bytes(&results[index]), out);
        }
    }
    cldnn_free(model);
    return fclose(script) || fclose(out);
}
