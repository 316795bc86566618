/* A diary: all that is stored of one schedule, and the rules by which that changes. It is one JSON object, so
 * that a run and the time of the next change together. Nothing here reads a clock or starts anything.
 *
 *   format, owner, name, actor, created_ms
 *   when, zone, timeout_ms, retries, retry_delay_ms, catch_up_ms
 *   command   {argv, workdir, user}
 *   sandbox   {template, cpus, memory_bytes, disk_bytes, env, metadata, licence, mounts, devices, cold,
 *              trace}
 *   next_ms   the first of its times that has not been dealt with; null while it is paused
 *   runs      how many there have been
 *   history   entries, oldest first
 *
 * An entry is one attempt at a run, or stands for `count` times in a row that had none. It has `state` and
 * `due_ms`, and of these what is known: run, attempt, manual, started_ms, ended_ms, sandbox, job, exit_code,
 * error, and deadline_ms, by which its sandbox has ended wherever it is. At most one is under way:
 *
 *   waiting --> starting --> running --> succeeded, failed, timed_out, lost or cancelled
 *
 * A retry is `waiting` until its `started_ms`. While an entry is `starting` its command has surely not begun.
 */
#pragma once

#include "host/disk/members.h"
#include "host/service/cron/calendar.h"

#define DIARY_FORMAT 1
#define MAX_HISTORY 50
/* With entries of at most 1 KiB, these keep a diary under 100 KiB. */
#define MAX_PLAN_BYTES (40 * KIB)
#define ENTRY_ERROR_BYTES 320

#define RUN_WAITING "waiting"
#define RUN_STARTING "starting"
#define RUN_RUNNING "running"
#define RUN_SUCCEEDED "succeeded"
#define RUN_FAILED "failed"
#define RUN_TIMED_OUT "timed_out"
#define RUN_LOST "lost"
#define RUN_CANCELLED "cancelled"
#define RUN_SKIPPED "skipped"
#define RUN_MISSED "missed"

#define NO_KEY_WORDS "its owner has no key"
#define OVERLAP_WORDS "the last run was still under way"

bool entry_is(const json_t *entry, const char *state);
/* An entry's `error`, cut to fit. */
json_t *entry_error(const char *words);

/* The entry that is under way, or NULL. */
json_t *diary_under_way(const json_t *diary);
bool diary_is_paused(const json_t *diary);
/* When diary_advance has something to do next, or NEVER. */
int64_t diary_wake_ms(const json_t *diary);

/* A copy for the calls below to change, or NULL. After a failure of theirs it is not to be used. */
json_t *diary_draft(json_t *diary);

/* Deals with the times that have come. With a `hindrance`, which says why, nothing starts. */
int diary_advance(json_t *diary, const struct calendar *calendar, int64_t now_ms, const char *hindrance,
                  struct error *err);
/* Gives the entry under way these members. If they end it, a retry may follow. */
int diary_note(json_t *diary, json_t *news, int64_t now_ms, struct error *err);
int diary_run_now(json_t *diary, int64_t now_ms, struct error *err);
int diary_pause(json_t *diary, int64_t now_ms, struct error *err);
int diary_resume(json_t *diary, const struct calendar *calendar, int64_t now_ms, struct error *err);
