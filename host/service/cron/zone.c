/* The format is TZif, of RFC 8536: a list of changes, and then a rule in POSIX's words for all later years.
 */
#include "host/service/cron/zone.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <time.h>

#define ZONES_FOLDER "/usr/share/zoneinfo"
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
#define MAX_FILE_BYTES (16 * KIB) /* the largest has 4 */
#define HEAD_BYTES 44
#define TYPE_BYTES 6
#define HOUR_S 3600

/* Such as the last Sunday of March at 02:00, by the clock as it is before the change. */
struct yearly {
    int64_t month, week, weekday, time_s;
};

struct zone {
    bool has_summer; /* after the last change in the list */
    int64_t winter_offset_s, summer_offset_s;
    struct yearly summer_begins, summer_ends;
    size_t count;
    struct change {
        int64_t time, offset_s;
    } changes[]; /* in order; the first is at INT64_MIN */
};

/* ---- The rule, such as CET-1CEST,M3.5.0,M10.5.0/3 ---- */

static bool scan(const char **at, char wanted) {
    return **at == wanted && ++*at;
}

static bool scan_number(const char **at, int64_t least, int64_t most, int64_t *number) {
    if (!isdigit((unsigned char)**at)) return false;
    *number = strtoll(*at, (char **)at, 10);
    return *number >= least && *number <= most;
}

static bool scan_abbreviation(const char **at) {
    bool is_quoted = scan(at, '<');
    size_t len = is_quoted ? strcspn(*at, ">") : strspn(*at, LETTERS);
    *at += len;
    return len && (!is_quoted || scan(at, '>'));
}

static bool scan_time(const char **at, int64_t *time_s) {
    int64_t hours, minutes = 0, seconds = 0, sign = !scan(at, '+') && scan(at, '-') ? -1 : 1;
    if (!scan_number(at, 0, 167, &hours) || (scan(at, ':') && !scan_number(at, 0, 59, &minutes)) ||
        (scan(at, ':') && !scan_number(at, 0, 59, &seconds)))
        return false;
    *time_s = sign * (hours * HOUR_S + minutes * 60 + seconds);
    return true;
}

/* POSIX counts westwards. */
static bool scan_offset(const char **at, int64_t *offset_s) {
    if (!scan_time(at, offset_s)) return false;
    *offset_s = -*offset_s;
    return true;
}

/* POSIX's two forms that count the days of the year are in no zone's rule. */
static bool scan_yearly(const char **at, struct yearly *yearly) {
    yearly->time_s = 2 * HOUR_S;
    return scan(at, ',') && scan(at, 'M') && scan_number(at, 1, 12, &yearly->month) && scan(at, '.') &&
           scan_number(at, 1, 5, &yearly->week) && scan(at, '.') && scan_number(at, 0, 6, &yearly->weekday) &&
           (!scan(at, '/') || scan_time(at, &yearly->time_s));
}

static bool scan_rule(const char *at, struct zone *zone) {
    if (!scan(&at, '\n')) return false;
    if (scan(&at, '\n')) return true;
    if (!scan_abbreviation(&at) || !scan_offset(&at, &zone->winter_offset_s)) return false;
    if (scan(&at, '\n')) return true;
    zone->has_summer = true;
    zone->summer_offset_s = zone->winter_offset_s + HOUR_S;
    return scan_abbreviation(&at) && (*at == ',' || scan_offset(&at, &zone->summer_offset_s)) &&
           scan_yearly(&at, &zone->summer_begins) && scan_yearly(&at, &zone->summer_ends) && scan(&at, '\n');
}

/* ---- The file ---- */

struct head {
    uint64_t flags, leaps, changes, types, letters;
};

static uint64_t load_big_endian(const uint8_t *at, size_t len) {
    uint64_t number = 0;
    while (len--) number = number << 8 | *at++;
    return number;
}

/* Takes a head and its block off `rest`, and returns the block; or NULL. */
static const uint8_t *take_block(struct bytes *rest, size_t time_bytes, struct head *head) {
    const uint8_t *at = rest->data;
    if (rest->len < HEAD_BYTES || memcmp(at, "TZif", 4) != 0) return NULL;
    *head =
        (struct head){load_big_endian(at + 20, 4) + load_big_endian(at + 24, 4), load_big_endian(at + 28, 4),
                      load_big_endian(at + 32, 4), load_big_endian(at + 36, 4), load_big_endian(at + 40, 4)};
    uint64_t len = HEAD_BYTES + head->changes * (time_bytes + 1) + head->types * TYPE_BYTES + head->letters +
                   head->leaps * (time_bytes + 4) + head->flags;
    if (len > rest->len || !head->types) return NULL;
    *rest = (struct bytes){at + len, rest->len - len};
    return at + HEAD_BYTES;
}

static bool read_changes(const uint8_t *times, const struct head *head, struct zone *zone) {
    const uint8_t *indices = times + head->changes * 8, *types = indices + head->changes;
    for (size_t i = 0; i < zone->count; i++) {
        size_t type = i ? indices[i - 1] : 0;
        int64_t time = i ? (int64_t)load_big_endian(times + (i - 1) * 8, 8) : INT64_MIN;
        if (type >= head->types || (i && time <= zone->changes[i - 1].time)) return false;
        zone->changes[i] = (struct change){time, (int32_t)load_big_endian(types + type * TYPE_BYTES, 4)};
    }
    return true;
}

struct zone *zone_parse(struct bytes tzif, struct error *err) {
    struct head head;
    /* The first block has the same with times of 32 bits. */
    const uint8_t *block = take_block(&tzif, 4, &head) ? take_block(&tzif, 8, &head) : NULL;
    *err = (struct error){EINVAL, "its file is not a time zone that kiln can read", ""};
    if (!block || head.leaps) return NULL;
    AUTO_FREE struct zone *zone = calloc(1, sizeof *zone + (head.changes + 1) * sizeof *zone->changes);
    AUTO_FREE char *rule = strndup((const char *)tzif.data, tzif.len);
    if (!zone || !rule) {
        *err = NO_MEMORY;
        return NULL;
    }
    zone->count = head.changes + 1;
    return read_changes(block, &head, zone) && scan_rule(rule, zone) ? TAKE(zone) : NULL;
}

static struct zone *make_utc(struct error *err) {
    struct zone *zone = calloc(1, sizeof *zone + sizeof *zone->changes);
    *err = NO_MEMORY;
    if (zone) zone->changes[zone->count++].time = INT64_MIN;
    return zone;
}

struct zone *zone_load(const char *name, struct error *err) {
    if (strcmp(name, "UTC") == 0) return make_utc(err);
    char path[sizeof ZONES_FOLDER + 64];
    uint8_t tzif[MAX_FILE_BYTES];
    /* With no dots a name cannot lead out of the folder. IANA's begin with a capital, unlike `localtime`. */
    bool is_name = isupper((unsigned char)name[0]) && !name[strspn(name, LETTERS "0123456789/_+-")] &&
                   text_format(path, sizeof path, ZONES_FOLDER "/%s", name) == 0;
    AUTO_CLOSE int fd = is_name ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t len = fd < 0 ? -1 : read(fd, tzif, sizeof tzif);
    struct zone *zone = len < 0 ? NULL : zone_parse((struct bytes){tzif, (size_t)len}, err);
    if (zone) return zone;
    if (len < 0) error_format(err, EINVAL, "the server has no such zone");
    error_format_context(err, "the time zone \"%.64s\"", name);
    error_format_remedy(err, "%s",
                        access(ZONES_FOLDER, F_OK) == 0 ? "give an IANA name, such as Europe/Berlin, or UTC"
                                                        : "have the server's operator install tzdata");
    return NULL;
}

/* ---- Looking up ---- */

static int64_t clock_time_of(const struct yearly *yearly, int years_since_1900) {
    struct tm first = {.tm_year = years_since_1900, .tm_mon = (int)yearly->month - 1, .tm_mday = 1};
    struct tm next = {.tm_year = years_since_1900, .tm_mon = (int)yearly->month, .tm_mday = 1};
    int64_t day = timegm(&first);
    day += ((yearly->weekday - first.tm_wday + 7) % 7 + 7 * (yearly->week - 1)) * DAY_S;
    if (day >= timegm(&next)) day -= 7 * DAY_S; /* the fifth week stands for the last */
    return day + yearly->time_s;
}

static void narrow(struct stretch *stretch, int64_t time, struct change change) {
    if (change.time > time)
        stretch->until = MIN(stretch->until, change.time);
    else if (change.time > stretch->since)
        *stretch = (struct stretch){change.time, stretch->until, change.offset_s};
}

struct stretch zone_stretch_at(const struct zone *zone, int64_t time) {
    size_t low = 0, high = zone->count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        *(zone->changes[middle].time <= time ? &low : &high) = middle;
    }
    struct stretch stretch = {zone->changes[low].time, high < zone->count ? zone->changes[high].time : NEVER,
                              zone->changes[low].offset_s};
    struct tm parts;
    if (high < zone->count || !zone->has_summer || !gmtime_r(&(time_t){time}, &parts)) return stretch;

    int64_t winter_s = zone->winter_offset_s, summer_s = zone->summer_offset_s;
    for (int year = parts.tm_year - 1; year <= parts.tm_year + 1; year++) {
        narrow(&stretch, time,
               (struct change){clock_time_of(&zone->summer_begins, year) - winter_s, summer_s});
        narrow(&stretch, time, (struct change){clock_time_of(&zone->summer_ends, year) - summer_s, winter_s});
    }
    return stretch;
}
