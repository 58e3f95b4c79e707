#include "choice.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "native/backend.h"
#include "opencl/backend.h"

#define MAX_DEVICES 64

/* How well a target suits a device. */
typedef enum fit { FIT_NONE, FIT_SECOND_BEST, FIT_BEST } fit;

typedef struct search {
    const bundle *contents;
    const char *request;
    target_attempt *attempt;
    void *context;
    size_t count;
    device found[MAX_DEVICES], *processor;
    bool is_wanted[MAX_DEVICES];
} search;

static void to_lower(char *to, size_t capacity, const char *from) {
    size_t length = 0;
    while (isspace((unsigned char)*from)) from++;
    for (; from[length] && length + 1 < capacity; length++)
        to[length] = (char)tolower((unsigned char)from[length]);
    while (length > 0 && isspace((unsigned char)to[length - 1])) length--;
    to[length] = '\0';
}

/* `wanted` is in lower case. */
static bool matches(const device *candidate, size_t index, const char *wanted) {
    char name[sizeof candidate->name], platform[sizeof candidate->platform];
    size_t digits = strspn(wanted, "0123456789"); /* a longer number, such as 4090, is part of a name */
    if (digits > 0 && digits <= 2 && !wanted[digits]) return strtoul(wanted, NULL, 10) == index;
    if (!strcmp(wanted, "cpu") || !strcmp(wanted, "gpu")) return !strcmp(wanted, candidate->kind);
    to_lower(name, sizeof name, candidate->name);
    to_lower(platform, sizeof platform, candidate->platform);
    return strstr(name, wanted) || strstr(platform, wanted);
}

static bool is_kind(const device *candidate, const char *kind) { return !strcmp(candidate->kind, kind); }

static int rank_of(const device *candidate) {
    int kind = is_kind(candidate, "gpu") ? 0 : is_kind(candidate, "cpu") ? 1 : 2;
    return 3 * kind + (candidate->handle ? 1 + (candidate->shares_host_memory != 0) : 0);
}

static bool is_better(const device *one, const device *other) {
    return rank_of(one) != rank_of(other) ? rank_of(one) < rank_of(other)
                                          : one->compute_units > other->compute_units;
}

/* Adds the drivers' devices to the processor, and sorts all as their indices count them. */
static void list_devices(search *all) {
    device *found = all->found;
    all->count = 1 + opencl_list_devices(found + 1, MAX_DEVICES - 1);
    for (size_t index = 1; index < all->count; index++) {
        device next = found[index];
        size_t position = index;
        for (; position > 0 && is_better(&next, &found[position - 1]); position--)
            found[position] = found[position - 1];
        found[position] = next;
    }
    while (all->processor->handle) all->processor++;
}

/* The processor and a driver's device for it stand for each other. Returns whether any matches. */
static bool mark_wanted(search *all, const char *wanted) {
    size_t own = (size_t)(all->processor - all->found), cpus = 0, count = 0;
    for (size_t index = 0; index < all->count; index++) {
        count += all->is_wanted[index] = matches(&all->found[index], index, wanted);
        cpus += all->is_wanted[index] && is_kind(&all->found[index], "cpu");
    }
    for (size_t index = 0; cpus == 1 && all->is_wanted[own] && index < all->count; index++)
        all->is_wanted[index] |= is_kind(&all->found[index], "cpu");
    all->is_wanted[own] = cpus > 0;
    return count > 0;
}

static bool is_second_best(const device *candidate, const bundle *contents, const needs *wanted) {
    if (strcmp(wanted->prefers, "any") != 0 && !is_kind(candidate, wanted->prefers)) return true;
    if (wanted->vector_width == 0 || wanted->vector_width == candidate->vector_width) return false;
    for (size_t index = 0; index < contents->plan_count; index++) {
        if (contents->plans[index].needs.vector_width == candidate->vector_width) return true;
    }
    return false;
}

/* The fit of the target whose first plan is `first`. FIT_NONE for a plan that is not its target's first. */
static fit judge(const device *candidate, const bundle *contents, size_t first, bool explain) {
    const plan *leader = &contents->plans[first];
    for (size_t index = 0; index < first; index++) {
        if (!strcmp(contents->plans[index].target, leader->target)) return FIT_NONE;
    }
    for (const plan *member = leader; member < contents->plans + contents->plan_count; member++) {
        if (strcmp(member->target, leader->target) != 0) continue;
        if (candidate->backend->can_run(candidate, member, false)) continue;
        if (explain) {
            error_append("\n  target '%s' on %s: ", leader->target, candidate->name);
            candidate->backend->can_run(candidate, member, true);
        }
        return FIT_NONE;
    }
    return is_second_best(candidate, contents, &leader->needs) ? FIT_SECOND_BEST : FIT_BEST;
}

static fit best_fit(const device *candidate, const bundle *contents) {
    fit best = FIT_NONE;
    for (size_t first = 0; first < contents->plan_count; first++) {
        fit next = judge(candidate, contents, first, false);
        if (next > best) best = next;
    }
    return best;
}

/* The first that the bundle was made for, else the first that can run it, else NULL. */
static const device *best_driver(const search *all) {
    const device *chosen = NULL;
    fit best = FIT_NONE;
    for (size_t index = 0; index < all->count; index++) {
        const device *candidate = &all->found[index];
        fit next = all->is_wanted[index] && candidate->handle ? best_fit(candidate, all->contents) : FIT_NONE;
        if (next <= best) continue;
        best = next;
        chosen = candidate;
    }
    return chosen;
}

static bool is_final(cldnn_status status) { return status == CLDNN_OK || status == CLDNN_BUNDLE_ERROR; }

static cldnn_status try_device(const search *all, const device *on, bool has_successor) {
    const bundle *contents = all->contents;
    size_t untried = 0;
    for (size_t first = 0; first < contents->plan_count; first++)
        untried += judge(on, contents, first, false) != FIT_NONE;
    cldnn_status status = CLDNN_DEVICE_ERROR;
    for (fit wanted = FIT_BEST; wanted != FIT_NONE; wanted--) {
        for (size_t first = 0; first < contents->plan_count; first++) {
            if (judge(on, contents, first, false) != wanted) continue;
            const char *target = contents->plans[first].target;
            status = all->attempt(all->context, on, target, --untried > 0 || has_successor);
            if (is_final(status)) return status;
            error_raise(status, "so target '%s' failed on %s", target, on->name);
        }
    }
    return status;
}

static bool wants_driver(const bundle *contents) {
    for (size_t index = 0; index < contents->plan_count; index++) {
        if (!contents->plans[index].image_count) return true;
    }
    return false;
}

static cldnn_status refuse_request(const search *all) {
    error_raise(CLDNN_DEVICE_ERROR, "no device matches '%s'. This machine has:", all->request);
    for (size_t index = 0; index < all->count; index++) {
        const device *each = &all->found[index];
        error_append("\n  %zu: %s (%s, %s)", index, each->name, each->kind, each->platform);
    }
    if (all->count == 1) opencl_explain_absence();
    return CLDNN_DEVICE_ERROR;
}

static cldnn_status refuse_bundle(const search *all) {
    error_raise(CLDNN_DEVICE_ERROR, "no target of this bundle can run here:");
    for (size_t index = 0; index < all->count; index++) {
        for (size_t first = 0; all->is_wanted[index] && first < all->contents->plan_count; first++) {
            bool is_noise =
                all->count > 1 && !all->found[index].handle && !all->contents->plans[first].image_count;
            if (!is_noise) judge(&all->found[index], all->contents, first, true);
        }
    }
    if (all->count == 1 && wants_driver(all->contents)) opencl_explain_absence();
    return CLDNN_DEVICE_ERROR;
}

static cldnn_status try_devices(search *all, const char *wanted) {
    bool has_driver_plans = wants_driver(all->contents);
    bool fits_natively = best_fit(all->processor, all->contents) != FIT_NONE;
    /* OpenCL stays closed while nothing that it has could come first. */
    bool is_settled = has_driver_plans ? !strcmp(wanted, "cpu") || !strcmp(wanted, all->processor->platform)
                                       : matches(all->processor, NONE, wanted);
    cldnn_status status = CLDNN_DEVICE_ERROR;
    if (is_settled) {
        all->is_wanted[0] = true;
        status = try_device(all, all->processor, has_driver_plans);
        if (is_final(status) || !has_driver_plans) return fits_natively ? status : refuse_bundle(all);
    }
    list_devices(all);
    if (!mark_wanted(all, wanted)) return refuse_request(all);
    fits_natively &= all->is_wanted[all->processor - all->found];
    const device *driver = best_driver(all), *native = fits_natively && !is_settled ? all->processor : NULL;
    if (!driver && !fits_natively) return refuse_bundle(all);
    bool is_driver_first = driver && is_kind(driver, "gpu") && best_fit(driver, all->contents) == FIT_BEST;
    const device *first = is_driver_first ? driver : native, *second = is_driver_first ? native : driver;
    if (first) status = try_device(all, first, second != NULL);
    return second && !is_final(status) ? try_device(all, second, false) : status;
}

cldnn_status choose_target(const bundle *contents, const char *request, target_attempt *attempt,
                           void *context) {
    char variable[MAX_PATH_BYTES], wanted[sizeof((device *)NULL)->name];
    system_variable("CLDNN_DEVICE", variable);
    search *all = calloc(1, sizeof *all);
    if (!all) return error_out_of_memory();
    all->contents = contents;
    all->request = request ? request : variable;
    all->attempt = attempt;
    all->context = context;
    all->count = 1;
    native_describe(all->processor = all->found);
    to_lower(wanted, sizeof wanted, all->request);
    cldnn_status status = try_devices(all, wanted);
    free(all);
    return status;
}
