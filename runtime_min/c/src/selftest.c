#include "selftest.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cache.h"
#include "error.h"
#include "plan.h"
#include "run.h"
#include "tensor.h"

static cldnn_status compare(const cldnn_tensor *actual, const expected *golden, const blob *blobs,
                            size_t plan_index) {
    const char *role = golden->output == NONE ? "tensor" : "output";
    if (!shapes_equal(actual->rank, actual->shape, golden->rank, golden->shape)) {
        error_raise(CLDNN_SELF_TEST_ERROR, "plan %zu: %s '%s' has shape ", plan_index, role, golden->name);
        error_append_shape(actual->rank, actual->shape);
        error_append(", expected ");
        error_append_shape(golden->rank, golden->shape);
        return CLDNN_SELF_TEST_ERROR;
    }
    size_t size = type_size(golden->type), count = blobs[golden->blob].size / size, wrong = 0, first = 0;
    double first_got = 0, first_wanted = 0;
    for (size_t index = 0; index < count; index++) {
        size_t at = golden->positions == NONE ? index : position_at(&blobs[golden->positions], index);
        const unsigned char *result = (const unsigned char *)actual->data + at * size;
        const unsigned char *stored = blobs[golden->blob].data + index * size;
        if (memcmp(result, stored, size) == 0) continue;
        double got = element_value(golden->type, result), wanted = element_value(golden->type, stored);
        double error = fabs(got - wanted), allowed = golden->atol + golden->rtol * fabs(wanted);
        bool is_close = isfinite(error) && error <= allowed && allowed > 0;
        if (is_close || (got == 0 && wanted == 0) || (isnan(got) && isnan(wanted))) continue;
        if (wrong++ == 0) first = at, first_got = got, first_wanted = wanted;
    }
    if (wrong == 0) return CLDNN_OK;
    return error_raise(CLDNN_SELF_TEST_ERROR,
                       "plan %zu: %s '%s' differs in %zu of %zu elements, first at %zu: %.9g, expected %.9g",
                       plan_index, role, golden->name, wrong, count, first, first_got, first_wanted);
}

static cldnn_status compare_probe(cldnn_model *model, size_t plan_index, const expected *probe) {
    cldnn_tensor actual = {probe->name, probe->type, probe->rank, {0}, malloc(probe->bytes + 1),
                           probe->bytes};
    if (!actual.data) return error_out_of_memory();
    memcpy(actual.shape, probe->shape, probe->rank * sizeof *probe->shape);
    const loaded_plan *which = &model->loaded.plans[plan_index];
    cldnn_status status = CLDNN_OK;
    if (probe->bytes)
        status = model->device.backend->read_block(model, which, probe->block, actual.data, probe->bytes);
    if (status == CLDNN_OK) status = compare(&actual, probe, model->contents.blobs, plan_index);
    free(actual.data);
    return status;
}

static void repeat(unsigned char *to, size_t size, const blob *pattern) {
    for (size_t at = 0; at < size; at += pattern->size)
        memcpy(to + at, pattern->data, size - at < pattern->size ? size - at : pattern->size);
}

/* Fills `tensors`, inputs first, whose data the caller frees. Without goldens the inputs are zeros. */
static cldnn_status run_plan(cldnn_model *model, size_t plan_index, bool use_goldens, cldnn_tensor *tensors) {
    loaded_plan *which = &model->loaded.plans[plan_index];
    const plan *declared = which->declared;
    const blob *blobs = model->contents.blobs;
    if (use_goldens && !declared->expected_count) {
        return error_raise(CLDNN_SELF_TEST_ERROR, "plan %zu has no goldens; compile with --golden",
                           plan_index);
    }
    cldnn_tensor *outputs = tensors + declared->input_count;
    for (size_t index = 0; index < declared->input_count + declared->output_count; index++) {
        bool is_input = index < declared->input_count;
        const port *each =
            is_input ? &declared->inputs[index] : &declared->outputs[index - declared->input_count];
        port_describe(each, &tensors[index]);
        tensors[index].data = calloc(each->bytes + 1, 1);
        if (!tensors[index].data) return error_out_of_memory();
        if (is_input && use_goldens) repeat(tensors[index].data, each->bytes, &blobs[each->golden]);
    }
    TRY(states_reset(model, ""));
    TRY(plan_run(model, which, tensors, outputs, declared->output_count, true));
    cldnn_status outcome = CLDNN_OK;
    for (size_t index = 0; use_goldens && index < declared->expected_count; index++) {
        const expected *golden = &declared->expected[index];
        cldnn_status status = golden->output == NONE
                                  ? compare_probe(model, plan_index, golden)
                                  : compare(&outputs[golden->output], golden, blobs, plan_index);
        if (outcome == CLDNN_OK) outcome = status;
    }
    return outcome;
}

/* Goes on after a wrong answer, so that the error text covers every plan. */
static cldnn_status run_plans(cldnn_model *model, size_t first, size_t end, bool use_goldens) {
    size_t count = cldnn_input_count(model) + cldnn_output_count(model);
    cldnn_status outcome = CLDNN_OK;
    for (size_t plan_index = first; plan_index < end; plan_index++) {
        cldnn_tensor *tensors = calloc(count + 1, sizeof *tensors);
        if (!tensors) return error_out_of_memory();
        cldnn_status status = run_plan(model, plan_index, use_goldens, tensors);
        for (size_t index = 0; index < count; index++) free(tensors[index].data);
        free(tensors);
        if (status == CLDNN_SELF_TEST_ERROR) {
            outcome = status;
        } else {
            TRY(status);
        }
    }
    return outcome;
}

/* The model's states, without the kernels' own. */
static cldnn_status copy_states(cldnn_model *model, unsigned char *host, bool to_host) {
    const backend *own = model->device.backend;
    for (size_t index = 0; index < model->loaded.state_count; index++) {
        size_t size = model->loaded.states[index]->size;
        if (size == 0 || model->loaded.states[index]->name[0] == '#') continue;
        TRY(to_host ? own->read_state(model, index, host) : own->write_state(model, index, host));
        host += size;
    }
    return CLDNN_OK;
}

static cldnn_status run_aside(cldnn_model *model, size_t first, size_t end, bool use_goldens) {
    size_t size = 1;
    for (size_t index = 0; index < model->loaded.state_count; index++)
        size += model->loaded.states[index]->size;
    unsigned char *saved = malloc(size);
    if (!saved) return error_out_of_memory();
    cldnn_status status = copy_states(model, saved, true);
    if (status == CLDNN_OK) {
        status = run_plans(model, first, end, use_goldens);
        if (copy_states(model, saved, false) != CLDNN_OK) status = CLDNN_DEVICE_ERROR;
    }
    free(saved);
    return status;
}

cldnn_status goldens_run(cldnn_model *model) { return run_aside(model, 0, model->loaded.plan_count, true); }

cldnn_status plan_prove(cldnn_model *model, loaded_plan *which) {
    if (!which->needs_test) return CLDNN_OK;
    size_t index = (size_t)(which - model->loaded.plans);
    TRY(run_aside(model, index, index + 1, true));
    cache_store_pass(model->cache_folder, &model->device, &model->contents, which->declared);
    which->needs_test = false;
    return CLDNN_OK;
}

cldnn_status plans_warm_up(cldnn_model *model) {
    for (size_t index = 0; index < model->loaded.plan_count; index++)
        TRY(plan_prove(model, &model->loaded.plans[index]));
    return run_aside(model, 0, model->loaded.plan_count, false);
}
