#include "state_sizes.h"

#include "error.h"
#include "extents.h"

size_t state_size_at(const state_size *own, const size_t *extents) {
    return own->extent == NONE ? own->fixed : extents[own->extent];
}

static bool add_held(const plan *declared, const state_size *own, size_t size, size_t *ranges, bool explain) {
    const cldnn_range *range = own->extent == NONE ? NULL : &declared->ranges[own->extent];
    if (range && ranges[own->extent] == NONE) ranges[own->extent] = size == NONE ? range->low : size;
    bool is_inside = !range || (range->low <= size && size <= range->high);
    if (size == NONE || (is_inside && size == state_size_at(own, ranges))) return true;
    if (!explain) return false;
    if (is_inside) {
        error_raise(CLDNN_INPUT_ERROR,
                    "'%s' is %zu in the state, but %zu for these inputs; reset the model to start again",
                    own->name, size, state_size_at(own, ranges));
    } else {
        error_raise(CLDNN_INPUT_ERROR, "%s'%s' is %zu in the state, and a run starts from %zu..%zu",
                    size > range->high ? "the state is full: " : "", range->name, size, range->low,
                    range->high);
    }
    return false;
}

static const char *input_with(const plan *declared, size_t extent) {
    for (const port *input = declared->inputs; input < declared->inputs + declared->input_count; input++) {
        for (size_t axis = 0; axis < input->rank; axis++) {
            if (axis_extent(input, axis) == extent) return input->name;
        }
    }
    return "";
}

static bool add_sum(const plan *declared, size_t index, size_t *ranges, bool explain) {
    const range_sum *own = &declared->sums[index];
    const cldnn_range *range = &declared->ranges[index];
    uint64_t total = own->plus;
    for (size_t term = 0; term < own->count; term++) total += ranges[own->terms[term]];
    if (total <= range->high && (ranges[index] == NONE || ranges[index] == total)) {
        ranges[index] = (size_t)total;
        return true;
    }
    if (explain && total > range->high) {
        error_raise(CLDNN_INPUT_ERROR, "the state is full: '%s' would be %llu, over its largest size, %zu",
                    range->name, (unsigned long long)total, range->high);
    } else if (explain) {
        error_raise(CLDNN_INPUT_ERROR, "input '%s' does not fit the state: its '%s' is %zu, but must be %zu",
                    input_with(declared, index), range->name, ranges[index], (size_t)total);
    }
    return false;
}

bool state_sizes_add(const plan *declared, const size_t *held, size_t *ranges, bool explain) {
    for (size_t index = 0; index < declared->state_size_count; index++) {
        if (!add_held(declared, &declared->state_sizes[index], held[index], ranges, explain)) return false;
    }
    for (size_t index = 0; index < declared->range_count; index++) {
        if (declared->sums[index].is_sum && !add_sum(declared, index, ranges, explain)) return false;
    }
    return true;
}
