/* Reads counts, sizes, times and signals as people type them. */
#include "host/cli/quantity.h"

#include <ctype.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>

#define SECOND_MS 1000ULL
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)

/* Beyond any real use. libkiln checks a job's options only once its VM runs, so these are within its limits,
 * with room to add a grace to a timeout. */
#define MOST_COUNT (4 * MIB)
#define MOST_BYTES (GIB * GIB)
#define MOST_MS (1000 * DAY_MS)

/* A fraction's digits after the twelfth count only as "a little more". */
#define FINEST_DIVISOR 1000000000000ULL

typedef unsigned __int128 wide;

struct unit {
    const char *names; /* each between spaces */
    uint64_t factor;
};

struct measure {
    const char *noun, *remedy;
    const struct unit *units; /* ends with a zeroed row */
    uint64_t bare_factor;     /* for a number with no unit */
    uint64_t most;
    bool adds_up; /* whether terms can follow one another, as in 1h30m */
};

static const struct unit size_units[] = {
    {" b ", 1}, {" k kb kib ", KIB}, {" m mb mib ", MIB}, {" g gb gib ", GIB}, {" t tb tib ", KIB *GIB}, {0},
};

static const struct unit time_units[] = {
    {" ms ", 1}, {" s sec ", SECOND_MS}, {" m min ", MINUTE_MS}, {" h hr ", HOUR_MS}, {" d ", DAY_MS}, {0},
};

static const struct measure sizes = {
    .noun = "a size",
    .remedy = "give a number with K, M, G or T, such as 512M or 1.5G",
    .units = size_units,
    .bare_factor = 1,
    .most = MOST_BYTES,
};

static const struct measure times = {
    .noun = "a time",
    .remedy = "give seconds, or a number with ms, s, m, h or d, such as 30, 500ms or 2m",
    .units = time_units,
    .bare_factor = SECOND_MS,
    .most = MOST_MS,
    .adds_up = true,
};

/* What is left of the text being read. */
struct scan {
    const char *at, *end;
};

static bool next_is(const struct scan *scan, int (*belongs)(int)) {
    return scan->at < scan->end && belongs((unsigned char)*scan->at);
}

/* Sticks at UINT64_MAX, which is over every limit. */
static uint64_t scan_whole(struct scan *scan) {
    wide whole = 0;
    for (; next_is(scan, isdigit); scan->at++) whole = MIN(whole * 10 + (wide)(*scan->at - '0'), UINT64_MAX);
    return (uint64_t)whole;
}

/* Reads a decimal number exactly, as numerator / divisor. */
static bool scan_decimal(struct scan *scan, wide *numerator, uint64_t *divisor) {
    bool has_digits = next_is(scan, isdigit);
    *numerator = scan_whole(scan);
    *divisor = 1;
    if (scan->at == scan->end || *scan->at != '.') return has_digits;

    bool has_more = false;
    for (scan->at++; next_is(scan, isdigit); scan->at++) {
        if (*divisor == FINEST_DIVISOR) {
            has_more |= *scan->at != '0';
        } else {
            *numerator = *numerator * 10 + (wide)(*scan->at - '0');
            *divisor *= 10;
        }
    }
    *numerator += has_more;
    return has_digits || *divisor > 1;
}

/* Returns the unit's factor, or 0 if no unit is called that. */
static uint64_t scan_unit(struct scan *scan, const struct unit *units) {
    char name[8] = " ";
    size_t len = 1;
    while (next_is(scan, isblank)) scan->at++;
    while (next_is(scan, isalpha) && len < sizeof name - 2) name[len++] = *scan->at++;
    name[len] = ' ';
    while (units->names && !strcasestr(units->names, name)) units++;
    return units->factor;
}

/* Rounds up, since a limit that became zero would mean no limit at all. */
static wide scale(wide numerator, uint64_t divisor, uint64_t factor) {
    return numerator / divisor * factor + (numerator % divisor * factor + divisor - 1) / divisor;
}

static int refuse(const char *text, const char *problem, const char *remedy, struct error *err) {
    error_format(err, EINVAL, "'%s' is %s", text, problem);
    return error_remedy(err, "%s", remedy);
}

static int refuse_form(const char *text, const struct measure *measure, struct error *err) {
    error_format(err, EINVAL, "'%s' is not %s", text, measure->noun);
    return error_remedy(err, "%s", measure->remedy);
}

static int parse_measure(const char *text, size_t len, const struct measure *measure, uint64_t *value,
                         struct error *err) {
    struct scan scan = {text, text + len};
    wide total = 0;
    do {
        bool is_first = scan.at == text;
        wide numerator;
        uint64_t divisor;
        if (!scan_decimal(&scan, &numerator, &divisor)) return refuse_form(text, measure, err);
        bool is_bare = is_first && scan.at == scan.end;
        uint64_t factor = is_bare ? measure->bare_factor : scan_unit(&scan, measure->units);
        if (!factor) return refuse_form(text, measure, err);
        total += scale(numerator, divisor, factor);
        if (total > measure->most) return refuse(text, "too large", measure->remedy, err);
    } while (measure->adds_up && scan.at < scan.end);

    if (scan.at < scan.end) return refuse_form(text, measure, err);
    *value = (uint64_t)total;
    return 0;
}

int quantity_bytes(const char *text, uint64_t *value, struct error *err) {
    return parse_measure(text, strlen(text), &sizes, value, err);
}

int quantity_rate(const char *text, uint64_t *value, struct error *err) {
    size_t len = strlen(text);
    if (len > 2 && strcmp(text + len - 2, "/s") == 0) len -= 2;
    return parse_measure(text, len, &sizes, value, err);
}

int quantity_ms(const char *text, uint64_t *value, struct error *err) {
    return parse_measure(text, strlen(text), &times, value, err);
}

int quantity_count(const char *text, uint64_t *value, struct error *err) {
    static const char remedy[] = "give digits alone, such as 4";
    struct scan scan = {text, text + strlen(text)};
    uint64_t count = scan_whole(&scan);
    if (scan.at == text || scan.at < scan.end) return refuse(text, "not a whole number", remedy, err);
    if (count > MOST_COUNT) return refuse(text, "too large", remedy, err);
    *value = count;
    return 0;
}

static uint64_t signal_called(const char *name) {
    if (strncasecmp(name, "SIG", 3) == 0) name += 3;
    for (int signal = 1; signal < NSIG; signal++)
        if (sigabbrev_np(signal) && strcasecmp(name, sigabbrev_np(signal)) == 0) return (uint64_t)signal;
    return 0;
}

int quantity_signal(const char *text, uint64_t *value, struct error *err) {
    uint64_t signal;
    if (quantity_count(text, &signal, err) < 0) signal = signal_called(text);
    if (signal == 0 || signal >= NSIG)
        return refuse(text, "not a signal", "give a name such as TERM, INT or USR1, or its number", err);
    *value = signal;
    return 0;
}
