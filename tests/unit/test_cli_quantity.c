/* Counts, sizes, times and signals are read as people type them, and nonsense is refused. */
#include "host/cli/quantity.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void reads(quantity_parser *parse, const char *text, uint64_t expected) {
    struct error err;
    uint64_t value = 0;
    if (parse(text, &value, &err) < 0) fail_msg("%s", err.message);
    assert_int_equal(value, expected);
}

static void refuses(quantity_parser *parse, const char *text, const char *cause) {
    struct error err;
    uint64_t value = 7;
    if (parse(text, &value, &err) == 0) fail_msg("'%s' was accepted", text);
    if (!strstr(err.message, cause) || !strstr(err.message, text)) fail_msg("%s", err.message);
    assert_string_not_equal(err.remedy, "");
    assert_int_equal(value, 7);
}

static void sizes_take_every_usual_spelling(void **state) {
    (void)state;
    const char *spellings[] = {"512M", "512m", "512MiB",  "512MB",    "512 MiB",
                               "0.5g", ".5G",  "524288k", "536870912"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) reads(quantity_bytes, spellings[i], 512 * MIB);
    reads(quantity_bytes, "1.5g", 1536 * MIB);
    reads(quantity_bytes, "2T", 2048 * GIB);
    reads(quantity_bytes, "010b", 10);
}

static void a_rate_may_say_per_second(void **state) {
    (void)state;
    reads(quantity_rate, "10M", 10 * MIB);
    reads(quantity_rate, "10MiB/s", 10 * MIB);
    refuses(quantity_rate, "/s", "not a size");
    refuses(quantity_bytes, "10M/s", "not a size");
}

static void times_are_seconds_unless_they_say_otherwise(void **state) {
    (void)state;
    reads(quantity_ms, "30", 30000);
    reads(quantity_ms, "30s", 30000);
    reads(quantity_ms, "0.1", 100);
    reads(quantity_ms, "500ms", 500);
    reads(quantity_ms, "2m", 120000);
    reads(quantity_ms, "1h", 3600000);
    reads(quantity_ms, "1h30m15s", 5415000);
    reads(quantity_ms, "1d", 86400000);
    reads(quantity_ms, "0", 0);
}

static void a_tiny_limit_never_rounds_down_to_no_limit(void **state) {
    (void)state;
    reads(quantity_ms, "0.0001", 1);
    reads(quantity_ms, "0.00000000000000000000000000000000000000000001", 1);
    reads(quantity_ms, "1.00000000000000000000000000000000000000000000", 1000);
    reads(quantity_bytes, "0.1", 1);
}

static void nonsense_is_refused_with_a_remedy(void **state) {
    (void)state;
    const char *nonsense[] = {"",    " ",  ".",     "-1", "+1", "1e3",           "0x10", "nan",
                              "1,5", "1 ", "1.2.3", "1x", "m",  "1mmmmmmmmmmmm", "1m5",  "1\xff"};
    for (size_t i = 0; i < COUNT_OF(nonsense); i++) {
        refuses(quantity_bytes, nonsense[i], "not a size");
        refuses(quantity_ms, nonsense[i], "not a time");
        refuses(quantity_count, nonsense[i], "not a whole number");
    }
    refuses(quantity_bytes, "1G512M", "not a size");
    refuses(quantity_count, "1.5", "not a whole number");
}

static void overflow_is_refused_rather_than_wrapped(void **state) {
    (void)state;
    refuses(quantity_bytes, "16777216T", "too large");
    refuses(quantity_bytes, "18446744073709551617", "too large");
    refuses(quantity_bytes, "340282366920938463463374607431768211457.999999999999T", "too large");
    refuses(quantity_ms, "18446744073709552s", "too large");
    refuses(quantity_ms, "900d900d", "too large");
    refuses(quantity_count, "4294967297", "too large");
}

static void signals_go_by_name_or_number(void **state) {
    (void)state;
    reads(quantity_signal, "TERM", SIGTERM);
    reads(quantity_signal, "SIGUSR1", SIGUSR1);
    reads(quantity_signal, "sigint", SIGINT);
    reads(quantity_signal, "9", SIGKILL);
    refuses(quantity_signal, "0", "not a signal");
    refuses(quantity_signal, "65", "not a signal");
    refuses(quantity_signal, "SIG", "not a signal");
    refuses(quantity_signal, "STOPP", "not a signal");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_take_every_usual_spelling),
        cmocka_unit_test(a_rate_may_say_per_second),
        cmocka_unit_test(times_are_seconds_unless_they_say_otherwise),
        cmocka_unit_test(a_tiny_limit_never_rounds_down_to_no_limit),
        cmocka_unit_test(nonsense_is_refused_with_a_remedy),
        cmocka_unit_test(overflow_is_refused_rather_than_wrapped),
        cmocka_unit_test(signals_go_by_name_or_number),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
