/* Timeouts and lifetimes run on the host's clock, and need no help from the guest. */
#include "tests/support/rig.h"

/* How late a deadline may be met on a busy machine. */
#define SLACK_MS 3000

static void freeze_vm(const struct box *box) {
    assert_int_equal(kill(vmm_of(box), SIGSTOP), 0);
}

static void assert_times_out(struct run *run, uint64_t timeout_ms) {
    assert_ends(run, KILN_TIMEOUT, 124);
    assert_int_equal(run->error.code, ETIMEDOUT);
    assert_in_range(run->result.wall_ms, timeout_ms, timeout_ms + SLACK_MS);
}

static void a_hard_timeout_ends_the_call_and_the_whole_pipeline(void **state) {
    (void)state;
    assert_times_out(START("trap '' TERM; setsid sleep 20 | cat; touch late", .timeout_ms = 1000), 1000);
    await_processes("sleep 20|cat|sh -c trap.*", 0);
    assert_fails(FILE_JOB(stat, "late"), ENOENT);
}

static void a_hard_timeout_keeps_the_output_and_totals_so_far(void **state) {
    (void)state;
    struct run *run = START("echo before; while :; do :; done", .timeout_ms = 3000);
    assert_times_out(run, 3000);
    assert_string_equal(run->out.text, "before\n");
    assert_true(run->result.cpu_ms > 0);
    assert_false(run->result.soft_timeout);
}

static void a_hard_timeout_is_not_held_back_by_a_pause_or_a_detach(void **state) {
    (void)state;
    struct run *paused = START("yes", .timeout_ms = 1000), *detached = START("yes", .timeout_ms = 1000);
    kiln_job_pause(paused->job, KILN_STDOUT);
    kiln_job_detach(detached->job);
    assert_times_out(paused, 1000);
    assert_times_out(detached, 1000);
}

static void a_soft_timeout_only_warns(void **state) {
    (void)state;
    struct run *run = START("cat", .flags = KILN_JOB_INPUT, .soft_timeout_ms = 300);
    WAIT_UNTIL(run->calls[ON_SOFT_TIMEOUT]);
    assert_prints(fed(run, "went on", 7), "went on");
    assert_true(run->result.soft_timeout && run->result.wall_ms >= 300);
    assert_int_equal(run->calls[ON_SOFT_TIMEOUT], 1);
}

static void a_soft_signal_reaches_the_process_group(void **state) {
    (void)state;
    struct run *run =
        START("trap : USR1; sleep 600; echo $?", .soft_timeout_ms = 2000, .soft_signal = SIGUSR1);
    assert_prints(run, "138\n");
    assert_true(run->result.soft_timeout);
}

static void the_hard_timeout_follows_a_soft_signal_that_is_ignored(void **state) {
    (void)state;
    struct run *run = START("sleep 600", .soft_timeout_ms = 200, .soft_signal = SIGWINCH, .timeout_ms = 600);
    assert_times_out(run, 600);
    assert_true(run->result.soft_timeout);
}

static void a_job_that_ends_in_time_meets_no_timeout(void **state) {
    (void)state;
    struct run *run = START("true", .soft_timeout_ms = 30000, .timeout_ms = 60000);
    assert_succeeds(run);
    assert_false(run->result.soft_timeout);
    assert_int_equal(run->calls[ON_SOFT_TIMEOUT], 0);
}

static void a_frozen_vm_delays_no_timeout_and_is_killed_after_the_grace(void **state) {
    (void)state;
    struct box *box = BOOT(.grace_ms = 2000);
    struct run *other = started(START("sleep 600"));
    freeze_vm(box);
    uint64_t frozen_ms = monotonic_ms();
    struct run *run = START("true", .soft_timeout_ms = 200, .timeout_ms = 500);
    assert_times_out(run, 500);
    assert_int_equal(run->calls[ON_SOFT_TIMEOUT], 1);
    assert_non_null(other->job);

    assert_box_ends(box, KILN_TIMEOUT, ETIMEDOUT);
    assert_in_range(monotonic_ms() - frozen_ms, 2400, 2500 + SLACK_MS);
    assert_ends(other, KILN_VM_LOST, 125);
}

static void a_vm_that_thaws_within_the_grace_is_kept_and_one_that_ignores_shutdown_is_not(void **state) {
    (void)state;
    struct box *box = BOOT(.grace_ms = 3000);
    struct run *run = started(START("sleep 600"));
    freeze_vm(box);
    kiln_job_cancel(run->job);
    assert_ends(run, KILN_CANCELLED, 137);
    assert_int_equal(kill(vmm_of(box), SIGCONT), 0);
    assert_prints(START("sleep 3.2; echo kept"), "kept\n");

    freeze_vm(box);
    kiln_sandbox_shutdown(box->sandbox);
    assert_box_ends(box, KILN_TIMEOUT, ETIMEDOUT);
}

/* The same setting limits the boot, so the shortest that will do depends on the machine. */
static uint64_t boot_with_short_silence(void) {
    uint64_t silence_ms = 8000;
    for (;; silence_ms *= 2) {
        const struct box *box = CREATE(.silence_ms = silence_ms);
        WAIT_UNTIL(box->is_ready || !box->sandbox);
        if (box->error.code != ETIMEDOUT || silence_ms > PATIENCE_MS / 2) return silence_ms;
    }
}

static void silence_loses_a_frozen_vm_but_not_a_quiet_job(void **state) {
    (void)state;
    uint64_t silence_ms = boot_with_short_silence();
    struct run *run = started(START("read _; echo woke; sleep 600", .flags = KILN_JOB_INPUT));
    wait_ms(silence_ms * 5 / 4);
    type(run, "\n");
    wait_for_output(run, "woke\n");

    uint64_t heard_ms = monotonic_ms();
    freeze_vm(run->box);
    assert_ends(run, KILN_VM_LOST, 125);
    assert_in_range(monotonic_ms() - heard_ms, silence_ms * 3 / 4, silence_ms * 5 / 4 + SLACK_MS);
    assert_box_ends(run->box, KILN_VM_LOST, ETIMEDOUT);
}

static void a_guest_that_does_not_boot_in_time_has_failed(void **state) {
    (void)state;
    struct box *box = CREATE(.silence_ms = 6);
    struct run *run = START("true");
    assert_box_ends(box, KILN_FAILED, ETIMEDOUT);
    assert_false(box->is_ready);
    assert_int_equal(run->result.exit_code, 125);
}

static void a_lifetime_counts_from_creation_and_a_timeout_from_readiness(void **state) {
    (void)state;
    struct box *box = CREATE(.lifetime_ms = 30);
    struct run *run = START("sleep 600", .timeout_ms = 1);
    assert_box_ends(box, KILN_LIFETIME, ETIME);
    assert_ends(run, KILN_LIFETIME, 124);
}

static void a_lifetime_can_be_lifted_extended_and_cut_short(void **state) {
    (void)state;
    struct box *box = CREATE(.lifetime_ms = 1500);
    assert_int_equal(kiln_sandbox_set_lifetime(box->sandbox, 0, NULL), 0);
    assert_succeeds(START("sleep 1.5"));
    assert_refused(kiln_sandbox_set_lifetime(box->sandbox, UINT64_MAX, &err), EINVAL);

    assert_int_equal(kiln_sandbox_set_lifetime(box->sandbox, 1000, NULL), 0);
    assert_int_equal(kiln_sandbox_set_lifetime(box->sandbox, 600000, NULL), 0);
    struct run *run = START("sleep 1.2; echo extended; sleep 600");
    wait_for_output(run, "extended");

    freeze_vm(box);
    uint64_t set_ms = monotonic_ms();
    assert_int_equal(kiln_sandbox_set_lifetime(box->sandbox, 500, NULL), 0);
    assert_box_ends(box, KILN_LIFETIME, ETIME);
    assert_in_range(monotonic_ms() - set_ms, 490, 500 + SLACK_MS);
    assert_ends(run, KILN_LIFETIME, 124);
}

static size_t lifetime_calls;

static void on_lifetime(kiln_sandbox *sandbox, void *data) {
    const struct box *box = data;
    lifetime_calls += box->sandbox == sandbox && box->is_ready;
}

static void with_on_lifetime_the_end_of_each_lifetime_is_only_told(void **state) {
    (void)state;
    struct box *box = CREATE(.lifetime_ms = 1, .on_lifetime = on_lifetime);
    assert_prints(START("sleep 0.2; echo alive"), "alive\n");
    assert_int_equal(lifetime_calls, 1);
    assert_int_equal(kiln_sandbox_set_lifetime(box->sandbox, 100, NULL), 0);
    assert_prints(START("sleep 0.5; echo alive"), "alive\n");
    assert_int_equal(lifetime_calls, 2);
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        TEST(a_hard_timeout_ends_the_call_and_the_whole_pipeline),
        TEST(a_hard_timeout_keeps_the_output_and_totals_so_far),
        TEST(a_hard_timeout_is_not_held_back_by_a_pause_or_a_detach),
        TEST(a_soft_timeout_only_warns),
        TEST(a_soft_signal_reaches_the_process_group),
        TEST(the_hard_timeout_follows_a_soft_signal_that_is_ignored),
        TEST(a_job_that_ends_in_time_meets_no_timeout),
        TEST(a_frozen_vm_delays_no_timeout_and_is_killed_after_the_grace),
        TEST(a_vm_that_thaws_within_the_grace_is_kept_and_one_that_ignores_shutdown_is_not),
        TEST(silence_loses_a_frozen_vm_but_not_a_quiet_job),
        TEST(a_guest_that_does_not_boot_in_time_has_failed),
        TEST(a_lifetime_counts_from_creation_and_a_timeout_from_readiness),
        TEST(a_lifetime_can_be_lifted_extended_and_cut_short),
        TEST(with_on_lifetime_the_end_of_each_lifetime_is_only_told),
    };
    return RUN_TESTS(tests, argv);
}
