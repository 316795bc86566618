/* A calendar: the times that a cron expression stands for in a zone. It reads no clock. Times are seconds
 * since 1970.
 *
 * One that names every hour follows the clock through its changes. Any other has each of its times once: one
 * that the clock jumps over is at the jump, and one that the clock shows twice is at the first. */
#pragma once

#include "host/service/cron/zone.h"
#include <stdbool.h>

#define MAX_WHEN_BYTES 256
#define MAX_COUNTED 1000

enum calendar_field { MINUTES, HOURS, DAYS, MONTHS, WEEKDAYS, CALENDAR_FIELDS };

struct calendar {
    uint64_t sets[CALENDAR_FIELDS]; /* a bit for each value */
    bool takes_either_day;          /* of the month or of the week, rather than both */
    int64_t interval_s, origin;     /* of "@every"; with an interval the sets are empty */
    struct zone *zone;
};

/* Intervals count from `origin`. Free it even if this fails. */
int calendar_make(struct calendar *calendar, const char *when, const char *zone, int64_t origin,
                  struct error *err);
void calendar_free(struct calendar *calendar);

/* The first of its times that is later than `after`, or NEVER. */
int64_t calendar_next(const struct calendar *calendar, int64_t after);

/* For the times from `first`, which counts as one, up to and with `now`. The count stops at MAX_COUNTED. */
int64_t calendar_count(const struct calendar *calendar, int64_t first, int64_t now);
int64_t calendar_latest(const struct calendar *calendar, int64_t first, int64_t now);
