/* What a job uses is measured, and a job that wants too much harms only itself. */
#include "tests/support/rig.h"

#define MEMORY_BYTES (256 * MIB)
#define DISK_BYTES (64 * MIB)

/* Reads into a buffer of that size, and so touches all of it. */
#define HOG(size) "dd if=/dev/zero of=/dev/null count=1 iflag=fullblock status=none bs=" size

static struct run *start_bystander(void) {
    return started(START(NULL, .argv = LIST("cat"), .flags = KILN_JOB_INPUT));
}

static void assert_unharmed(struct run *bystander) {
    assert_prints(fed(bystander, "unharmed", 8), "unharmed");
    assert_prints(START("echo alive"), "alive\n");
}

static void assert_supervisor_is_small(void) {
    /* It gives its buffers back a second after the last job, and any look at it is a job. */
    uint64_t resident_kib = UINT64_MAX;
    for (int tries = 0; tries < 5 && resident_kib > 2 * KIB; tries++) {
        wait_ms(1500);
        resident_kib = number_from(START("sed -n 's/^Rss://p' /proc/1/smaps_rollup", .user = "root"));
    }
    assert_in_range(resident_kib, 100, 2 * KIB);
}

static void the_supervisor_is_at_most_2_mib_on_disk_and_in_memory(void **state) {
    (void)state;
    assert_in_range(strtoull(on_host("wc -c <\"$KILN_HELPERS/kiln-init\""), NULL, 10), 1, 2 * MIB);
    current_sandbox();
    assert_supervisor_is_small();
}

static void the_guest_has_the_size_that_was_asked_for(void **state) {
    (void)state;
    struct run *run = run_stats(UINT32_MAX);
    WAIT_UNTIL(run->calls[ON_OUTPUT]);
    assert_int_equal(run->stats.cpus, 2);
    assert_int_equal(number_from(START("nproc")), 2);
    assert_in_range(run->stats.memory_total_bytes, MEMORY_BYTES * 3 / 4, MEMORY_BYTES);
    assert_in_range(run->stats.disk_total_bytes, DISK_BYTES * 3 / 4, DISK_BYTES);
}

static void stats_follow_cpu_memory_disk_and_io(void **state) {
    (void)state;
    struct run *run = run_stats(200);
    const struct kiln_stats *now = &run->stats;
    WAIT_UNTIL(run->calls[ON_OUTPUT]);
    struct kiln_stats before = *now;

    assert_succeeds(START("dd if=/dev/zero of=load bs=1M count=16 conv=fsync && "
                          "dd if=load of=/dev/shm/load bs=1M iflag=direct"));
    WAIT_UNTIL(now->read_bytes >= before.read_bytes + 16 * MIB);
    WAIT_UNTIL(now->written_bytes >= before.written_bytes + 16 * MIB);
    WAIT_UNTIL(now->disk_used_bytes >= before.disk_used_bytes + 16 * MIB);
    WAIT_UNTIL(now->memory_used_bytes >= before.memory_used_bytes + 8 * MIB);
    assert_in_range(now->memory_cache_bytes, 16 * MIB, MEMORY_BYTES);
    assert_succeeds(START("rm load /dev/shm/load"));

    WAIT_UNTIL(now->cpu_percent < 25);
    START("while :; do :; done");
    WAIT_UNTIL(now->cpu_percent > 35 && now->cpu_percent < 65);
    assert_in_range(now->cpu_ms - before.cpu_ms, 1, 2 * (now->uptime_ms - before.uptime_ms));
    kiln_job_cancel(run->job);
    assert_ends(run, KILN_CANCELLED, 137);
}

static void stats_keep_their_interval(void **state) {
    (void)state;
    struct run *quick = run_stats(10), *usual = run_stats(0);
    WAIT_UNTIL(usual->calls[ON_OUTPUT] >= 3);
    assert_true(quick->calls[ON_OUTPUT] > 10);
    struct kiln_stats_options hasty = {sizeof hasty, .interval_ms = 9};
    assert_refused(kiln_stats_watch(current_sandbox(), &hasty, NULL, &err), EINVAL);
}

static void totals_cover_the_jobs_whole_tree_and_no_other(void **state) {
    (void)state;
    struct run *idle = start_bystander();
    struct run *busy = START(HOG("40M") "; dd if=/dev/zero of=io bs=1M count=8 oflag=direct; "
                                        "dd if=io of=/dev/null bs=1M iflag=direct; rm io; "
                                        "(ulimit -t 1; while :; do :; done); true");
    assert_succeeds(busy);
    assert_in_range(busy->result.cpu_ms, 900, 2 * busy->result.wall_ms);
    assert_in_range(busy->result.peak_memory_bytes, 40 * MIB, 80 * MIB);
    assert_in_range(busy->result.written_bytes, 8 * MIB, 12 * MIB);
    assert_in_range(busy->result.read_bytes, 8 * MIB, 24 * MIB);
    assert_int_equal(busy->result.oom_kills, 0);

    assert_unharmed(idle);
    assert_in_range(idle->result.cpu_ms, 0, busy->result.cpu_ms / 2);
    assert_in_range(idle->result.peak_memory_bytes, 1, 20 * MIB);
    assert_int_equal(idle->result.written_bytes, 0);
}

#define PRINT_CGROUP "read cgroup </proc/self/cgroup; echo $cgroup; "

static void a_job_inherits_neither_totals_nor_limits_with_its_cgroup(void **state) {
    (void)state;
    assert_succeeds(START(PRINT_CGROUP)); /* fills the file cache */
    struct run *busy = RUN(PRINT_CGROUP "ulimit -t 1; while :; do :; done");
    struct run *next = RUN(PRINT_CGROUP);
    assert_prints(next, busy->out.text);
    assert_in_range(next->result.cpu_ms, 0, busy->result.cpu_ms / 2);

    assert_succeeds(START(HOG("40M")));
    assert_in_range(RUN("true")->result.peak_memory_bytes, 1, 4 * MIB);
    assert_succeeds(START("true", .max_memory_bytes = 8 * MIB));
    assert_succeeds(START(HOG("40M")));
    assert_succeeds(START("true", .max_processes = 1));
    assert_succeeds(START("/bin/true; /bin/true"));
}

static void cpu_time_counts_the_whole_tree_and_not_its_sleep(void **state) {
    (void)state;
    struct run *sleeper = START("sleep 2", .cpu_time_ms = 1500);
    struct run *burner = START("setsid sha1sum /dev/zero & sha1sum /dev/zero & wait", .cpu_time_ms = 700);
    assert_ends(burner, KILN_CPU_TIME, 137);
    assert_in_range(burner->result.cpu_ms, 700, 10000);
    await_processes("sha1sum /dev/zero", 0);
    assert_succeeds(sleeper);
}

static void cpu_time_still_binds_what_a_job_leaves_behind(void **state) {
    (void)state;
    assert_succeeds(START("sha1sum /dev/zero & sleep 305 &", .cpu_time_ms = 2000));
    await_processes("sleep 305|sha1sum /dev/zero", 0);
}

static void output_stops_exactly_at_its_limit(void **state) {
    (void)state;
    struct run *run = START("yes out & yes err >&2", .max_output_bytes = 100001);
    assert_ends(run, KILN_OUTPUT_LIMIT, 137);
    assert_int_equal(run->out.len + run->err.len, 100001);
    await_processes("yes (out|err)", 0);
    assert_prints(START("echo four", .max_output_bytes = 5), "four\n");
    assert_ends(START("echo four", .max_output_bytes = 4), KILN_OUTPUT_LIMIT, 137);
}

static void forks_fail_at_the_process_limit(void **state) {
    (void)state;
    struct run *run = START("while :; do sleep 306 & printf x; done", .max_processes = 5);
    assert_ends(run, KILN_EXITED, 2);
    assert_string_equal(run->out.text, "xxxx");
    assert_succeeds(START("pkill -xf 'sleep 306'"));
}

static void a_fork_bomb_harms_only_its_own_job(void **state) {
    (void)state;
    struct run *bystander = start_bystander();
    struct run *bomb = START(NULL, .argv = LIST("bash", "-c", "bomb() { bomb | bomb & }; bomb; read"),
                             .flags = KILN_JOB_INPUT);
    WAIT_UNTIL(strstr(bomb->err.text, "fork: retry") || !bomb->job);
    assert_unharmed(bystander);
    assert_non_null(bomb->job);
    kiln_job_cancel(bomb->job);
    await_processes("bash -c bomb.*", 0);
}

static void a_memory_hog_is_killed_alone_and_reported_as_such(void **state) {
    (void)state;
    struct run *bystander = start_bystander();
    struct run *hog = START("python3 -c \"b = b'x' * (600 << 20)\"");
    assert_ends(hog, KILN_OUT_OF_MEMORY, 137);
    assert_int_equal(hog->error.code, ENOMEM);
    assert_true(hog->result.oom_kills >= 1);
    assert_unharmed(bystander);
}

static void a_job_is_held_to_its_own_memory_limit(void **state) {
    (void)state;
    assert_succeeds(START(HOG("8M"), .max_memory_bytes = 32 * MIB));
    struct run *hog = START("exec " HOG("48M"), .max_memory_bytes = 32 * MIB);
    assert_ends(hog, KILN_OUT_OF_MEMORY, 137);
    assert_in_range(hog->result.peak_memory_bytes, 24 * MIB, 33 * MIB);
}

static void a_job_that_survives_a_childs_oom_kill_keeps_its_own_status(void **state) {
    (void)state;
    struct run *run = START(HOG("48M") "; echo $?", .max_memory_bytes = 32 * MIB);
    assert_prints(run, "137\n");
    assert_int_equal(run->result.oom_kills, 1);
}

static uint64_t disk_bytes_on_host(void) {
    char script[128];
    snprintf(script, sizeof script,
             "for fd in /proc/%d/fd/*; do case $(readlink $fd) in */disk\\ *) "
             "du -LB1 $fd;; esac; done",
             vmm_of(rig.box));
    return strtoull(on_host(script), NULL, 10);
}

static void a_full_disk_fails_writes_clearly_until_room_is_made(void **state) {
    (void)state;
    struct run *bystander = start_bystander();
    struct run *filler = START("head -c 100M /dev/zero >filler; sync");
    assert_contains(finished(filler)->err.text, "No space left");
    assert_in_range(disk_bytes_on_host(), DISK_BYTES / 2, DISK_BYTES + MIB);

    struct run *write = fed(FILE_JOB(write, "/tmp/more"), noise(4 * MIB), 4 * MIB);
    assert_fails(write, ENOSPC);
    assert_contains(write->error.remedy, "disk");
    assert_unharmed(bystander);

    assert_succeeds(FILE_JOB(remove, "filler"));
    assert_succeeds(fed(FILE_JOB(write, "/tmp/more"), noise(4 * MIB), 4 * MIB));
    assert_succeeds(FILE_JOB(remove, "/tmp/more"));
}

static struct run *try_to_write(int way) {
    switch (way) {
    case 0: return fed(FILE_JOB(write, "written"), noise(64 * KIB), 64 * KIB);
    case 1: return FILE_JOB(make_folder, "made/below");
    case 2: return FILE_JOB(put, "put", .other_path = "parcel");
    default: return FILE_JOB(move, "/dev/shm/parcel", .other_path = "moved");
    }
}

static void with_no_block_left_commands_run_and_each_way_to_write_fails_and_can_be_retried(void **state) {
    (void)state;
    on_host("mkdir parcel; head -c 64K /dev/zero >parcel/file");
    assert_succeeds(
        START("head -c 64K /dev/zero >/dev/shm/parcel; mkdir fill; cd fill; cat /dev/zero >large; sync; "
              "i=0; while echo >$((i += 1)); do :; done; sync; while mkdir $((i += 1)); do :; done"));
    assert_prints(START("python3 -c 'print(6 * 7)' | sudo cat"), "42\n");
    assert_prints(START("echo typed", .flags = KILN_JOB_TERMINAL), "typed\r\n");
    assert_succeeds(FILE_JOB(list, "."));
    for (int way = 0; way < 4; way++) {
        struct run *refused = try_to_write(way);
        assert_fails(refused, ENOSPC);
        assert_contains(refused->error.message, "No space left");
        assert_contains(refused->error.remedy, "remove files");
    }

    assert_succeeds(FILE_JOB(remove, "fill", .flags = KILN_FILE_RECURSIVE));
    for (int way = 0; way < 4; way++) assert_succeeds(try_to_write(way));
    assert_prints(
        START("cat written put/* moved | wc -c; rm -r written made put moved; ls -A | grep -c kiln; true"),
        "196608\n0\n");
}

static void every_writable_mount_has_a_quota_that_leaves_jobs_room(void **state) {
    (void)state;
    const char *each = "for folder in $(df --output=target | tail -n +2); do $1 $folder/filler; done 2>&1";
    struct run *fill = START(NULL, .argv = LIST("sh", "-c", each, "sh", "cp /dev/zero"), .user = "root",
                             .timeout_ms = 60000);
    assert_ends(fill, KILN_EXITED, 1);
    const char *const *folders = LIST("'//", "'/dev/", "'/dev/shm/", "'/run/");
    for (char message[64]; *folders; folders++) {
        snprintf(message, sizeof message, "%sfiller': No space left", *folders);
        assert_contains(fill->out.text, message);
    }
    assert_prints(START(NULL, .argv = LIST("sh", "-c", each, "sh", "rm"), .user = "root"), "");
}

static void the_supervisor_shrinks_again_after_heavy_work(void **state) {
    (void)state;
    struct run *runs[24];
    for (size_t i = 0; i < COUNT_OF(runs); i++) runs[i] = START("tee /dev/stderr", .flags = KILN_JOB_INPUT);
    for (size_t i = 0; i < COUNT_OF(runs); i++) kiln_job_write(runs[i]->job, noise(256 * KIB), 256 * KIB);
    assert_succeeds(fed(FILE_JOB(write, "bulk"), noise(4 * MIB), 4 * MIB));
    for (size_t i = 0; i < COUNT_OF(runs); i++) assert_succeeds(fed(runs[i], "", 0));
    /* A daemon that a job left behind is no work for the supervisor. */
    assert_succeeds(START("sleep 600 &"));
    assert_supervisor_is_small();
}

static void the_disk_is_held_to_its_rates(void **state) {
    (void)state;
    BOOT(.disk_bytes_per_s = 2 * MIB, .disk_ops_per_s = 100);
    struct run *bytes = RUN("dd if=/dev/zero of=a bs=512K count=10 oflag=direct");
    struct run *operations = RUN("dd if=/dev/zero of=b bs=4K count=250 oflag=direct");
    assert_succeeds(bytes);
    assert_succeeds(operations);
    assert_true(bytes->result.wall_ms >= 2000);
    assert_true(operations->result.wall_ms >= 2000);
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        TEST(the_supervisor_is_at_most_2_mib_on_disk_and_in_memory),
        TEST(the_guest_has_the_size_that_was_asked_for),
        TEST(stats_follow_cpu_memory_disk_and_io),
        TEST(stats_keep_their_interval),
        TEST(totals_cover_the_jobs_whole_tree_and_no_other),
        TEST(a_job_inherits_neither_totals_nor_limits_with_its_cgroup),
        TEST(cpu_time_counts_the_whole_tree_and_not_its_sleep),
        TEST(cpu_time_still_binds_what_a_job_leaves_behind),
        TEST(output_stops_exactly_at_its_limit),
        TEST(forks_fail_at_the_process_limit),
        TEST(a_fork_bomb_harms_only_its_own_job),
        TEST(a_memory_hog_is_killed_alone_and_reported_as_such),
        TEST(a_job_is_held_to_its_own_memory_limit),
        TEST(a_job_that_survives_a_childs_oom_kill_keeps_its_own_status),
        TEST(a_full_disk_fails_writes_clearly_until_room_is_made),
        TEST(with_no_block_left_commands_run_and_each_way_to_write_fails_and_can_be_retried),
        TEST(every_writable_mount_has_a_quota_that_leaves_jobs_room),
        TEST(the_supervisor_shrinks_again_after_heavy_work),
        TEST(the_disk_is_held_to_its_rates),
    };
    return RUN_TESTS(tests, argv, .cpus = 2, .memory_bytes = MEMORY_BYTES, .disk_bytes = DISK_BYTES,
                     .compression = KILN_COMPRESS_ALWAYS);
}
