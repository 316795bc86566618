#include "host/service/cron/timetable.h"

#include "host/service/cron/schedule.h"
#include "host/store/values.h"
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#define MAX_SCHEDULES 1000
#define MAX_OWNED_SCHEDULES 100

static bool is_owned(const struct schedule *schedule, const char *owner) {
    return says(schedule->diary, "owner", owner);
}

static bool is_called(const struct schedule *schedule, const char *owner, const char *name) {
    return is_owned(schedule, owner) && says(schedule->diary, "name", name);
}

struct schedule *timetable_find(const struct timetable *timetable, const char *owner, const char *name,
                                struct error *err) {
    LIST_EACH (struct schedule, schedule, &timetable->schedules, in_timetable)
        if (schedule->is_on_shelf && is_called(schedule, owner, name)) return schedule;
    error_format(err, ENOENT, "there is no schedule of yours called \"%.*s\"", SCHEDULE_NAME_BYTES, name);
    error_format_remedy(err, "`kiln cron ls` lists them");
    return NULL;
}

/* ---- Adding ---- */

static int check_name(const char *name, struct error *err) {
    size_t len = 0;
    while (isalnum((unsigned char)name[len]) || (len && name[len] && strchr("._-", name[len]))) len++;
    if (len && !name[len] && len <= SCHEDULE_NAME_BYTES) return 0;
    error_format(err, EINVAL, "\"%.100s\" is no name for a schedule", name);
    return error_remedy(err, "give up to %d letters and digits, with any of . _ - after the first",
                        SCHEDULE_NAME_BYTES);
}

static int check_place(const struct timetable *timetable, const char *owner, const char *name,
                       struct error *err) {
    size_t all = 0, owned = 0;
    LIST_EACH (struct schedule, schedule, &timetable->schedules, in_timetable) {
        all++;
        owned += is_owned(schedule, owner);
        if (!is_called(schedule, owner, name)) continue;
        error_format(err, EEXIST, "you have a schedule called \"%s\" already", name);
        return error_remedy(err, "remove that one first, or choose another name");
    }
    if (all < MAX_SCHEDULES && owned < MAX_OWNED_SCHEDULES) return 0;
    error_format(err, EAGAIN, "an owner may have %d schedules, and all together %d", MAX_OWNED_SCHEDULES,
                 MAX_SCHEDULES);
    return error_remedy(err, "remove those that you do not need");
}

static int complete(json_t *diary, struct error *err) {
    if (json_dumpb(diary, NULL, 0, JSON_COMPACT) > MAX_PLAN_BYTES) {
        error_format(err, EINVAL, "a schedule's command, variables and rules may take at most %llu KiB",
                     MAX_PLAN_BYTES / KIB);
        return error_remedy(err, "put a long script into the image, or on a volume");
    }
    json_t *rest = json_pack("{si sI sn si s[]}", "format", DIARY_FORMAT, "created_ms",
                             (json_int_t)time_now_ms(), "next_ms", "runs", 0, "history");
    return json_object_update_new(diary, rest) < 0 ? error_no_memory(err) : 0;
}

void timetable_add(struct timetable *timetable, json_t *diary, struct petition *petition) {
    const char *name = text_at(diary, "name");
    struct error err;
    bool is_allowed = check_name(name, &err) == 0 &&
                      check_place(timetable, text_at(diary, "owner"), name, &err) == 0 &&
                      complete(diary, &err) == 0;
    struct schedule *schedule = is_allowed ? schedule_open(timetable, diary, false, &err) : NULL;
    if (schedule)
        schedule_petition(schedule, petition);
    else
        petition->on_done(petition, NULL, &err);
}

/* ---- Opening and closing ---- */

static int load(struct timetable *timetable, json_t *diary, struct error *err) {
    if (number_at(diary, "format") == DIARY_FORMAT)
        return schedule_open(timetable, diary, true, err) ? 0 : -1;
    error_format(err, EINVAL, "a schedule is stored in format %" PRId64 ", and this kiln reads only %d",
                 number_at(diary, "format"), DIARY_FORMAT);
    return error_remedy(err, "run the later kiln that stored it");
}

struct timetable *timetable_open(struct service *service, struct timetable_shelf shelf, json_t *documents,
                                 struct error *err) {
    struct timetable *timetable = malloc(sizeof *timetable);
    *err = NO_MEMORY;
    if (!timetable) return NULL;
    *timetable = (struct timetable){service, .shelf = shelf};
    list_init(&timetable->schedules);
    for (size_t i = 0; i < json_array_size(documents); i++) {
        if (load(timetable, json_array_get(documents, i), err) == 0) continue;
        timetable_close(timetable);
        return NULL;
    }
    return timetable;
}

void timetable_close(struct timetable *timetable) {
    if (!timetable) return;
    LIST_EACH (struct schedule, schedule, &timetable->schedules, in_timetable)
        schedule_close(schedule, &NO_TIMETABLE);
    free(timetable);
}
