/* A paused sandbox has no VM, loses nothing, and goes on where it was, in this process or another. */
#include "tests/support/rig.h"

#include "protocol/base/cleanup.h"

static bool is_on_disk(const char *id) {
    return access(formatted("home/snapshots/%s", id), F_OK) == 0;
}

static struct box *paused(struct box *box) {
    assert_saving_ends(box_pause(box), 0);
    return box;
}

static void jobs_memory_and_disk_come_back_and_no_process_is_left_meanwhile(void **state) {
    (void)state;
    struct box *box = BOOT();
    const char *id = kiln_sandbox_id(box->sandbox);
    const char *names = finished(START("cat /etc/hostname /etc/machine-id"))->out.text;
    struct run *python =
        START("python3 -c 'x = 6; print(x, flush=True); print(x * int(input()))'", .flags = KILN_JOB_INPUT);
    struct run *counter = START(COUNTER);
    assert_succeeds(START("echo disk >note; echo memory >/dev/shm/note"));
    wait_for_output(python, "6");

    for (int round = 0; round < 2; round++) {
        assert_true(paused(box)->save.has_memory);
        assert_int_equal(count_descendants(), 0);
        assert_true(is_on_disk(id));
        struct run *waiting = START("cat note /dev/shm/note");
        assert_saving_ends(box_resume(box, 0), 0);
        assert_prints(waiting, "disk\nmemory\n");
        WAIT_UNTIL(!is_on_disk(id));
    }
    type(python, "7\n");
    assert_prints(python, "6\n42\n");
    size_t len = counter->out.len;
    WAIT_UNTIL(counter->out.len > len);
    assert_counts_up(counter, 1);
    assert_prints(START("cat /etc/hostname /etc/machine-id"), names);
}

static void the_clock_is_right_from_the_first_command_on(void **state) {
    (void)state;
    struct box *box = BOOT();
    paused(box);
    wait_ms(5000);
    uint64_t before_ms = wall_clock_ms();
    struct run *first = START("date +%s%3N");
    box_resume(box, 0);
    uint64_t guest_ms = number_from(first);
    assert_in_range(guest_ms, before_ms, wall_clock_ms() + 1000);
}

static void timeouts_the_grace_and_the_lifetime_stand_still(void **state) {
    (void)state;
    struct box *box = BOOT(.grace_ms = SLOW(2500));
    struct run *cancelled = started(START("sleep 601")),
               *timed = started(START("sleep 602", .timeout_ms = 2000));
    assert_int_equal(kiln_sandbox_set_lifetime(box->sandbox, 2000, NULL), 0);
    paused(box);
    kiln_job_cancel(cancelled->job);
    assert_ends(cancelled, KILN_CANCELLED, 137);
    wait_ms(SLOW(3000));
    assert_non_null(timed->job);
    assert_int_equal(kiln_sandbox_set_lifetime(box->sandbox, 0, NULL), 0);

    assert_saving_ends(box_resume(box, 0), 0);
    assert_ends(timed, KILN_TIMEOUT, 124);
    assert_in_range(timed->result.wall_ms, 2000, 2999);
    await_processes("sleep 60[12]", 0);
    assert_int_equal(kiln_sandbox_set_lifetime(paused(box)->sandbox, 500, NULL), 0);
    assert_saving_ends(box_resume(box, 0), 0);
    assert_box_ends(box, KILN_LIFETIME, ETIME);
}

static void a_closed_pause_is_resumed_by_another_broker_under_its_id(void **state) {
    (void)state;
    struct box *box = BOOT();
    AUTO_FREE char *id = strdup(kiln_sandbox_id(box->sandbox));
    struct run *run = started(START("read word; echo $word $(uname -n); exit 3", .flags = KILN_JOB_INPUT));
    uint64_t job_id = kiln_job_id(run->job);
    paused(box);
    kiln_broker_close(TAKE(rig.broker));
    assert_box_ends(box, KILN_CANCELLED, 0);

    assert_int_equal(kiln_broker_open(&rig.loop, NULL, &rig.broker, NULL), 0);
    struct box *again = BOOT(.snapshot = id, .flags = KILN_SANDBOX_RESUME);
    assert_string_equal(kiln_sandbox_id(again->sandbox), id);
    run = run_adopt(job_id);
    type(run, "hello\n");
    assert_ends(run, KILN_EXITED, 3);
    assert_string_equal(run->out.text, formatted("hello %s\n", id));
    WAIT_UNTIL(!is_on_disk(id));
}

static void a_kill_at_any_moment_of_a_pause_or_a_resume_leaves_nothing(void **state) {
    (void)state;
    for (uint64_t delay_ms = 0; delay_ms < 2000; delay_ms = 3 * delay_ms + 15) {
        for (int resumes = 0; resumes < 2; resumes++) {
            struct box *box = BOOT();
            struct run *run = START("sleep 600");
            if (resumes)
                box_resume(paused(box), 0);
            else
                box_pause(box);
            wait_ms(delay_ms);
            kiln_sandbox_kill(box->sandbox);
            assert_box_ends(box, KILN_CANCELLED, 0);
            assert_ends(run, KILN_CANCELLED, 137);
            assert_string_equal(on_host("find home/ -path 'home/s*/*' -not -name .drafts -not -name .images"),
                                "");
        }
    }
}

static void a_resume_that_fails_leaves_it_paused_and_its_disk_can_boot(void **state) {
    (void)state;
    struct box *box = BOOT();
    struct run *run = START("echo kept >note; echo set; sleep 600");
    wait_for_output(run, "set");
    on_host(formatted("truncate -s -5000 home/snapshots/%s/memory", kiln_sandbox_id(paused(box)->sandbox)));

    assert_saving_ends(box_resume(box, 0), EBADMSG);
    assert_contains(box->save.error.message, "its memory: the file is cut short");
    assert_contains(box->save.error.remedy, "KILN_SANDBOX_COLD");
    assert_non_null(run->job);
    struct run *waiting = START("cat note");
    assert_saving_ends(box_resume(box, KILN_SANDBOX_COLD), 0);
    assert_ends(run, KILN_VM_LOST, 125);
    assert_prints(waiting, "kept\n");
}

static void a_guest_that_holds_on_to_its_device_is_paused_without_its_memory(void **state) {
    (void)state;
    struct box *box = BOOT(.silence_ms = SLOW(15000));
    assert_succeeds(
        START("echo kept >/note; echo disable >/sys/firmware/acpi/interrupts/gpe01", .user = "root"));
    assert_false(paused(box)->save.has_memory);
    struct kiln_sandbox_options copy = {sizeof copy, .snapshot = kiln_sandbox_id(box->sandbox)};
    assert_refused(kiln_sandbox_create(rig.broker, &copy, NULL, &err), ENOTSUP);
    assert_saving_ends(box_resume(box, 0), 0);
    assert_prints(START("cat /note"), "kept\n");
}

static void a_guest_that_has_stopped_answering_is_paused_without_its_memory(void **state) {
    (void)state;
    struct box *box = BOOT(.silence_ms = SLOW(12000));
    assert_succeeds(START("echo kept >note; sync"));
    START("cd /sys/bus/virtio/drivers/vmw_vsock*; echo virtio* >unbind", .user = "root");
    wait_ms(SLOW(5000));
    assert_false(paused(box)->save.has_memory);
    assert_saving_ends(box_resume(box, 0), 0);
    assert_prints(START("cat note"), "kept\n");
}

static void a_stale_handle_cannot_resume_or_remove_a_later_pause(void **state) {
    (void)state;
    struct box *stale = paused(BOOT());
    AUTO_FREE char *id = strdup(kiln_sandbox_id(stale->sandbox));
    struct box *current = paused(BOOT(.snapshot = id, .flags = KILN_SANDBOX_RESUME));
    assert_refused(kiln_sandbox_resume(stale->sandbox, 0, NULL, NULL, &err), ESTALE);
    kiln_sandbox_kill(stale->sandbox);
    assert_box_ends(stale, KILN_CANCELLED, 0);
    assert_saving_ends(box_resume(current, 0), 0);
}

static void pause_again(struct box *box) {
    box->save_hook = NULL;
    box_pause(box);
}

static void untimely_calls_are_refused_and_callbacks_may_make_the_next(void **state) {
    (void)state;
    struct box *box = CREATE();
    assert_refused(kiln_sandbox_pause(box->sandbox, NULL, NULL, &err), EBUSY);
    assert_refused(kiln_sandbox_resume(box_ready(box)->sandbox, 0, NULL, NULL, &err), EALREADY);
    box_pause(box);
    assert_refused(kiln_sandbox_snapshot(box->sandbox, "one", NULL, NULL, &err), EBUSY);
    assert_refused(kiln_sandbox_resume(box->sandbox, 0, NULL, NULL, &err), EBUSY);
    assert_saving_ends(box, 0);
    assert_refused(kiln_sandbox_pause(box->sandbox, NULL, NULL, &err), EALREADY);
    assert_refused(kiln_sandbox_fork(box->sandbox, NULL, 1, NULL, &err), EALREADY);
    assert_refused(kiln_sandbox_resume(box->sandbox, 1 << 9, NULL, NULL, &err), ENOTSUP);

    box_resume(box, 0)->save_hook = pause_again;
    assert_saving_ends(box, 0);
    assert_null(box->save_hook);
    assert_int_equal(count_descendants(), 0);
    assert_saving_ends(box_resume(box, 0), 0);
    assert_prints(START("echo up"), "up\n");
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        TEST(jobs_memory_and_disk_come_back_and_no_process_is_left_meanwhile),
        TEST(the_clock_is_right_from_the_first_command_on),
        TEST(timeouts_the_grace_and_the_lifetime_stand_still),
        TEST(a_closed_pause_is_resumed_by_another_broker_under_its_id),
        TEST(a_kill_at_any_moment_of_a_pause_or_a_resume_leaves_nothing),
        TEST(a_resume_that_fails_leaves_it_paused_and_its_disk_can_boot),
        TEST(a_guest_that_holds_on_to_its_device_is_paused_without_its_memory),
        TEST(a_guest_that_has_stopped_answering_is_paused_without_its_memory),
        TEST(a_stale_handle_cannot_resume_or_remove_a_later_pause),
        TEST(untimely_calls_are_refused_and_callbacks_may_make_the_next),
    };
    return RUN_TESTS(tests, argv);
}
