/* A command gets what it was given, and its caller learns how it really ended. */
#include "tests/support/rig.h"

#define JOB_LIMIT 1024

#define START_WITH(...)               \
    kiln_job_start(current_sandbox(), \
                   &(struct kiln_job_options){sizeof(struct kiln_job_options), __VA_ARGS__}, NULL, &err)

static void arguments_arrive_byte_for_byte(void **state) {
    (void)state;
    assert_prints(START(NULL, .argv = LIST("printf", "[%s]", "", "a b", "$HOME *", "1\n2", "\xff\xfe")),
                  "[][a b][$HOME *][1\n2][\xff\xfe]");
}

static void a_long_argument_arrives_or_is_refused_as_linux_would(void **state) {
    (void)state;
    static char word[200 * KIB];
    memset(word, 'w', 100 * KIB);
    assert_prints(START(NULL, .argv = LIST("printf", "%s", word)), word);
    memset(word, 'w', sizeof word - 1);
    struct run *run = START(NULL, .argv = LIST("printf", "%s", word));
    assert_ends(run, KILN_EXITED, 126);
    assert_int_equal(run->error.code, E2BIG);
}

static void options_are_copied_with_their_strings(void **state) {
    (void)state;
    char script[] = "echo $WORD $PWD", setting[] = "WORD=kept", workdir[] = "/tmp";
    struct run *run = START(script, .env = LIST(setting), .workdir = workdir);
    script[0] = setting[0] = workdir[0] = '?';
    assert_prints(run, "kept /tmp\n");
}

static void env_adds_to_the_images_and_the_last_setting_wins(void **state) {
    (void)state;
    assert_prints(START(NULL, .argv = LIST("printenv", "A", "EMPTY", "HOME", "USER"),
                        .env = LIST("A=first", "EMPTY=", "HOME=/elsewhere", "A=x=y z")),
                  "x=y z\n\n/elsewhere\nuser\n");
    assert_prints(START("echo ${PATH%%:*} ${A-unset}"), "/home/user/.local/bin unset\n");
}

static void the_program_is_looked_up_in_the_jobs_own_path(void **state) {
    (void)state;
    assert_succeeds(START("mkdir tools && printf '#!/bin/sh\necho mine' >tools/date && chmod +x tools/date"));
    assert_prints(START(NULL, .argv = LIST("date"), .env = LIST("PATH=/home/user/tools:/bin")), "mine\n");
}

static void the_lookup_passes_over_what_cannot_be_run_as_a_shell_does(void **state) {
    (void)state;
    assert_succeeds(
        START("mkdir locked && touch locked/tool && echo 'echo plain $1' >tool && chmod +x tool"));
    assert_prints(START(NULL, .argv = LIST("tool", "text"), .env = LIST("PATH=/none:/etc/passwd:locked:")),
                  "plain text\n");
    assert_ends(START(NULL, .argv = LIST("tool"), .env = LIST("PATH=locked:/bin")), KILN_EXITED, 126);
}

static void the_workdir_is_the_home_unless_one_is_given(void **state) {
    (void)state;
    assert_prints(START("mkdir work; pwd"), "/home/user\n");
    assert_prints(START("pwd", .workdir = "/usr/share"), "/usr/share\n");
    assert_prints(START("pwd", .workdir = "~/work"), "/home/user/work\n");
    assert_prints(START("pwd", .user = "root"), "/root\n");
    assert_prints(START("pwd", .user = "nobody"), "/\n");
}

static void a_bad_workdir_fails_and_is_named(void **state) {
    (void)state;
    struct run *run = START("true", .workdir = "/no/such");
    assert_fails(run, ENOENT);
    assert_contains(run->error.message, "/no/such");
    assert_int_equal(run->calls[ON_START], 0);
    assert_fails(START("true", .workdir = "/root"), EACCES);
}

static void the_user_goes_by_name_or_number_with_an_optional_group(void **state) {
    (void)state;
    const char *ids = "echo $(id -u) $(id -G) $USER";
    assert_prints(START(ids), "1000 1000 27 user\n");
    assert_prints(START(ids, .user = "root"), "0 0 root\n");
    assert_prints(START(ids, .user = "1000:tty"), "1000 5 27 user\n");
    assert_prints(START(ids, .user = "4321:99"), "4321 99 4321\n");
    assert_fails(START(ids, .user = "stranger"), EINVAL);
    assert_fails(START(ids, .user = "user:strangers"), EINVAL);
}

static void users_are_read_anew_from_files_of_any_length(void **state) {
    (void)state;
    assert_succeeds(START("seq -f 'g%g:x:7000:someone' 9000 >>/etc/group && "
                          "printf '#late:x:1:1\\n\\nlate:x:4000:4001::/tmp:/bin/sh' >>/etc/passwd && "
                          "printf 'club:x:4002:later,late' >>/etc/group",
                          .user = "root"));
    assert_prints(START("echo $USER $PWD $(id -G)", .user = "4000"), "late /tmp 4001 4002\n");
    assert_succeeds(START("sed -i '/:7000:/d' /etc/group", .user = "root"));
}

static void a_command_that_is_stuck_before_its_exec_holds_up_nothing(void **state) {
    (void)state;
    struct run *mender = START("cd /etc; mv group kept; mkfifo group; echo broken; read line; mv kept group",
                               .user = "root", .flags = KILN_JOB_INPUT);
    wait_for_output(mender, "broken");
    struct run *stuck = START("true");
    wait_ms(500);
    type(mender, "\n");
    assert_succeeds(mender);
    assert_prints(START("echo next"), "next\n");
    assert_int_equal(stuck->calls[ON_START], 0);
    kiln_job_cancel(stuck->job);
    assert_int_equal(finished(stuck)->result.reason, KILN_CANCELLED);
}

static void the_default_user_has_no_powers_but_sudo(void **state) {
    (void)state;
    assert_prints(START("grep CapEff /proc/self/status; sudo id -u 2>&1"), "CapEff:\t0000000000000000\n0\n");
}

static void a_command_inherits_only_its_three_descriptors(void **state) {
    (void)state;
    started(START("exec sleep 600", .flags = KILN_JOB_INPUT));
    assert_prints(START("ls /proc/$$/fd; true"), "0\n1\n2\n");
}

static void a_here_document_without_a_final_newline_returns(void **state) {
    (void)state;
    assert_prints(START(NULL, .argv = LIST("bash", "-c", "wc -l <<END\na\nb\nEND")), "2\n");
}

static void the_exit_status_is_the_commands_own(void **state) {
    (void)state;
    assert_ends(START("exit 1"), KILN_EXITED, 1);
    assert_ends(START("exit 255"), KILN_EXITED, 255);
    struct run *run = START("exit 137");
    assert_ends(run, KILN_EXITED, 137);
    assert_int_equal(run->result.signal, 0);
    assert_null(run->result.error);
}

static void death_by_signal_is_told_from_an_exit(void **state) {
    (void)state;
    struct run *terminated = START("kill -TERM $$"), *killed = START("kill -KILL $$");
    assert_ends(terminated, KILN_SIGNALED, 143);
    assert_int_equal(terminated->result.signal, SIGTERM);
    assert_ends(killed, KILN_SIGNALED, 137);
    assert_int_equal(killed->result.signal, SIGKILL);
}

static void what_cannot_be_run_gives_126_or_127_and_says_why(void **state) {
    (void)state;
    static const struct {
        const char *program;
        int exit_code;
        const char *why;
    } cases[] = {
        {"no-such-program", 127, "no-such-program: command not found"},
        {"./crlf", 127, "interpreter"},
        {"\033[2J", 127, "\\x1b[2J"},
        {"/etc/passwd", 126, "/etc/passwd"},
        {"/tmp", 126, "/tmp"},
    };
    assert_succeeds(START("printf '#!/bin/sh\\r\\n' >crlf && chmod +x crlf"));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct run *run = START(NULL, .argv = LIST(cases[i].program));
        assert_ends(run, KILN_EXITED, cases[i].exit_code);
        assert_contains(run->error.message, cases[i].why);
        assert_int_equal(run->calls[ON_START], 0);
    }
}

static void the_pid_is_known_from_the_start_on(void **state) {
    (void)state;
    struct run *run = START("echo $$");
    assert_int_equal(kiln_job_pid(run->job), 0);
    uint64_t pid = number_from(run);
    assert_int_equal(run->pid, pid);
    assert_int_equal(run->calls[ON_START], 1);
}

/* Signals a leader, a member of its group and a child in another session, and has each say if it was hit. */
static void assert_signal_reaches(enum kiln_target target, const char *expected) {
    static const char family[] = "import os, signal\n"
                                 "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])\n"
                                 "name = 'leader' if os.fork() else 'member' if os.fork() else 'escapee'\n"
                                 "if name == 'escapee': os.setsid(); os.write(1, b'ready\\n')\n"
                                 "os.read(0, 1)\n"
                                 "if name != 'escapee': os.wait()\n"
                                 "if signal.sigpending(): print(name)\n";
    struct run *run = START(NULL, .argv = LIST("python3", "-ISc", family), .flags = KILN_JOB_INPUT);
    wait_for_output(run, "ready\n");
    assert_int_equal(kiln_job_signal(run->job, SIGUSR1, target, NULL), 0);
    kiln_job_close_input(run->job);
    assert_prints(run, expected);
}

static void a_signal_reaches_the_process_its_group_or_its_tree(void **state) {
    (void)state;
    struct run *bystander = started(START("cat", .flags = KILN_JOB_INPUT));
    assert_signal_reaches(KILN_TO_PROCESS, "ready\nleader\n");
    assert_signal_reaches(KILN_TO_GROUP, "ready\nmember\nleader\n");
    assert_signal_reaches(KILN_TO_TREE, "ready\nescapee\nmember\nleader\n");
    assert_prints(fed(bystander, "unharmed", 8), "unharmed");
}

static void a_signal_sent_before_the_start_is_not_lost(void **state) {
    (void)state;
    for (enum kiln_target target = KILN_TO_PROCESS; target <= KILN_TO_TREE; target++) {
        for (const int *number = (const int[]){SIGTERM, SIGPIPE, 0}; *number; number++) {
            struct run *run = START(NULL, .argv = LIST("sleep", "20"));
            assert_int_equal(kiln_job_signal(run->job, *number, target, NULL), 0);
            assert_ends(run, KILN_SIGNALED, 128 + *number);
        }
    }
}

static void a_bad_signal_is_refused(void **state) {
    (void)state;
    kiln_job *job = START("sleep 600")->job;
    assert_refused(kiln_job_signal(job, 0, KILN_TO_PROCESS, &err), EINVAL);
    assert_refused(kiln_job_signal(job, 65, KILN_TO_PROCESS, &err), EINVAL);
    assert_refused(kiln_job_signal(job, SIGTERM, KILN_TO_TREE + 1, &err), EINVAL);
    kiln_job_cancel(job);
    assert_refused(kiln_job_signal(job, SIGTERM, KILN_TO_PROCESS, &err), ESRCH);
}

static struct run *start_scattered_tree(void) {
    struct run *run = START("trap '' TERM HUP; sleep 612 & setsid sleep 613 & (setsid sleep 614 &); wait");
    await_processes("sleep 61[234]", 3);
    return run;
}

static void cancel_kills_the_whole_tree_with_its_escapees(void **state) {
    (void)state;
    struct run *run = start_scattered_tree();
    kiln_job_cancel(run->job);
    kiln_job_cancel(run->job);
    assert_ends(run, KILN_CANCELLED, 137);
    await_processes("sleep 61[234]", 0);
}

static void sigkill_to_the_tree_leaves_nothing(void **state) {
    (void)state;
    struct run *run = start_scattered_tree();
    assert_int_equal(kiln_job_signal(run->job, SIGKILL, KILN_TO_TREE, NULL), 0);
    assert_ends(run, KILN_SIGNALED, 137);
    await_processes("sleep 61[234]", 0);
}

static void a_background_child_does_not_hold_back_the_end_and_lives_on(void **state) {
    (void)state;
    assert_prints(START("sleep 300 & echo started"), "started\n");
    await_processes("sleep 300", 1);
}

static void a_background_child_may_go_on_writing(void **state) {
    (void)state;
    assert_succeeds(START("mkfifo go; (read _ <go; head -c 2M /dev/zero && exec sleep 301) &"));
    assert_succeeds(START("echo >go"));
    await_processes("sleep 301", 1);
}

static void a_background_child_that_floods_does_not_hold_back_the_end(void **state) {
    (void)state;
    assert_ends(START("yes & echo $! >flooder; exit 3"), KILN_EXITED, 3);
    assert_succeeds(START("kill $(cat flooder)"));
}

static void orphans_are_reaped(void **state) {
    (void)state;
    assert_succeeds(START("for i in $(seq 30); do (true & echo /proc/$! >>orphans); done"));
    WAIT_UNTIL(number_from(START("ls -d $(cat orphans) | wc -l")) == 0);
}

static void many_jobs_run_at_once_and_keep_their_own_streams(void **state) {
    (void)state;
    struct run *runs[100];
    for (size_t i = 0; i < COUNT_OF(runs); i++)
        runs[i] = START("read n; echo $n; exit $n", .flags = KILN_JOB_INPUT);
    for (size_t i = 0; i < COUNT_OF(runs); i++) started(runs[i]);
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        char line[16];
        snprintf(line, sizeof line, "%zu\n", i);
        type(runs[i], line);
    }
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        assert_ends(runs[i], KILN_EXITED, (int)i);
        assert_int_equal(number_from(runs[i]), i);
    }
}

static void a_job_over_the_limit_is_refused_until_others_end(void **state) {
    (void)state;
    /* A new sandbox, since a killed job counts until the guest has confirmed it. */
    CREATE();
    struct run *last = NULL;
    for (int i = 0; i < JOB_LIMIT; i++) last = START("true");
    assert_refused(START_WITH(.argv = LIST("true")), EAGAIN);
    kiln_job_cancel(last->job);
    assert_ends(last, KILN_CANCELLED, 137);
    assert_non_null(START("true")->job);
}

static void a_job_that_is_cancelled_at_once_never_runs(void **state) {
    (void)state;
    kiln_job_cancel(START("touch ran")->job);
    assert_succeeds(START("sleep 0.3; [ ! -e ran ]"));
}

static void bad_options_are_refused_at_once(void **state) {
    (void)state;
    const char *const *argv = LIST("true");
    assert_refused(START_WITH(.argv = NULL), EINVAL);
    assert_refused(START_WITH(.argv = argv + 1), EINVAL);
    assert_refused(START_WITH(argv, .env = LIST("NO_VALUE")), EINVAL);
    assert_refused(START_WITH(argv, .env = LIST("=no name")), EINVAL);
    assert_refused(START_WITH(argv, .flags = 1 << 20), ENOTSUP);
    assert_refused(START_WITH(argv, .flags = KILN_JOB_TERMINAL, .rows = 65536), EINVAL);
    assert_refused(START_WITH(argv, .soft_signal = 65), EINVAL);
    assert_refused(START_WITH(argv, .soft_timeout_ms = UINT64_MAX), EINVAL);
    assert_refused(START_WITH(argv, .timeout_ms = UINT64_MAX), EINVAL);
    assert_refused(START_WITH(argv, .cpu_time_ms = UINT64_MAX), EINVAL);
    assert_refused(START_WITH(argv, .max_memory_bytes = 512), EINVAL);
    assert_refused(START_WITH(argv, .max_processes = UINT64_MAX), EINVAL);
}

static void a_label_is_kept_on_the_host_up_to_its_limit(void **state) {
    (void)state;
    static char label[64 * KIB + 2];
    memset(label, 'x', sizeof label - 1);
    assert_refused(START_WITH(LIST("true"), .label = label), EINVAL);
    assert_string_equal(RUN("true", .label = label + 1)->label, label + 1);
    assert_string_equal(RUN("true")->label, "");
}

static void a_job_needs_no_callbacks(void **state) {
    (void)state;
    kiln_error err;
    assert_int_equal(START_WITH(LIST("sh", "-c", "head -c 1M /dev/zero && sleep 302"), .soft_timeout_ms = 1),
                     0);
    await_processes("sleep 302", 1);
}

static void cancel(struct run *run) {
    kiln_job_cancel(run->job);
}

static void a_job_may_be_cancelled_from_any_of_its_callbacks(void **state) {
    (void)state;
    for (enum event event = ON_START; event < ON_DONE; event++) {
        struct run *run = START("cat", .flags = KILN_JOB_INPUT, .soft_timeout_ms = 1);
        run->hooks[event] = run->hooks[ON_DONE] = cancel;
        assert_in_range(kiln_job_write(run->job, noise(MIB), MIB), 1, MIB - 1);
        assert_ends(run, KILN_CANCELLED, 137);
        assert_int_equal(run->calls[event], 1);
    }
}

static struct run *successor;

static void start_successor(struct run *run) {
    successor = START("cat", .flags = KILN_JOB_INPUT);
    kiln_job_write(successor->job, run->out.text, run->out.len);
    kiln_job_close_input(successor->job);
}

static void the_next_job_may_be_started_from_on_done(void **state) {
    (void)state;
    struct run *first = START("echo baton");
    first->hooks[ON_DONE] = start_successor;
    finished(first);
    assert_prints(successor, "baton\n");
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        TEST(arguments_arrive_byte_for_byte),
        TEST(a_long_argument_arrives_or_is_refused_as_linux_would),
        TEST(options_are_copied_with_their_strings),
        TEST(env_adds_to_the_images_and_the_last_setting_wins),
        TEST(the_program_is_looked_up_in_the_jobs_own_path),
        TEST(the_lookup_passes_over_what_cannot_be_run_as_a_shell_does),
        TEST(the_workdir_is_the_home_unless_one_is_given),
        TEST(a_bad_workdir_fails_and_is_named),
        TEST(the_user_goes_by_name_or_number_with_an_optional_group),
        TEST(users_are_read_anew_from_files_of_any_length),
        TEST(a_command_that_is_stuck_before_its_exec_holds_up_nothing),
        TEST(the_default_user_has_no_powers_but_sudo),
        TEST(a_command_inherits_only_its_three_descriptors),
        TEST(a_here_document_without_a_final_newline_returns),
        TEST(the_exit_status_is_the_commands_own),
        TEST(death_by_signal_is_told_from_an_exit),
        TEST(what_cannot_be_run_gives_126_or_127_and_says_why),
        TEST(the_pid_is_known_from_the_start_on),
        TEST(a_signal_reaches_the_process_its_group_or_its_tree),
        TEST(a_signal_sent_before_the_start_is_not_lost),
        TEST(a_bad_signal_is_refused),
        TEST(cancel_kills_the_whole_tree_with_its_escapees),
        TEST(sigkill_to_the_tree_leaves_nothing),
        TEST(a_background_child_does_not_hold_back_the_end_and_lives_on),
        TEST(a_background_child_may_go_on_writing),
        TEST(a_background_child_that_floods_does_not_hold_back_the_end),
        TEST(orphans_are_reaped),
        TEST(many_jobs_run_at_once_and_keep_their_own_streams),
        TEST(a_job_over_the_limit_is_refused_until_others_end),
        TEST(a_job_that_is_cancelled_at_once_never_runs),
        TEST(bad_options_are_refused_at_once),
        TEST(a_label_is_kept_on_the_host_up_to_its_limit),
        TEST(a_job_needs_no_callbacks),
        TEST(a_job_may_be_cancelled_from_any_of_its_callbacks),
        TEST(the_next_job_may_be_started_from_on_done),
    };
    return RUN_TESTS(tests, argv);
}
