/* An attempt: the sandbox and the command of the entry that a diary has under way.
 *
 * For an entry that is `starting` it makes a sandbox, and starts the command only once it is told that the
 * sandbox's id is on the shelf. For one that is `running` it picks up what an earlier timetable left. Either
 * way it is over only when the sandbox is, so that the next run finds its volumes free. */
#pragma once

#include "host/service/service.h"

struct attempt;

/* Keeps the diary, which must not change. on_news never runs inside a call. NULL when out of memory. */
struct attempt *attempt_open(struct service *service, json_t *diary, void (*on_news)(void *data), void *data);

/* Lends the members that the entry should have by now. */
json_t *attempt_news(const struct attempt *attempt);
bool attempt_is_over(const struct attempt *attempt);
/* Whether it is still finding out if what it has picked up is under way. on_news follows. */
bool attempt_is_unsure(const struct attempt *attempt);
/* Says that the shelf has the entry as `running`. May be said again. */
void attempt_proceed(struct attempt *attempt);

/* Kills its sandbox. */
void attempt_cancel(struct attempt *attempt);
/* A command that has begun runs on for the next timetable to pick up; if it ends while this service is still
 * there, its sandbox is killed then. NULL is allowed. */
void attempt_close(struct attempt *attempt);
