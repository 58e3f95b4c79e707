#include "run.h"

#include <string.h>

#include "error.h"
#include "inputs.h"
#include "plan.h"
#include "tensor.h"

static cldnn_status shape_outputs(const plan *declared, const cldnn_tensor *inputs, cldnn_tensor *outputs,
                                  size_t count) {
    for (size_t index = 0; index < count; index++) {
        size_t found =
            outputs ? port_find(declared->outputs, declared->output_count, outputs[index].name) : NONE;
        if (found == NONE) {
            error_raise(CLDNN_INPUT_ERROR, "an output is unknown. The model gives");
            for (size_t known = 0; known < declared->output_count; known++)
                error_append(" '%s'", declared->outputs[known].name);
            return CLDNN_INPUT_ERROR;
        }
        cldnn_tensor *output = &outputs[index];
        inputs_shape_output(declared, inputs, &declared->outputs[found], output);
        if (cldnn_tensor_bytes(output) > (output->data ? output->capacity : 0)) {
            return error_raise(CLDNN_INPUT_ERROR, "output '%s' needs room for %zu bytes", output->name,
                               cldnn_tensor_bytes(output));
        }
    }
    return CLDNN_OK;
}

static cldnn_status check_status(instance *loaded, const plan *declared, const uint32_t *words,
                                 bool ignores_faults) {
    unsigned long gave_up = words[0], number = words[1];
    loaded->has_stopped_early = gave_up || number;
    if (gave_up) {
        return error_raise(CLDNN_DEVICE_ERROR,
                           "a kernel gave up waiting for another (status %lu); the run is discarded",
                           gave_up);
    }
    if (!number || ignores_faults) return CLDNN_OK;
    if (number > declared->fault_count)
        return error_raise(CLDNN_DEVICE_ERROR, "the device reported fault %lu, which the bundle lacks",
                           number);
    return error_raise(declared->faults[number - 1].status, "%s", declared->faults[number - 1].message);
}

static cldnn_status deliver(const port *source, output_data result, cldnn_tensor *output) {
    if (source->length_block != NONE) {
        uint64_t length;
        memcpy(&length, result.length, sizeof length);
        if (length > source->shape[source->length_axis]) {
            return error_raise(CLDNN_DEVICE_ERROR, "the device computed an impossible length for '%s'",
                               source->name);
        }
        if (length < output->shape[source->length_axis]) output->shape[source->length_axis] = (size_t)length;
    }
    if (result.elements)
        copy_corner(source->type, source->rank, output->data, output->shape, result.elements, source->shape);
    return CLDNN_OK;
}

static cldnn_status check_file(const cldnn_model *model) {
    if (!system_changed(&model->file)) return CLDNN_OK;
    return error_raise(CLDNN_BUNDLE_ERROR, "the bundle was overwritten after it was loaded; load it again");
}

cldnn_status plan_make_ready(cldnn_model *model, const loaded_plan *which) {
    const backend *own = model->device.backend;
    return own->build ? own->build(model, which) : CLDNN_OK;
}

cldnn_status plan_run(cldnn_model *model, loaded_plan *which, const cldnn_tensor *inputs,
                      cldnn_tensor *outputs, size_t output_count, bool is_aside) {
    instance *loaded = &model->loaded;
    const plan *declared = which->declared;
    const backend *own = model->device.backend;
    TRY(shape_outputs(declared, inputs, outputs, output_count));
    TRY(plan_make_ready(model, which));
    TRY(check_file(model));
    if (loaded->has_stopped_early) TRY(states_reset(model, "#"));
    loaded->has_stopped_early = true; /* until the status says otherwise */
    job work = {which, inputs, outputs, output_count, is_aside ? 0 : model->timeout, {0, 0}};
    TRY(own->run(model, &work));
    TRY(check_status(loaded, declared, work.status, is_aside));
    TRY(check_file(model));
    for (size_t index = 0; index < output_count; index++) {
        cldnn_tensor *output = &outputs[index];
        const port *source =
            &declared->outputs[port_find(declared->outputs, declared->output_count, output->name)];
        TRY(deliver(source, own->locate(model, &work, source, output), output));
    }
    return CLDNN_OK;
}
