/* docs/bundle-format.md defines the records and the requests. */
#include "native/team.h"

#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "system/pages.h"
#include "system/threads.h"

#define CYCLES_PER_THREAD 300000
#define GRACE_SECONDS 0.1 /* in which a stopped run's tiles end, unless one of them may never */

enum request { SERVE, START, RESUME, STOP, DISMISS };
enum answer { FINISHED, STOPPED, PAUSED, IDLE };

typedef struct seat_record {
    uint64_t team, semaphore, scratch_end, request, microseconds;
    uint64_t schedulers[27];
} seat_record;

typedef struct team_record {
    uint64_t wait, post, yield, threads, seats, steps, step_count, commit, trace, trace_capacity;
    uint64_t schedulers[54];
    seat_record seat[];
} team_record;

typedef uint64_t entry_point(seat_record *);

typedef struct member {
    entry_point *enter;
    seat_record *seat;
    system_pages scratch;
    system_semaphore *semaphore;
    system_thread *thread; /* NULL for the caller */
} member;

#define MAX_SEATS (CLDNN_MAX_THREADS + 1)

struct team {
    entry_point *enter;
    size_t scratch_bytes, asked;
    size_t threads; /* 0 until a run could use more than one */
    unsigned forks;
    bool is_overdue;
    system_pages shared;
    team_record *record;
    size_t count;
    member members[MAX_SEATS];
};

void schedule_add(schedule *work, step added) {
    work->steps[work->count++] = added;
    work->cycles = added.cycles > UINT64_MAX - work->cycles ? UINT64_MAX : work->cycles + added.cycles;
    work->may_not_end |= added.cycles == 0;
}

static void serve(void *own) {
    const member *worker = own;
    worker->enter(worker->seat);
}

static void release_member(member *leaving, bool is_inherited) {
    system_thread_join(leaving->thread, is_inherited);
    system_semaphore_free(leaving->semaphore, is_inherited);
    system_release(&leaving->scratch);
    *leaving = (member){0};
}

static bool add_member(team *crew) {
    member *added = &crew->members[crew->count];
    added->enter = crew->enter;
    added->seat = &crew->record->seat[crew->count];
    added->semaphore = system_semaphore_new();
    bool is_ready = added->semaphore && system_allocate_stack(&added->scratch, crew->scratch_bytes);
    if (is_ready) {
        *added->seat = (seat_record){.team = (uintptr_t)crew->record,
                                     .semaphore = (uintptr_t)added->semaphore,
                                     .scratch_end = (uintptr_t)(added->scratch.data + crew->scratch_bytes),
                                     .request = SERVE};
        if (crew->count > 0) is_ready = (added->thread = system_thread_start(serve, added)) != NULL;
    }
    if (is_ready) {
        crew->record->seats = ++crew->count;
    } else {
        release_member(added, false);
    }
    return is_ready;
}

static enum answer enter(team *crew, enum request request, double seconds) {
    seat_record *caller = crew->record->seat;
    caller->request = request;
    caller->microseconds = seconds > 1 ? 1000000 : seconds > 0 ? (uint64_t)(1e6 * seconds) : 0;
    return (enum answer)crew->enter(caller);
}

/* Leaves a team with no seats, and no records. */
static void disband(team *crew) {
    bool is_inherited = crew->forks != system_forks();
    if (crew->count > 1 && !is_inherited) enter(crew, DISMISS, 0);
    while (crew->count > 0) release_member(&crew->members[--crew->count], is_inherited);
    system_release(&crew->shared);
    crew->threads = 0;
    crew->is_overdue = false;
}

/* Seats the caller, at first and again in the child of a fork, where the workers are gone. */
static cldnn_status convene(team *crew) {
    if (crew->count > 0 && crew->forks == system_forks()) return CLDNN_OK;
    disband(crew);
    crew->forks = system_forks();
    if (!system_allocate(&crew->shared, sizeof(team_record) + MAX_SEATS * sizeof(seat_record)))
        return error_out_of_memory();
    crew->record = (team_record *)(void *)crew->shared.data;
    crew->record->wait = (uintptr_t)system_semaphore_wait;
    crew->record->post = (uintptr_t)system_semaphore_post;
    crew->record->yield = (uintptr_t)system_yield;
    return add_member(crew) ? CLDNN_OK : error_out_of_memory();
}

cldnn_status team_new(uintptr_t entry, size_t scratch_bytes, size_t threads, team **result) {
    team *crew = *result = calloc(1, sizeof *crew);
    if (!crew) return error_out_of_memory();
    crew->enter = (entry_point *)entry;
    crew->scratch_bytes = scratch_bytes;
    crew->asked = threads;
    return convene(crew);
}

void team_free(team *crew) {
    if (crew) disband(crew);
    free(crew);
}

/* Starts the threads that the run wants. Where the system refuses one, the others do its share. */
static size_t staff(team *crew, const schedule *work, bool has_timeout) {
    uint64_t useful = work->may_not_end ? CLDNN_MAX_THREADS : work->cycles / CYCLES_PER_THREAD;
    if (useful <= 1) return 1;
    if (!crew->threads) crew->threads = crew->asked ? crew->asked : system_cores();
    if (useful > CLDNN_MAX_THREADS) useful = CLDNN_MAX_THREADS;
    size_t threads = useful < crew->threads ? (size_t)useful : crew->threads;
    /* Alone and with no clock to watch, the caller can as well take the steps that may not end. */
    size_t seats = threads + (work->may_not_end && (threads > 1 || has_timeout));
    while (crew->count < seats && add_member(crew)) continue;
    return threads < crew->count ? threads : crew->count;
}

/* Takes part until the run has ended, or has not in `seconds` from `started`. */
static enum answer follow(team *crew, enum answer answer, double started, double seconds) {
    while (answer == PAUSED || answer == IDLE) {
        double waited = system_seconds() - started;
        if (waited >= seconds) break;
        if (answer == IDLE) system_sleep(waited < 0.16 ? waited / 16 : 0.01);
        answer = enter(crew, RESUME, seconds - waited);
    }
    return answer;
}

cldnn_status team_run(team *crew, const schedule *work, double timeout) {
    if (work->count == 0) return CLDNN_OK;
    TRY(convene(crew));
    team_record *record = crew->record;
    record->threads = staff(crew, work, timeout > 0);
    record->steps = (uintptr_t)work->steps;
    record->step_count = work->count;
    record->commit = work->commit;
    const double for_ever = 1e30, allowed = timeout > 0 ? timeout : for_ever;
    double started = timeout > 0 ? system_seconds() : 0; /* a tiny model has no time to read the clock */
    enum answer answer = enter(crew, START, allowed);
    if (answer == FINISHED) return CLDNN_OK;
    answer = follow(crew, answer, timeout > 0 ? started : system_seconds(), allowed);
    if (answer == FINISHED) return CLDNN_OK;
    answer =
        follow(crew, enter(crew, STOP, 0), system_seconds(), work->may_not_end ? GRACE_SECONDS : for_ever);
    if (answer == FINISHED) return CLDNN_OK; /* late, but the state has moved on, so the result counts */
    crew->is_overdue = answer != STOPPED;
    return error_timeout();
}

bool team_is_overdue(team *crew) {
    if (crew->is_overdue) crew->is_overdue = crew->forks == system_forks() && enter(crew, STOP, 1) > STOPPED;
    return crew->is_overdue;
}
