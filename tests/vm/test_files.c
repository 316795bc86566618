/* Operations on the guest's files do what they say, or fail with the errno that says why not. */
#include "tests/support/rig.h"

#define ODD_NAME "отчёт 表 +%20#\n\xff.txt"

#define CALL(verb, ...)                 \
    kiln_file_##verb(current_sandbox(), \
                     &(struct kiln_file_options){sizeof(struct kiln_file_options), __VA_ARGS__}, NULL, &err)

#define OURS .attribute_prefix = "user.ours."

static struct run *write_text(const char *path, const char *text) {
    return fed(FILE_JOB(write, path), text, strlen(text));
}

static void what_is_written_is_read_back(void **state) {
    (void)state;
    const size_t len = 5 * MIB + 3;
    struct run *write = fed(FILE_JOB(write, "new/folders/data"), noise(len), len);
    assert_succeeds(write);
    assert_int_equal(write->calls[ON_START], 1);
    assert_prints(START("stat -c '%U %a' new new/folders/data"), "user 755\nuser 644\n");

    struct run *read = FILE_JOB(read, "/home/user/new/folders/data");
    assert_succeeds(read);
    assert_int_equal(read->out.len, len);
    assert_true(memcmp(read->out.text, noise(len), len) == 0);
}

static void a_large_file_can_be_written_where_the_cache_cannot_be_skipped(void **state) {
    (void)state;
    const size_t len = 3 * MIB;
    assert_succeeds(fed(FILE_JOB(write, "/dev/shm/data"), noise(len), len));
    struct run *read = FILE_JOB(read, "/dev/shm/data");
    assert_succeeds(read);
    assert_int_equal(read->out.len, len);
    assert_true(memcmp(read->out.text, noise(len), len) == 0);
}

static void relative_paths_start_at_the_users_home(void **state) {
    (void)state;
    assert_succeeds(write_text("~/here", "user's"));
    assert_succeeds(fed(FILE_JOB(write, "here", .user = "root"), "root's", 6));
    assert_prints(FILE_JOB(read, "./here"), "user's");
    assert_prints(FILE_JOB(read, "../../root/here", .user = "root"), "root's");
    assert_prints(FILE_JOB(stat, "~"), "d user:user /home/user\n");
}

static void a_name_may_be_any_bytes(void **state) {
    (void)state;
    assert_succeeds(write_text("odd/" ODD_NAME, "x"));
    assert_prints(FILE_JOB(read, "odd/" ODD_NAME), "x");
    assert_prints(FILE_JOB(list, "odd"), "f user:user /home/user/odd/" ODD_NAME "\n");
}

static void an_empty_file_is_no_error(void **state) {
    (void)state;
    assert_succeeds(START(": >nil; echo text >full; chmod 700 full"));
    assert_prints(FILE_JOB(read, "nil"), "");
    assert_succeeds(write_text("full", ""));
    assert_prints(START("stat -c '%s %a' full"), "0 700\n");
}

static void a_file_that_shows_no_size_is_read_to_its_end(void **state) {
    (void)state;
    assert_prints(FILE_JOB(read, "/proc/sys/kernel/ostype"), "Linux\n");
}

static void a_read_stops_at_max_bytes(void **state) {
    (void)state;
    struct run *endless = FILE_JOB(read, "/dev/zero", .max_bytes = 3 * MIB + 1);
    assert_ends(endless, KILN_OUTPUT_LIMIT, 137);
    assert_int_equal(endless->out.len, 3 * MIB + 1);
    assert_prints(FILE_JOB(read, "/proc/sys/kernel/ostype", .max_bytes = 6), "Linux\n");
}

static void a_blocked_operation_holds_up_nothing_and_ends_at_its_timeout(void **state) {
    (void)state;
    assert_succeeds(START("mkfifo no-writer"));
    struct run *blocked = FILE_JOB(read, "no-writer");
    assert_ends(FILE_JOB(read, "no-writer", .timeout_ms = 300), KILN_TIMEOUT, 124);
    assert_succeeds(START("echo late >no-writer"));
    assert_succeeds(blocked);
}

static void each_failure_gives_its_errno_and_names_the_path(void **state) {
    (void)state;
    static const struct {
        kiln_file_call *call;
        const char *path;
        int code;
    } cases[] = {
        {kiln_file_read, "missing", ENOENT},
        {kiln_file_read, "/etc/shadow", EACCES},
        {kiln_file_read, "/etc", EISDIR},
        {kiln_file_read, "loop", ELOOP},
        {kiln_file_write, "/etc/new", EACCES},
        {kiln_file_write, "/tmp", EISDIR},
        {kiln_file_write, "/etc/passwd/below", ENOTDIR},
        {kiln_file_write, "/dev/full", ENOSPC},
        {kiln_file_stat, "missing", ENOENT},
        {kiln_file_stat, "/root/.bashrc", EACCES},
        {kiln_file_list, "missing", ENOENT},
        {kiln_file_list, "/etc/passwd", ENOTDIR},
        {kiln_file_list, "/root", EACCES},
        {kiln_file_make_folder, "/tmp", EEXIST},
        {kiln_file_make_folder, "/etc/passwd", EEXIST},
        {kiln_file_make_folder, "/etc/new", EACCES},
        {kiln_file_move, "missing", ENOENT},
        {kiln_file_move, "/etc/passwd", EACCES},
        {kiln_file_remove, "missing", ENOENT},
        {kiln_file_remove, "/etc/passwd", EACCES},
        {kiln_file_remove, "crowded", ENOTEMPTY},
        {kiln_file_watch, "missing", ENOENT},
        {kiln_file_watch, "/etc/passwd", ENOTDIR},
        {kiln_file_watch, "/root", EACCES},
    };
    assert_succeeds(START("ln -s loop loop; mkdir -p crowded/inside"));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct kiln_file_options options = {.path = cases[i].path, .other_path = "elsewhere"};
        struct run *run = fed(run_file_call(cases[i].call, options), "x", 1);
        assert_fails(run, cases[i].code);
        assert_contains(run->error.message, cases[i].path);
    }
}

static void a_path_that_is_too_long_is_not_cut_to_fit(void **state) {
    (void)state;
    char path[2 * PATH_MAX] = "/tmp";
    memset(path + 4, '/', PATH_MAX);
    path[4 + PATH_MAX] = 'x';
    assert_fails(FILE_JOB(stat, path), ENAMETOOLONG);
}

static void bad_options_are_refused_at_once(void **state) {
    (void)state;
    assert_refused(CALL(read, .path = NULL), EINVAL);
    assert_refused(CALL(remove, .path = "", .flags = KILN_FILE_RECURSIVE), EINVAL);
    assert_refused(CALL(move, .path = "a"), EINVAL);
    assert_refused(CALL(put, .path = "a"), EINVAL);
    assert_refused(CALL(get, .path = "a", .other_path = ""), EINVAL);
    assert_refused(CALL(list, .path = "a", .flags = 1 << 20), ENOTSUP);
    assert_refused(CALL(list, .path = "a", .timeout_ms = UINT64_MAX), EINVAL);
    assert_refused(CALL(write, .path = "a", .attributes = LIST("no=prefix")), EINVAL);
    assert_refused(CALL(write, .path = "a", OURS, .attributes = LIST("no value")), EINVAL);
    assert_refused(CALL(write, .path = "a", OURS, .attributes = LIST("=no name")), EINVAL);
    assert_refused(CALL(write, .path = "a", OURS, .attributes = LIST(formatted("%0246d=", 0))), EINVAL);
}

static void stat_gives_every_field(void **state) {
    (void)state;
    assert_succeeds(
        START("cd /tmp; printf 12345 >it; chown 4321:tty it; chmod 4750 it; touch -d @-86399.5 it",
              .user = "root"));
    struct run *run = FILE_JOB(stat, "/tmp/it");
    assert_prints(run, "f 4321:tty /tmp/it\n");
    assert_int_equal(run->entry.mode, 04750);
    assert_int_equal(run->entry.uid, 4321);
    assert_int_equal(run->entry.gid, 5);
    assert_int_equal(run->entry.size_bytes, 5);
    assert_int_equal(run->entry.modified_s, -86400);
    assert_int_equal(run->entry.modified_ns, 500000000);
    assert_prints(FILE_JOB(stat, "/dev/null"), "s root:root /dev/null\n");
}

static void stat_does_not_follow_a_final_symlink(void **state) {
    (void)state;
    assert_succeeds(START("ln -s /etc shortcut"));
    assert_prints(FILE_JOB(stat, "shortcut"), "l user:user /home/user/shortcut -> /etc\n");
    assert_prints(FILE_JOB(stat, "shortcut/passwd"), "f root:root /home/user/shortcut/passwd\n");
}

static void list_goes_in_name_order_to_the_given_depth(void **state) {
    (void)state;
    assert_succeeds(START("mkdir -p /tmp/t/b/c/d /tmp/t/e/f; cd /tmp/t; ln -s b a; chmod 0 e"));
    const char *top = "l user:user /tmp/t/a -> b\nd user:user /tmp/t/b\nd user:user /tmp/t/e\n";
    assert_prints(FILE_JOB(list, "/tmp/t"), top);
    assert_prints(FILE_JOB(list, "/tmp/t/"), top);
    assert_prints(FILE_JOB(list, "/tmp/t", .depth = 2),
                  "l user:user /tmp/t/a -> b\nd user:user /tmp/t/b\nd user:user /tmp/t/b/c\n"
                  "d user:user /tmp/t/e\n");
    assert_prints(FILE_JOB(list, "/tmp/t/a"), "d user:user /tmp/t/a/c\n");
    assert_prints(FILE_JOB(list, "/tmp/t/b/c/d"), "");
}

static void a_long_listing_can_be_paused_and_loses_nothing(void **state) {
    (void)state;
    struct run *run = FILE_JOB(list, "/usr/include", .depth = 100);
    kiln_job_pause(run->job, KILN_STDOUT);
    uint64_t count = number_from(START("find /usr/include -mindepth 1 | wc -l"));
    assert_int_equal(started(run)->calls[ON_OUTPUT], 0);
    kiln_job_resume(run->job, KILN_STDOUT);
    assert_succeeds(run);
    assert_int_equal(run->calls[ON_OUTPUT], count);
}

static void make_folder_makes_its_parents(void **state) {
    (void)state;
    assert_succeeds(FILE_JOB(make_folder, "one/two/three/"));
    assert_prints(START("find one -printf '%y %m %p\\n'"), "d 755 one\nd 755 one/two\nd 755 one/two/three\n");
}

static void move_makes_parents_and_replaces_a_file(void **state) {
    (void)state;
    assert_succeeds(START("mkdir from; echo new >from/a; echo old >from/b"));
    assert_succeeds(FILE_JOB(move, "from/a", .other_path = "from/b"));
    assert_succeeds(FILE_JOB(move, "from", .other_path = "~/far/away"));
    assert_prints(START("[ ! -e from ] && grep -r . far"), "far/away/b:new\n");
}

static void a_folder_of_the_image_can_be_moved_and_removed(void **state) {
    (void)state;
    assert_succeeds(FILE_JOB(move, "/etc/skel", .other_path = "/opt/skel", .user = "root"));
    assert_succeeds(FILE_JOB(stat, "/opt/skel/.bashrc"));
    assert_succeeds(FILE_JOB(remove, "/opt/skel", .flags = KILN_FILE_RECURSIVE, .user = "root"));
    assert_succeeds(START("[ ! -e /opt/skel -a ! -e /etc/skel ]"));
}

static void remove_never_follows_a_symlink(void **state) {
    (void)state;
    assert_succeeds(START("mkdir -p rm/kept rm/doomed/deep rm/empty; cd rm; touch kept/file plain\n"
                          "ln -s ../../kept doomed/deep/link; ln -s kept link; ln -s kept slashed"));
    assert_succeeds(FILE_JOB(remove, "rm/plain"));
    assert_succeeds(FILE_JOB(remove, "rm/empty"));
    assert_succeeds(FILE_JOB(remove, "rm/doomed", .flags = KILN_FILE_RECURSIVE));
    assert_succeeds(FILE_JOB(remove, "rm/link", .flags = KILN_FILE_RECURSIVE));
    assert_succeeds(FILE_JOB(remove, "rm/slashed/", .flags = KILN_FILE_RECURSIVE));
    assert_prints(START("find rm"), "rm\nrm/kept\nrm/kept/file\n");
}

static void a_watch_reports_each_kind_of_change_in_order(void **state) {
    (void)state;
    assert_succeeds(START("mkdir -p flat/below"));
    struct run *watch = started(FILE_JOB(watch, "flat"));
    assert_succeeds(START("cd flat; echo >below/unseen; echo >a; chmod 600 a; mv a b; rm b"));
    wait_for_output(watch, "removed b\n");
    assert_string_equal(watch->out.text,
                        "created a\nwritten a\nattributes a\nrenamed a\ncreated b\nremoved b\n");
    kiln_job_cancel(watch->job);
    assert_ends(watch, KILN_CANCELLED, 137);
}

static void a_recursive_watch_follows_old_new_and_moved_folders(void **state) {
    (void)state;
    assert_succeeds(START("mkdir -p deep/old/inner"));
    struct run *watch = started(FILE_JOB(watch, "deep/", .flags = KILN_FILE_RECURSIVE));
    assert_succeeds(START("cd deep; : >old/inner/a; mkdir -p x/y/z; : >x/y/z/b; mv old moved; mkdir last"));
    wait_for_output(watch, "created last\n");
    assert_contains(watch->out.text, "created old/inner/a\n");
    assert_contains(watch->out.text, "created x/y/z/b\n");

    assert_succeeds(START("cd deep; : >moved/inner/c; mv x ../outside; : >../outside/y/unseen; rmdir last"));
    wait_for_output(watch, "removed last\n");
    assert_contains(watch->out.text, "created moved/inner/c\n");
    assert_null(strstr(watch->out.text, "unseen"));
}

static void a_watch_sees_changes_to_the_images_own_files(void **state) {
    (void)state;
    struct run *watch = started(FILE_JOB(watch, "/etc/apt", .flags = KILN_FILE_RECURSIVE));
    assert_succeeds(START("echo >>/etc/apt/apt.conf.d/01autoremove", .user = "root"));
    wait_for_output(watch, "written apt.conf.d/01autoremove\n");
}

static void a_watch_fails_when_its_folder_goes(void **state) {
    (void)state;
    assert_succeeds(START("mkdir removed moved"));
    struct run *removed = started(FILE_JOB(watch, "removed", .timeout_ms = 20000));
    struct run *moved = started(FILE_JOB(watch, "moved", .flags = KILN_FILE_RECURSIVE, .timeout_ms = 20000));
    assert_succeeds(START("rmdir removed; mv moved gone"));
    assert_fails(removed, ENOENT);
    assert_fails(moved, ENOENT);
}

static void a_symlink_shows_what_it_leads_to_in_the_end(void **state) {
    (void)state;
    assert_succeeds(START("ln -s /tmp first; ln -s first second; ln -s nowhere dangling"));
    struct run *second = finished(FILE_JOB(stat, "second")), *dangling = finished(FILE_JOB(stat, "dangling"));
    assert_int_equal(second->entry.target_type, KILN_FOLDER);
    assert_int_equal(second->entry.target_mode, 01777);
    assert_int_equal(dangling->entry.type, KILN_SYMLINK);
    assert_int_equal(dangling->entry.target_type, 0);
}

static void what_was_made_is_described_by_its_plainest_path(void **state) {
    (void)state;
    struct run *write = write_text("made/./sub/..//file", "12345");
    assert_prints(write, "f user:user /home/user/made/file\n");
    assert_int_equal(write->entry.size_bytes, 5);
    assert_prints(FILE_JOB(make_folder, "/../tmp/made/"), "d user:user /tmp/made\n");
    assert_succeeds(START("ln -s /tmp/made made/link"));
    assert_prints(FILE_JOB(move, "made/file", .other_path = "made/link/../arrived"),
                  "f user:user /tmp/arrived\n");
}

static void make_folder_shows_what_is_in_its_way(void **state) {
    (void)state;
    struct run *folder = FILE_JOB(make_folder, "/"), *file = FILE_JOB(make_folder, "/etc/passwd/");
    assert_fails(folder, EEXIST);
    assert_string_equal(folder->out.text, "d root:root /\n");
    assert_fails(file, EEXIST);
    assert_string_equal(file->out.text, "f root:root /etc/passwd\n");
}

static struct run *write_attributes(const char *path, const char *const *attributes) {
    return fed(FILE_JOB(write, path, OURS, .attributes = attributes), "x", 1);
}

static void a_write_replaces_the_attributes_of_its_prefix_and_no_others(void **state) {
    (void)state;
    assert_succeeds(fed(
        FILE_JOB(write, "/tmp/x/a", .attribute_prefix = "user.", .attributes = LIST("other=kept")), "x", 1));
    assert_prints(write_attributes("/tmp/x/a", LIST("old=")), "f user:user /tmp/x/a [old=]\n");
    assert_prints(write_attributes("/tmp/x/a", LIST("new=b=c d")), "f user:user /tmp/x/a [new=b=c d]\n");
    assert_prints(write_text("/tmp/x/a", "with no prefix"), "f user:user /tmp/x/a\n");
    assert_prints(FILE_JOB(list, "/tmp/x", OURS), "f user:user /tmp/x/a [new=b=c d]\n");
    assert_succeeds(write_attributes("/tmp/x/a", NULL));
    assert_prints(FILE_JOB(stat, "/tmp/x/a", .attribute_prefix = "user."),
                  "f user:user /tmp/x/a [other=kept]\n");
    assert_succeeds(write_attributes("/dev/null", NULL));
    assert_fails(write_attributes("/dev/null", LIST("a=b")), EPERM);
}

static void attributes_that_cannot_fit_are_not_blamed_on_the_disk(void **state) {
    (void)state;
    char big[4 * KIB] = "a=";
    memset(big + 2, 'x', 4000);
    assert_succeeds(write_attributes("big", LIST(big)));
    memset(big + 2, 'x', 4080);
    assert_fails(write_attributes("big", LIST(big)), E2BIG);
    assert_refused(CALL(write, .path = "big", OURS, .attributes = LIST(big, "more=bytes")), E2BIG);
}

static void a_move_to_another_file_system_keeps_everything(void **state) {
    (void)state;
    assert_succeeds(
        START("mkdir across; cd across; echo text >file; chmod 640 file; ln file twin; mkfifo pipe"));
    assert_prints(FILE_JOB(move, "across", .other_path = "/dev/shm/over/there"),
                  "d user:user /dev/shm/over/there\n");
    assert_prints(START("[ ! -e across ] && cd /dev/shm/over/there && stat -c '%n %A %h' *"),
                  "file -rw-r----- 2\npipe prw-r--r-- 1\ntwin -rw-r----- 2\n");
    assert_fails(FILE_JOB(move, "/dev/shm/over", .other_path = "/etc/over"), EACCES);
    assert_succeeds(FILE_JOB(stat, "/dev/shm/over/there/file"));
}

static void a_packed_tree_can_be_relayed_to_unpack(void **state) {
    (void)state;
    struct run *pack = FILE_JOB(pack, "/etc/apt");
    assert_succeeds(pack);
    assert_succeeds(fed(FILE_JOB(unpack, "relayed"), pack->out.text, pack->out.len));
    assert_succeeds(START("diff -r /etc/apt relayed"));
    assert_fails(fed(FILE_JOB(unpack, "cut"), pack->out.text, pack->out.len - 1), EPROTO);
}

static void a_watch_gives_the_entry_of_what_is_still_there(void **state) {
    (void)state;
    assert_succeeds(write_attributes("/tmp/seen/a", LIST("k=v")));
    struct run *watch = started(FILE_JOB(watch, "/tmp/seen", OURS));
    assert_succeeds(START("cd /tmp/seen; mv a b; mkdir a"));
    wait_for_output(watch, "/tmp/seen/a\n");
    assert_string_equal(
        watch->out.text,
        "renamed a\ncreated b\nf user:user /tmp/seen/b [k=v]\ncreated a\nd user:user /tmp/seen/a\n");
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        TEST(what_is_written_is_read_back),
        TEST(a_large_file_can_be_written_where_the_cache_cannot_be_skipped),
        TEST(relative_paths_start_at_the_users_home),
        TEST(a_name_may_be_any_bytes),
        TEST(an_empty_file_is_no_error),
        TEST(a_file_that_shows_no_size_is_read_to_its_end),
        TEST(a_read_stops_at_max_bytes),
        TEST(a_blocked_operation_holds_up_nothing_and_ends_at_its_timeout),
        TEST(each_failure_gives_its_errno_and_names_the_path),
        TEST(a_path_that_is_too_long_is_not_cut_to_fit),
        TEST(bad_options_are_refused_at_once),
        TEST(stat_gives_every_field),
        TEST(stat_does_not_follow_a_final_symlink),
        TEST(list_goes_in_name_order_to_the_given_depth),
        TEST(a_long_listing_can_be_paused_and_loses_nothing),
        TEST(make_folder_makes_its_parents),
        TEST(move_makes_parents_and_replaces_a_file),
        TEST(a_folder_of_the_image_can_be_moved_and_removed),
        TEST(remove_never_follows_a_symlink),
        TEST(a_watch_reports_each_kind_of_change_in_order),
        TEST(a_recursive_watch_follows_old_new_and_moved_folders),
        TEST(a_watch_sees_changes_to_the_images_own_files),
        TEST(a_watch_fails_when_its_folder_goes),
        TEST(a_symlink_shows_what_it_leads_to_in_the_end),
        TEST(what_was_made_is_described_by_its_plainest_path),
        TEST(make_folder_shows_what_is_in_its_way),
        TEST(a_write_replaces_the_attributes_of_its_prefix_and_no_others),
        TEST(attributes_that_cannot_fit_are_not_blamed_on_the_disk),
        TEST(a_move_to_another_file_system_keeps_everything),
        TEST(a_packed_tree_can_be_relayed_to_unpack),
        TEST(a_watch_gives_the_entry_of_what_is_still_there),
    };
    return RUN_TESTS(tests, argv);
}
