/* The text of a --put or a --get comes apart into the two paths that were meant. */
#include "host/cli/copy_spec.h"

#include "protocol/base/cleanup.h"
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void divides(const char *text, const char *source, const char *destination) {
    AUTO(copy_spec_free) struct copy_spec spec = {0};
    struct error err;
    if (copy_spec_parse(text, false, &spec, &err) < 0) fail_msg("%s: %s", text, err.message);
    assert_string_equal(spec.source, source);
    assert_string_equal(spec.destination, destination);
}

static void refuses(const char *text, const char *message) {
    struct copy_spec spec = {0};
    struct error err;
    assert_int_equal(copy_spec_parse(text, false, &spec, &err), -1);
    assert_string_equal(err.message, message);
    assert_string_not_equal(err.remedy, "");
}

static void the_destination_becomes_the_copy(void **state) {
    (void)state;
    divides("a/b:/c/d", "a/b", "/c/d");
    divides("kit/:tools", "kit/", "tools");
    divides(".:work", ".", "work");
    divides("a:...", "a", "...");
}

static void a_destination_that_can_only_be_a_folder_is_copied_into(void **state) {
    (void)state;
    divides("a/b:c/", "a/b", "c/b");
    divides("a/kit//:/", "a/kit//", "/kit");
    divides("a/b:.", "a/b", "./b");
    divides("a/b:c/..", "a/b", "c/../b");
    divides("a/b:~", "a/b", "~/b");
}

static void a_source_with_no_name_gives_its_contents(void **state) {
    (void)state;
    divides("kit/.:c/", "kit/.", "c/");
    divides("..:c/", "..", "c/");
    divides("~:c/", "~", "c/");
}

static void a_lone_source_keeps_its_name(void **state) {
    (void)state;
    divides("/home/user/out", "/home/user/out", "./out");
    refuses("~", "it has no destination");
    refuses("out/.", "it has no destination");
}

static void an_empty_half_is_refused(void **state) {
    (void)state;
    refuses(":a", "it has no source");
    refuses("a:", "it has no destination");
    refuses("", "it has no source");
}

static void a_backslash_escapes_only_a_colon(void **state) {
    (void)state;
    divides("12\\:30.log:a\\:b", "12:30.log", "a:b");
    divides("a\\b:c\\", "a\\b", "c\\");
}

static void of_several_colons_the_one_before_a_path_divides(void **state) {
    (void)state;
    divides("12:30.log:/tmp/12:30.log", "12:30.log", "/tmp/12:30.log");
    divides("12:30.log:./", "12:30.log", "./12:30.log");
    refuses("a:b:c", "cannot tell which colon divides the two paths");
    refuses("a:/b:/c", "cannot tell which colon divides the two paths");
}

static void of_several_colons_the_one_after_an_existing_source_divides(void **state) {
    (void)state;
    char source[] = "/tmp/kiln-12:30-XXXXXX", text[64];
    assert_int_equal(close(mkstemp(source)), 0);
    snprintf(text, sizeof text, "%s:a:b", source);
    AUTO(copy_spec_free) struct copy_spec spec = {0};
    struct error err;
    int result = copy_spec_parse(text, true, &spec, &err);
    unlink(source);
    assert_int_equal(result, 0);
    assert_string_equal(spec.source, source);
    assert_string_equal(spec.destination, "a:b");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_destination_becomes_the_copy),
        cmocka_unit_test(a_destination_that_can_only_be_a_folder_is_copied_into),
        cmocka_unit_test(a_source_with_no_name_gives_its_contents),
        cmocka_unit_test(a_lone_source_keeps_its_name),
        cmocka_unit_test(an_empty_half_is_refused),
        cmocka_unit_test(a_backslash_escapes_only_a_colon),
        cmocka_unit_test(of_several_colons_the_one_before_a_path_divides),
        cmocka_unit_test(of_several_colons_the_one_after_an_existing_source_divides),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
