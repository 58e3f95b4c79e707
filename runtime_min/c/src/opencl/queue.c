#include "opencl/queue.h"

#include <string.h>

#include "error.h"
#include "extents.h"
#include "inputs.h"
#include "opencl/pocl.h"
#include "plan.h"

#define SMALL_BYTES (64 << 10) /* reading this much in vain is quicker than waiting for the device twice */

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
            cl.GetEventInfo(*event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof progress, &progress, NULL);
        if (!failure) failure = code ? code : progress < 0 ? progress : CL_SUCCESS;
        cl.ReleaseEvent(*event);
    }
    return failure;
}

typedef struct output_slot {
    unsigned char *length, *elements;
    bool is_staged; /* otherwise the elements go straight to the caller */
} output_slot;

static output_slot slot_of(const driver_model *driver, const plan *declared, const port *source,
                           const cldnn_tensor *output) {
    unsigned char *start = driver->staging + SLOT_ALIGNMENT +
                           slots_bytes(declared->inputs, declared->input_count) +
                           slots_bytes(declared->outputs, (size_t)(source - declared->outputs));
    bool is_trimmed = source->extents
                          ? source->is_found
                          : source->length_block != NONE || cldnn_tensor_bytes(output) != source->bytes;
    return (output_slot){start, start + SLOT_ALIGNMENT, driver->pinned || is_trimmed};
}

output_data queue_locate(const cldnn_model *model, const job *work, const port *source,
                         const cldnn_tensor *output) {
    output_slot slot = slot_of(model->loaded.resources, work->which->declared, source, output);
    return (output_data){slot.is_staged ? slot.elements : NULL, slot.length};
}

static cl_int enqueue_inputs(const cldnn_model *model, const job *work, watch *commands) {
    const driver_model *driver = model->loaded.resources;
    const plan *declared = work->which->declared;
    unsigned char *slot = driver->staging + SLOT_ALIGNMENT;
    cl_int code = CL_SUCCESS;
    for (const port *input = declared->inputs; !code && input < declared->inputs + declared->input_count;
         input++) {
        const cldnn_tensor *given = inputs_find(declared, work->inputs, input->name);
        size_t bytes = inputs_bytes(input, given);
        if (bytes == 0) continue;
        bool is_padded = cldnn_tensor_bytes(given) != bytes;
        /* After a timeout the call returns with copies perhaps still queued, so they must not read the
         * caller's memory. */
        bool is_staged = is_padded || driver->pinned || work->timeout > 0;
        if (is_staged) inputs_copy(input, given, slot);
        arena_place at = driver_plan_of(model, work->which)->blocks[input->block];
        code = cl.EnqueueWriteBuffer(driver->queue, driver->parts[at.part], CL_FALSE, at.offset, bytes,
                                     is_staged ? slot : given->data, 0, NULL, next_event(commands, false));
        slot += slots_bytes(input, 1);
    }
    if (code || !work->has_new_sizes) return code;
    slot = driver->staging + extents_offset(declared) + declared->found_count * sizeof(int64_t);
    write_given_extents(&model->loaded, work->which, slot);
    return cl.EnqueueWriteBuffer(driver->queue, driver->states[work->which->states[declared->given_extents]],
                                 CL_FALSE, 0, given_extents_bytes(declared), slot, 0, NULL,
                                 next_event(commands, false));
}

#define ENOUGH_PER_UNIT 16 /* work-groups, among which one more matters little */

static cl_int enqueue_launch(const cldnn_model *model, const launch *call, cl_kernel kernel, size_t repeats,
                             cl_event *event) {
    const driver_model *driver = model->loaded.resources;
    size_t units = model->device.compute_units ? model->device.compute_units : 1;
    /* One work-group per unit, if the kernel allows it and its own would fall unevenly. */
    bool is_uneven = call->global_size[0] % units && call->global_size[0] / units < ENOUGH_PER_UNIT;
    size_t spread = !is_uneven ? 0 : units < call->most_groups ? units : call->most_groups;
    return cl.EnqueueNDRangeKernel(driver->queue, kernel, (cl_uint)call->dimensions,
                                   repeats ? &repeats : NULL, spread ? &spread : call->global_size,
                                   call->local_size, 0, NULL, event);
}

/* Leaves `overdue` set if the queue is still busy after `timeout` seconds. */
static cl_int wait_at_most(driver_model *driver, double timeout) {
    cl_event marker;
    cl_int code = cl.EnqueueMarkerWithWaitList(driver->queue, 0, NULL, &marker), progress = CL_QUEUED;
    if (code) return code;
    code = cl.Flush(driver->queue);
    for (double started = system_seconds(); !code;) {
        code = cl.GetEventInfo(marker, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof progress, &progress, NULL);
        if (code || progress <= CL_COMPLETE) break;
        double waited = system_seconds() - started;
        if (waited >= timeout) {
            driver->overdue = marker;
            return CL_SUCCESS;
        }
        system_sleep(waited < 0.16 ? waited / 16 : 0.01);
    }
    cl.ReleaseEvent(marker);
    return code;
}

static cl_int enqueue_read(const driver_model *driver, arena_place at, size_t bytes, void *to,
                           watch *commands) {
    if (bytes == 0) return CL_SUCCESS;
    return cl.EnqueueReadBuffer(driver->queue, driver->parts[at.part], CL_FALSE, at.offset, bytes, to, 0,
                                NULL, next_event(commands, false));
}

#define LOOK_SECONDS 0.02 /* of queued passes, between two looks at the clock */
#define GRACE_SECONDS 0.5 /* for those to end once the time is up, so that the model stays usable */
#define MOST_PASSES 4096

static size_t least(size_t first, size_t second) { return first < second ? first : second; }

/* How often the launch at a step can repeat by itself: not at all, unless the next step jumps back to it. */
static size_t most_repeats_at(const plan *declared, size_t step) {
    const plan_step *own = &declared->steps[step];
    bool is_body = step + 1 < declared->step_count && own[1].launch == NONE && own[1].target == step;
    return is_body && own->launch != NONE ? declared->launches[own->launch].most_repeats : 0;
}

/* How a run with loops or branches is getting on. */
typedef struct pace {
    double deadline, last_look;
    size_t passes; /* to queue before the next look */
    bool is_late;
} pace;

/* Waits for the queue, and sets the passes to make before the next look. `per_launch` is 0 at an entry. */
static cl_int read_flag(const cldnn_model *model, const job *work, const place *flag, size_t per_launch,
                        pace *run, watch *commands, size_t *passes) {
    bool is_end = per_launch > 0;
    driver_model *driver = model->loaded.resources;
    const plan *declared = work->which->declared;
    int32_t words[3] = {0}; /* the status, and the flag */
    memcpy(driver->staging, words, sizeof words);
    arena_place at = driver_plan_of(model, work->which)->blocks[flag->index];
    at.offset += flag->offset;
    cl_int code = enqueue_read(driver, at, sizeof *words, driver->staging + 2 * sizeof *words, commands);
    if (!code && is_end && declared->status != NONE) {
        size_t bytes = work->most_repeats == NONE ? status_bytes(declared) : sizeof *words;
        code = cl.EnqueueReadBuffer(driver->queue, driver->states[work->which->states[declared->status]],
                                    CL_FALSE, 0, bytes, driver->staging, 0, NULL, NULL);
    }
    if (!code && work->timeout > 0)
        code = wait_at_most(driver, run->deadline + GRACE_SECONDS - system_seconds());
    double now = system_seconds();
    if (code || (run->is_late = work->timeout > 0 && (driver->overdue || now >= run->deadline))) return code;
    cl_int finished = cl.Finish(driver->queue), executed = end_watch(commands);
    commands->count = 0;
    memcpy(words, driver->staging, sizeof words);
    size_t certain = words[0] || words[1] || words[2] < 0 ? 0 : (size_t)words[2];
    *passes = least(certain, run->passes > per_launch ? run->passes : per_launch);
    if (now - run->last_look >= LOOK_SECONDS) {
        run->passes = (run->passes + 1) / 2;
    } else if (is_end && *passes < certain && run->passes < MOST_PASSES) {
        run->passes *= 2;
    }
    run->last_look = now;
    return finished ? finished : executed;
}

static cl_int enqueue_steps(const cldnn_model *model, const job *work, pace *run, watch *commands) {
    const driver_plan *built = driver_plan_of(model, work->which);
    const plan *declared = work->which->declared;
    if (declared->step_count) memset(built->loops, 0, declared->step_count * sizeof *built->loops);
    cl_int code = CL_SUCCESS;
    for (size_t next = 0; !code && !run->is_late && next < declared->step_count;) {
        const plan_step *now = &declared->steps[next];
        loop_count *loop = &built->loops[next++];
        if (now->launch != NONE) {
            size_t repeats = most_repeats_at(declared, next - 1);
            if (repeats) {
                loop++;
                repeats = least(least(repeats, loop->certain), work->most_repeats - loop->taken);
                loop->certain -= repeats, loop->taken += repeats;
            }
            code = enqueue_launch(model, &declared->launches[now->launch], built->kernels[now->launch],
                                  repeats, next_event(commands, next == declared->step_count));
        } else if (now->target >= next && now->passes) {
            built->loops[now->target - 1].certain = now->passes - 1;
        } else if (now->target >= next) {
            code = read_flag(model, work, &now->flag, 0, run, commands, &loop->certain);
            if (!loop->certain) next = now->target;
        } else if (loop->taken != work->most_repeats) {
            size_t per_launch = 1 + most_repeats_at(declared, now->target);
            if (!loop->certain && !now->passes)
                code = read_flag(model, work, &now->flag, per_launch, run, commands, &loop->certain);
            if (loop->certain) loop->certain--, loop->taken++, next = now->target;
        }
    }
    return code;
}

/* Of an output whose shape the run finds: all if it is small, and else as many as last time at these sizes.
 */
static size_t bytes_to_read(const cldnn_model *model, const job *work, const port *source,
                            const cldnn_tensor *output) {
    if (!source->is_found) return source->extents ? cldnn_tensor_bytes(output) : source->bytes;
    size_t *ahead = &driver_plan_of(model, work->which)->read_ahead[source - work->which->declared->outputs];
    return *ahead = source->bytes <= SMALL_BYTES ? source->bytes : work->has_new_sizes ? 0 : *ahead;
}

static cl_int enqueue_outputs(const cldnn_model *model, const job *work, watch *commands) {
    const driver_model *driver = model->loaded.resources;
    const plan *declared = work->which->declared;
    const arena_place *blocks = driver_plan_of(model, work->which)->blocks;
    cl_int code = CL_SUCCESS;
    for (size_t index = 0; !code && index < work->output_count; index++) {
        const cldnn_tensor *output = &work->outputs[index];
        const port *source = port_of(declared, output);
        output_slot slot = slot_of(driver, declared, source, output);
        code = enqueue_read(driver, blocks[source->block], bytes_to_read(model, work, source, output),
                            slot.is_staged ? slot.elements : output->data, commands);
        if (!code && source->length_block != NONE)
            code = enqueue_read(driver, blocks[source->length_block], sizeof(int64_t), slot.length, commands);
    }
    if (!code && declared->found_count) {
        code = enqueue_read(driver, blocks[declared->found_extents], declared->found_count * sizeof(int64_t),
                            driver->staging + extents_offset(declared), commands);
    }
    if (code || declared->status == NONE) return code;
    return cl.EnqueueReadBuffer(driver->queue, driver->states[work->which->states[declared->status]],
                                CL_FALSE, 0, status_bytes(declared), driver->staging, 0, NULL,
                                next_event(commands, false));
}

/* Waits also if `code` is a failure, since queued copies use the caller's memory. */
static cldnn_status finish(const cldnn_model *model, cl_int code, const watch *commands, const char *doing) {
    const driver_model *driver = model->loaded.resources;
    cl_int finished = cl.Finish(driver->queue), executed = end_watch(commands);
    if (!code) code = finished ? finished : executed;
    cldnn_status status = error_from_opencl(code, doing);
    if (status != CLDNN_OK) pocl_explain(&model->device);
    return status;
}

cldnn_status queue_launch(const cldnn_model *model, const launch *call, cl_kernel kernel, const char *doing) {
    cl_event event;
    watch commands = {&event, 0, 1, true};
    return finish(model, enqueue_launch(model, call, kernel, 0, next_event(&commands, true)), &commands,
                  doing);
}

cldnn_status queue_run(cldnn_model *model, job *work) {
    driver_model *driver = model->loaded.resources;
    driver_plan *built = driver_plan_of(model, work->which);
    const plan *declared = work->which->declared;
    if (!built->has_run)
        TRY(pocl_require_launchable(&model->device, declared->launches, declared->launch_count,
                                    driver->built_at));
    /* A launch can fail alone where the driver compiles it: in the first run, or on PoCL in any. */
    watch commands = {built->events, 0, most_commands(declared), !built->has_run || model->device.is_pocl};
    cl_int code = enqueue_inputs(model, work, &commands);
    double started = system_seconds();
    pace run = {started + work->timeout, started, work->timeout > 0 ? 1 : 64, false};
    if (!code) code = enqueue_steps(model, work, &run, &commands);
    /* A queued read could not be abandoned. */
    if (!code && !run.is_late && work->timeout > 0)
        code = wait_at_most(driver, run.deadline - system_seconds());
    if (driver->overdue || run.is_late) {
        end_watch(&commands);
        return error_timeout();
    }
    if (!code) code = enqueue_outputs(model, work, &commands);
    TRY(finish(model, code, &commands, "running the model"));
    built->has_run = true;
    memcpy(work->status, driver->staging, status_bytes(declared));
    work->found = driver->staging + extents_offset(declared);
    return CLDNN_OK;
}

cldnn_status queue_fetch_rest(cldnn_model *model, const job *work) {
    const driver_model *driver = model->loaded.resources;
    driver_plan *built = driver_plan_of(model, work->which);
    const plan *declared = work->which->declared;
    watch commands = {built->events, 0, most_commands(declared), true};
    cl_int code = CL_SUCCESS;
    for (size_t index = 0; !code && index < work->output_count; index++) {
        const cldnn_tensor *output = &work->outputs[index];
        const port *source = port_of(declared, output);
        size_t bytes = cldnn_tensor_bytes(output), *ahead = &built->read_ahead[source - declared->outputs];
        if (source->is_found && bytes > *ahead) {
            code = enqueue_read(driver, built->blocks[source->block], bytes,
                                slot_of(driver, declared, source, output).elements, &commands);
        }
        *ahead = bytes;
    }
    return code || commands.count ? finish(model, code, &commands, "running the model") : CLDNN_OK;
}
