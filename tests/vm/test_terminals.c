/* A job on a terminal behaves as it would for a person at a keyboard. */
#include "tests/support/rig.h"

#define ON_TERMINAL(script, ...) START(script, .flags = KILN_JOB_TERMINAL, __VA_ARGS__)

static struct run *open_shell(void) {
    struct run *shell = ON_TERMINAL(NULL, .argv = LIST("bash", "--norc"), .env = LIST("PS1=prompt $? "));
    wait_for_output(shell, "prompt 0 ");
    return shell;
}

static void start_in_foreground(const struct run *shell) {
    type(shell, "tail -f /dev/null\n");
    await_processes("tail -f /dev/null", 1);
}

static void all_three_streams_are_one_terminal_that_the_user_owns(void **state) {
    (void)state;
    struct run *run = ON_TERMINAL("[ -t 0 -a -t 1 -a -t 2 ] && echo $TERM >&2; stat -c %U $(tty) >/dev/tty");
    assert_prints(run, "xterm-256color\r\nuser\r\n");
    assert_int_equal(run->err.len, 0);
}

static void a_plain_job_has_no_terminal(void **state) {
    (void)state;
    struct run *run = START("tty; ps -o tty= $$");
    assert_refused(kiln_job_resize(run->job, 30, 100, &err), ENOTTY);
    assert_prints(run, "not a tty\n?\n");
}

static void the_size_is_24_by_80_unless_given(void **state) {
    (void)state;
    assert_prints(ON_TERMINAL("stty size"), "24 80\r\n");
}

static void the_size_holds_from_the_start_and_a_resize_raises_sigwinch(void **state) {
    (void)state;
    struct run *run = ON_TERMINAL("trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.1; done",
                                  .rows = 37, .columns = 113);
    wait_for_output(run, "\n");
    assert_refused(kiln_job_resize(run->job, 0, 91, &err), EINVAL);
    assert_refused(kiln_job_resize(run->job, 51, 65536, &err), EINVAL);
    assert_int_equal(kiln_job_resize(run->job, 51, 91, NULL), 0);
    assert_prints(run, "37 113\r\n51 91\r\n");
}

static void a_resize_takes_effect_before_later_keys(void **state) {
    (void)state;
    struct run *shell = open_shell();
    assert_int_equal(kiln_job_resize(shell->job, 51, 91, NULL), 0);
    type(shell, "echo size $(stty size)\n");
    wait_for_output(shell, "size 51 91");
}

static void ctrl_c_stops_the_foreground_job_and_spares_the_shell(void **state) {
    (void)state;
    struct run *shell = open_shell();
    start_in_foreground(shell);
    type(shell, "\003");
    wait_for_output(shell, "prompt 130 ");
    type(shell, "exit 7\n");
    assert_ends(shell, KILN_EXITED, 7);
}

static void a_signal_to_the_group_reaches_the_foreground_job(void **state) {
    (void)state;
    struct run *shell = open_shell();
    start_in_foreground(shell);
    assert_int_equal(kiln_job_signal(shell->job, SIGKILL, KILN_TO_GROUP, NULL), 0);
    wait_for_output(shell, "prompt 137 ");
}

static void ctrl_z_suspends_a_job_and_fg_resumes_it(void **state) {
    (void)state;
    struct run *shell = open_shell();
    type(shell, "tr a-z A-Z\n");
    await_processes("tr a-z A-Z", 1);
    type(shell, "\032");
    wait_for_output(shell, "prompt 148 ");
    type(shell, "fg\nresumed\n");
    wait_for_output(shell, "RESUMED");
}

static void no_signal_is_inherited_blocked_or_ignored(void **state) {
    (void)state;
    const char *const *argv = LIST("grep", "-cE", "^Sig(Blk|Ign):.0{16}$", "/proc/self/status");
    assert_prints(ON_TERMINAL(NULL, .argv = argv), "2\r\n");
    assert_prints(START(NULL, .argv = argv), "2\n");
}

static void erasing_takes_back_a_whole_character(void **state) {
    (void)state;
    struct run *run = ON_TERMINAL("read line; [ $line = ab ]");
    type(run, "a表\177b\n");
    assert_succeeds(run);
}

static void closing_the_input_ends_a_reader_even_in_mid_line(void **state) {
    (void)state;
    assert_prints(fed(ON_TERMINAL("wc -c"), "abc", 3), "abc3\r\n");
}

static void closing_the_input_ends_a_shell_after_its_commands(void **state) {
    (void)state;
    const char script[] = "sleep 0.3\n(exit 6)\n";
    assert_ends(fed(ON_TERMINAL(NULL, .argv = LIST("bash", "--norc")), script, strlen(script)), KILN_EXITED,
                6);
}

static void a_long_paste_arrives_whole(void **state) {
    (void)state;
    struct run *run = ON_TERMINAL("stty raw -echo; printf '>'; head -c 512K");
    wait_for_output(run, ">");
    assert_succeeds(fed(run, noise(512 * KIB), 512 * KIB));
    assert_int_equal(run->out.len, 1 + 512 * KIB);
    assert_true(memcmp(run->out.text + 1, noise(512 * KIB), 512 * KIB) == 0);
}

static void the_last_output_arrives_before_the_end(void **state) {
    (void)state;
    for (int i = 0; i < 10; i++) {
        struct run *run = ON_TERMINAL("printf %020000d 7");
        assert_int_equal(number_from(run), 7);
        assert_int_equal(run->out.len, 20000);
    }
}

static void a_background_child_does_not_keep_the_terminal_open(void **state) {
    (void)state;
    assert_prints(ON_TERMINAL("trap '' HUP; sleep 303 & echo left"), "left\r\n");
    await_processes("sleep 303", 1);
}

static void cancel_kills_a_shells_jobs_too(void **state) {
    (void)state;
    struct run *shell = open_shell();
    type(shell, "nohup sleep 304 &\n");
    await_processes("sleep 304", 1);
    kiln_job_cancel(shell->job);
    await_processes("sleep 304", 0);
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        TEST(all_three_streams_are_one_terminal_that_the_user_owns),
        TEST(a_plain_job_has_no_terminal),
        TEST(the_size_is_24_by_80_unless_given),
        TEST(the_size_holds_from_the_start_and_a_resize_raises_sigwinch),
        TEST(a_resize_takes_effect_before_later_keys),
        TEST(ctrl_c_stops_the_foreground_job_and_spares_the_shell),
        TEST(a_signal_to_the_group_reaches_the_foreground_job),
        TEST(ctrl_z_suspends_a_job_and_fg_resumes_it),
        TEST(no_signal_is_inherited_blocked_or_ignored),
        TEST(erasing_takes_back_a_whole_character),
        TEST(closing_the_input_ends_a_reader_even_in_mid_line),
        TEST(closing_the_input_ends_a_shell_after_its_commands),
        TEST(a_long_paste_arrives_whole),
        TEST(the_last_output_arrives_before_the_end),
        TEST(a_background_child_does_not_keep_the_terminal_open),
        TEST(cancel_kills_a_shells_jobs_too),
    };
    return RUN_TESTS(tests, argv);
}
