/* Calendars, time zones and a schedule's diary, with a supplied clock. */
#include "host/service/cron/diary.h"
#include "host/store/values.h"
#include "protocol/base/cleanup.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>

#include <cmocka.h>

#define NEW_YORK "America/New_York"
#define TIMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static struct error err;

static int64_t at(const char *text) {
    int64_t ms = 0;
    assert_int_equal(time_parse(text, &ms), 0);
    return ms / 1000;
}

static struct calendar calendar_of(const char *when, const char *zone, int64_t origin) {
    struct calendar calendar;
    if (calendar_make(&calendar, when, zone, origin, &err) < 0) fail_msg("%s", err.message);
    return calendar;
}

/* The first is where to begin, and the others must follow it. */
static void goes(const char *when, const char *zone, const char *const *times) {
    AUTO(calendar_free) struct calendar calendar = calendar_of(when, zone, at(times[0]));
    for (; times[1]; times++) {
        int64_t next = calendar_next(&calendar, at(times[0]));
        json_auto_t *text = value_of_time(next == NEVER ? 0 : next * 1000);
        if (next != at(times[1])) fail_msg("%s gives %s, not %s", when, json_string_value(text), times[1]);
    }
}

static void refuses(const char *when, const char *zone, const char *cause) {
    AUTO(calendar_free) struct calendar calendar;
    if (calendar_make(&calendar, when, zone, at("2030-01-01"), &err) == 0) fail_msg("%s was taken", when);
    if (!strstr(err.message, cause) || !err.remedy[0]) fail_msg("%s: %s", when, err.message);
}

static void fields_take_lists_ranges_steps_and_names(void **state) {
    (void)state;
    goes("* * * * *", "UTC", TIMES("2030-12-31T23:58:59", "2030-12-31T23:59", "2031-01-01T00:00"));
    goes(" 5,10-30/15\t9 * * * ", "UTC",
         TIMES("2030-01-01", "2030-01-01T09:05", "2030-01-01T09:10", "2030-01-01T09:25", "2030-01-02T09:05"));
    goes("50/5 */23 * * *", "UTC",
         TIMES("2030-01-01", "2030-01-01T00:50", "2030-01-01T00:55", "2030-01-01T23:50"));
    goes("0 0 * FEB,december fri-sun", "UTC",
         TIMES("2030-02-21", "2030-02-22", "2030-02-23", "2030-02-24", "2030-12-01"));
    goes("0 0 * * 7", "UTC", TIMES("2030-01-01", "2030-01-06", "2030-01-13"));
    goes("0 0 31 * *", "UTC", TIMES("2030-01-31", "2030-03-31", "2030-05-31"));
    goes("0 0 29 2 *", "UTC", TIMES("2095-01-01", "2096-02-29", "2104-02-29"));
}

static void a_day_and_a_weekday_are_alternatives_unless_one_has_a_star(void **state) {
    (void)state;
    goes("0 0 13 * fri", "UTC", TIMES("2030-01-05", "2030-01-11", "2030-01-13", "2030-01-18"));
    goes("0 0 */2 * fri", "UTC", TIMES("2030-01-01", "2030-01-11", "2030-01-25"));
    goes("0 0 29 2 */7", "UTC", TIMES("2088-02-29", "2128-02-29"));
}

static void words_and_intervals_stand_for_times(void **state) {
    (void)state;
    goes("@hourly", "Asia/Kathmandu", TIMES("2030-01-01", "2030-01-01T00:15", "2030-01-01T01:15"));
    goes("@daily", "Asia/Tokyo", TIMES("2030-01-01", "2030-01-02T00:00+09:00"));
    goes("@weekly", "UTC", TIMES("2030-01-01", "2030-01-06"));
    goes("@monthly", "UTC", TIMES("2030-01-01", "2030-02-01"));
    goes("@YEARLY", "UTC", TIMES("2030-01-01", "2031-01-01"));
    goes("@every 1h30s", NEW_YORK,
         TIMES("2030-03-10T06:00:07", "2030-03-10T07:00:37", "2030-03-10T08:01:07"));
}

static void a_time_that_the_clock_jumps_over_is_at_the_jump(void **state) {
    (void)state;
    goes("*/20 2 * * *", NEW_YORK,
         TIMES("2030-03-09T02:40-05:00", "2030-03-10T03:00-04:00", "2030-03-11T02:00-04:00"));
    goes("0 2,3 * * *", NEW_YORK,
         TIMES("2050-03-13T01:59:59-05:00", "2050-03-13T03:00-04:00", "2050-03-14T02:00-04:00"));
    goes("15 2 * * *", "Australia/Lord_Howe",
         TIMES("2030-10-05T12:00+10:30", "2030-10-06T02:30+11:00", "2030-10-07T02:15+11:00"));
    goes("0 12 * * *", "Pacific/Apia",
         TIMES("2011-12-29T12:00-10:00", "2011-12-31T00:00+14:00", "2011-12-31T12:00+14:00"));
}

static void a_time_that_the_clock_shows_twice_is_at_the_first(void **state) {
    (void)state;
    goes("30 1 * * *", NEW_YORK,
         TIMES("2030-11-03T00:00-04:00", "2030-11-03T01:30-04:00", "2030-11-04T01:30-05:00"));
    goes("30 1 * * *", NEW_YORK, TIMES("2030-11-03T01:10-05:00", "2030-11-04T01:30-05:00"));
    goes("0 2 * * *", NEW_YORK, TIMES("2030-11-03T00:00-04:00", "2030-11-03T02:00-05:00"));
}

static void one_for_every_hour_follows_the_clock(void **state) {
    (void)state;
    goes("30 * * * *", NEW_YORK, TIMES("2030-03-10T01:30-05:00", "2030-03-10T03:30-04:00"));
    goes("30 * * * *", NEW_YORK,
         TIMES("2030-11-03T01:00-04:00", "2030-11-03T01:30-04:00", "2030-11-03T01:30-05:00",
               "2030-11-03T02:30-05:00"));
}

static void nonsense_is_refused_with_a_remedy(void **state) {
    (void)state;
    const char *minutes[] = {
        "60", "-1", "5-1", "*/0", "1,", ",1", "1-", "*-5", "mon", "1/", "99999999999999999999"};
    for (size_t i = 0; i < COUNT_OF(minutes); i++) {
        char when[64];
        snprintf(when, sizeof when, "%s * * * *", minutes[i]);
        refuses(when, "UTC", "is no minute");
    }
    for (const char *const *when = TIMES("", "* * * *", "* * * * * *", "@reboot", "@every"); *when; when++)
        refuses(*when, "UTC", "does not say when");
    for (const char *const *when = TIMES("@every 0s", "@every 5", "@every 500ms", "@every 367d"); *when;
         when++)
        refuses(*when, "UTC", "is no interval");
    refuses("0 0 0 * *", "UTC", "is no day");
    refuses("0 0 * * mo", "UTC", "is no weekday");
    refuses("0 0 30 feb *", NEW_YORK, "never comes");
    for (const char *const *zone = TIMES("", "Mars/Olympus", "Europe", "Etc/../UTC", "localtime"); *zone;
         zone++)
        refuses("@daily", *zone, "no such zone");
}

static long libc_offset_s(time_t time) {
    struct tm parts;
    return localtime_r(&time, &parts)->tm_gmtoff;
}

static void every_zone_agrees_with_libc_until_2100(void **state) {
    (void)state;
    AUTO_FCLOSE FILE *list = fopen("/usr/share/zoneinfo/zone1970.tab", "re");
    size_t count = 0;
    assert_non_null(list);
    for (char line[512], name[64]; fgets(line, sizeof line, list);) {
        if (line[0] == '#' || sscanf(line, "%*s %*s %63s", name) != 1) continue;
        AUTO_FREE struct zone *zone = zone_load(name, &err);
        if (!zone) fail_msg("%s", err.message);
        setenv("TZ", name, 1);
        tzset();
        for (int64_t time = at("2000-01-01"), end = at("2100-01-01"); time < end;) {
            struct stretch stretch = zone_stretch_at(zone, time);
            int64_t until = MIN(stretch.until, time + 100 * DAY_S);
            if (libc_offset_s(time) != stretch.offset_s || libc_offset_s(until - 1) != stretch.offset_s)
                fail_msg("%s differs after %lld", name, (long long)time);
            time = until;
        }
        count++;
    }
    assert_true(count > 300);
}

static void a_zone_that_is_cut_short_is_refused(void **state) {
    (void)state;
    uint8_t whole[8192];
    AUTO_CLOSE int fd = open("/usr/share/zoneinfo/" NEW_YORK, O_RDONLY | O_CLOEXEC);
    ssize_t len = read(fd, whole, sizeof whole);
    assert_true(len > 0);
    for (ssize_t kept = 1; kept <= len; kept++) {
        AUTO_FREE uint8_t *part = memcpy(malloc(kept), whole, kept);
        AUTO_FREE struct zone *zone = zone_parse((struct bytes){part, kept}, &err);
        assert_int_equal(zone != NULL, kept == len);
    }
}

/* ---- A diary that is due each minute from second 60 on ---- */

static const struct calendar minutely = {.interval_s = 60};

static json_t *diary_of(int retries, int catch_up_s) {
    return json_pack("{si si si si s[]}", "retries", retries, "retry_delay_ms", 5000, "catch_up_ms",
                     catch_up_s * 1000, "next_ms", 60000, "history");
}

static void advance(json_t *diary, int64_t now) {
    assert_int_equal(diary_advance(diary, &minutely, now * 1000, NULL, &err), 0);
}

static void end(json_t *diary, const char *state, int64_t now) {
    json_auto_t *news = json_pack("{ss}", "state", state);
    assert_int_equal(diary_note(diary, news, now * 1000, &err), 0);
}

/* Each entry is STATE@DUE, with *COUNT or #ATTEMPT. */
static void reads(const json_t *diary, const char *expected) {
    char text[512] = "";
    const json_t *history = json_object_get(diary, "history");
    for (size_t i = 0; i < json_array_size(history); i++) {
        const json_t *entry = json_array_get(history, i);
        int count = (int)number_at(entry, "count"), attempt = (int)number_at(entry, "attempt");
        snprintf(text + strlen(text), sizeof text - strlen(text), "%s%s@%d%c%d", i ? " " : "",
                 text_at(entry, "state"), (int)(number_at(entry, "due_ms") / 1000), count ? '*' : '#',
                 count ?: attempt);
    }
    assert_string_equal(text, expected);
}

static void times_are_skipped_while_a_run_is_under_way(void **state) {
    (void)state;
    json_auto_t *diary = diary_of(0, 3600);
    advance(diary, 59);
    reads(diary, "");
    for (int now = 60; now <= 200; now += 10) advance(diary, now);
    assert_int_equal(diary_run_now(diary, 200000, &err), -1);
    end(diary, RUN_SUCCEEDED, 201);
    advance(diary, 202);
    advance(diary, 240);
    reads(diary, "succeeded@60#1 skipped@120*2 starting@240#1");
}

static void only_the_latest_missed_time_is_made_up_for_and_only_in_time(void **state) {
    (void)state;
    json_auto_t *timely = diary_of(0, 30), *late = diary_of(0, 30), *long_ago = diary_of(0, 30);
    advance(timely, 330);
    reads(timely, "missed@60*4 starting@300#1");
    advance(late, 331);
    reads(late, "missed@60*5");
    assert_int_equal(diary_wake_ms(late), 360000);
    advance(long_ago, 600000001);
    reads(long_ago, "missed@60*1000 starting@600000000#1");
}

static void a_clock_that_is_set_back_repeats_nothing(void **state) {
    (void)state;
    json_auto_t *diary = diary_of(0, 30);
    advance(diary, 60);
    end(diary, RUN_FAILED, 61);
    for (int now = 0; now < 120; now += 10) advance(diary, now);
    reads(diary, "failed@60#1");
}

static void a_failed_run_is_retried_after_its_delay_and_only_so_often(void **state) {
    (void)state;
    json_auto_t *diary = diary_of(2, 30);
    advance(diary, 60);
    end(diary, RUN_TIMED_OUT, 117);
    advance(diary, 121);
    reads(diary, "timed_out@60#1 waiting@60#2 skipped@120*1");
    assert_int_equal(diary_wake_ms(diary), 122000);
    advance(diary, 122);
    end(diary, RUN_LOST, 123);
    advance(diary, 128);
    end(diary, RUN_FAILED, 129);
    reads(diary, "timed_out@60#1 lost@60#2 skipped@120*1 failed@60#3");
}

static void a_pause_calls_off_the_retry_and_misses_nothing(void **state) {
    (void)state;
    json_auto_t *diary = diary_of(1, 3600);
    advance(diary, 60);
    end(diary, RUN_FAILED, 61);
    assert_int_equal(diary_pause(diary, 62000, &err), 0);
    assert_true(diary_wake_ms(diary) == NEVER);
    advance(diary, 500);
    assert_int_equal(diary_resume(diary, &minutely, 500000, &err), 0);
    advance(diary, 540);
    reads(diary, "failed@60#1 cancelled@60#2 starting@540#1");
}

static void the_largest_diary_is_under_100_kib(void **state) {
    (void)state;
    char quotes[2000] = "";
    memset(quotes, '"', sizeof quotes - 1);
    json_auto_t *diary = diary_of(0, 30);
    json_auto_t *news = json_pack("{ss so ss sI sI si}", "state", RUN_TIMED_OUT, "error", entry_error(quotes),
                                  "sandbox", "0123456789abcdef0123456789abcdef", "job", (json_int_t)INT64_MAX,
                                  "deadline_ms", (json_int_t)INT64_MAX, "exit_code", 255);
    for (int run = 0; run < 3 * MAX_HISTORY; run++) {
        assert_int_equal(diary_run_now(diary, at("2100-01-01") * 1000, &err), 0);
        assert_int_equal(diary_note(diary, news, at("2100-01-01") * 1000, &err), 0);
    }
    const json_t *history = json_object_get(diary, "history");
    assert_int_equal(json_array_size(history), MAX_HISTORY);
    assert_int_equal(number_at(json_array_get(history, MAX_HISTORY - 1), "run"), 3 * MAX_HISTORY);
    assert_true(json_dumpb(diary, NULL, 0, JSON_COMPACT) + MAX_PLAN_BYTES < 100 * KIB);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fields_take_lists_ranges_steps_and_names),
        cmocka_unit_test(a_day_and_a_weekday_are_alternatives_unless_one_has_a_star),
        cmocka_unit_test(words_and_intervals_stand_for_times),
        cmocka_unit_test(a_time_that_the_clock_jumps_over_is_at_the_jump),
        cmocka_unit_test(a_time_that_the_clock_shows_twice_is_at_the_first),
        cmocka_unit_test(one_for_every_hour_follows_the_clock),
        cmocka_unit_test(nonsense_is_refused_with_a_remedy),
        cmocka_unit_test(every_zone_agrees_with_libc_until_2100),
        cmocka_unit_test(a_zone_that_is_cut_short_is_refused),
        cmocka_unit_test(times_are_skipped_while_a_run_is_under_way),
        cmocka_unit_test(only_the_latest_missed_time_is_made_up_for_and_only_in_time),
        cmocka_unit_test(a_clock_that_is_set_back_repeats_nothing),
        cmocka_unit_test(a_failed_run_is_retried_after_its_delay_and_only_so_often),
        cmocka_unit_test(a_pause_calls_off_the_retry_and_misses_nothing),
        cmocka_unit_test(the_largest_diary_is_under_100_kib),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
