/* Runs that are not the caller's, and leave the state as it was: the goldens, and the warm-up. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "model.h"
#include "tensor.h"

static cldnn_status compare(const cldnn_tensor *actual, const port *declared, const blob *golden,
                            size_t plan_index) {
    if (!shapes_equal(actual->rank, actual->shape, declared->golden_rank, declared->golden_shape)) {
        error_raise(CLDNN_SELF_TEST_ERROR, "plan %zu: output '%s' has shape ", plan_index, declared->name);
        error_append_shape(actual->rank, actual->shape);
        error_append(", expected ");
        error_append_shape(declared->golden_rank, declared->golden_shape);
        return CLDNN_SELF_TEST_ERROR;
    }
    const unsigned char *results = actual->data;
    size_t size = type_size(declared->type), wrong = 0, first = 0;
    for (size_t at = 0; at < golden->size; at += size) {
        if (memcmp(results + at, golden->data + at, size) == 0) continue;
        double got = element_value(declared->type, results + at),
               wanted = element_value(declared->type, golden->data + at);
        double error = fabs(got - wanted), allowed = declared->atol + declared->rtol * fabs(wanted);
        bool is_close = isfinite(error) && error <= allowed && allowed > 0;
        if (is_close || (got == 0 && wanted == 0) || (isnan(got) && isnan(wanted))) continue;
        if (wrong++ == 0) first = at;
    }
    if (wrong == 0) return CLDNN_OK;
    return error_raise(
        CLDNN_SELF_TEST_ERROR,
        "plan %zu: output '%s' differs in %zu of %zu elements, first at %zu: %.9g, expected %.9g", plan_index,
        declared->name, wrong, golden->size / size, first / size,
        element_value(declared->type, results + first), element_value(declared->type, golden->data + first));
}

/* Fills `tensors`, inputs first, whose data the caller frees. Without goldens the inputs are zeros. */
static cldnn_status run_plan(cldnn_model *model, size_t plan_index, bool use_goldens, cldnn_tensor *tensors) {
    loaded_plan *which = &model->loaded.plans[plan_index];
    const plan *declared = which->declared;
    const blob *blobs = model->contents.blobs;
    if (use_goldens && !declared->has_goldens) {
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
        if (is_input && use_goldens) memcpy(tensors[index].data, blobs[each->golden].data, each->bytes);
    }
    TRY(states_reset(model));
    TRY(plan_run(model, which, tensors, outputs, declared->output_count, 0));
    cldnn_status status = CLDNN_OK;
    for (size_t index = 0; use_goldens && index < declared->output_count; index++) {
        const port *output = &declared->outputs[index];
        if (output->golden != NONE &&
            compare(&outputs[index], output, &blobs[output->golden], plan_index) != CLDNN_OK) {
            status = CLDNN_SELF_TEST_ERROR;
        }
    }
    return status;
}

/* Goes on after a wrong answer, so that the error text covers every plan. */
static cldnn_status run_plans(cldnn_model *model, bool use_goldens) {
    size_t count = cldnn_input_count(model) + cldnn_output_count(model);
    cldnn_status outcome = CLDNN_OK;
    for (size_t plan_index = 0; plan_index < model->loaded.plan_count; plan_index++) {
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

static cldnn_status copy_states(cldnn_model *model, unsigned char *host, bool to_host) {
    const instance *loaded = &model->loaded;
    for (const loaded_state *each = loaded->states; each < loaded->states + loaded->state_count; each++) {
        size_t size = each->declared->size;
        if (size == 0) continue;
        cl_int code =
            to_host ? clEnqueueReadBuffer(model->queue, each->buffer, CL_TRUE, 0, size, host, 0, NULL, NULL)
                    : clEnqueueWriteBuffer(model->queue, each->buffer, CL_TRUE, 0, size, host, 0, NULL, NULL);
        TRY(error_from_opencl(code, "keeping the state"));
        host += size;
    }
    return CLDNN_OK;
}

static cldnn_status run_aside(cldnn_model *model, bool use_goldens) {
    size_t size = 1;
    for (size_t index = 0; index < model->loaded.state_count; index++)
        size += model->loaded.states[index].declared->size;
    unsigned char *saved = malloc(size);
    if (!saved) return error_out_of_memory();
    cldnn_status status = copy_states(model, saved, true);
    if (status == CLDNN_OK) {
        status = run_plans(model, use_goldens);
        if (copy_states(model, saved, false) != CLDNN_OK) status = CLDNN_DEVICE_ERROR;
    }
    free(saved);
    return status;
}

cldnn_status goldens_run(cldnn_model *model) { return run_aside(model, true); }

cldnn_status cldnn_self_test(cldnn_model *model) {
    TRY(model_enter(model));
    return model_leave(model, goldens_run(model));
}

cldnn_status cldnn_prepare(cldnn_model *model) {
    TRY(model_enter(model));
    cldnn_status status = run_aside(model, false);
    return model_leave(model, status == CLDNN_OK ? programs_store(model) : status);
}
