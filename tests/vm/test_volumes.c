/* A volume outlives its sandboxes, has one writer or many readers, and never meets memory that knew it as it
 * no longer is. */
#include "tests/support/rig.h"

#define MOUNTS(...) .mounts = ((const struct kiln_mount[]){__VA_ARGS__, {0}})
#define WRITING(name) MOUNTS({name, "/data", 0})
#define READING(name) MOUNTS({name, "/data", KILN_MOUNT_READ_ONLY})
#define NAMED(volume) \
    (&(struct kiln_volume_options){sizeof(struct kiln_volume_options), volume, .size_bytes = 32 * MIB})

static void make_volume(const char *name) {
    kiln_error err;
    if (kiln_volume_create(rig.broker, NAMED(name), &err) < 0) fail_msg("%s", err.message);
}

static void end(struct box *box) {
    kiln_sandbox_kill(box->sandbox);
    assert_box_ends(box, KILN_CANCELLED, 0);
}

static void assert_kept_out(const struct box *box, const struct box *holder, const char *deed) {
    assert_box_ends(box, KILN_FAILED, EBUSY);
    assert_contains(box->error.message, formatted("%s %s it", kiln_sandbox_id(holder->sandbox), deed));
}

static void assert_create_refused(struct kiln_sandbox_options options, int error_code) {
    options.size = sizeof options;
    assert_refused(kiln_sandbox_create(rig.broker, &options, NULL, &err), error_code);
}

static void what_was_synced_survives_a_killed_vm_for_readers_too(void **state) {
    (void)state;
    make_volume("crash");
    struct box *writer = BOOT(WRITING("crash"));
    assert_succeeds(START("seq 100000 >/data/numbers; sync /data/numbers /data"));
    assert_kept_out(CREATE(READING("crash")), writer, "writes");
    kill(vmm_of(writer), SIGKILL);
    assert_box_ends(writer, KILN_VM_LOST, ECONNABORTED);
    assert_contains(on_host("/sbin/dumpe2fs -h home/volumes/crash@default/disk 2>&1"), "needs_recovery");

    struct box *readers[] = {CREATE(READING("crash")), CREATE(READING("crash"))};
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        rig.box = box_ready(readers[i]);
        assert_prints(START("seq 100000 | cmp - /data/numbers && echo same"), "same\n");
    }
    assert_prints(START("disk=$(findmnt -no SOURCE /data); blockdev --setrw $disk; "
                        "dd if=/dev/zero of=$disk bs=4k count=1 oflag=direct 2>/dev/null || echo refused",
                        .user = "root"),
                  "refused\n");
    end(readers[0]);
    assert_kept_out(CREATE(WRITING("crash")), readers[1], "reads");
    assert_refused(kiln_volume_remove(rig.broker, NAMED("crash"), &err), EBUSY);
    end(readers[1]);
    assert_int_equal(kiln_volume_remove(rig.broker, NAMED("crash"), NULL), 0);
}

static void a_kill_keeps_unsynced_writes_and_a_volume_holds_no_more_than_its_size(void **state) {
    (void)state;
    make_volume("one");
    make_volume("two");
    struct box *box = BOOT(MOUNTS({"one", "/data", 0}, {"two", "/home/user/two", 0}), .disk_bytes = 16 * MIB);
    assert_contains(RUN("head -c 40M /dev/zero >two/big")->err.text, "No space left");
    assert_in_range(number_from(START("stat -c %s two/big")), 17 * MIB, 32 * MIB);
    assert_succeeds(
        START("echo 0 >/proc/sys/vm/dirty_writeback_centisecs; echo late >/data/note", .user = "root"));
    end(box);

    BOOT(READING("one"), .flags = KILN_SANDBOX_COLD);
    assert_prints(START("cat /data/note"), "late\n");
}

static void a_kill_right_after_a_snapshot_was_asked_for_keeps_them_too(void **state) {
    (void)state;
    make_volume("hasty");
    struct box *box = BOOT(WRITING("hasty"));
    assert_succeeds(
        START("echo 0 >/proc/sys/vm/dirty_writeback_centisecs; echo late >/data/note", .user = "root"));
    assert_int_equal(kiln_sandbox_snapshot(box->sandbox, "unfinished", NULL, NULL, NULL), 0);
    end(box);

    BOOT(READING("hasty"));
    assert_prints(START("cat /data/note"), "late\n");
}

static void a_guest_that_does_not_flush_is_killed_after_the_grace(void **state) {
    (void)state;
    make_volume("stuck");
    struct box *box = BOOT(WRITING("stuck"), .grace_ms = 500);
    kill(vmm_of(box), SIGSTOP);
    kiln_sandbox_kill(box->sandbox);
    assert_box_ends(box, KILN_TIMEOUT, ETIMEDOUT);
    assert_contains(box->error.message, "write out its volumes");
}

static void a_paused_sandbox_keeps_its_volume_and_its_open_files(void **state) {
    (void)state;
    make_volume("kept");
    struct box *box = BOOT(WRITING("kept"));
    struct run *copier = started(START("cat >/data/log", .flags = KILN_JOB_INPUT));
    type(copier, "before\n");
    assert_saving_ends(box_pause(box), 0);
    assert_true(box->save.has_memory);

    struct box *rival = CREATE(WRITING("kept"));
    assert_kept_out(rival, box, "writes");
    assert_contains(rival->error.message, "paused");
    assert_refused(kiln_volume_remove(rig.broker, NAMED("kept"), &err), EBUSY);
    assert_create_refused((struct kiln_sandbox_options){.snapshot = kiln_sandbox_id(box->sandbox)}, EBUSY);

    assert_saving_ends(box_resume(rig.box = box, 0), 0);
    assert_succeeds(fed(copier, "after\n", 6));
    assert_prints(START("cat /data/log"), "before\nafter\n");

    /* As if the disk had been brought back from a backup. */
    assert_saving_ends(box_pause(box), 0);
    on_host("touch home/volumes/kept@default/disk");
    assert_saving_ends(box_resume(box, 0), ESTALE);
    struct run *waiting = START("cat /data/log");
    assert_saving_ends(box_resume(box, KILN_SANDBOX_COLD), 0);
    assert_prints(waiting, "before\nafter\n");

    assert_saving_ends(box_pause(box), 0);
    end(box);
    assert_int_equal(kiln_volume_remove(rig.broker, NAMED("kept"), NULL), 0);
}

static void a_writer_is_not_forked_and_its_snapshot_is_its_own_disk_alone(void **state) {
    (void)state;
    make_volume("mine");
    struct box *box = BOOT(WRITING("mine"));
    assert_succeeds(START("echo own >note; echo shared >/data/note"));
    assert_refused(kiln_sandbox_fork(box->sandbox, NULL, 1, NULL, &err), EBUSY);
    assert_saving_ends(box_snapshot(box, "of-writer"), 0);
    assert_false(box->save.has_memory);

    struct box *copy = BOOT(.snapshot = "of-writer", .flags = KILN_SANDBOX_COLD | KILN_SANDBOX_IDLE);
    assert_null(kiln_sandbox_mounts(copy->sandbox)->volume);
    assert_prints(START("cat note; ls -A /data"), "own\n");
    rig.box = box;
    assert_prints(START("cat /data/note"), "shared\n");
}

static void copies_of_a_reader_read_too_until_the_volume_changes(void **state) {
    (void)state;
    make_volume("shared");
    struct box *writer = BOOT(WRITING("shared")), *copy;
    assert_succeeds(START("echo first >/data/note; echo unread >/data/other"));
    end(writer);

    struct box *reader = BOOT(READING("shared"));
    assert_prints(START("cat /data/note"), "first\n");
    assert_saving_ends(box_snapshot(reader, "of-reader"), 0);
    box_fork(reader, 1, &copy);
    rig.box = box_ready(copy);
    end(reader);
    assert_prints(START("cat /data/other"), "unread\n");
    assert_kept_out(CREATE(WRITING("shared")), copy, "reads");
    end(copy);

    assert_create_refused((struct kiln_sandbox_options){.snapshot = "of-reader", WRITING("shared")}, EINVAL);
    copy = BOOT(.snapshot = "of-reader");
    assert_string_equal(kiln_sandbox_mounts(copy->sandbox)->volume, "shared");
    assert_prints(START("cat /data/other"), "unread\n");
    end(copy);

    writer = BOOT(WRITING("shared"));
    assert_succeeds(START("echo second >/data/note"));
    end(writer);
    assert_box_ends(CREATE(.snapshot = "of-reader"), KILN_FAILED, ESTALE);
}

static void a_snapshot_without_volumes_can_be_given_some(void **state) {
    (void)state;
    make_volume("added");
    struct box *source = BOOT();
    assert_succeeds(START("echo memory >/dev/shm/note"));
    assert_saving_ends(box_snapshot(source, "plain"), 0);
    assert_int_equal(access("home/snapshots/plain/volumes.json", F_OK), -1);
    BOOT(.snapshot = "plain", WRITING("added"));
    assert_prints(START("cp /dev/shm/note /data; findmnt -no FSTYPE /data; cat /data/note"),
                  "ext4\nmemory\n");
}

static void a_damaged_disk_fails_the_start_and_says_so(void **state) {
    (void)state;
    make_volume("broken");
    on_host("cd home/volumes/broken@default && rm settled && "
            "dd if=/dev/zero of=disk bs=1M count=32 conv=notrunc 2>&1");
    struct box *reader = CREATE(READING("broken"));
    assert_box_ends(reader, KILN_FAILED, EIO);
    assert_contains(reader->error.message, "journal cannot be replayed");
    struct box *writer = CREATE(WRITING("broken"));
    assert_box_ends(writer, KILN_FAILED, EIO);
    assert_contains(writer->error.message, "could not be mounted");
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        TEST(what_was_synced_survives_a_killed_vm_for_readers_too),
        TEST(a_kill_keeps_unsynced_writes_and_a_volume_holds_no_more_than_its_size),
        TEST(a_kill_right_after_a_snapshot_was_asked_for_keeps_them_too),
        TEST(a_guest_that_does_not_flush_is_killed_after_the_grace),
        TEST(a_paused_sandbox_keeps_its_volume_and_its_open_files),
        TEST(a_writer_is_not_forked_and_its_snapshot_is_its_own_disk_alone),
        TEST(copies_of_a_reader_read_too_until_the_volume_changes),
        TEST(a_snapshot_without_volumes_can_be_given_some),
        TEST(a_damaged_disk_fails_the_start_and_says_so),
    };
    return RUN_TESTS(tests, argv);
}
