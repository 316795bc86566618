/* Sandboxes start apart from the host and each other, end for a stated reason, and leave nothing behind. */
#include "tests/support/rig.h"

#include "protocol/base/cleanup.h"

#define SMALL .memory_bytes = 128 * MIB, .disk_bytes = 16 * MIB

static void a_sandbox_has_the_default_size_its_id_as_host_name_and_the_hosts_time(void **state) {
    (void)state;
    const char *id = kiln_sandbox_id(current_sandbox());
    assert_int_equal(strspn(id, "abcdefghijklmnopqrstuvwxyz0123456789"), strlen(id));
    assert_prints(START("printf %s $(uname -n)"), id);
    assert_contains("qemu-kvm qemu-tcg", kiln_sandbox_backend(current_sandbox()));

    struct run *run = run_stats(0);
    WAIT_UNTIL(run->calls[ON_OUTPUT]);
    assert_int_equal(run->stats.cpus, 1);
    assert_in_range(run->stats.memory_total_bytes, 400 * MIB, 512 * MIB);
    assert_in_range(run->stats.disk_total_bytes, 3 * GIB, 4 * GIB);
    uint64_t guest_s = number_from(START("date +%s")), host_s = (uint64_t)time(NULL);
    assert_in_range(guest_s, host_s - 30, host_s + 30);
}

static void measuring_gives_the_sizes_or_the_refusal_and_starts_nothing(void **state) {
    (void)state;
    size_t processes = count_descendants();
    struct kiln_sandbox_options options = {sizeof options, .memory_bytes = 257 * MIB};
    assert_int_equal(kiln_sandbox_measure(rig.broker, &options, NULL), 0);
    assert_true(options.cpus == 1 && options.memory_bytes == 256 * MIB && options.disk_bytes == 4 * GIB);
    options.cpus = 65;
    assert_refused(kiln_sandbox_measure(rig.broker, &options, &err), EINVAL);
    options = (struct kiln_sandbox_options){sizeof options, .image = "missing"};
    assert_refused(kiln_sandbox_measure(rig.broker, &options, &err), ENOENT);
    assert_refused(kiln_sandbox_measure(rig.broker, NULL, &err), EINVAL);
    assert_int_equal(count_descendants(), processes);
}

static void the_guest_sees_no_file_process_or_setting_of_the_hosts(void **state) {
    (void)state;
    AUTO_FREE char *folder = getcwd(NULL, 0);
    assert_fails(FILE_JOB(stat, folder, .user = "root"), ENOENT);
    assert_prints(START("cut -d' ' -f3 /proc/mounts | sort -u | xargs"),
                  "cgroup2 devpts devtmpfs overlay proc sysfs tmpfs\n");
    assert_prints(START("exec ps -o comm= -N --ppid 2 -p 1,2"), "ps\n");
    assert_prints(START("env | cut -d= -f1 | sort | xargs"), "HOME LANG LOGNAME PATH PWD SHELL USER\n");
    assert_ends(START("grep -l -e KILN_ -e kiln-test /proc/1/environ /proc/cmdline", .user = "root"),
                KILN_EXITED, 1);
    assert_prints(START("ls /sys/class/net"), "lo\n");
}

static void root_in_the_guest_cannot_change_the_image_or_end_the_supervisor(void **state) {
    (void)state;
    assert_prints(START("for disk in /sys/block/vd*; do cat $disk/ro; done | sort"), "0\n1\n");
    assert_prints(START("kill -KILL 1; kill -STOP 1; kill -TERM 1; echo on", .user = "root"), "on\n");
}

static void a_killed_vmm_loses_the_sandbox_and_its_jobs(void **state) {
    (void)state;
    struct box *box = take_shared_box();
    struct run *run = started(START("sleep 600"));
    assert_int_equal(kill(vmm_of(box), SIGKILL), 0);
    assert_ends(run, KILN_VM_LOST, 125);
    assert_box_ends(box, KILN_VM_LOST, ECONNABORTED);
}

static void assert_takes_no_more(struct box *box) {
    struct kiln_job_options job = {sizeof job, .argv = LIST("true")};
    assert_refused(kiln_job_start(box->sandbox, &job, NULL, &err), ESHUTDOWN);
    assert_refused(kiln_sandbox_set_lifetime(box->sandbox, 1000, &err), ESHUTDOWN);
}

static void a_guest_panic_loses_the_sandbox_and_gives_its_console_escaped(void **state) {
    (void)state;
    struct box *box = CREATE(SMALL);
    struct run *run =
        START("printf '\\033[2Jlast words\\n' >/dev/console; sleep 0.2; echo c >/proc/sysrq-trigger",
              .user = "root");
    assert_ends(run, KILN_VM_LOST, 125);
    assert_box_ends(box, KILN_VM_LOST, ECONNABORTED);
    assert_contains(box->error.message, "panicked");
    assert_contains(box->console, "\\x1b[2Jlast words\n");
}

static void shutdown_cancels_the_jobs_and_lets_the_guest_power_off(void **state) {
    (void)state;
    const char *backend = getenv("KILN_TEST_NESTED") ? "qemu-kvm" : "qemu-tcg";
    struct box *box = CREATE(SMALL, .backend = backend, .grace_ms = PATIENCE_MS);
    assert_string_equal(kiln_sandbox_backend(box->sandbox), backend);
    struct run *run =
        START("trap 'echo farewell >/dev/console; exit' TERM; sleep 600 & echo set; wait", .user = "root");
    wait_for_output(run, "set");
    kiln_sandbox_shutdown(box->sandbox);
    assert_takes_no_more(box);
    assert_ends(run, KILN_CANCELLED, 137);
    assert_box_ends(box, KILN_EXITED, 0);
    assert_contains(box->console, "farewell");
}

static void a_sandbox_may_be_ended_before_it_is_ready(void **state) {
    (void)state;
    for (uint64_t delay_ms = 0; delay_ms < 100; delay_ms = 2 * delay_ms + 1) {
        struct box *box = CREATE(SMALL, .backend = "qemu");
        struct run *run = START("sleep 600");
        wait_ms(delay_ms);
        (delay_ms % 3 ? kiln_sandbox_shutdown : kiln_sandbox_kill)(box->sandbox);
        kiln_sandbox_kill(box->sandbox);
        assert_takes_no_more(box);
        assert_ends(run, KILN_CANCELLED, 137);
        WAIT_UNTIL(!box->sandbox);
        assert_int_equal(box->error.code, 0);
    }
}

static void kill_box(struct box *box) {
    kiln_sandbox_kill(box->sandbox);
}

static void kill_own_box(struct run *run) {
    kill_box(run->box);
}

static void a_sandbox_may_be_killed_from_on_ready_and_on_end(void **state) {
    (void)state;
    struct box *box = CREATE(SMALL);
    struct run *run = START("true");
    box->hook = kill_box;
    assert_box_ends(box, KILN_CANCELLED, 0);
    assert_true(box->is_ready);
    assert_ends(run, KILN_CANCELLED, 137);
    assert_int_equal(run->calls[ON_START], 0);
}

static void create_run_and_kill_from_on_output(void) {
    struct box *box = CREATE(SMALL);
    struct run *paused = START("echo held; sleep 600"), *run = START("yes");
    kiln_job_pause(paused->job, KILN_STDOUT);
    run->hooks[ON_OUTPUT] = run->hooks[ON_DONE] = kill_own_box;
    assert_box_ends(box, KILN_CANCELLED, 0);
    assert_ends(paused, KILN_CANCELLED, 137);
    assert_int_equal(run->calls[ON_OUTPUT], 1);
}

static void rounds_of_sandboxes_leave_no_descriptor_process_or_folder(void **state) {
    (void)state;
    create_run_and_kill_from_on_output(); /* which may leave a template */
    size_t descriptors = count_descriptors(), processes = count_descendants();
    AUTO_FREE char *files = strdup(on_host("find home"));
    for (int round = 0; round < 3; round++) {
        create_run_and_kill_from_on_output();
        assert_int_equal(count_descriptors(), descriptors);
        assert_int_equal(count_descendants(), processes);
        assert_string_equal(on_host("find home"), files);
    }
}

static void close_broker(struct run *run) {
    (void)run;
    kiln_broker_close(TAKE(rig.broker));
}

static void eight_sandboxes_share_one_loop_and_nothing_else_until_the_broker_closes(void **state) {
    (void)state;
    struct run *runs[8];
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        CREATE(SMALL, .silence_ms = PATIENCE_MS);
        runs[i] = START("uname -n >>/tmp/mine; read _; cat /tmp/mine; exec cat", .flags = KILN_JOB_INPUT);
    }
    for (size_t i = 0; i < COUNT_OF(runs); i++) started(runs[i]);
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        const char *id = kiln_sandbox_id(runs[i]->box->sandbox);
        type(runs[i], "\n");
        wait_for_output(runs[i], id);
        assert_int_equal(runs[i]->out.len, strlen(id) + 1);
    }

    runs[3]->hooks[ON_OUTPUT] = close_broker;
    type(runs[3], "close");
    for (size_t i = 0; i < COUNT_OF(runs); i++) {
        assert_ends(runs[i], KILN_CANCELLED, 137);
        assert_box_ends(runs[i]->box, KILN_CANCELLED, 0);
    }
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        TEST(a_sandbox_has_the_default_size_its_id_as_host_name_and_the_hosts_time),
        TEST(measuring_gives_the_sizes_or_the_refusal_and_starts_nothing),
        TEST(the_guest_sees_no_file_process_or_setting_of_the_hosts),
        TEST(root_in_the_guest_cannot_change_the_image_or_end_the_supervisor),
        TEST(a_killed_vmm_loses_the_sandbox_and_its_jobs),
        TEST(a_guest_panic_loses_the_sandbox_and_gives_its_console_escaped),
        TEST(shutdown_cancels_the_jobs_and_lets_the_guest_power_off),
        TEST(a_sandbox_may_be_ended_before_it_is_ready),
        TEST(a_sandbox_may_be_killed_from_on_ready_and_on_end),
        TEST(rounds_of_sandboxes_leave_no_descriptor_process_or_folder),
        TEST(eight_sandboxes_share_one_loop_and_nothing_else_until_the_broker_closes),
    };
    return RUN_TESTS(tests, argv);
}
