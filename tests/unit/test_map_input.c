/* A map's input comes apart into the lines that were meant, and their JSON is judged without being changed.
 */
#include "host/cli/map/artifacts.h"
#include "host/cli/map/json_text.h"
#include "host/cli/map/lines.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

#include <cmocka.h>

static struct bytes bytes_of(const char *text) {
    return (struct bytes){(const uint8_t *)text, strlen(text)};
}

/* ---- JSON ---- */

/* With no NUL after the text, so that ASan sees a step past its end. */
static int check(const char *text, size_t len, struct error *err) {
    AUTO_FREE uint8_t *exact = malloc(len);
    return json_text_check((struct bytes){memcpy(exact, text, len), len}, err);
}

static void refuses(const char *text, const char *words) {
    struct error err;
    if (check(text, strlen(text), &err) == 0) fail_msg("%s was accepted", text);
    if (!strstr(err.message, words) && !strstr(err.remedy, words)) fail_msg("%s: %s", text, err.message);
}

static void every_kind_of_value_is_accepted_whatever_its_size(void **state) {
    (void)state;
    const char *const values[] = {"null",      "true",
                                  "-0",        "1e999",
                                  "-1.5E-400", "18446744073709551616000",
                                  "\"\"",      "\"\\u0000\\ud800\\/\"",
                                  "\"é😀\"",    "[ ]",
                                  "{ }",       "[1 ,\t{\"a\" : [[]], \"a\": 2}]"};
    struct error err;
    for (size_t i = 0; i < COUNT_OF(values); i++)
        if (check(values[i], strlen(values[i]), &err) < 0) fail_msg("%s: %s", values[i], err.message);
}

static void what_is_not_one_value_is_refused_with_its_cause(void **state) {
    (void)state;
    const char *const texts[] = {"01",  "1.e3",   "+1",      ".5",          "[1,]", "{\"a\":1,}", "{a:1}",
                                 "'a'", "\"\t\"", "\"\\x\"", "\"\\u12g4\"", "True", "[1 2]",      "1\n2"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) refuses(texts[i], "not JSON from byte");
    refuses("{\"a\": 1} {\"a\": 2}", "from byte 10 on");
    refuses("[NaN]", "no NaN");
    refuses("[-Infinity]", "no NaN");
    refuses("1\r2", "CR alone");
    refuses("\"caf\xe9\"", "not UTF-8");
}

static void a_value_that_is_cut_anywhere_is_refused(void **state) {
    (void)state;
    const char *text = "{\"a\\u00e9\": [-1.5e+3, true, null, \"\\\"\"], \"b\": {}}";
    struct error err;
    for (size_t len = 1; len < strlen(text); len++) assert_int_equal(check(text, len, &err), -1);
    assert_int_equal(check(text, strlen(text), &err), 0);
}

static void nesting_has_a_limit(void **state) {
    (void)state;
    static char text[1000000];
    struct error err;
    memset(text, '[', JSON_TEXT_MAX_DEPTH);
    memset(text + JSON_TEXT_MAX_DEPTH, ']', JSON_TEXT_MAX_DEPTH);
    assert_int_equal(check(text, strlen(text), &err), 0);
    memset(text, '[', sizeof text - 1);
    refuses(text, "nested more than");
}

static void only_the_outermost_objects_member_is_found(void **state) {
    (void)state;
    const char *text = "{\"env\": {\"item\": 1}, \"item\" : [1e999, {\"item\": 2}] , \"items\": 3}";
    struct bytes found = json_text_member(bytes_of(text), "item");
    assert_int_equal(found.len, strlen("[1e999, {\"item\": 2}]"));
    assert_ptr_equal(found.data, strchr(text, '['));
    assert_int_equal(json_text_member(bytes_of("[{\"item\": 1}]"), "item").len, 0);
}

/* ---- Lines ---- */

static int file_of(const char *text) {
    int fd = memfd_create("input", 0);
    assert_int_equal(pwrite(fd, text, strlen(text), 0), strlen(text));
    return fd;
}

static void expect_line(struct lines *lines, uint64_t number, const char *text) {
    struct line line;
    struct error err;
    assert_int_equal(lines_next(lines, &line, &err), text != NULL);
    if (!text) return;
    assert_int_equal(line.number, number);
    assert_int_equal(line.is_too_long, !text[0]);
    assert_int_equal(line.text.len, strlen(text));
    if (text[0]) assert_memory_equal(line.text.data, text, strlen(text));
}

static void marks_blanks_and_line_ends_are_left_out_and_lines_keep_their_numbers(void **state) {
    (void)state;
    AUTO_CLOSE int fd = file_of("\xef\xbb\xbf[1]\r\n\r\n \t\n  \"a b\" \n\xef\xbb\xbf\n\xef\xbb\xbf{}");
    AUTO(lines_free) struct lines lines = {.fd = fd};
    expect_line(&lines, 1, "[1]");
    expect_line(&lines, 4, "\"a b\"");
    expect_line(&lines, 6, "{}");
    expect_line(&lines, 0, NULL);
}

static void a_line_that_is_too_long_is_passed_over_without_being_held(void **state) {
    (void)state;
    AUTO_CLOSE int fd = file_of("1\n");
    assert_int_equal(pwrite(fd, "\n3\n", 3, 3 * LINE_MAX_BYTES), 3);
    AUTO(lines_free) struct lines lines = {.fd = fd};
    expect_line(&lines, 1, "1");
    expect_line(&lines, 2, "");
    expect_line(&lines, 3, "3");
    assert_true(lines.unread.capacity < 2 * LINE_MAX_BYTES + MIB);
}

/* ---- Artifacts ---- */

static int plan(const char *first, const char *second, const char *path) {
    AUTO(copy_plan_free) struct copy_plan gets = {0};
    struct error err;
    const struct words texts = {(const char *[]){first, second, NULL}, second ? 2 : 1};
    if (artifacts_plan(&gets, "/a/7", &texts, &err) < 0) return -1;
    assert_string_equal(gets.copies[gets.count - 1].host_path, path);
    return 0;
}

static void a_get_stays_inside_its_items_folder_and_apart_from_the_others(void **state) {
    (void)state;
    assert_int_equal(plan("/tmp/out", NULL, "/a/7/out"), 0);
    assert_int_equal(plan("../out:.//x/./y/", NULL, "/a/7/x/y/out"), 0);
    assert_int_equal(plan("out/.:.", NULL, "/a/7"), 0);
    assert_int_equal(plan("out", "output", "/a/7/output"), 0);
    assert_int_equal(plan("out:../8/out", NULL, ""), -1);
    assert_int_equal(plan("out:x/../..", NULL, ""), -1);
    assert_int_equal(plan("out:/a/7/out", NULL, ""), -1);
    assert_int_equal(plan("out", "x:./out/link/x", ""), -1);
    assert_int_equal(plan("one/out", "two/out", ""), -1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_value_is_accepted_whatever_its_size),
        cmocka_unit_test(what_is_not_one_value_is_refused_with_its_cause),
        cmocka_unit_test(a_value_that_is_cut_anywhere_is_refused),
        cmocka_unit_test(nesting_has_a_limit),
        cmocka_unit_test(only_the_outermost_objects_member_is_found),
        cmocka_unit_test(marks_blanks_and_line_ends_are_left_out_and_lines_keep_their_numbers),
        cmocka_unit_test(a_line_that_is_too_long_is_passed_over_without_being_held),
        cmocka_unit_test(a_get_stays_inside_its_items_folder_and_apart_from_the_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
