/* Named snapshots are whole or absent, are refused with a cause when they cannot run, and cost their source
 * nothing. */
#include "tests/support/rig.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

static bool can_mount;

/* As the same user. Those who are not root keep their capabilities in a user namespace until they run a
 * program. */
static bool enter_own_mounts(void) {
    uid_t uid = geteuid();
    gid_t gid = getegid();
    if (unshare(CLONE_NEWNS | (uid ? CLONE_NEWUSER : 0)) < 0) return false;
    if (uid && (write_text_at(AT_FDCWD, "/proc/self/setgroups", "deny") < 0 ||
                write_text_at(AT_FDCWD, "/proc/self/uid_map", formatted("%u %u 1", uid, uid)) < 0 ||
                write_text_at(AT_FDCWD, "/proc/self/gid_map", formatted("%u %u 1", gid, gid)) < 0))
        return false;
    return mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0;
}

static void snapshot(struct box *box, const char *name) {
    assert_saving_ends(box_snapshot(box, name), 0);
}

static void snapshot_with_a_note(const char *name) {
    struct box *box = BOOT();
    assert_succeeds(START("echo kept >note"));
    snapshot(box, name);
    kiln_sandbox_kill(box->sandbox);
}

static void ten_rounds_under_a_stream_each_come_up_with_the_job(void **state) {
    (void)state;
    struct box *source = BOOT();
    struct run *counter = started(START(COUNTER)), *upload = FILE_JOB(write, "upload");
    for (int round = 0; round < 10; round++) {
        assert_int_equal(kiln_job_write(upload->job, noise(64 * KIB), 64 * KIB), 64 * KIB);
        snapshot(source, "round");
        struct box *copy = CREATE(.snapshot = "round");
        assert_prints(START("echo up"), "up\n");
        assert_string_equal(kiln_sandbox_origin(copy->sandbox), "snapshot");
        assert_int_equal(kiln_snapshot_remove(rig.broker, "round", NULL), 0);

        uint64_t id;
        assert_int_equal(kiln_job_list_inherited(copy->sandbox, &id, 1), 1);
        struct run *inherited = run_adopt(id);
        WAIT_UNTIL(inherited->out.len > 0);
        kiln_sandbox_kill(copy->sandbox);
    }
    assert_counts_up(counter, 1);
    kiln_job_close_input(upload->job);
    assert_succeeds(upload);
    rig.box = source;
    assert_int_equal(number_from(START("stat -c %s upload")), 640 * KIB);
}

static void add_line(const struct kiln_snapshot *found, void *data) {
    fprintf(data, "%s %s %d %llu %d\n", found->name, found->image, (int)found->cpus,
            found->memory_bytes / MIB, found->error ? found->error->code : 0);
}

static void snapshots_are_private_compressed_listed_and_never_replaced(void **state) {
    (void)state;
    struct box *box = BOOT(.cpus = getenv("KILN_TEST_NESTED") ? 1 : 2, .memory_bytes = 256 * MIB);
    int cpus = (int)number_from(START("yes kiln | head -c 100M >/dev/shm/text; nproc"));
    snapshot(box, "b.1");
    assert_in_range(box->save.stored_bytes, MIB, 60 * MIB);
    assert_refused(kiln_sandbox_snapshot(box->sandbox, "b.1", NULL, NULL, &err), EEXIST);
    const char *const *bad_names = LIST("", ".drafts", "../up", "a/b", "-r", "a b");
    for (; *bad_names; bad_names++) {
        assert_refused(kiln_sandbox_snapshot(box->sandbox, *bad_names, NULL, NULL, &err), EINVAL);
        assert_refused(kiln_snapshot_remove(rig.broker, *bad_names, &err), EINVAL);
    }
    assert_string_equal(
        on_host("find home/snapshots -perm /077 -not -name root.img -not -path '*/.images/*'"), "");

    on_host("mkdir home/snapshots/a");
    char listing[256] = "";
    FILE *lines = fmemopen(listing, sizeof listing, "w");
    assert_int_equal(kiln_snapshot_list(rig.broker, add_line, lines, NULL), 0);
    fclose(lines);
    assert_string_equal(listing, formatted("a  0 0 %d\nb.1 base %d 256 0\n", EBADMSG, cpus));

    CREATE(.snapshot = "b.1");
    assert_prints(START("tail -c 5 /dev/shm/text; nproc"), formatted("kiln\n%d\n", cpus));
    assert_int_equal(
        kiln_snapshot_remove(rig.broker, "a", NULL) + kiln_snapshot_remove(rig.broker, "b.1", NULL), 0);
    assert_refused(kiln_snapshot_remove(rig.broker, "b.1", &err), ENOENT);
    assert_string_equal(on_host("find home/snapshots -type f"), "");
}

static void the_disk_alone_can_be_saved_and_comes_back_by_a_boot(void **state) {
    (void)state;
    struct box *box = BOOT();
    assert_succeeds(START("echo disk >note; echo memory >/dev/shm/note"));
    struct run *counter = started(START(COUNTER));
    assert_saving_ends(box_save_disk(box, "disk"), 0);
    assert_false(box->save.has_memory);
    assert_string_equal(on_host("ls home/snapshots/disk | xargs"),
                        "disk image.json root.img snapshot.json\n");
    size_t len = counter->out.len;
    WAIT_UNTIL(counter->out.len > len);
    assert_counts_up(counter, 1);

    assert_saving_ends(box_save_disk(box, NULL), 0);
    assert_false(box->save.has_memory);
    assert_saving_ends(box_resume(box, 0), 0);
    assert_ends(counter, KILN_VM_LOST, 125);
    assert_prints(START("cat note; ls /dev/shm"), "disk\n");
    kiln_sandbox_kill(box->sandbox);

    struct kiln_sandbox_options measured = {sizeof measured, .snapshot = "disk"};
    assert_refused(kiln_sandbox_measure(rig.broker, &measured, &err), ENOTSUP);
    measured.flags = KILN_SANDBOX_COLD;
    measured.memory_bytes = 256 * MIB;
    assert_int_equal(kiln_sandbox_measure(rig.broker, &measured, NULL), 0);
    assert_true(measured.cpus == 1 && measured.memory_bytes == 256 * MIB && measured.disk_bytes == 4 * GIB);
    box_create(measured);
    assert_prints(START("cat note; ls /dev/shm"), "disk\n");
    assert_int_equal(kiln_snapshot_remove(rig.broker, "disk", NULL), 0);
}

/* Changes a copy of the snapshot "sound", and returns why that cannot start. */
static kiln_error refusal_after(const char *change, uint64_t flags) {
    on_host(formatted("cd home/snapshots; rm -rf changed; mkdir changed; cp sound/[dims]* changed; "
                      "ln sound/root.img changed; cd changed; %s",
                      change));
    struct kiln_sandbox_options options = {sizeof options, .snapshot = "changed", .flags = flags};
    kiln_sandbox *sandbox;
    kiln_error err;
    if (kiln_sandbox_create(rig.broker, &options, &sandbox, &err) < 0) return err;
    kiln_sandbox_kill(sandbox);
    struct box *box = CREATE(.snapshot = "changed", .flags = flags);
    WAIT_UNTIL(!box->sandbox || box->is_ready);
    assert_int_equal(box->reason, KILN_FAILED);
    return box->error;
}

#define SET(key, value) "sed -i 's/\"" key "\": [^,]*/\"" key "\": " value "/' snapshot.json"
#define FLIP(file) "printf '\\377\\0\\377' | dd of=" file " bs=1 seek=60 conv=notrunc status=none"

static void one_that_is_damaged_or_needs_another_machine_is_refused_and_kept(void **state) {
    (void)state;
    static const struct {
        const char *change, *cause, *remedy;
    } cases[] = {
        {"truncate -s 1M memory", "its memory: the file is cut short", "--cold"},
        {"truncate -s -32 memory", "its memory: the file is cut short", "--cold"},
        {": >devices", "its devices: the file is cut short", "--cold"},
        {"rm session", "session: No such file", "--cold"},
        {FLIP("memory"), "its memory: the file does not match its checksums", "--cold"},
        {FLIP("disk"), "its disk: the file does not match its checksums", "backup"},
        {"rm root.img; head -c 1M ../sound/root.img >root.img", "not the one that it was made with",
         "backup"},
        {"truncate -s 100 snapshot.json", "snapshot.json, line", "backup"},
        {SET("format", "2"), "has format 2", "newer kiln"},
        {SET("cpu", "\"Z80\""), "needs the CPU Z80", "--cold"},
        {SET("vmm", "\"QEMU 99.1.0\""), "needs QEMU 99.1.0 or later", "--cold"},
        {SET("backend", "\"other\""), "needs the back end other", "--cold"},
        {SET("machine", "2"), "devices of a later kiln", "--cold"},
        {SET("memory_bytes", "268435456"), "another size", "--cold"},
    };
    snapshot_with_a_note("sound");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        kiln_error refusal = refusal_after(cases[i].change, 0);
        assert_contains(refusal.message, cases[i].cause);
        assert_contains(refusal.remedy, cases[i].remedy);
        assert_int_equal(access("home/snapshots/changed/disk", F_OK), 0);
    }
    assert_contains(refusal_after("truncate -s -1 disk", KILN_SANDBOX_COLD).message,
                    "its disk: the file is cut short");
    struct kiln_sandbox_options larger = {sizeof larger, .snapshot = "sound", .memory_bytes = GIB};
    assert_refused(kiln_sandbox_create(rig.broker, &larger, NULL, &err), ENOTSUP);

    refusal_after("rm memory; " SET("cpu", "\"Z80\""), 0);
    CREATE(.snapshot = "changed", .flags = KILN_SANDBOX_COLD, .memory_bytes = 256 * MIB);
    assert_prints(START("cat note"), "kept\n");
    on_host("rm -r home/snapshots/sound home/snapshots/changed");
}

static void a_snapshot_outlives_its_image(void **state) {
    (void)state;
    const char *usual = getenv("KILN_IMAGES");
    on_host(formatted("mkdir -p images/own && ln -s '%s/.kernels' images && cd images/own && "
                      "cp '%s/base/root.img' . && echo '{\"format\": 1, \"env\": [\"HUE=red\"]}' >image.json",
                      usual, usual));
    kiln_broker_close(rig.broker);
    assert_int_equal(kiln_broker_open(&rig.loop,
                                      &(struct kiln_broker_options){sizeof(struct kiln_broker_options),
                                                                    .images = "images"},
                                      &rig.broker, NULL),
                     0);
    struct box *box = BOOT(.image = "own", .flags = KILN_SANDBOX_COLD);
    snapshot(box, "before");
    on_host("rm -r images/own");
    assert_int_equal(kiln_snapshot_remove(rig.broker, "before", NULL), 0);

    /* Now the VM has the last hold on the file, which can only be copied. */
    snapshot(box, "after");
    snapshot(box, "later");
    assert_string_equal(on_host("stat -c %h home/snapshots/later/root.img"), "3\n");
    CREATE(.snapshot = "after");
    assert_prints(START("perl -e 'print $ENV{HUE}'"), "red");
    assert_int_equal(
        kiln_snapshot_remove(rig.broker, "after", NULL) + kiln_snapshot_remove(rig.broker, "later", NULL), 0);
    assert_string_equal(on_host("find home/snapshots -type f"), "");
}

static void a_guest_that_holds_on_to_its_device_runs_on_and_may_let_go_later(void **state) {
    (void)state;
    struct box *box = BOOT(.silence_ms = SLOW(10000));
    assert_succeeds(START("echo disable >/sys/firmware/acpi/interrupts/gpe01", .user = "root"));
    struct run *counter = started(START(COUNTER));
    assert_saving_ends(box_snapshot(box, "held"), ETIMEDOUT);
    assert_contains(box->save.error.message, "did not let go");
    assert_succeeds(START("echo enable >/sys/firmware/acpi/interrupts/gpe01; sleep 1", .user = "root"));
    snapshot(box, "held");
    assert_counts_up(counter, 1);
    assert_int_equal(kiln_snapshot_remove(rig.broker, "held", NULL), 0);
}

static void a_full_disk_fails_the_save_and_the_sandbox_runs_on(void **state) {
    (void)state;
    if (!can_mount) skip();
    on_host("mkdir -p home/snapshots");
    assert_int_equal(mount("tmpfs", "home/snapshots", "tmpfs", 0, "size=4m"), 0);
    struct box *box = BOOT();
    struct run *counter = started(START(COUNTER, .timeout_ms = PATIENCE_MS));
    assert_saving_ends(box_snapshot(box, "large"), ENOSPC);
    assert_contains(box->save.error.message, "No space left");
    assert_contains(box->save.error.remedy, "make room");
    assert_saving_ends(box_pause(box), ENOSPC);
    assert_string_equal(on_host("find home/snapshots -type f"), "");

    size_t len = counter->out.len;
    WAIT_UNTIL(counter->out.len > len);
    assert_counts_up(counter, 1);
    assert_ends(START("sleep 600", .timeout_ms = 100), KILN_TIMEOUT, 124);
    assert_int_equal(umount2("home/snapshots", MNT_DETACH), 0);
    assert_saving_ends(box_pause(box), 0);
}

static void the_blocking_calls_save_and_start_from_a_snapshot(void **state) {
    (void)state;
    kiln_sync *sync;
    const struct kiln_capture *capture;
    assert_int_equal(kiln_sync_open(NULL, NULL, &sync, NULL), 0);
    assert_int_equal(kiln_sync_shell(sync, "sleep 604 >/dev/null 2>&1 &", 0, NULL, NULL), 0);
    assert_int_equal(kiln_sync_snapshot(sync, "sync", NULL), 0);
    assert_refused(kiln_sync_snapshot(sync, "sync", &err), EEXIST);
    kiln_sync_close(sync);

    struct kiln_sandbox_options options = {sizeof options, .snapshot = "sync"};
    assert_int_equal(kiln_sync_open(NULL, &options, &sync, NULL), 0);
    assert_int_equal(kiln_sync_shell(sync, "pgrep -cxf 'sleep 604'", 0, &capture, NULL), 0);
    assert_string_equal(capture->out, "1\n");
    kiln_sync_close(sync);
    assert_int_equal(kiln_snapshot_remove(rig.broker, "sync", NULL), 0);
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        TEST(ten_rounds_under_a_stream_each_come_up_with_the_job),
        TEST(snapshots_are_private_compressed_listed_and_never_replaced),
        TEST(the_disk_alone_can_be_saved_and_comes_back_by_a_boot),
        TEST(one_that_is_damaged_or_needs_another_machine_is_refused_and_kept),
        TEST(a_snapshot_outlives_its_image),
        TEST(a_guest_that_holds_on_to_its_device_runs_on_and_may_let_go_later),
        TEST(a_full_disk_fails_the_save_and_the_sandbox_runs_on),
        TEST(the_blocking_calls_save_and_start_from_a_snapshot),
    };
    can_mount = enter_own_mounts();
    return RUN_TESTS(tests, argv);
}
