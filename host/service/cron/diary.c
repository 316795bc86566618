#include "host/service/cron/diary.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <inttypes.h>
#include <string.h>

/* Takes the members, which are NULL when out of memory. */
static int amend(json_t *object, json_t *members, struct error *err) {
    return json_object_update_new(object, members) < 0 ? error_no_memory(err) : 0;
}

static int set_number(json_t *object, const char *name, int64_t number, struct error *err) {
    return amend(object, json_pack("{sI}", name, (json_int_t)number), err);
}

/* ---- Entries ---- */

bool entry_is(const json_t *entry, const char *state) {
    return says(entry, "state", state);
}

json_t *entry_error(const char *words) {
    char text[ENTRY_ERROR_BYTES];
    text_escape(text, sizeof text, words, strlen(words), TEXT_ONE_LINE);
    return json_string(text);
}

static bool is_under_way(const json_t *entry) {
    return entry_is(entry, RUN_WAITING) || entry_is(entry, RUN_STARTING) || entry_is(entry, RUN_RUNNING);
}

json_t *diary_under_way(const json_t *diary) {
    const json_t *history = json_object_get(diary, "history");
    for (size_t i = json_array_size(history); i > 0; i--)
        if (is_under_way(json_array_get(history, i - 1))) return json_array_get(history, i - 1);
    return NULL;
}

/* Takes the entry. */
static int append(json_t *diary, json_t *entry, struct error *err) {
    json_t *history = json_object_get(diary, "history");
    if (json_array_append_new(history, entry) < 0) return error_no_memory(err);
    if (json_array_size(history) > MAX_HISTORY)
        json_array_remove(history, is_under_way(json_array_get(history, 0)) ? 1 : 0);
    return 0;
}

/* Times in a row share one entry, so that they do not push the runs out of the history. */
static int pass_over(json_t *diary, const char *state, const char *why, int64_t due_ms, int64_t count,
                     struct error *err) {
    const json_t *history = json_object_get(diary, "history");
    json_t *last = json_array_get(history, json_array_size(history) - 1);
    json_auto_t *error = entry_error(why);
    if (count == 0) return 0;
    if (entry_is(last, state) && json_equal(json_object_get(last, "error"), error))
        return set_number(last, "count", number_at(last, "count") + count, err);
    return append(diary,
                  json_pack("{ss sI sI sO}", "state", state, "due_ms", (json_int_t)due_ms, "count",
                            (json_int_t)count, "error", error),
                  err);
}

static int begin_run(json_t *diary, int64_t due_ms, bool is_manual, int64_t now_ms, struct error *err) {
    json_int_t run = number_at(diary, "runs") + 1;
    if (set_number(diary, "runs", run, err) < 0) return -1;
    return append(diary,
                  json_pack("{ss sI sI si sb sI}", "state", RUN_STARTING, "due_ms", (json_int_t)due_ms, "run",
                            run, "attempt", 1, "manual", is_manual, "started_ms", (json_int_t)now_ms),
                  err);
}

static int call_off_retry(json_t *diary, const char *why, int64_t now_ms, struct error *err) {
    json_t *entry = diary_under_way(diary);
    if (!entry_is(entry, RUN_WAITING)) return 0;
    json_object_del(entry, "started_ms");
    return amend(entry,
                 json_pack("{ss sI so}", "state", RUN_CANCELLED, "ended_ms", (json_int_t)now_ms, "error",
                           entry_error(why)),
                 err);
}

/* ---- The clock ---- */

bool diary_is_paused(const json_t *diary) {
    return !json_is_integer(json_object_get(diary, "next_ms"));
}

int64_t diary_wake_ms(const json_t *diary) {
    const json_t *entry = diary_under_way(diary);
    return MIN(diary_is_paused(diary) ? NEVER : number_at(diary, "next_ms"),
               entry_is(entry, RUN_WAITING) ? number_at(entry, "started_ms") : NEVER);
}

static int look_ahead(json_t *diary, const struct calendar *calendar, int64_t now_ms, struct error *err) {
    int64_t next = calendar_next(calendar, now_ms / 1000);
    return amend(diary, json_pack("{so}", "next_ms", next == NEVER ? json_null() : json_integer(next * 1000)),
                 err);
}

static int advance_retry(json_t *diary, int64_t now_ms, const char *hindrance, struct error *err) {
    json_t *entry = diary_under_way(diary);
    if (!entry_is(entry, RUN_WAITING) || number_at(entry, "started_ms") > now_ms) return 0;
    if (hindrance) return call_off_retry(diary, hindrance, now_ms, err);
    return amend(entry, json_pack("{ss sI}", "state", RUN_STARTING, "started_ms", (json_int_t)now_ms), err);
}

int diary_advance(json_t *diary, const struct calendar *calendar, int64_t now_ms, const char *hindrance,
                  struct error *err) {
    int64_t first_ms = number_at(diary, "next_ms"), first = first_ms / 1000, now = now_ms / 1000;
    if (advance_retry(diary, now_ms, hindrance, err) < 0) return -1;
    if (diary_is_paused(diary) || first_ms > now_ms) return 0;
    if (look_ahead(diary, calendar, now_ms, err) < 0) return -1;

    const char *why = diary_under_way(diary) ? OVERLAP_WORDS : hindrance;
    if (why) return pass_over(diary, RUN_SKIPPED, why, first_ms, calendar_count(calendar, first, now), err);

    int64_t latest = calendar_latest(calendar, first, now);
    bool is_in_time = now_ms - latest * 1000 <= number_at(diary, "catch_up_ms");
    int64_t missed = calendar_count(calendar, first, is_in_time ? latest - 1 : now);
    if (pass_over(diary, RUN_MISSED, "no server could start it in time", first_ms, missed, err) < 0)
        return -1;
    return is_in_time ? begin_run(diary, latest * 1000, false, now_ms, err) : 0;
}

/* ---- What happens to it ---- */

json_t *diary_draft(json_t *diary) {
    json_auto_t *draft = json_copy(diary);
    json_t *history = json_deep_copy(json_object_get(diary, "history"));
    return json_object_set_new(draft, "history", history) < 0 ? NULL : TAKE(draft);
}

int diary_note(json_t *diary, json_t *news, int64_t now_ms, struct error *err) {
    json_t *entry = diary_under_way(diary);
    if (amend(entry, json_incref(news), err) < 0) return -1;
    if (is_under_way(entry)) return 0;
    if (!number_at(entry, "ended_ms") && set_number(entry, "ended_ms", now_ms, err) < 0) return -1;

    json_int_t attempt = number_at(entry, "attempt");
    if (entry_is(entry, RUN_SUCCEEDED) || entry_is(entry, RUN_CANCELLED) || diary_is_paused(diary) ||
        attempt > number_at(diary, "retries"))
        return 0;
    return append(diary,
                  json_pack("{ss sO sO sI sO sI}", "state", RUN_WAITING, "due_ms",
                            json_object_get(entry, "due_ms"), "run", json_object_get(entry, "run"), "attempt",
                            attempt + 1, "manual", json_object_get(entry, "manual"), "started_ms",
                            (json_int_t)now_ms + number_at(diary, "retry_delay_ms")),
                  err);
}

int diary_run_now(json_t *diary, int64_t now_ms, struct error *err) {
    const json_t *entry = diary_under_way(diary);
    if (!entry) return begin_run(diary, now_ms, true, now_ms, err);
    error_format(err, EBUSY, "run %" PRId64 " of %s is still under way, and runs do not overlap",
                 number_at(entry, "run"), text_at(diary, "name"));
    return error_remedy(err, "wait for its end, or %s",
                        entry_is(entry, RUN_WAITING) ? "pause the schedule to call its retry off"
                                                     : "kill its sandbox");
}

int diary_pause(json_t *diary, int64_t now_ms, struct error *err) {
    if (call_off_retry(diary, "the schedule was paused", now_ms, err) < 0) return -1;
    return amend(diary, json_pack("{sn}", "next_ms"), err);
}

int diary_resume(json_t *diary, const struct calendar *calendar, int64_t now_ms, struct error *err) {
    return diary_is_paused(diary) ? look_ahead(diary, calendar, now_ms, err) : 0;
}
