/* A model's threads, and the records that they share with an image's scheduler. */
#ifndef CLDNN_NATIVE_TEAM_H
#define CLDNN_NATIVE_TEAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cldnnrt.h"

typedef struct step {
    uint64_t kernel, arguments, groups, most_groups, cycles;
} step;

/* Launches, ready to run. */
typedef struct schedule {
    step *steps;
    size_t count, commit;
    uint64_t cycles;  /* of all steps */
    bool may_not_end; /* since some step's are unknown */
} schedule;

/* Adds a step, for which `steps` has room. */
void schedule_add(schedule *work, step added);

typedef struct team team;

/* `entry` is the scheduler's address, and 0 `threads` stands for the cores. No thread is started yet. */
cldnn_status team_new(uintptr_t entry, size_t scratch_bytes, size_t threads, team **result);
/* Joins the threads. The team must not be overdue. */
void team_free(team *crew);

/* `timeout` is in seconds, or 0. */
cldnn_status team_run(team *crew, const schedule *work, double timeout);
/* Whether a tile of a run that timed out is still running. */
bool team_is_overdue(team *crew);

#endif
