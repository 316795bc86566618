#include "host/store/values.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include "protocol/base/utf8.h"
#include <ctype.h>
#include <string.h>
#include <time.h>

#define FILE_CLOCK_TICK_MS 20

json_t *value_of_bytes(struct bytes bytes) {
    AUTO(buffer_free) struct buffer text = {0};
    if (utf8_mend(&text, bytes) < 0) return NULL;
    return json_stringn_nocheck(text.len ? (const char *)buffer_bytes(&text).data : "", text.len);
}

json_t *value_of_text(const char *text) {
    return text ? value_of_bytes((struct bytes){(const uint8_t *)text, strlen(text)}) : json_null();
}

json_t *value_of_escaped(const char *text) {
    size_t len = strlen(text), size = len * strlen("\\xNN") + 1;
    AUTO_FREE char *escaped = malloc(size);
    if (!escaped) return NULL;
    text_escape(escaped, size, text, len, TEXT_KEEP_LINES);
    return json_string(escaped);
}

json_t *value_of_texts(const char *const *texts) {
    json_auto_t *array = json_array();
    for (; texts && *texts; texts++)
        if (json_array_append_new(array, value_of_text(*texts)) < 0) return NULL;
    return TAKE(array);
}

json_t *value_of_count(uint64_t count) {
    return json_integer((json_int_t)MIN(count, (uint64_t)INT64_MAX));
}

json_t *value_of_time(int64_t ms) {
    int thousandths = (int)((ms % 1000 + 1000) % 1000);
    time_t seconds = ms / 1000 - (ms % 1000 < 0);
    struct tm parts;
    char text[TIME_TEXT_BYTES];
    if (!gmtime_r(&seconds, &parts) || !strftime(text, sizeof text, "%FT%T", &parts)) return json_null();
    return json_sprintf("%s.%03dZ", text, thousandths);
}

json_t *value_of_failure(const struct error *failure) {
    char words[sizeof failure->message + sizeof failure->remedy + 2];
    snprintf(words, sizeof words, "%s%s%s", ERROR_WORDS(failure));
    return value_of_text(words);
}

json_t *value_of_members(const struct member *members, size_t count) {
    json_auto_t *object = json_object();
    int failed = 0;
    for (size_t i = 0; i < count; i++)
        failed |= json_object_set_new(object, members[i].name, members[i].value);
    return failed ? NULL : TAKE(object);
}

json_t *value_of_result(const struct kiln_result *result) {
    const kiln_error *error = result->error;
    const struct member members[] = {
        {"exit_code", json_integer(result->exit_code)},
        {"signal", result->signal ? json_integer(result->signal) : json_null()},
        {"reason", json_string(kiln_reason_name(result->reason))},
        {"soft_timeout", json_boolean(result->soft_timeout)},
        {"error", value_of_text(error ? error->message : NULL)},
        {"remedy", value_of_text(error && error->remedy[0] ? error->remedy : NULL)},
        {"wall_ms", value_of_count(result->wall_ms)},
        {"cpu_ms", value_of_count(result->cpu_ms)},
        {"peak_memory_bytes", value_of_count(result->peak_memory_bytes)},
        {"read_bytes", value_of_count(result->read_bytes)},
        {"written_bytes", value_of_count(result->written_bytes)},
        {"oom_kills", value_of_count(result->oom_kills)},
        {"dropped_bytes", value_of_count(result->dropped_bytes)},
    };
    return value_of_members(members, COUNT_OF(members));
}

json_t *value_of_cell_result(const struct kiln_cell_result *result) {
    const struct member members[] = {
        {"reason", json_string(kiln_reason_name(result->reason))},
        {"error_name", value_of_text(result->name)},
        {"error", value_of_text(result->value)},
        {"lost_state", json_boolean(result->lost_state)},
        {"refused", json_boolean(result->was_refused)},
        {"soft_timeout", json_boolean(result->soft_timeout)},
        {"count", value_of_count(result->count)},
        {"wall_ms", value_of_count(result->wall_ms)},
    };
    return value_of_members(members, COUNT_OF(members));
}

static json_t *text_or_null(const char *text) {
    return value_of_text(text && text[0] ? text : NULL);
}

json_t *value_of_connection(const struct kiln_connection *connection) {
    static const char *const actions[] = {[KILN_CONNECTED] = "connect",
                                          [KILN_DISCONNECTED] = "connect",
                                          [KILN_REFUSED] = "refuse",
                                          [KILN_UNREACHABLE] = "fail"};
    bool is_closed = connection->passage == KILN_DISCONNECTED;
    const struct member members[] = {
        {"action", json_string(actions[connection->passage])},
        {"id", value_of_count(connection->id)},
        {"host", value_of_text(connection->host)},
        {"address", text_or_null(connection->address)},
        {"port", connection->port ? json_integer(connection->port) : json_null()},
        {"error", value_of_text(connection->error ? connection->error->message : NULL)},
        {"rule", text_or_null(connection->rule)},
        {"needs_operator", json_boolean(connection->needs_operator)},
        {"sent_bytes", is_closed ? value_of_count(connection->sent_bytes) : json_null()},
        {"received_bytes", is_closed ? value_of_count(connection->received_bytes) : json_null()},
        {"wall_ms", is_closed ? value_of_count(connection->wall_ms) : json_null()},
    };
    return value_of_members(members, COUNT_OF(members));
}

void connection_target(char *out, size_t out_size, const struct kiln_connection *connection) {
    const char *host = connection->host;
    if (!connection->port)
        snprintf(out, out_size, "%s", host);
    else
        snprintf(out, out_size, strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, connection->port);
}

json_t *value_of_error(const kiln_error *error) {
    if (!error) return json_null();
    return json_pack("{si so so}", "code", error->code, "message", value_of_text(error->message), "remedy",
                     value_of_text(error->remedy));
}

/* ---- Times ---- */

int64_t time_now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

bool is_within_tick(struct timespec changed, int64_t time_ms) {
    return llabs(time_ms - (changed.tv_sec * 1000 + changed.tv_nsec / 1000000)) <= FILE_CLOCK_TICK_MS;
}

static bool scan_one_of(const char **at, const char *characters) {
    if (!**at || !strchr(characters, **at)) return false;
    (*at)++;
    return true;
}

static bool scan_number(const char **at, int digits, int most, int *number) {
    for (*number = 0; digits > 0; digits--, (*at)++) {
        if (!isdigit((unsigned char)**at)) return false;
        *number = *number * 10 + (**at - '0');
    }
    return *number <= most;
}

static bool scan_date(const char **at, int64_t *ms) {
    int year, month, day;
    if (!scan_number(at, 4, 9999, &year) || !scan_one_of(at, "-") || !scan_number(at, 2, 12, &month) ||
        !scan_one_of(at, "-") || !scan_number(at, 2, 31, &day))
        return false;
    struct tm parts = {.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day};
    *ms = timegm(&parts) * 1000;
    return parts.tm_mon == month - 1; /* timegm moves a day that the month lacks into another */
}

static bool scan_hours_and_minutes(const char **at, int64_t *ms) {
    int hours, minutes;
    if (!scan_number(at, 2, 23, &hours) || !scan_one_of(at, ":") || !scan_number(at, 2, 59, &minutes))
        return false;
    *ms = (hours * 60LL + minutes) * 60 * 1000;
    return true;
}

static bool scan_clock(const char **at, int64_t *ms) {
    int seconds = 0;
    if (!scan_hours_and_minutes(at, ms)) return false;
    if (!scan_one_of(at, ":")) return true;
    if (!scan_number(at, 2, 60, &seconds)) return false;
    *ms += seconds * 1000LL;
    if (!scan_one_of(at, ".")) return true;
    if (!isdigit((unsigned char)**at)) return false;
    for (int64_t worth = 100; isdigit((unsigned char)**at); worth /= 10) *ms += (*(*at)++ - '0') * worth;
    return true;
}

static bool scan_zone(const char **at, int64_t *ahead_ms) {
    if (!**at || scan_one_of(at, "Zz")) return true;
    bool is_west = **at == '-';
    /* A plus that was put into a URL as it stood arrives as a space. */
    if (!scan_one_of(at, "+- ") || !scan_hours_and_minutes(at, ahead_ms)) return false;
    if (is_west) *ahead_ms = -*ahead_ms;
    return true;
}

int time_parse(const char *text, int64_t *ms) {
    int64_t date_ms, clock_ms = 0, ahead_ms = 0;
    if (!scan_date(&text, &date_ms)) return -1;
    if (scan_one_of(&text, "Tt ") && !(scan_clock(&text, &clock_ms) && scan_zone(&text, &ahead_ms)))
        return -1;
    if (*text) return -1;
    *ms = date_ms + clock_ms - ahead_ms;
    return 0;
}
