/* What a caller may ask about a loaded model. */
#include <string.h>

#include "carried.h"
#include "error.h"
#include "extents.h"
#include "instance.h"
#include "plan.h"

static const plan *first_plan(const cldnn_model *model) { return model->loaded.plans[0].declared; }

const char *cldnn_device_name(const cldnn_model *model) { return model->device.name; }

const char *cldnn_target(const cldnn_model *model) { return first_plan(model)->target; }

const char *cldnn_metadata(const cldnn_model *model, const char *key) {
    for (size_t index = 0; index < model->contents.metadata_count; index++) {
        if (strcmp(model->contents.metadata[index].first, key) == 0)
            return model->contents.metadata[index].second;
    }
    return NULL;
}

size_t cldnn_plan_count(const cldnn_model *model) { return model->loaded.plan_count; }

size_t cldnn_input_count(const cldnn_model *model) { return first_plan(model)->input_count; }

size_t cldnn_output_count(const cldnn_model *model) { return first_plan(model)->output_count; }

static cldnn_status require_exists(const cldnn_model *model, size_t plan_index, size_t index, size_t count) {
    error_clear();
    if (plan_index < model->loaded.plan_count && index < count) return CLDNN_OK;
    return error_raise(CLDNN_INPUT_ERROR,
                       "there is no tensor %zu of plan %zu; the model has %zu in each of %zu plans", index,
                       plan_index, count, model->loaded.plan_count);
}

cldnn_status cldnn_describe_input(const cldnn_model *model, size_t plan_index, size_t index,
                                  cldnn_tensor *tensor) {
    TRY(require_exists(model, plan_index, index, cldnn_input_count(model)));
    port_describe(&model->loaded.plans[plan_index].declared->inputs[index], tensor);
    return CLDNN_OK;
}

cldnn_status cldnn_describe_output(const cldnn_model *model, size_t plan_index, size_t index,
                                   cldnn_tensor *tensor) {
    TRY(require_exists(model, plan_index, index, cldnn_output_count(model)));
    port_describe(&model->loaded.plans[plan_index].declared->outputs[index], tensor);
    return CLDNN_OK;
}

static cldnn_status describe_axis(const plan *declared, const port *own, size_t axis, cldnn_range *range) {
    if (axis >= own->rank) return error_raise(CLDNN_INPUT_ERROR, "'%s' has no axis %zu", own->name, axis);
    *range = axis_range(declared, own, axis);
    return CLDNN_OK;
}

cldnn_status cldnn_input_range(const cldnn_model *model, size_t plan_index, size_t index, size_t axis,
                               cldnn_range *range) {
    TRY(require_exists(model, plan_index, index, cldnn_input_count(model)));
    const plan *declared = model->loaded.plans[plan_index].declared;
    return describe_axis(declared, &declared->inputs[index], axis, range);
}

cldnn_status cldnn_output_range(const cldnn_model *model, size_t plan_index, size_t index, size_t axis,
                                cldnn_range *range) {
    TRY(require_exists(model, plan_index, index, cldnn_output_count(model)));
    const plan *declared = model->loaded.plans[plan_index].declared;
    return describe_axis(declared, &declared->outputs[index], axis, range);
}

size_t cldnn_state_count(const cldnn_model *model) { return first_plan(model)->carried_count; }

cldnn_status cldnn_describe_state(const cldnn_model *model, size_t index, cldnn_tensor *tensor) {
    TRY(require_exists(model, 0, index, cldnn_state_count(model)));
    carried_describe(first_plan(model), &first_plan(model)->carried[index], tensor);
    return CLDNN_OK;
}

cldnn_status cldnn_state_range(const cldnn_model *model, size_t index, size_t axis, cldnn_range *range) {
    TRY(require_exists(model, 0, index, cldnn_state_count(model)));
    const carried *own = &first_plan(model)->carried[index];
    if (axis >= own->rank) return error_raise(CLDNN_INPUT_ERROR, "'%s' has no axis %zu", own->name, axis);
    const state_size *size =
        own->sizes[axis] == NONE ? NULL : &first_plan(model)->state_sizes[own->sizes[axis]];
    size_t most = own->shape[axis];
    *range = size ? (cldnn_range){size->name, size->low, size->high,
                                  size->initial == NONE ? size->low : size->initial}
                  : (cldnn_range){NULL, most, most, most};
    return CLDNN_OK;
}
