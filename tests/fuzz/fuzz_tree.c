/* Fuzzes the tree unpacker in a scratch folder, and checks that nothing outside its destination changes.
 *
 * An input is a script, three characters for each record: what, a depth or a size, and a name. Names and
 * symlink targets come from lists that lead nowhere beyond the scratch folder, so that even a broken
 * unpacker harms nothing else. fuzz_frames covers the records' encoding. */
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include "protocol/tree/unpack.h"
#include <assert.h>
#include <fcntl.h>
#include <fts.h>

#define MAX_BYTES 100
#define MAX_RECORDS 40

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static char scratch[PATH_MAX], destination[PATH_MAX], outside[PATH_MAX], precious[PATH_MAX];
static char long_name[NAME_MAX + 2];

static void must(bool is_done) {
    if (!is_done) abort();
}

/* Returns the bytes in regular files. No draft may be among them. */
static uint64_t remove_all(const char *path) {
    FTS *walk = fts_open((char *[]){(char *)path, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    uint64_t bytes = 0;
    for (FTSENT *item; (item = fts_read(walk)) && item->fts_info != FTS_NS;) {
        assert(!text_starts_with(item->fts_name, ".kiln-"));
        assert(!(item->fts_statp->st_mode & (S_ISUID | S_ISVTX)));
        if (item->fts_info == FTS_F) bytes += (uint64_t)item->fts_statp->st_size;
        must((item->fts_info == FTS_D ? chmod(item->fts_path, S_IRWXU) : remove(item->fts_path)) == 0);
    }
    fts_close(walk);
    return bytes;
}

static void remove_scratch(void) {
    remove_all(scratch);
}

static void make_scratch(void) {
    /* In memory, runs are several times as quick. */
    text_format(scratch, PATH_MAX, "%s/kiln-fuzz-XXXXXX",
                access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
    must(mkdtemp(scratch) && atexit(remove_scratch) == 0);
    text_format(destination, PATH_MAX, "%s/copy", scratch);
    text_format(outside, PATH_MAX, "%s/outside", scratch);
    text_format(precious, PATH_MAX, "%s/a", outside);
    memset(long_name, 'n', NAME_MAX + 1);
    must(mkdir(outside, 0700) == 0 && mknod(precious, S_IFREG | 0600, 0) == 0);

    /* A write sets a time to now, and a tree's own times are small but never this. */
    const struct timespec marked[] = {{.tv_sec = 1000}, {.tv_sec = 1000}};
    must(utimensat(AT_FDCWD, precious, marked, 0) == 0 && utimensat(AT_FDCWD, outside, marked, 0) == 0);
}

static void check_outside(void) {
    struct stat status;
    must(lstat(outside, &status) == 0 && status.st_mode == (S_IFDIR | 0700) && status.st_mtime == 1000);
    must(lstat(precious, &status) == 0 && status.st_mode == (S_IFREG | 0600) && status.st_mtime == 1000);
    must(lstat(scratch, &status) == 0 && (status.st_mode & ACCESSPERMS) == 0700 && status.st_mtime > 1000);

    AUTO_CLOSEDIR DIR *folder = opendir(scratch);
    for (struct dirent *item; folder && (item = readdir(folder));)
        must(!strcmp(item->d_name, ".") || !strcmp(item->d_name, "..") || !strcmp(item->d_name, "copy") ||
             !strcmp(item->d_name, "outside"));
}

static void plant_links(void) {
    must(mkdir(destination, 0700) == 0);
    AUTO_CLOSE int fd = open(destination, O_PATH | O_DIRECTORY);
    must(symlinkat(outside, fd, "a") == 0 && symlinkat(precious, fd, "b") == 0 &&
         linkat(AT_FDCWD, precious, fd, "c", 0) == 0);
}

static struct record record_from_script(const uint8_t step[static 3]) {
    static const uint8_t content[UINT8_MAX];
    const char *names[] = {"a",   "b",      "c",      "outside", "", ".", "..", "../outside/a",
                           "a/a", precious, long_name};
    const char *targets[] = {outside, precious, scratch, "../outside", "../outside/new", "a", ".", ""};
    struct file_entry entry = {
        .path = names[step[2] % 16 % COUNT_OF(names)],
        .target = targets[step[2] / 16 % COUNT_OF(targets)],
        .depth = step[1] % 8,
        .mode = step[1] & 0x80 ? step[2] : ALLPERMS,
        .modified_s = (int64_t)step[1] - 128,
        .modified_ns = step[1] & 0x40 ? UTIME_NOW : 0,
    };
    switch (step[0]) {
    case 'c': return (struct record){RECORD_CONTENT, .content = {{content, step[1] % 64}}};
    case '.': return (struct record){.type = RECORD_FINISH};
    case '?': return (struct record){.type = RECORD_STATS};
    case 'f': entry.type = ENTRY_FILE; break;
    case 'd': entry.type = ENTRY_FOLDER; break;
    case 'l': entry.type = ENTRY_SYMLINK; break;
    default: entry.type = step[0] % 5;
    }
    return (struct record){RECORD_ENTRY, .entry = entry};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len) {
    if (!scratch[0]) make_scratch();
    if (len % 3) plant_links();

    struct error err;
    struct unpacker unpacker;
    AUTO(buffer_free) struct buffer in = {0};
    int status = unpacker_open(&unpacker, destination, ACCESSPERMS, MAX_BYTES, &err);
    for (size_t i = 0; i < MIN(len / 3, MAX_RECORDS) && status == 0; i++) {
        struct record record = record_from_script(data + 3 * i);
        must(frame_write(&in, &record_vocabulary, &record, &err) == 0);
        status = unpacker_feed(&unpacker, &in, &err);
        /* At once, since going on after this could climb out of the scratch folder. */
        must(status < 0 || i == 0 || record.type != RECORD_ENTRY || unpacker.entries == 1 ||
             !text_starts_with(record.entry.path, ".."));
    }
    unpacker_close(&unpacker);
    check_outside();
    must(remove_all(destination) <= MAX_BYTES);
    return 0;
}
