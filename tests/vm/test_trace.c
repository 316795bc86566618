/* A trace reports the programs that start and the files that change, or says that it has missed some. */
#include "tests/support/rig.h"

/* Waits until all that was done so far has been reported. */
static const char *caught_up(const struct run *trace) {
    static int count;
    char mark[32];
    snprintf(mark, sizeof mark, "/tmp/mark-%d.", ++count);
    assert_succeeds(START(formatted("sleep 0.1; : >%s", mark)));
    wait_for_output(trace, mark);
    return trace->out.text;
}

static size_t count_of(const char *text, const char *part) {
    size_t count = 0;
    for (const char *at = text; (at = strstr(at, part)); at++) count++;
    return count;
}

static void a_program_is_reported_with_its_pid_and_arguments(void **state) {
    (void)state;
    struct run *trace = started(run_trace());
    assert_succeeds(FILE_JOB(stat, "/"));
    struct run *job = started(START(NULL, .argv = LIST("sleep", "600", "0s")));
    wait_for_output(trace, "\n");
    assert_string_equal(trace->out.text, "started /usr/bin/sleep [sleep] [600] [0s]\n");
    assert_int_equal(trace->traced_pid, job->pid);
    kiln_job_cancel(trace->job);
    assert_ends(trace, KILN_CANCELLED, 137);
}

static void scripts_and_programs_on_other_file_systems_are_reported(void **state) {
    (void)state;
    assert_succeeds(
        START("cp /bin/sleep /dev/shm/nap; printf '#!/bin/sh\\n/dev/shm/nap 600' >script; chmod +x script"));
    struct run *trace = started(run_trace());
    START(NULL, .argv = LIST("./script", ""));
    wait_for_output(trace, "[600]\n");
    assert_string_equal(trace->out.text, "started /usr/bin/dash [/bin/sh] [./script] []\n"
                                         "started /dev/shm/nap [/dev/shm/nap] [600]\n");
}

static void long_arguments_are_cut(void **state) {
    (void)state;
    struct run *trace = started(run_trace());
    START("sleep 600 $(printf %0100000d 0) & sleep 601 $(seq 1000)");
    wait_for_output(trace, "[600] [000");
    wait_for_output(trace, "[253] [254]\n");
    assert_in_range(trace->out.len, 4 * KIB, 8 * KIB);
}

#define TRACER "$(ps -eo pid=,cls= | awk '$1 != 1 && $2 == \"FF\" {print $1}' | tail -1)"

static void programs_that_are_over_before_they_are_seen_are_each_reported_once(void **state) {
    (void)state;
    struct run *trace = started(run_trace());
    assert_succeeds(START("t=" TRACER
                          "; kill -STOP $t; for i in $(seq 100); do env true; done; kill -CONT $t",
                          .user = "root"));
    const char *seen = caught_up(trace);
    assert_int_equal(count_of(seen, "started /usr/bin/env\nstarted /usr/bin/true\n"), 100);
    assert_int_equal(count_of(seen, "/usr/bin/true"), 100);
    assert_null(strstr(seen, "started \n"));
}

static void each_kind_of_change_is_reported(void **state) {
    (void)state;
    assert_succeeds(START("cd /tmp; touch written removed old; mkdir before"));
    struct run *trace = started(run_trace());
    assert_succeeds(
        START("cd /tmp; echo >>written; rm removed; mv old new; mv before after; ln -s a link; mkdir made\n"
              "echo >>/etc/apt/apt.conf.d/01autoremove; rm /etc/skel/.bashrc; cat /etc/passwd",
              .user = "root"));
    assert_succeeds(fed(FILE_JOB(write, "/tmp/uploaded"), "x", 1));
    const char *seen = caught_up(trace);
    const char *const *paths =
        LIST("/tmp/written", "/tmp/removed", "/tmp/old", "/tmp/new", "/tmp/before", "/tmp/after", "/tmp/link",
             "/tmp/made", "/tmp/uploaded", "/etc/apt/apt.conf.d/01autoremove", "/etc/skel/.bashrc");
    for (; *paths; paths++) assert_contains(seen, formatted("changed %s\n", *paths));
    assert_null(strstr(seen, "changed /etc/apt\n"));
    assert_null(strstr(seen, "changed /etc/passwd"));
    assert_null(strstr(seen, "changed /work"));
}

static void changes_in_quick_succession_are_merged(void **state) {
    (void)state;
    struct run *trace = started(run_trace());
    struct run *job = finished(START("for i in $(seq 200); do touch /tmp/busy; done"));
    assert_in_range(count_of(caught_up(trace), "changed /tmp/busy\n"), 1, 3 + job->result.wall_ms / 1000);
}

static void a_host_that_does_not_read_holds_up_no_job_and_hears_of_the_loss(void **state) {
    (void)state;
    struct run *trace = started(run_trace());
    kiln_job_pause(trace->job, KILN_STDOUT);
    assert_succeeds(
        START("d=/tmp/$(printf '%0200d/' $(seq 15)); mkdir -p $d; cd $d; seq 1500 | xargs touch"));
    kiln_job_resume(trace->job, KILN_STDOUT);
    wait_for_output(trace, "missed");
    assert_in_range(strlen(caught_up(trace)), MIB, 2 * MIB);
}

static void an_overflow_in_the_kernel_is_reported(void **state) {
    (void)state;
    assert_succeeds(START("echo 16 >/proc/sys/fs/fanotify/max_queued_events", .user = "root"));
    struct run *trace = started(run_trace());
    assert_succeeds(START("echo 16384 >/proc/sys/fs/fanotify/max_queued_events; cd /tmp\n"
                          "t=" TRACER "; kill -STOP $t; touch $(seq 100); kill -CONT $t",
                          .user = "root"));
    assert_contains(caught_up(trace), "missed");
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        TEST(a_program_is_reported_with_its_pid_and_arguments),
        TEST(scripts_and_programs_on_other_file_systems_are_reported),
        TEST(long_arguments_are_cut),
        TEST(programs_that_are_over_before_they_are_seen_are_each_reported_once),
        TEST(each_kind_of_change_is_reported),
        TEST(changes_in_quick_succession_are_merged),
        TEST(a_host_that_does_not_read_holds_up_no_job_and_hears_of_the_loss),
        TEST(an_overflow_in_the_kernel_is_reported),
    };
    return RUN_TESTS(tests, argv);
}
