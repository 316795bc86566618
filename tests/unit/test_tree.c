/* A tree arrives as it was packed, and a hostile one harms nothing. Each test works in a scratch folder
 * that holds `outside/precious`, and unpacks to `copy`. */
#include "protocol/tree/pack.h"
#include "protocol/tree/unpack.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define ENTRY(...) ((struct record){RECORD_ENTRY, .entry = {__VA_ARGS__}})
#define FOLDER(level, name) ENTRY(.path = name, .depth = level, .type = ENTRY_FOLDER, .mode = 0755)
#define REGULAR(level, name) ENTRY(.path = name, .depth = level, .type = ENTRY_FILE, .mode = 0644)
#define SYMLINK(level, name, to) ENTRY(.path = name, .depth = level, .type = ENTRY_SYMLINK, .target = to)
#define CONTENT(text) ((struct record){RECORD_CONTENT, .content = {{(const uint8_t *)(text), strlen(text)}}})
#define FINISH ((struct record){.type = RECORD_FINISH})
#define ROOT FOLDER(0, "")

/* Adds records to the tree that the next unpack takes. */
#define QUEUE(...) queue((struct record[]){__VA_ARGS__}, COUNT_OF(((struct record[]){__VA_ARGS__})))

static char scratch[PATH_MAX];
static struct buffer tree;
static struct error err;
static uint64_t max_bytes;

static void put_file(const char *path, const void *data, size_t len) {
    assert_int_equal(make_parent_folders(path, 0755), 0);
    AUTO_CLOSE int fd = open(path, O_CREAT | O_TRUNC | O_WRONLY, 0644);
    assert_int_equal(write_all(fd, data, len), 0);
}

static void assert_text(const char *path, const char *expected) {
    char text[64];
    assert_int_equal(read_text_at(AT_FDCWD, path, text, sizeof text), 0);
    assert_string_equal(text, expected);
}

static struct stat status_of(const char *path) {
    struct stat status;
    assert_int_equal(lstat(path, &status), 0);
    return status;
}

static int count_names(const char *path) {
    AUTO_CLOSEDIR DIR *folder = opendir(path);
    int count = 0;
    while (folder && readdir(folder)) count++;
    return count - 2;
}

static int enter_scratch(void **state) {
    (void)state;
    max_bytes = UINT64_MAX;
    text_format(scratch, sizeof scratch, "%s/kiln-tree-XXXXXX", OR_DEFAULT(getenv("TMPDIR"), "/tmp"));
    if (!mkdtemp(scratch) || chdir(scratch) < 0) return -1;
    put_file("outside/precious", "precious", 8);
    return 0;
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static int leave_scratch(void **state) {
    (void)state;
    buffer_free(&tree);
    return chdir("/") < 0 ? -1 : nftw(scratch, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

static void queue(const struct record *records, size_t count) {
    for (size_t i = 0; i < count; i++)
        assert_int_equal(frame_write(&tree, &record_vocabulary, &records[i], &err), 0);
}

static void pack(const char *path) {
    AUTO(packer_close) struct packer packer;
    assert_int_equal(packer_open(&packer, path, &err), 0);
    for (int more = 1; more;) {
        size_t before = tree.len;
        more = packer_next(&packer, &tree, &err);
        assert_in_range(more, 0, 1);
        assert_in_range(tree.len - before, 1, 512 * KIB);
    }
    assert_int_equal(packer_check_complete(&packer, &err), 0);
}

/* Feeds the queued tree in pieces. Returns 1 if it finished, 0 if it wants more, and -1 if it was refused.
 * Whichever it is, nothing outside may change. */
static int unpack(void) {
    bool had_copy = faccessat(AT_FDCWD, "copy", F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    int other_names = count_names(".") - had_copy, open_fds = count_names("/proc/self/fd");
    AUTO(buffer_free) struct buffer in = {0};
    struct unpacker unpacker;
    int status = unpacker_open(&unpacker, "copy", ACCESSPERMS, max_bytes, &err);
    for (size_t len; status == 0 && (len = MIN(tree.len, 4099)); buffer_consume(&tree, len)) {
        buffer_append(&in, buffer_bytes(&tree).data, len);
        status = unpacker_feed(&unpacker, &in, &err);
    }
    unpacker_close(&unpacker);
    buffer_free(&tree);

    assert_int_equal(count_names("/proc/self/fd"), open_fds);
    assert_int_equal(count_names("."),
                     other_names + (faccessat(AT_FDCWD, "copy", F_OK, AT_SYMLINK_NOFOLLOW) == 0));
    assert_int_equal(count_names("outside"), 1);
    assert_int_equal(status_of("outside/precious").st_mode & ALLPERMS & ~0044, 0600);
    assert_text("outside/precious", "precious");
    return status < 0 ? -1 : unpacker.finished;
}

static void is_refused(const char *words) {
    assert_int_equal(unpack(), -1);
    if (!strstr(err.message, words)) fail_msg("\"%s\" lacks \"%s\"", err.message, words);
}

static void a_folder_arrives_with_its_modes_times_and_symlinks(void **state) {
    (void)state;
    const struct timespec before_1970[] = {{.tv_nsec = UTIME_OMIT}, {-86400, 123456789}};
    put_file("source/a/b/\xff\n odd", "deep", 4);
    put_file("source/empty", "", 0);
    put_file("source/tool", "#!", 2);
    assert_true(!chmod("source/tool", 04751) && !mkdir("source/a/hollow", 0500) &&
                !symlink("../outside", "source/link") && !mkfifo("source/pipe", 0600));
    static const char *const dated[] = {"", "/a", "/tool", "/link"};
    char path[32];
    for (size_t i = 0; i < COUNT_OF(dated); i++) {
        text_format(path, sizeof path, "source%s", dated[i]);
        assert_int_equal(utimensat(AT_FDCWD, path, before_1970, AT_SYMLINK_NOFOLLOW), 0);
    }

    pack("source");
    assert_int_equal(unpack(), 1);
    assert_text("copy/a/b/\xff\n odd", "deep");
    assert_text("copy/empty", "");
    assert_int_equal(status_of("copy/tool").st_mode, S_IFREG | 0751);
    assert_int_equal(status_of("copy/a/hollow").st_mode, S_IFDIR | 0500);
    assert_int_equal(readlink("copy/link", path, sizeof path), strlen("../outside"));
    assert_int_equal(count_names("copy"), 4);
    for (size_t i = 0; i < COUNT_OF(dated); i++) {
        text_format(path, sizeof path, "copy%s", dated[i]);
        struct timespec modified = status_of(path).st_mtim;
        assert_memory_equal(&modified, &before_1970[1], sizeof modified);
    }
}

static void a_large_file_arrives_whole_in_bounded_pieces(void **state) {
    (void)state;
    static uint32_t sent[300001], received[COUNT_OF(sent) + 1];
    for (size_t i = 0; i < COUNT_OF(sent); i++) sent[i] = i;
    put_file("source", sent, sizeof sent);
    assert_int_equal(symlink("source", "alias"), 0);
    pack("alias");
    assert_int_equal(unpack(), 1);
    AUTO_CLOSE int fd = open("copy", O_RDONLY | O_NOFOLLOW);
    assert_int_equal(read(fd, received, sizeof received), sizeof sent);
    assert_memory_equal(received, sent, sizeof sent);
}

static void only_a_file_or_a_folder_can_be_packed(void **state) {
    (void)state;
    assert_int_equal(mkfifo("pipe", 0600), 0);
    AUTO(packer_close) struct packer packer;
    assert_int_equal(packer_open(&packer, "pipe", &err), -1);
    assert_string_equal(err.message, "pipe is neither a file nor a folder");
}

static void a_folder_merges_into_one_that_keeps_its_mode(void **state) {
    (void)state;
    put_file("copy/kept", "kept", 4);
    put_file("copy/replaced", "the old text", 12);
    assert_int_equal(chmod("copy", 0710), 0);
    QUEUE(ROOT, REGULAR(1, "replaced"), CONTENT("ne"), {.type = RECORD_UNKNOWN}, CONTENT("w"), FINISH);
    assert_int_equal(unpack(), 1);
    assert_text("copy/kept", "kept");
    assert_text("copy/replaced", "new");
    assert_int_equal(status_of("copy").st_mode & ALLPERMS, 0710);
}

static void a_name_that_is_a_path_is_refused(void **state) {
    (void)state;
    char absolute[PATH_MAX];
    text_format(absolute, sizeof absolute, "%s/outside/precious", scratch);
    const char *names[] = {"", ".", "..", "../outside/precious", "a/b", "a/", absolute};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        for (uint64_t type = ENTRY_FILE; type <= ENTRY_SYMLINK; type++) {
            QUEUE(ROOT, ENTRY(.path = names[i], .depth = 1, .type = type, .target = "x"), FINISH);
            is_refused("is not a file name");
            assert_int_equal(count_names("copy"), 0);
        }
    }
}

static void the_name_of_the_root_is_ignored(void **state) {
    (void)state;
    QUEUE(REGULAR(0, "outside/precious"), CONTENT("mine"), FINISH);
    assert_int_equal(unpack(), 1);
    assert_text("copy", "mine");
}

static void nothing_is_written_through_a_symlink_that_the_tree_made(void **state) {
    (void)state;
    QUEUE(ROOT, SYMLINK(1, "door", "../outside"), REGULAR(2, "precious"), CONTENT("mine"), FINISH);
    is_refused("no folder to be in");
    QUEUE(ROOT, SYMLINK(1, "door", "../outside/precious"), CONTENT("mine"), FINISH);
    is_refused("no file to be in");
    QUEUE(ROOT, SYMLINK(1, "door", "../outside"), FOLDER(1, "door"), REGULAR(2, "precious"), CONTENT("one"),
          SYMLINK(1, "file", "../outside/precious"), REGULAR(1, "file"), CONTENT("two"), FINISH);
    assert_int_equal(unpack(), 1);
    assert_text("copy/door/precious", "one");
    assert_text("copy/file", "two");
}

static void nothing_is_written_through_links_that_were_there(void **state) {
    (void)state;
    assert_true(!mkdir("copy", 0755) && !symlink("../outside", "copy/door") &&
                !symlink("../outside/new", "copy/dangling") && !link("outside/precious", "copy/hard"));
    QUEUE(ROOT, FOLDER(1, "door"), REGULAR(2, "new"), REGULAR(1, "dangling"), REGULAR(1, "hard"),
          CONTENT("mine"), FINISH);
    assert_int_equal(unpack(), 1);
    assert_true(S_ISDIR(status_of("copy/door").st_mode) && S_ISREG(status_of("copy/dangling").st_mode));
    assert_text("copy/hard", "mine");
}

static void a_root_file_does_not_follow_or_replace_a_symlink(void **state) {
    (void)state;
    assert_int_equal(symlink("outside/precious", "copy"), 0);
    QUEUE(REGULAR(0, ""), CONTENT("mine"), FINISH);
    is_refused("is in the way");
    assert_true(S_ISLNK(status_of("copy").st_mode));
}

static void a_file_and_a_folder_never_replace_each_other(void **state) {
    (void)state;
    put_file("copy/folder/file", "kept", 4);
    QUEUE(ROOT, REGULAR(1, "folder"), FINISH);
    is_refused("copy/folder: Is a directory");
    QUEUE(ROOT, FOLDER(1, "folder"), FOLDER(2, "file"), FINISH);
    is_refused("copy/folder/file: Not a directory");
    assert_text("copy/folder/file", "kept");
    assert_int_equal(count_names("copy"), 1);
}

static void a_tree_cut_at_any_byte_leaves_the_whole_old_file(void **state) {
    (void)state;
    put_file("copy/file", "old", 3);
    for (size_t len = 0;; len++) {
        QUEUE(ROOT, REGULAR(1, "file"), CONTENT("half"), CONTENT(" and half"), FINISH);
        if (len == tree.len) break;
        tree.len = len;
        assert_int_equal(unpack(), 0);
        assert_text("copy/file", "old");
        assert_int_equal(count_names("copy"), 1);
    }
    assert_int_equal(unpack(), 1);
    assert_text("copy/file", "half and half");
}

static void records_out_of_order_are_refused(void **state) {
    (void)state;
    QUEUE(FINISH);
    is_refused("nothing in it");
    QUEUE(CONTENT("early"));
    is_refused("no file to be in");
    QUEUE(SYMLINK(0, "", "outside"), FINISH);
    is_refused("does not begin with");
    QUEUE(FOLDER(1, "late"));
    is_refused("does not begin with");
    QUEUE(REGULAR(0, ""), REGULAR(1, "child"));
    is_refused("no folder to be in");
    QUEUE(ROOT, ROOT);
    is_refused("no folder to be in");
    QUEUE(ROOT, ENTRY(.path = "device", .depth = 1, .type = ENTRY_SPECIAL));
    is_refused("not a file, a folder or a symlink");
    QUEUE(ROOT, FINISH, REGULAR(1, "late"));
    is_refused("after its finish");
}

static void content_is_limited_over_the_whole_tree(void **state) {
    (void)state;
    for (max_bytes = 5; max_bytes <= 6; max_bytes++) {
        QUEUE(ROOT, REGULAR(1, "a"), CONTENT("123"), REGULAR(1, "b"), CONTENT("456"), FINISH);
        assert_int_equal(unpack(), max_bytes == 6 ? 1 : -1);
        assert_int_equal(count_names("copy"), max_bytes == 6 ? 2 : 1);
    }
}

static void depth_is_limited(void **state) {
    (void)state;
    for (uint64_t levels = TREE_MAX_DEPTH; levels <= TREE_MAX_DEPTH + 1; levels++) {
        for (uint64_t level = 0; level < levels; level++) QUEUE(FOLDER(level, "d"));
        QUEUE(FINISH);
        assert_int_equal(unpack(), levels == TREE_MAX_DEPTH ? 1 : -1);
    }
    assert_int_equal(err.code, E2BIG);
}

static void the_number_of_entries_is_limited(void **state) {
    (void)state;
    AUTO(unpacker_close) struct unpacker unpacker;
    assert_int_equal(unpacker_open(&unpacker, "copy", ACCESSPERMS, max_bytes, &err), 0);
    QUEUE(ROOT);
    assert_int_equal(unpacker_feed(&unpacker, &tree, &err), 0);
    unpacker.entries = TREE_MAX_ENTRIES - 1; /* making them all would take minutes */
    QUEUE(FOLDER(1, "last"), FOLDER(1, "too many"));
    assert_int_equal(unpacker_feed(&unpacker, &tree, &err), -1);
    assert_true(err.code == E2BIG && count_names("copy") == 1);
}

static void entries_without_content_cannot_outgrow_the_limit_on_bytes(void **state) {
    (void)state;
    max_bytes = MIB;
    QUEUE(ROOT);
    for (int i = 0; i < 2000; i++) QUEUE(FOLDER(1, "again"));
    is_refused("1280 entries");
}

static void overlong_names_are_refused_and_leave_nothing(void **state) {
    (void)state;
    static const size_t lengths[] = {NAME_MAX + 1, PATH_MAX};
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        char name[PATH_MAX + 1] = "";
        memset(name, 'n', lengths[i]);
        QUEUE(ROOT, REGULAR(1, name), CONTENT("x"), FINISH);
        is_refused("File name too long");
        assert_int_equal(count_names("copy"), 0);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_folder_arrives_with_its_modes_times_and_symlinks, enter_scratch,
                                        leave_scratch),
        cmocka_unit_test_setup_teardown(a_large_file_arrives_whole_in_bounded_pieces, enter_scratch,
                                        leave_scratch),
        cmocka_unit_test_setup_teardown(only_a_file_or_a_folder_can_be_packed, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(a_folder_merges_into_one_that_keeps_its_mode, enter_scratch,
                                        leave_scratch),
        cmocka_unit_test_setup_teardown(a_name_that_is_a_path_is_refused, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(the_name_of_the_root_is_ignored, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(nothing_is_written_through_a_symlink_that_the_tree_made,
                                        enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(nothing_is_written_through_links_that_were_there, enter_scratch,
                                        leave_scratch),
        cmocka_unit_test_setup_teardown(a_root_file_does_not_follow_or_replace_a_symlink, enter_scratch,
                                        leave_scratch),
        cmocka_unit_test_setup_teardown(a_file_and_a_folder_never_replace_each_other, enter_scratch,
                                        leave_scratch),
        cmocka_unit_test_setup_teardown(a_tree_cut_at_any_byte_leaves_the_whole_old_file, enter_scratch,
                                        leave_scratch),
        cmocka_unit_test_setup_teardown(records_out_of_order_are_refused, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(content_is_limited_over_the_whole_tree, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(depth_is_limited, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(the_number_of_entries_is_limited, enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(entries_without_content_cannot_outgrow_the_limit_on_bytes,
                                        enter_scratch, leave_scratch),
        cmocka_unit_test_setup_teardown(overlong_names_are_refused_and_leave_nothing, enter_scratch,
                                        leave_scratch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
