#include "host/service/cron/schedule.h"

#include "host/service/cron/attempt.h"
#include "host/service/drain.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"
#include <string.h>

#define MAX_PETITIONS 16
#define RETRY_MS 2000
#define HELD_BACK_MS 1000
/* Alarms go by a clock that knows nothing of the date being set, or of a host that sleeps. */
#define LONGEST_SLEEP_MS 30000

static const struct error removed = {ENOENT, "the schedule has been removed", ""};

static void wake(void *data) {
    const struct schedule *schedule = data;
    alarm_set(schedule->alarm, 0);
}

static void schedule_free(struct schedule *schedule) {
    calendar_free(&schedule->calendar);
    json_decref(schedule->diary);
    free(schedule->fault);
    free(schedule);
}

/* ---- Writing ---- */

static void note_failure(struct schedule *schedule, const struct error *failure) {
    const struct service *service = schedule->timetable->service;
    if (!schedule->is_failing)
        service_note(service, "the schedule %s stands still until it can be stored: %s", schedule->id,
                     failure->message);
    schedule->is_failing = true;
    schedule->retry_at_ms = fresh_now_ms(service->loop) + RETRY_MS;
}

static void take_draft(struct schedule *schedule, json_t *draft) {
    json_decref(schedule->diary);
    schedule->diary = json_incref(draft);
    schedule->is_on_shelf = true;
    schedule->is_failing = false;
    schedule->retry_at_ms = 0;
    if (schedule->draft_ends_attempt) attempt_close(TAKE(schedule->attempt));
}

static void on_written(void *data, json_t *result, const struct error *failure) {
    (void)result;
    struct schedule *schedule = data;
    struct petition *petition = TAKE(schedule->petition);
    json_auto_t *draft = TAKE(schedule->draft);
    if (!schedule->timetable) {
        schedule_free(schedule);
    } else if (failure ? !schedule->is_on_shelf : petition && petition->kind == PETITION_REMOVE) {
        if (schedule->attempt) attempt_cancel(schedule->attempt);
        schedule_close(schedule, &removed);
    } else {
        if (!failure) take_draft(schedule, draft);
        if (failure && !petition) note_failure(schedule, failure);
        wake(schedule);
    }
    if (petition) petition->on_done(petition, draft, failure);
}

/* The schedule may be gone when this returns. */
static void write_draft(struct schedule *schedule, json_t *draft, struct petition *petition) {
    struct timetable_shelf shelf = schedule->timetable->shelf;
    schedule->draft = json_incref(draft);
    schedule->petition = petition;
    schedule->draft_ends_attempt = !petition && schedule->attempt && attempt_is_over(schedule->attempt);
    if (petition && petition->kind == PETITION_REMOVE)
        shelf.remove(shelf.keeper, schedule->id, on_written, schedule);
    else
        shelf.put(shelf.keeper, schedule->id, json_incref(draft), on_written, schedule);
}

/* ---- Its steps ---- */

static int grant(const struct schedule *schedule, enum petition_kind kind, json_t *draft, struct error *err) {
    int64_t now_ms = time_now_ms();
    switch (kind) {
    case PETITION_RUN:
        if (service_check_open(schedule->timetable->service, true, err) < 0) return -1;
        return diary_run_now(draft, now_ms, err);
    case PETITION_PAUSE: return diary_pause(draft, now_ms, err);
    case PETITION_ADD:
    case PETITION_RESUME:
        if (schedule->fault) return error_set(err, EINVAL, "%s", schedule->fault);
        return diary_resume(draft, &schedule->calendar, now_ms, err);
    default: return 0;
    }
}

static void hear_petition(struct schedule *schedule) {
    struct petition *petition = CONTAINER_OF(list_pop(&schedule->petitions), struct petition, in_schedule);
    json_auto_t *draft = diary_draft(schedule->diary);
    struct error err = NO_MEMORY;
    schedule->petition_count--;
    if (draft && grant(schedule, petition->kind, draft, &err) == 0) {
        write_draft(schedule, draft, petition);
    } else {
        schedule->petition = petition;
        on_written(schedule, NULL, &err);
    }
}

/* A server that starts no sandboxes leaves times and retries as if it were not there, so that none is spent
 * on a refusal. It still skips those that come during an attempt. */
static bool holds_back(const struct schedule *schedule, const json_t *draft) {
    const json_t *entry = diary_under_way(draft);
    struct error unused;
    return (!entry || entry_is(entry, RUN_WAITING)) &&
           service_check_open(schedule->timetable->service, true, &unused) < 0;
}

static int bring_up_to_date(const struct schedule *schedule, json_t *draft, struct error *err) {
    /* Stands in where the zone is missing, to note each day that nothing runs. */
    static const struct calendar daily = {.interval_s = DAY_S};
    int64_t now_ms = time_now_ms();
    if (schedule->attempt && diary_note(draft, attempt_news(schedule->attempt), now_ms, err) < 0) return -1;
    if (diary_wake_ms(draft) > now_ms || holds_back(schedule, draft)) return 0;
    if (schedule->fault) return diary_advance(draft, &daily, now_ms, schedule->fault, err);
    bool has_key = keyring_has_owner(schedule->timetable->service->keyring, text_at(draft, "owner"));
    return diary_advance(draft, &schedule->calendar, now_ms, has_key ? NULL : NO_KEY_WORDS, err);
}

static void keep_time(struct schedule *schedule) {
    uint64_t loop_ms = fresh_now_ms(schedule->timetable->service->loop);
    if (loop_ms < schedule->retry_at_ms) {
        alarm_set(schedule->alarm, schedule->retry_at_ms - loop_ms);
        return;
    }
    json_auto_t *draft = diary_draft(schedule->diary);
    struct error err = NO_MEMORY;
    if (!draft || bring_up_to_date(schedule, draft, &err) < 0) {
        note_failure(schedule, &err);
        wake(schedule);
    } else if (!json_equal(draft, schedule->diary)) {
        write_draft(schedule, draft, NULL);
    } else {
        int64_t left_ms = diary_wake_ms(draft) - time_now_ms();
        int64_t least_ms = holds_back(schedule, draft) ? HELD_BACK_MS : 1;
        alarm_set(schedule->alarm, (uint64_t)MAX(MIN(left_ms, LONGEST_SLEEP_MS), least_ms));
    }
}

static void step(void *data) {
    struct schedule *schedule = data;
    const json_t *entry = diary_under_way(schedule->diary);
    if (schedule->draft) return;
    if (entry && !entry_is(entry, RUN_WAITING) && !schedule->attempt)
        schedule->attempt = attempt_open(schedule->timetable->service, schedule->diary, wake, schedule);
    if (entry_is(entry, RUN_RUNNING) && schedule->attempt) attempt_proceed(schedule->attempt);
    /* A time must not be skipped for a run that turns out to have ended while no server ran. */
    bool must_wait = schedule->attempt && attempt_is_unsure(schedule->attempt);
    if (!list_is_empty(&schedule->petitions))
        hear_petition(schedule);
    else if (!must_wait)
        keep_time(schedule);
}

/* ---- Its life ---- */

struct schedule *schedule_open(struct timetable *timetable, json_t *diary, bool is_on_shelf,
                               struct error *err) {
    struct schedule *schedule = malloc(sizeof *schedule);
    *err = NO_MEMORY;
    if (!schedule) return NULL;
    *schedule = (struct schedule){json_incref(diary), is_on_shelf, .timetable = timetable};
    snprintf(schedule->id, sizeof schedule->id, "%s@%s", text_at(diary, "name"), text_at(diary, "owner"));
    list_init(&schedule->petitions);
    bool has_calendar = calendar_make(&schedule->calendar, text_at(diary, "when"), text_at(diary, "zone"),
                                      number_at(diary, "created_ms") / 1000, err) == 0;
    /* One that another host's tzdata allowed must still be there to list and to remove. */
    if (!has_calendar && is_on_shelf) schedule->fault = strdup(err->message);
    if (!has_calendar && !schedule->fault) {
        schedule_free(schedule);
        return NULL;
    }
    if (!(schedule->alarm = alarm_open(timetable->service->loop, step, schedule))) {
        *err = NO_MEMORY;
        schedule_free(schedule);
        return NULL;
    }
    if (schedule->fault)
        service_note(timetable->service, "the schedule %s does not run: %s", schedule->id, schedule->fault);
    list_append(&timetable->schedules, &schedule->in_timetable);
    wake(schedule);
    return schedule;
}

void schedule_petition(struct schedule *schedule, struct petition *petition) {
    static const struct error crowded = {EAGAIN, "too many calls are waiting for this schedule",
                                         "wait for some to finish"};
    if (schedule->petition_count >= MAX_PETITIONS) {
        petition->on_done(petition, NULL, &crowded);
        return;
    }
    schedule->petition_count++;
    list_append(&schedule->petitions, &petition->in_schedule);
    wake(schedule);
}

void schedule_close(struct schedule *schedule, const struct error *why) {
    schedule->timetable = NULL;
    list_remove(&schedule->in_timetable);
    alarm_close(&schedule->alarm);
    attempt_close(TAKE(schedule->attempt));
    for (struct list *node; (node = list_pop(&schedule->petitions));) {
        struct petition *petition = CONTAINER_OF(node, struct petition, in_schedule);
        petition->on_done(petition, NULL, why);
    }
    if (!schedule->draft) schedule_free(schedule);
}
