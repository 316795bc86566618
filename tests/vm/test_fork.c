/* Copies of a running sandbox have its memory, disk and commands, and nothing else in common with it. */
#include "tests/support/rig.h"

#include "protocol/base/cleanup.h"

/* Linux reseeds a young guest so often by itself that copies of that would differ without kiln's help. */
#define OLD_ENOUGH_S 25

static struct box *only_copy_of(struct box *source) {
    struct box *copy;
    box_fork(source, 1, &copy);
    return copy;
}

static void copies_of_an_old_guest_draw_their_own_randomness_and_have_their_own_names(void **state) {
    (void)state;
    struct box *boxes[5] = {BOOT()};
    struct run *run =
        START("python3 -uc 'import os\nprint(\"set\")\nwhile input():\n"
              "    print(os.urandom(12).hex(), os.uname()[1], open(\"/etc/machine-id\").read())'",
              .flags = KILN_JOB_INPUT);
    wait_for_output(run, "set\n");
    wait_ms(1000 * (OLD_ENOUGH_S - MIN(number_from(START("cat /proc/uptime")), OLD_ENOUGH_S)));
    type(run, "draw\n"); /* so that the kernel's own reseeding is not due */
    wait_for_output(run, "\n\n");
    size_t seen = run->out.len;
    uint64_t id = kiln_job_id(run->job);
    box_fork(boxes[0], COUNT_OF(boxes) - 1, boxes + 1);

    char drawn[COUNT_OF(boxes)][3][64];
    for (size_t i = COUNT_OF(boxes); i-- > 0;) {
        rig.box = box_ready(boxes[i]);
        struct run *own = i ? run_adopt(id) : run;
        type(own, "draw\n\n");
        assert_succeeds(own);
        assert_int_equal(
            sscanf(own->out.text + (i ? 0 : seen), "%63s %63s %63s", drawn[i][0], drawn[i][1], drawn[i][2]),
            3);
        assert_string_equal(drawn[i][1], kiln_sandbox_id(boxes[i]->sandbox));
        assert_int_equal(strspn(drawn[i][2], "0123456789abcdef"), 32);
        for (size_t other = i + 1; other < COUNT_OF(boxes); other++)
            for (int field = 0; field < 3; field++)
                assert_string_not_equal(drawn[i][field], drawn[other][field]);
    }
}

static void no_process_of_a_copy_runs_before_the_copy_has_its_name(void **state) {
    (void)state;
    struct box *source = BOOT();
    /* It never sleeps, and waits for the hot-plugged device to be gone, which it is only while frozen. */
    struct run *run = START("python3 -uc 'import os\nname = os.uname()[1]\nprint(\"set\")\n"
                            "count = lambda: len(os.listdir(\"/sys/bus/pci/devices\"))\nall = count()\n"
                            "while os.uname()[1] == name: assert count() == all\nprint(\"renamed\")'");
    wait_for_output(run, "set\n");
    uint64_t id = kiln_job_id(run->job);
    box_ready(only_copy_of(source));
    assert_prints(run_adopt(id), "renamed\n");
    assert_non_null(run->job);
}

static uint64_t counter_id;
static struct run *counter_in_copy;

static void adopt_counter(struct box *box) {
    if (box->is_ready && !counter_in_copy) counter_in_copy = run_adopt(counter_id);
}

static void a_stream_goes_on_with_no_gap_in_the_source_and_in_the_copy(void **state) {
    (void)state;
    struct box *source = BOOT();
    struct run *counter = START(COUNTER);
    wait_for_output(counter, "\n1000\n");
    /* What the source's caller has not been given is the copy's too. */
    kiln_job_pause(counter->job, KILN_STDOUT);
    wait_ms(200);
    size_t given = counter->out.len;
    counter_id = kiln_job_id(counter->job);
    struct box *copy = only_copy_of(source);
    copy->hook = adopt_counter;
    assert_string_equal(kiln_sandbox_origin(box_ready(copy)->sandbox), "fork");

    kiln_job_resume(counter->job, KILN_STDOUT);
    WAIT_UNTIL(counter_in_copy->out.len > 100 * KIB && counter->out.len > given + 100 * KIB);
    assert_counts_up(counter, 1);
    assert_memory_equal(counter_in_copy->out.text, counter->out.text + given, 100 * KIB);
    assert_int_equal(counter_in_copy->pid, counter->pid);
}

static void copies_change_only_their_own_disk_and_outlive_their_source(void **state) {
    (void)state;
    struct box *source = BOOT(), *copies[5], *grandchild;
    assert_succeeds(START("echo source >note"));
    box_fork(source, COUNT_OF(copies), copies);
    struct run *runs[COUNT_OF(copies)];
    for (size_t i = 0; i < COUNT_OF(copies); i++) {
        rig.box = copies[i];
        runs[i] = START(formatted("echo %zu >>note; cat note", i));
    }
    kiln_sandbox_kill(copies[4]->sandbox); /* while it waits for its turn */
    rig.box = source;
    assert_prints(START("echo later >>note; cat note"), "source\nlater\n");
    kiln_sandbox_kill(source->sandbox);

    for (size_t i = 0; i < 4; i++) assert_prints(runs[i], formatted("source\n%zu\n", i));
    assert_box_ends(copies[4], KILN_CANCELLED, 0);
    box_fork(copies[2], 1, &grandchild);
    assert_prints(START("cat note"), "source\n2\n");
    WAIT_UNTIL(!on_host("find home/sandboxes -name '*.seed'")[0]);
}

static void inherited_commands_keep_their_input_status_and_time_and_other_jobs_end(void **state) {
    (void)state;
    struct box *source = BOOT();
    struct run *reader = started(START("while [ ! -e go ]; do sleep 0.05; done; cksum; exit 7",
                                       .flags = KILN_JOB_INPUT, .label = "the reader"));
    assert_int_equal(kiln_job_write(reader->job, noise(200 * KIB), 200 * KIB), 200 * KIB);
    kiln_job_close_input(reader->job);
    started(FILE_JOB(watch, "/tmp"));
    struct run *timed = START("sleep 603", .timeout_ms = SLOW(6000)); /* not even sent yet */
    uint64_t reader_id = kiln_job_id(reader->job), timed_id = kiln_job_id(timed->job), ids[4];
    struct box *copy = box_ready(only_copy_of(source));

    assert_int_equal(kiln_job_list_inherited(copy->sandbox, ids, COUNT_OF(ids)), 2);
    assert_true(ids[0] == reader_id && ids[1] == timed_id);
    assert_succeeds(START("touch go"));
    await_processes("sh -c while.*", 0);
    WAIT_UNTIL(number_from(START("pgrep -cx kiln-init")) == 1);

    await_processes("sleep 603", 0);
    struct run *reader_in_copy = run_adopt(reader_id), *timed_in_copy = run_adopt(timed_id);
    assert_refused(kiln_job_adopt(copy->sandbox, timed_id, NULL, NULL, &err), ESRCH);
    assert_string_equal(reader_in_copy->label, "the reader");
    rig.box = source;
    assert_succeeds(START("touch go"));
    assert_ends(reader, KILN_EXITED, 7);
    assert_ends(reader_in_copy, KILN_EXITED, 7);
    assert_contains(reader->out.text, " 204800\n");
    assert_string_equal(reader_in_copy->out.text, reader->out.text);
    assert_ends(timed_in_copy, KILN_TIMEOUT, 124);
}

static void a_copy_with_a_job_that_nobody_adopted_still_ends(void **state) {
    (void)state;
    struct box *source = BOOT();
    started(START("while [ ! -e go ]; do sleep 0.05; done; echo unread"));
    struct box *copy = only_copy_of(source);
    assert_succeeds(START("touch go"));
    await_processes("sh -c while.*", 0);
    assert_int_equal(kill(vmm_of(copy), SIGKILL), 0);
    assert_box_ends(copy, KILN_VM_LOST, ECONNABORTED);
}

static void a_copys_snapshot_does_not_depend_on_the_users_own_disk(void **state) {
    (void)state;
    on_host(formatted("cp '%s/base/root.img' own.img", getenv("KILN_IMAGES")));
    struct box *copy = box_ready(only_copy_of(BOOT(.rootfs = "own.img")));
    assert_saving_ends(box_snapshot(copy, "own"), 0);
    on_host(": >own.img");
    CREATE(.snapshot = "own");
    assert_prints(START("perl -e 'print $<'"), "0");
}

static void copies_fail_with_a_source_that_ends_first(void **state) {
    (void)state;
    struct box *source = BOOT(), *copies[2];
    assert_refused(kiln_sandbox_fork(source->sandbox, NULL, 0, NULL, &err), EINVAL);
    assert_refused(kiln_sandbox_fork(source->sandbox, NULL, 257, NULL, &err), EINVAL);
    struct kiln_sandbox_options larger = {sizeof larger, .cpus = 2};
    assert_refused(kiln_sandbox_fork(source->sandbox, &larger, 1, NULL, &err), EINVAL);

    box_fork(source, 2, copies);
    struct run *run = START("true");
    kiln_sandbox_kill(source->sandbox);
    for (int i = 0; i < 2; i++) assert_box_ends(copies[i], KILN_FAILED, ECANCELED);
    assert_contains(copies[0]->error.message, "fork ");
    assert_ends(run, KILN_VM_LOST, 125);
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        TEST(copies_of_an_old_guest_draw_their_own_randomness_and_have_their_own_names),
        TEST(no_process_of_a_copy_runs_before_the_copy_has_its_name),
        TEST(a_stream_goes_on_with_no_gap_in_the_source_and_in_the_copy),
        TEST(copies_change_only_their_own_disk_and_outlive_their_source),
        TEST(inherited_commands_keep_their_input_status_and_time_and_other_jobs_end),
        TEST(a_copy_with_a_job_that_nobody_adopted_still_ends),
        TEST(a_copys_snapshot_does_not_depend_on_the_users_own_disk),
        TEST(copies_fail_with_a_source_that_ends_first),
    };
    return RUN_TESTS(tests, argv);
}
