/* Command lines fill the settings, and mistakes in them get a message that helps. */
#include "host/cli/settings.h"

#include "protocol/base/cleanup.h"
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define ARGS(...) ((char *[]){__VA_ARGS__, NULL})
#define SETTINGS AUTO(settings_free) struct settings

/* Returns the words after the options. */
static char **parse(char **args, struct settings *settings) {
    struct error err;
    if (options_parse(settings_one_shot, &args, settings, &settings->given, &err) < 0 ||
        settings_complete(settings, &err) < 0)
        fail_msg("%s", err.message);
    return args;
}

static void refuses(char **args, const char *message, const char *remedy) {
    SETTINGS settings = {0};
    struct error err = {0};
    assert_true(options_parse(settings_one_shot, &args, &settings, &settings.given, &err) < 0 ||
                settings_complete(&settings, &err) < 0);
    assert_string_equal(err.message, message);
    assert_string_equal(err.remedy, remedy);
}

static void sandbox_options_reach_their_own_fields(void **state) {
    (void)state;
    SETTINGS settings = {0};
    parse(ARGS("--image", "mine", "--cpus=2", "--memory", "1g", "--disk=8G", "--disk-rate", "5M/s",
               "--disk-iops", "70", "--lifetime=1h", "--grace=4", "--backend", "qemu-tcg", "--cold"),
          &settings);
    assert_string_equal(settings.sandbox.image, "mine");
    assert_int_equal(settings.sandbox.cpus, 2);
    assert_int_equal(settings.sandbox.memory_bytes, GIB);
    assert_int_equal(settings.sandbox.disk_bytes, 8 * GIB);
    assert_int_equal(settings.sandbox.disk_bytes_per_s, 5 * MIB);
    assert_int_equal(settings.sandbox.disk_ops_per_s, 70);
    assert_int_equal(settings.sandbox.lifetime_ms, 3600000);
    assert_int_equal(settings.sandbox.grace_ms, 4000);
    assert_string_equal(settings.sandbox.backend, "qemu-tcg");
    assert_true(settings.cold);
}

static void job_options_reach_their_own_fields(void **state) {
    (void)state;
    SETTINGS settings = {0};
    parse(ARGS("--timeout=9", "--soft-timeout=8", "--soft-signal=INT", "--cpu-time=7", "--max-processes=6",
               "--max-output=5k", "--workdir=/w", "--user=u:g", "-t", "-q", "--report=r"),
          &settings);
    assert_int_equal(settings.job.timeout_ms, 9000);
    assert_int_equal(settings.job.soft_timeout_ms, 8000);
    assert_int_equal(settings.job.soft_signal, SIGINT);
    assert_int_equal(settings.job.cpu_time_ms, 7000);
    assert_int_equal(settings.job.max_processes, 6);
    assert_int_equal(settings.job.max_output_bytes, 5 * KIB);
    assert_string_equal(settings.job.workdir, "/w");
    assert_string_equal(settings.job.user, "u:g");
    assert_string_equal(settings.report, "r");
    assert_true(settings.terminal && settings.quiet);
}

static void options_stop_at_the_first_other_word(void **state) {
    (void)state;
    SETTINGS settings = {0};
    assert_string_equal(*parse(ARGS("--cold", "ls", "--quiet"), &settings), "ls");
    assert_string_equal(*parse(ARGS("--", "--quiet"), &settings), "--quiet");
    assert_string_equal(*parse(ARGS("-", "--quiet"), &settings), "-");
    assert_false(settings.quiet);
}

static void lists_grow_while_other_options_keep_the_last_value(void **state) {
    (void)state;
    SETTINGS settings = {0};
    parse(ARGS("--put", "a:b", "--cpus=1", "--put=--c=d:e", "--get", "f", "--cpus=3"), &settings);
    assert_int_equal(settings.puts.count, 2);
    assert_string_equal(settings.puts.items[1], "--c=d:e");
    assert_int_equal(settings.gets.count, 1);
    assert_int_equal(settings.sandbox.cpus, 3);
}

static void a_bare_variable_name_passes_the_hosts_value_if_it_has_one(void **state) {
    (void)state;
    SETTINGS settings = {0};
    setenv("HUE", "red=ish", 1);
    unsetenv("HU");
    parse(ARGS("--env", "HUE=blue", "--env", "HU", "--env=EMPTY=", "--env", "HUE"), &settings);
    assert_string_equal(settings.env.items[0], "HUE=red=ish");
    assert_string_equal(settings.env.items[1], "EMPTY=");
    assert_null(settings.env.items[2]);
}

static void a_terminal_gets_the_hosts_term_unless_one_is_set(void **state) {
    (void)state;
    SETTINGS passed = {0};
    SETTINGS chosen = {0};
    setenv("TERM", "vt220", 1);
    parse(ARGS("-t"), &passed);
    parse(ARGS("-t", "--env", "TERM=dumb"), &chosen);
    assert_string_equal(passed.env.items[0], "TERM=vt220");
    assert_string_equal(chosen.env.items[0], "TERM=dumb");
    assert_null(chosen.env.items[1]);
}

static void an_unknown_option_suggests_the_nearest(void **state) {
    (void)state;
    refuses(ARGS("--tiemout=3"), "unknown option '--tiemout'", "did you mean --timeout?");
    refuses(ARGS("--cpu", "2"), "unknown option '--cpu'", "did you mean --cpus?");
    refuses(ARGS("-timeout", "3"), "unknown option '-timeout'", "did you mean --timeout?");
    refuses(ARGS("--environment"), "unknown option '--environment'", "did you mean --env?");
    refuses(ARGS("--banana"), "unknown option '--banana'", "");
    refuses(ARGS("-x"), "unknown option '-x'", "");
}

static void an_abbreviation_is_not_accepted(void **state) {
    (void)state;
    refuses(ARGS("--mem", "1g"), "unknown option '--mem'", "did you mean --memory?");
}

static void a_missing_or_unwanted_value_is_named(void **state) {
    (void)state;
    refuses(ARGS("--image"), "--image needs a value", "write --image NAME");
    refuses(ARGS("--image="), "--image needs a value", "write --image NAME");
    refuses(ARGS("--report", "--", "ls"), "--report needs a value", "write --report FILE");
    refuses(ARGS("--quiet=yes"), "--quiet takes no value", "");
    refuses(ARGS("--env", "=x"), "--env: the variable has no name", "write --env NAME[=VALUE]");
    refuses(ARGS("--soft-signal", "INT"), "--soft-signal would never be sent", "add --soft-timeout TIME");
}

static void a_size_that_lacks_its_unit_is_shown_with_one(void **state) {
    (void)state;
    refuses(ARGS("--memory", "512"), "--memory: '512' is only 512 bytes", "add a unit, as in --memory 512M");
    refuses(ARGS("--disk", "8"), "--disk: '8' is only 8 bytes", "add a unit, as in --disk 8G");
    refuses(ARGS("--memory", "2k"), "--memory: '2k' is only 2048 bytes",
            "give a size in M or G, such as 512M");
}

static void zero_is_not_taken_for_no_limit(void **state) {
    (void)state;
    const char *remedy = "give more, or leave the option out for its default";
    refuses(ARGS("--max-output", "0"), "--max-output: it cannot be zero", remedy);
    refuses(ARGS("--cpus", "0"), "--cpus: it cannot be zero", remedy);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sandbox_options_reach_their_own_fields),
        cmocka_unit_test(job_options_reach_their_own_fields),
        cmocka_unit_test(options_stop_at_the_first_other_word),
        cmocka_unit_test(lists_grow_while_other_options_keep_the_last_value),
        cmocka_unit_test(a_bare_variable_name_passes_the_hosts_value_if_it_has_one),
        cmocka_unit_test(a_terminal_gets_the_hosts_term_unless_one_is_set),
        cmocka_unit_test(an_unknown_option_suggests_the_nearest),
        cmocka_unit_test(an_abbreviation_is_not_accepted),
        cmocka_unit_test(a_missing_or_unwanted_value_is_named),
        cmocka_unit_test(a_size_that_lacks_its_unit_is_shown_with_one),
        cmocka_unit_test(zero_is_not_taken_for_no_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
