/* put and get make a faithful copy, and touch nothing but their destination. */
#include "tests/support/rig.h"

#include "protocol/base/cleanup.h"

#define PUT(host_path, guest_path, ...) FILE_JOB(put, guest_path, .other_path = (host_path), __VA_ARGS__)
#define GET(guest_path, host_path, ...) FILE_JOB(get, guest_path, .other_path = (host_path), __VA_ARGS__)

/* A script that prints all that a copy must keep, the same on either side. */
#define DESCRIBE(folder)                                                                 \
    "cd " folder " && export LC_ALL=C && find . -printf '%y %m %T@ %p %l\\n' | sort && " \
    "find . -type f -exec cksum {} + | sort"

static void a_folder_keeps_its_modes_times_symlinks_and_names_there_and_back(void **state) {
    (void)state;
    on_host("mkdir -p kit/empty kit/locked && cd kit && echo run >go && seq 100000 >data && : >nil && "
            "echo odd >'отчёт 表 +%20#\n\xff' && echo dash >./-rf && echo in >locked/in && "
            "ln -s go near && ln -s /no/where far && ln -s .. empty-up && "
            "chmod 750 go && chmod 600 data && chmod 400 nil && chmod 500 locked && "
            "touch -h -d @1000000000.123456789 data near locked .");
    AUTO_FREE char *original = strdup(on_host(DESCRIBE("kit")));
    assert_contains(original, "f 600 1000000000.1234567890 ./data");

    assert_succeeds(PUT("kit", "in/here/kit"));
    assert_prints(START(DESCRIBE("in/here/kit")), original);
    assert_prints(START("find in ! -user user"), "");
    assert_succeeds(GET("in/here/kit", "back/again"));
    assert_string_equal(on_host(DESCRIBE("back/again")), original);
    on_host("chmod -R u+w kit back");
}

static void a_single_file_replaces_the_one_at_its_destination(void **state) {
    (void)state;
    on_host("echo short >one; chmod 755 one; : >none; echo 'a longer text' >replaced");
    assert_succeeds(START("echo 'a longer text' | tee one >none"));
    assert_succeeds(PUT("one", "one"));
    assert_succeeds(PUT("none", "none"));
    assert_prints(START("cat one none; stat -c %a one"), "short\n755\n");
    assert_succeeds(GET("none", "replaced"));
    assert_string_equal(on_host("wc -c <replaced"), "0\n");
}

static void a_folder_merges_into_one_that_exists(void **state) {
    (void)state;
    on_host("mkdir merge; echo host | tee merge/both >merge/hosts");
    assert_succeeds(START("mkdir merge; echo guest | tee merge/both >merge/guests"));
    assert_succeeds(PUT("merge/", "merge/"));
    assert_prints(START("grep . merge/*; echo again >merge/both"),
                  "merge/both:host\nmerge/guests:guest\nmerge/hosts:host\n");
    assert_succeeds(GET("merge", "merge"));
    assert_string_equal(on_host("grep . merge/*"),
                        "merge/both:again\nmerge/guests:guest\nmerge/hosts:host\n");
}

static void many_small_files_arrive_both_ways(void **state) {
    (void)state;
    on_host("mkdir many && cd many && seq 500 | split -l 1");
    assert_succeeds(PUT("many", "many"));
    assert_succeeds(GET("many", "many-back"));
    assert_string_equal(on_host("diff -r many many-back && ls -A many-back | wc -l"), "500\n");
}

static void a_large_file_has_the_same_hash_after_each_trip(void **state) {
    (void)state;
    /* cksum, as an emulated CPU takes many times longer over a cryptographic hash. */
    on_host("head -c 96M /dev/urandom >big");
    assert_succeeds(PUT("big", "big"));
    assert_prints(START("cksum big"), on_host("cksum big"));
    assert_succeeds(GET("big", "big-back"));
    assert_string_equal(on_host("cmp big big-back && wc -c <big-back && rm big big-back"), "100663296\n");
}

static void get_clears_set_id_bits_and_leaves_special_files_out(void **state) {
    (void)state;
    assert_succeeds(
        START("mkdir risky; cd risky; echo >tool; chmod 6777 tool; mkfifo pipe; sudo mknod null c 1 3"));
    assert_succeeds(GET("risky", "risky"));
    assert_string_equal(on_host("stat -c '%n %a' risky/*"), "risky/tool 775\n");
}

static void get_does_not_write_through_symlinks_that_an_earlier_get_left(void **state) {
    (void)state;
    on_host("mkdir outside; echo mine >outside/file");
    assert_succeeds(START("mkdir trap; ln -s ../outside trap/folder; ln -s ../outside/file trap/file"));
    assert_succeeds(GET("trap", "trap"));
    assert_succeeds(START("cd trap; rm *; mkdir folder; echo theirs | tee file folder/file >folder/new"));
    assert_succeeds(GET("trap", "trap"));
    assert_string_equal(on_host("grep -r . outside; cat trap/file trap/folder/new"),
                        "outside/file:mine\ntheirs\ntheirs\n");
}

static void assert_precious_is_untouched(void) {
    assert_string_equal(on_host("cd safe && ls -A && cat precious"), "precious\nwhole\n");
}

static void a_get_that_stops_short_leaves_the_old_file_whole(void **state) {
    (void)state;
    on_host("mkdir safe; echo whole >safe/precious");
    assert_succeeds(START("truncate -s 3G huge"));
    assert_fails(GET("huge", "safe/precious", .max_bytes = 2 * MIB), EFBIG);
    assert_precious_is_untouched();
    assert_ends(GET("huge", "safe/precious", .timeout_ms = 500), KILN_TIMEOUT, 124);
    assert_precious_is_untouched();
}

static void a_cancelled_put_leaves_the_old_file_whole_and_no_litter(void **state) {
    (void)state;
    on_host("truncate -s 3G huge");
    assert_succeeds(START("mkdir safe; echo whole >safe/precious"));
    struct run *put = started(PUT("huge", "safe/precious"));
    wait_ms(300);
    kiln_job_cancel(put->job);
    assert_ends(put, KILN_CANCELLED, 137);
    char worker[32];
    snprintf(worker, sizeof worker, "/proc/%d", put->pid);
    WAIT_UNTIL(finished(FILE_JOB(stat, worker))->error.code == ENOENT);
    assert_prints(START("cd safe && ls -A && cat precious"), "precious\nwhole\n");
}

static void a_copy_that_cannot_be_made_says_why(void **state) {
    (void)state;
    on_host("echo >file; mkdir folder; mkfifo pipe");
    assert_fails(PUT("missing", "unmade"), ENOENT);
    assert_fails(PUT("pipe", "unmade"), EINVAL);
    assert_fails(PUT("file", "/etc/file"), EACCES);
    assert_fails(PUT("file", "/tmp"), EISDIR);
    assert_fails(PUT("folder", ".bashrc"), ENOTDIR);
    assert_fails(GET("unmade", "unmade"), ENOENT);
    assert_fails(GET("/etc/shadow", "unmade"), EACCES);
    assert_fails(GET("/dev/zero", "unmade"), EINVAL);
    assert_fails(GET("/etc/passwd", "folder"), EISDIR);
    assert_fails(GET("/etc/passwd", "file/below"), ENOTDIR);
    on_host("[ ! -e unmade ]");
    assert_succeeds(PUT("file", "/etc/file", .user = "root"));
}

static void get_copies_what_it_can_read_and_reports_the_rest(void **state) {
    (void)state;
    assert_succeeds(START("mkdir part; cd part; touch a hidden z; chmod 0 hidden"));
    struct run *get = GET("part", "part");
    assert_fails(get, EACCES);
    assert_contains(get->error.message, "part/hidden");
    assert_string_equal(on_host("ls -A part"), "a\nz\n");
}

static void killing_the_sandbox_ends_copies_in_both_directions(void **state) {
    (void)state;
    on_host("truncate -s 3G endless; mkdir landing");
    struct box *box = take_shared_box();
    assert_succeeds(START("truncate -s 3G endless"));
    struct run *put = started(PUT("endless", "copy")), *get = started(GET("endless", "landing/copy"));
    wait_ms(300);
    kiln_sandbox_kill(box->sandbox);
    assert_ends(put, KILN_CANCELLED, 137);
    assert_ends(get, KILN_CANCELLED, 137);
    assert_string_equal(on_host("ls -A landing"), "");
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        TEST(a_folder_keeps_its_modes_times_symlinks_and_names_there_and_back),
        TEST(a_single_file_replaces_the_one_at_its_destination),
        TEST(a_folder_merges_into_one_that_exists),
        TEST(many_small_files_arrive_both_ways),
        TEST(a_large_file_has_the_same_hash_after_each_trip),
        TEST(get_clears_set_id_bits_and_leaves_special_files_out),
        TEST(get_does_not_write_through_symlinks_that_an_earlier_get_left),
        TEST(a_get_that_stops_short_leaves_the_old_file_whole),
        TEST(a_cancelled_put_leaves_the_old_file_whole_and_no_litter),
        TEST(a_copy_that_cannot_be_made_says_why),
        TEST(get_copies_what_it_can_read_and_reports_the_rest),
        TEST(killing_the_sandbox_ends_copies_in_both_directions),
    };
    return RUN_TESTS(tests, argv);
}
