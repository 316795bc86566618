#include "host/service/cron/calendar.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <ctype.h>
#include <string.h>
#include <time.h>

#define BLANKS " \t"
#define ALL_HOURS ((1ULL << 24) - 1)
#define MAX_INTERVAL_S (366 * DAY_S)
/* 29 February can take 40 years to fall on the same weekday again. */
#define HORIZON_S (41 * 366 * DAY_S)
#define FORMS                                                                                       \
    "give minute, hour, day, month and weekday, such as \"30 2 * * mon-fri\"; or @hourly, @daily, " \
    "@weekly, @monthly, @yearly or \"@every 10m\""

/* ---- Reading ---- */

static const struct field_form {
    const char *noun;
    long least, most;
    const char *names[13]; /* from `least` on */
} forms[CALENDAR_FIELDS] = {
    [MINUTES] = {"minute", 0, 59, {0}},
    [HOURS] = {"hour", 0, 23, {0}},
    [DAYS] = {"day", 1, 31, {0}},
    [MONTHS] = {"month",
                1,
                12,
                {"january", "february", "march", "april", "may", "june", "july", "august", "september",
                 "october", "november", "december"}},
    [WEEKDAYS] = {"weekday",
                  0,
                  7,
                  {"sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"}},
};

static const struct {
    const char *word, *fields;
} shorthands[] = {
    {"@hourly", "0 * * * *"},  {"@daily", "0 0 * * *"},  {"@midnight", "0 0 * * *"}, {"@weekly", "0 0 * * 0"},
    {"@monthly", "0 0 1 * *"}, {"@yearly", "0 0 1 1 *"}, {"@annually", "0 0 1 1 *"},
};

static bool scan(const char **at, char wanted) {
    return **at == wanted && ++*at;
}

static bool scan_number(const char **at, long least, long most, long *number) {
    if (!isdigit((unsigned char)**at)) return false;
    *number = strtol(*at, (char **)at, 10);
    return *number >= least && *number <= most;
}

static bool scan_value(const char **at, const struct field_form *form, long *value) {
    size_t len = 0;
    while (isalpha((unsigned char)(*at)[len])) len++;
    for (long i = 0; len >= 3 && form->names[i]; i++) {
        if (strncasecmp(*at, form->names[i], len) != 0) continue;
        *at += len;
        *value = form->least + i;
        return true;
    }
    return scan_number(at, form->least, form->most, value);
}

static bool scan_range(const char **at, const struct field_form *form, uint64_t *set) {
    long first = form->least, last = form->most, step = 1;
    if (!scan(at, '*')) {
        if (!scan_value(at, form, &first)) return false;
        if (**at != '/') last = first;
        if (scan(at, '-') && !scan_value(at, form, &last)) return false;
    }
    if (form == &forms[WEEKDAYS] && first > 0 && last == 0) last = 7; /* as in fri-sun */
    if (first > last || (scan(at, '/') && !scan_number(at, 1, form->most + 1, &step))) return false;
    for (long value = first; value <= last; value += step) *set |= 1ULL << value;
    return true;
}

static int read_field(const char *text, const struct field_form *form, uint64_t *set, struct error *err) {
    const char *at = text;
    while (scan_range(&at, form, set)) {
        if (!*at) return 0;
        if (!scan(&at, ',')) break;
    }
    error_format(err, EINVAL, "\"%s\" is no %s of a schedule", text, form->noun);
    return error_remedy(err,
                        "give *, a number from %ld to %ld%s, a rising range such as 1-5, a step such as */2, "
                        "or a list of those with commas",
                        form->least, form->most, form->names[0] ? " or a name" : "");
}

static int read_interval(struct calendar *calendar, const char *text, struct error *err) {
    static const char units[] = "smhd";
    static const int64_t worths_s[] = {1, 60, 3600, DAY_S};
    const char *at = text;
    for (long count; scan_number(&at, 0, MAX_INTERVAL_S, &count) && *at && strchr(units, *at);) {
        calendar->interval_s += count * worths_s[strchr(units, *at++) - units];
        if (!*at && calendar->interval_s > 0 && calendar->interval_s <= MAX_INTERVAL_S) return 0;
    }
    error_format(err, EINVAL, "\"%s\" is no interval from 1s to 366d", text);
    return error_remedy(err, "give whole numbers with s, m, h or d, such as 45s or 1h30m");
}

static int read_when(struct calendar *calendar, const char *when, struct error *err) {
    char copy[MAX_WHEN_BYTES + 1], *words[CALENDAR_FIELDS + 1], *rest;
    size_t count = 0;
    if (text_format(copy, sizeof copy, "%s", when) < 0)
        return error_set(err, EINVAL, "a schedule's times may have at most %d bytes", MAX_WHEN_BYTES);
    while (count < COUNT_OF(words) && (words[count] = strtok_r(count ? NULL : copy, BLANKS, &rest))) count++;

    for (size_t i = 0; count == 1 && i < COUNT_OF(shorthands); i++)
        if (strcasecmp(words[0], shorthands[i].word) == 0)
            return read_when(calendar, shorthands[i].fields, err);
    if (count == 2 && strcasecmp(words[0], "@every") == 0) return read_interval(calendar, words[1], err);
    if (count != CALENDAR_FIELDS) {
        error_format(err, EINVAL, "\"%s\" does not say when to run", when);
        return error_remedy(err, FORMS);
    }
    for (size_t i = 0; i < CALENDAR_FIELDS; i++)
        if (read_field(words[i], &forms[i], &calendar->sets[i], err) < 0) return -1;
    calendar->sets[WEEKDAYS] |= calendar->sets[WEEKDAYS] >> 7;
    /* As Vixie's cron has it, which people's expressions are written for. */
    calendar->takes_either_day = words[DAYS][0] != '*' && words[WEEKDAYS][0] != '*';
    return 0;
}

int calendar_make(struct calendar *calendar, const char *when, const char *zone, int64_t origin,
                  struct error *err) {
    *calendar = (struct calendar){.origin = origin};
    if (read_when(calendar, when, err) < 0 || !(calendar->zone = zone_load(zone, err))) return -1;
    if (calendar_next(calendar, origin) != NEVER) return 0;
    error_format(err, EINVAL, "\"%s\" never comes", when);
    return error_remedy(err, "name a day that the month has");
}

void calendar_free(struct calendar *calendar) {
    free(TAKE(calendar->zone));
}

/* ---- Reckoning. A clock time is what the zone's clocks show, counted as if that were UTC. ---- */

static bool has(const struct calendar *calendar, enum calendar_field field, int value) {
    return calendar->sets[field] >> value & 1;
}

static bool has_day(const struct calendar *calendar, const struct tm *parts) {
    bool by_month = has(calendar, DAYS, parts->tm_mday), by_week = has(calendar, WEEKDAYS, parts->tm_wday);
    return calendar->takes_either_day ? by_month || by_week : by_month && by_week;
}

/* The first that is at least `from` and before `limit`, or NEVER. */
static int64_t find_clock_time(const struct calendar *calendar, int64_t from, int64_t limit) {
    struct tm parts;
    for (time_t time = (from + 59) / 60 * 60; time < limit && gmtime_r(&time, &parts);) {
        if (!has(calendar, MONTHS, parts.tm_mon + 1))
            time = timegm(&(struct tm){.tm_year = parts.tm_year, .tm_mon = parts.tm_mon + 1, .tm_mday = 1});
        else if (!has_day(calendar, &parts))
            time += DAY_S - time % DAY_S;
        else if (!has(calendar, HOURS, parts.tm_hour))
            time += 3600 - time % 3600;
        else if (!has(calendar, MINUTES, parts.tm_min))
            time += 60;
        else
            return time;
    }
    return NEVER;
}

int64_t calendar_next(const struct calendar *calendar, int64_t after) {
    if (calendar->interval_s) {
        int64_t past = MAX(after - calendar->origin, 0) / calendar->interval_s;
        return calendar->origin + (past + 1) * calendar->interval_s;
    }
    for (int64_t time = after + 1, horizon = after + HORIZON_S; time < horizon;) {
        struct stretch stretch = zone_stretch_at(calendar->zone, time);
        int64_t from = time + stretch.offset_s, until = MIN(stretch.until, horizon);
        if (calendar->sets[HOURS] != ALL_HOURS && stretch.since != INT64_MIN) {
            /* Go on from where the clock had got to when it was changed, whichever way that was. */
            int64_t reached = stretch.since + zone_stretch_at(calendar->zone, stretch.since - 1).offset_s;
            from = time == stretch.since ? reached : MAX(from, reached);
        }
        int64_t found = find_clock_time(calendar, from, until + stretch.offset_s);
        if (found != NEVER) return MAX(found - stretch.offset_s, time);
        time = until;
    }
    return NEVER;
}

int64_t calendar_count(const struct calendar *calendar, int64_t first, int64_t now) {
    int64_t count = 0;
    for (int64_t time = first; time <= now && count < MAX_COUNTED; time = calendar_next(calendar, time))
        count++;
    return count;
}

/* By bisection, as a server may have been away for a million of them. */
int64_t calendar_latest(const struct calendar *calendar, int64_t first, int64_t now) {
    int64_t latest = first, none_after = now;
    while (latest < none_after) {
        int64_t middle = latest + (none_after - latest) / 2, next = calendar_next(calendar, middle);
        if (next <= now)
            latest = next;
        else
            none_after = middle;
    }
    return latest;
}
