/* A schedule: keeps one diary on the shelf, and does what that says.
 *
 * Every change is made to a draft, which becomes the diary only once the shelf has it, and only the diary is
 * acted on. So nothing starts that the next timetable would not know of. One write is under way at a time. */
#pragma once

#include "host/service/cron/diary.h"
#include "host/service/cron/timetable.h"

#define SCHEDULE_NAME_BYTES 64
#define NO_TIMETABLE \
    ((struct error){ENOT_SERVING, "this server does not have the schedules now", "try again shortly"})

struct timetable {
    struct service *service;
    struct timetable_shelf shelf;
    struct list schedules; /* oldest first */
};

enum petition_kind { PETITION_ADD, PETITION_RUN, PETITION_PAUSE, PETITION_RESUME, PETITION_REMOVE };

/* What an owner asks of a schedule. The caller keeps it until on_done, which may come before the call
 * returns, and is lent the diary as it has become. */
struct petition {
    enum petition_kind kind;
    void (*on_done)(struct petition *petition, const json_t *diary, const struct error *failure);
    struct list in_schedule;
};

struct schedule {
    json_t *diary;
    bool is_on_shelf;
    struct list in_timetable;

    /* The rest is private. */
    struct timetable *timetable; /* NULL once it is closed */
    char id[SCHEDULE_NAME_BYTES + KEY_NAME_BYTES + 2];
    struct calendar calendar;
    char *fault; /* why this server has no calendar for it */
    struct alarm *alarm;
    struct attempt *attempt;
    struct list petitions;
    size_t petition_count;

    json_t *draft;             /* while it is being written */
    struct petition *petition; /* that the draft is for */
    bool draft_ends_attempt;
    bool is_failing;
    uint64_t retry_at_ms; /* on the loop's clock */
};

/* Keeps the diary, and joins the timetable. One that is not on the shelf awaits its PETITION_ADD, and closes
 * itself if that fails. */
struct schedule *schedule_open(struct timetable *timetable, json_t *diary, bool is_on_shelf,
                               struct error *err);
void schedule_petition(struct schedule *schedule, struct petition *petition);
/* Petitions that wait get `why`. */
void schedule_close(struct schedule *schedule, const struct error *why);

/* ---- timetable.c ---- */

/* Takes all members of a diary up to `sandbox`, but for `format` and `created_ms`, and completes it. */
void timetable_add(struct timetable *timetable, json_t *diary, struct petition *petition);
struct schedule *timetable_find(const struct timetable *timetable, const char *owner, const char *name,
                                struct error *err);
