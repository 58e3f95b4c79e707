#include "inputs.h"

#include <string.h>

#include "error.h"
#include "extents.h"
#include "state_sizes.h"
#include "tensor.h"

const cldnn_tensor *inputs_find(const plan *declared, const cldnn_tensor *inputs, const char *name) {
    for (size_t index = 0; index < declared->input_count; index++) {
        if (inputs[index].name && strcmp(inputs[index].name, name) == 0) return &inputs[index];
    }
    return NULL;
}

size_t inputs_bytes(const port *input, const cldnn_tensor *given) {
    return input->extents ? cldnn_tensor_bytes(given) : input->bytes;
}

void inputs_copy(const port *input, const cldnn_tensor *given, void *to) {
    if (cldnn_tensor_bytes(given) != inputs_bytes(input, given))
        elements_fill(input->type, input->pad_value, to, input->bytes);
    copy_corner(input->type, input->rank, to, input->extents ? given->shape : input->shape, given->data,
                given->shape);
}

static const char *padded_dim(const port *declared, size_t axis) {
    return declared->padded_dims && declared->padded_dims[axis][0] ? declared->padded_dims[axis] : NULL;
}

/* The size that the first input with this dimension gives it, or `otherwise`. */
static size_t real_size(const plan *declared, const cldnn_tensor *inputs, const char *dim, size_t otherwise) {
    for (const port *input = declared->inputs; dim && input < declared->inputs + declared->input_count;
         input++) {
        for (size_t axis = 0; axis < input->rank; axis++) {
            const char *other = padded_dim(input, axis);
            if (other && strcmp(other, dim) == 0)
                return inputs_find(declared, inputs, input->name)->shape[axis];
        }
    }
    return otherwise;
}

/* The size of the first axis that has this range. */
static size_t given_size(const plan *declared, const cldnn_tensor *inputs, size_t extent) {
    for (const port *input = declared->inputs; input < declared->inputs + declared->input_count; input++) {
        for (size_t axis = 0; axis < input->rank; axis++) {
            if (axis_extent(input, axis) == extent)
                return inputs_find(declared, inputs, input->name)->shape[axis];
        }
    }
    return NONE;
}

static bool fits_state(const instance *loaded, loaded_plan *which, const cldnn_tensor *inputs, bool explain) {
    for (size_t index = 0; index < which->declared->range_count; index++)
        which->wanted[index] = given_size(which->declared, inputs, index);
    return state_sizes_add(which->declared, loaded->held, which->wanted, explain);
}

void inputs_shape_output(const plan *declared, const cldnn_tensor *inputs, const port *source,
                         cldnn_tensor *output) {
    output->type = source->type;
    output->rank = source->rank;
    for (size_t axis = 0; axis < source->rank; axis++) {
        size_t whole = source->shape[axis],
               real = real_size(declared, inputs, padded_dim(source, axis), whole);
        output->shape[axis] = real < whole ? real : whole;
    }
}

static bool axis_fits(const plan *declared, const cldnn_tensor *inputs, const port *input, size_t axis,
                      size_t size) {
    size_t extent = axis_extent(input, axis), whole = input->shape[axis];
    /* A sum is checked with the state. */
    if (extent != NONE && declared->sums[extent].is_sum)
        return size < NONE && size == given_size(declared, inputs, extent);
    if (size > whole) return false;
    if (extent == NONE) return size == real_size(declared, inputs, padded_dim(input, axis), whole);
    return size >= declared->ranges[extent].low && size == given_size(declared, inputs, extent);
}

/* The plan's input elements, or NONE if the shapes do not fit it. */
static size_t cost(const plan *declared, const cldnn_tensor *inputs) {
    size_t elements = 0;
    for (const port *input = declared->inputs; input < declared->inputs + declared->input_count; input++) {
        const cldnn_tensor *given = inputs_find(declared, inputs, input->name);
        if (given->rank != input->rank) return NONE;
        for (size_t axis = 0; axis < input->rank; axis++) {
            if (!axis_fits(declared, inputs, input, axis, given->shape[axis])) return NONE;
        }
        elements += shape_elements(input->rank, input->shape);
    }
    return elements;
}

/* Of a range's tiers, the least that is tuned for no less than the inputs is best, and else the largest.
 * Returns by how much the tier's typical sizes, multiplied, exceed the inputs'. */
static double spare_size(const plan *declared, const cldnn_tensor *inputs) {
    double typical = 1, given = 1;
    for (size_t index = 0; index < declared->range_count; index++) {
        size_t size = given_size(declared, inputs, index);
        if (size == NONE || declared->sums[index].is_sum) continue; /* it follows from the state */
        typical *= (double)declared->ranges[index].typical;
        given *= (double)size;
    }
    return typical - given;
}

static bool is_better_tier(double spare, double best) {
    return best < 0 ? spare > best : spare >= 0 && spare < best;
}

static cldnn_status check_names(const plan *declared, const cldnn_tensor *inputs, size_t count) {
    bool complete = count == declared->input_count && (inputs || count == 0);
    for (size_t index = 0; complete && index < count; index++) {
        complete = inputs_find(declared, inputs, declared->inputs[index].name) != NULL;
    }
    if (complete) return CLDNN_OK;
    error_raise(CLDNN_INPUT_ERROR, "an input is missing or unknown. The model takes");
    for (size_t index = 0; index < declared->input_count; index++)
        error_append(" '%s'", declared->inputs[index].name);
    return CLDNN_INPUT_ERROR;
}

static void append_ranges(const plan *declared, const port *input) {
    error_append("[");
    for (size_t axis = 0; axis < input->rank; axis++) {
        cldnn_range range = axis_range(declared, input, axis);
        if (axis) error_append(", ");
        if (range.name) error_append("'%s' in %zu..", range.name, range.low);
        error_append("%zu", range.high);
    }
    error_append("]");
}

static bool is_other_tier(const plan *one, const plan *other) {
    bool is_same = one->range_count == other->range_count;
    for (size_t index = 0; is_same && index < one->range_count; index++)
        is_same = one->ranges[index].low == other->ranges[index].low;
    for (size_t index = 0; is_same && index < one->input_count; index++) {
        const port *own = &one->inputs[index], *theirs = &other->inputs[index];
        is_same = shapes_equal(own->rank, own->shape, theirs->rank, theirs->shape);
    }
    return is_same;
}

static cldnn_status describe_misfit(const instance *loaded, const cldnn_tensor *inputs, size_t count) {
    error_raise(CLDNN_INPUT_ERROR, "the inputs have the shapes");
    for (size_t index = 0; index < count; index++) {
        error_append(" '%s' ", inputs[index].name);
        error_append_shape(inputs[index].rank < CLDNN_MAX_RANK ? inputs[index].rank : CLDNN_MAX_RANK,
                           inputs[index].shape);
    }
    error_append(", but the model is compiled for:");
    for (const loaded_plan *which = loaded->plans; which < loaded->plans + loaded->plan_count; which++) {
        if (which > loaded->plans && is_other_tier(which[-1].declared, which->declared)) continue;
        error_append("\n ");
        for (const port *input = which->declared->inputs; input < which->declared->inputs + count; input++) {
            error_append(" '%s' ", input->name);
            append_ranges(which->declared, input);
        }
    }
    return CLDNN_INPUT_ERROR;
}

cldnn_status inputs_select(const instance *loaded, const cldnn_tensor *inputs, size_t count,
                           loaded_plan **chosen) {
    TRY(check_names(loaded->plans[0].declared, inputs, count));
    size_t least = NONE;
    double best = 0;
    loaded_plan *refused = NULL; /* by the state alone */
    for (loaded_plan *which = loaded->plans; which < loaded->plans + loaded->plan_count; which++) {
        size_t elements = cost(which->declared, inputs);
        if (elements == NONE || elements > least) continue;
        double spare = spare_size(which->declared, inputs);
        if (elements == least && !is_better_tier(spare, best)) continue;
        if (!fits_state(loaded, which, inputs, false)) {
            refused = which;
            continue;
        }
        least = elements;
        best = spare;
        *chosen = which;
    }
    if (least == NONE && refused && !fits_state(loaded, refused, inputs, true)) return CLDNN_INPUT_ERROR;
    if (least == NONE) return describe_misfit(loaded, inputs, count);
    const plan *declared = (*chosen)->declared;
    for (const port *input = declared->inputs; input < declared->inputs + count; input++) {
        const cldnn_tensor *given = inputs_find(declared, inputs, input->name);
        if (given->type != input->type) {
            return error_raise(CLDNN_INPUT_ERROR, "input '%s' has type %s, but the model takes %s",
                               input->name, cldnn_type_name(given->type), cldnn_type_name(input->type));
        }
        if (cldnn_tensor_bytes(given) > (given->data ? given->capacity : 0)) {
            return error_raise(CLDNN_INPUT_ERROR, "input '%s' needs %zu bytes of data", input->name,
                               cldnn_tensor_bytes(given));
        }
    }
    return CLDNN_OK;
}
