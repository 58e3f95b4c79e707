#include "run.h"

#include <string.h>

#include "error.h"
#include "inputs.h"
#include "plan.h"
#include "pocl.h"
#include "program.h"
#include "tensor.h"

/* The events of a run's commands. Finishing the queue does not tell whether they succeeded. */
typedef struct watch {
    cl_event *events;
    size_t count, capacity;
    bool is_for_all; /* otherwise for the last launch alone, since events are costly on a GPU */
} watch;

static cl_event *next_event(watch *commands, bool is_last_launch) {
    if (!(commands->is_for_all || is_last_launch) || commands->count == commands->capacity) return NULL;
    commands->events[commands->count] = NULL; /* and so it stays if the command is refused */
    return &commands->events[commands->count++];
}

/* Releases the events, and returns the code of the first command that has failed. */
static cl_int end_watch(const watch *commands) {
    cl_int failure = CL_SUCCESS;
    for (const cl_event *event = commands->events; event < commands->events + commands->count; event++) {
        if (!*event) continue;
        cl_int progress = CL_COMPLETE;
        cl_int code =
            clGetEventInfo(*event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof progress, &progress, NULL);
        if (!failure) failure = code ? code : progress < 0 ? progress : CL_SUCCESS;
        clReleaseEvent(*event);
    }
    return failure;
}

typedef struct output_slot {
    const port *source;
    unsigned char *length, *elements;
    bool is_staged; /* otherwise the elements go straight to the caller */
} output_slot;

static output_slot slot_of(const instance *loaded, const plan *declared, const cldnn_tensor *output) {
    size_t index = port_find(declared->outputs, declared->output_count, output->name);
    const port *source = &declared->outputs[index];
    unsigned char *start = loaded->staging + SLOT_ALIGNMENT +
                           slots_bytes(declared->inputs, declared->input_count) +
                           slots_bytes(declared->outputs, index);
    bool is_trimmed = source->length_block != NONE || cldnn_tensor_bytes(output) != source->bytes;
    return (output_slot){source, start, start + SLOT_ALIGNMENT, loaded->pinned || is_trimmed};
}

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

static cl_int enqueue_inputs(const cldnn_model *model, const loaded_plan *which, const cldnn_tensor *inputs,
                             watch *commands) {
    const plan *declared = which->declared;
    unsigned char *slot = model->loaded.staging + SLOT_ALIGNMENT;
    cl_int code = CL_SUCCESS;
    for (const port *input = declared->inputs; !code && input < declared->inputs + declared->input_count;
         input++) {
        if (input->bytes == 0) continue;
        const cldnn_tensor *given = inputs_find(declared, inputs, input->name);
        bool is_padded = cldnn_tensor_bytes(given) != input->bytes;
        /* After a timeout the call returns with copies perhaps still queued, so they must not read the
         * caller's memory. */
        bool is_staged = is_padded || model->loaded.pinned || model->timeout > 0;
        if (is_padded) elements_fill(input->type, input->pad_value, slot, input->bytes);
        if (is_staged) copy_corner(input->type, input->rank, slot, input->shape, given->data, given->shape);
        arena_place at = which->blocks[input->block];
        code = clEnqueueWriteBuffer(model->queue, model->loaded.parts[at.part], CL_FALSE, at.offset,
                                    input->bytes, is_staged ? slot : given->data, 0, NULL,
                                    next_event(commands, false));
        slot += slots_bytes(input, 1);
    }
    return code;
}

#define ENOUGH_PER_UNIT 16 /* work-groups, among which one more matters little */

static cl_int enqueue_launches(const cldnn_model *model, const loaded_plan *which, watch *commands) {
    size_t units = model->device.compute_units ? model->device.compute_units : 1;
    cl_int code = CL_SUCCESS;
    for (size_t index = 0; !code && index < which->declared->launch_count; index++) {
        const launch *call = &which->declared->launches[index];
        /* One work-group per unit, if the kernel allows it and its own would fall unevenly. */
        bool is_uneven = call->global_size[0] % units && call->global_size[0] / units < ENOUGH_PER_UNIT;
        size_t spread = !is_uneven ? 0 : units < call->most_groups ? units : call->most_groups;
        code = clEnqueueNDRangeKernel(model->queue, which->kernels[index], (cl_uint)call->dimensions, NULL,
                                      spread ? &spread : call->global_size, call->local_size, 0, NULL,
                                      next_event(commands, index + 1 == which->declared->launch_count));
    }
    return code;
}

/* Leaves `overdue` set if the queue is still busy after `timeout` seconds. */
static cl_int wait_at_most(cldnn_model *model, double timeout) {
    cl_event marker;
    cl_int code = clEnqueueMarkerWithWaitList(model->queue, 0, NULL, &marker), progress = CL_QUEUED;
    if (code) return code;
    code = clFlush(model->queue);
    for (double started = system_seconds(); !code;) {
        code = clGetEventInfo(marker, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof progress, &progress, NULL);
        if (code || progress <= CL_COMPLETE) break;
        double waited = system_seconds() - started;
        if (waited >= timeout) {
            model->overdue = marker;
            return CL_SUCCESS;
        }
        system_sleep(waited < 0.16 ? waited / 16 : 0.01);
    }
    clReleaseEvent(marker);
    return code;
}

static cl_int enqueue_read(const cldnn_model *model, arena_place at, size_t bytes, void *to,
                           watch *commands) {
    if (bytes == 0) return CL_SUCCESS;
    return clEnqueueReadBuffer(model->queue, model->loaded.parts[at.part], CL_FALSE, at.offset, bytes, to, 0,
                               NULL, next_event(commands, false));
}

static size_t status_bytes(const plan *declared) {
    return declared->status == NONE ? 0 : (declared->fault_count ? 2 : 1) * sizeof(uint32_t);
}

static cl_int enqueue_outputs(const cldnn_model *model, const loaded_plan *which, const cldnn_tensor *outputs,
                              size_t count, watch *commands) {
    cl_int code = CL_SUCCESS;
    for (size_t index = 0; !code && index < count; index++) {
        output_slot slot = slot_of(&model->loaded, which->declared, &outputs[index]);
        code = enqueue_read(model, which->blocks[slot.source->block], slot.source->bytes,
                            slot.is_staged ? slot.elements : outputs[index].data, commands);
        if (!code && slot.source->length_block != NONE) {
            code = enqueue_read(model, which->blocks[slot.source->length_block], sizeof(int64_t), slot.length,
                                commands);
        }
    }
    if (code || which->declared->status == NONE) return code;
    return clEnqueueReadBuffer(model->queue, which->states[which->declared->status]->buffer, CL_FALSE, 0,
                               status_bytes(which->declared), model->loaded.staging, 0, NULL,
                               next_event(commands, false));
}

static cldnn_status check_status(instance *loaded, const plan *declared, bool ignores_faults) {
    uint32_t words[2] = {0, 0};
    memcpy(words, loaded->staging, status_bytes(declared));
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

static cldnn_status deliver(output_slot slot, cldnn_tensor *output) {
    const port *source = slot.source;
    if (source->length_block != NONE) {
        uint64_t length;
        memcpy(&length, slot.length, sizeof length);
        if (length > source->shape[source->length_axis]) {
            return error_raise(CLDNN_DEVICE_ERROR, "the device computed an impossible length for '%s'",
                               source->name);
        }
        if (length < output->shape[source->length_axis]) output->shape[source->length_axis] = (size_t)length;
    }
    if (slot.is_staged)
        copy_corner(source->type, source->rank, output->data, output->shape, slot.elements, source->shape);
    return CLDNN_OK;
}

static cldnn_status check_file(const cldnn_model *model) {
    if (!system_changed(&model->file)) return CLDNN_OK;
    return error_raise(CLDNN_BUNDLE_ERROR, "the bundle was overwritten after it was loaded; load it again");
}

static cldnn_status run_commands(cldnn_model *model, loaded_plan *which, const cldnn_tensor *inputs,
                                 cldnn_tensor *outputs, size_t output_count, double timeout) {
    /* A launch can fail alone where the driver compiles it: in the first run, or on PoCL in any. */
    watch commands = {which->events, 0, most_commands(which->declared),
                      !which->has_run || model->device.is_pocl};
    cl_int code = enqueue_inputs(model, which, inputs, &commands);
    if (!code) code = enqueue_launches(model, which, &commands);
    if (!code && timeout > 0) code = wait_at_most(model, timeout); /* a queued read could not be abandoned */
    if (model->overdue) {
        end_watch(&commands);
        return error_raise(CLDNN_DEVICE_ERROR, "the timeout expired before the device finished");
    }
    if (!code) code = enqueue_outputs(model, which, outputs, output_count, &commands);
    /* Also after a failure, since queued copies use the caller's memory. */
    cl_int finished = clFinish(model->queue), executed = end_watch(&commands);
    cldnn_status status = error_from_opencl(code       ? code
                                            : finished ? finished
                                                       : executed,
                                            "running the model");
    if (status != CLDNN_OK) pocl_explain(&model->device);
    return status;
}

cldnn_status plan_run(cldnn_model *model, loaded_plan *which, const cldnn_tensor *inputs,
                      cldnn_tensor *outputs, size_t output_count, bool is_aside) {
    instance *loaded = &model->loaded;
    TRY(shape_outputs(which->declared, inputs, outputs, output_count));
    TRY(plan_build(model, which));
    TRY(check_file(model));
    if (!which->has_run) TRY(pocl_require_launchable(&model->device, which->declared, loaded->built_at));
    if (loaded->has_stopped_early) TRY(states_reset(model, "#"));
    loaded->has_stopped_early = true; /* until the status says otherwise */
    TRY(run_commands(model, which, inputs, outputs, output_count, is_aside ? 0 : model->timeout));
    which->has_run = true;
    TRY(check_status(loaded, which->declared, is_aside));
    TRY(check_file(model));
    for (size_t index = 0; index < output_count; index++) {
        TRY(deliver(slot_of(&model->loaded, which->declared, &outputs[index]), &outputs[index]));
    }
    return CLDNN_OK;
}
