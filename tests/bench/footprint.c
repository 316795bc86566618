#include "tests/bench/footprint.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include "tests/bench/bench.h"
#include <ctype.h>
#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/stat.h>

#define MEMORY_FILE "/memfd:"
enum { MAX_PROCESSES = 32, MAX_FILES = 32 };

struct tally {
    uint64_t bytes;
    ino_t files[MAX_FILES];
    size_t file_count;
};

static glob_t find_in_proc(pid_t pid, const char *pattern) {
    char path[64];
    glob_t found = {0};
    snprintf(path, sizeof path, "/proc/%d/%s", pid, pattern);
    glob(path, 0, NULL, &found);
    return found;
}

size_t children_of(pid_t parent, pid_t *children, size_t most) {
    size_t count = 0;
    AUTO(globfree) glob_t lists = find_in_proc(parent, "task/*/children");
    for (size_t i = 0; i < lists.gl_pathc; i++) {
        char text[4096];
        read_text_at(AT_FDCWD, lists.gl_pathv[i], text, sizeof text);
        for (char *at = text; count < most && (children[count] = (pid_t)strtol(at, &at, 10));) count++;
    }
    return count;
}

static void add_mappings(struct tally *tally, pid_t pid) {
    char line[PATH_MAX + 128];
    snprintf(line, sizeof line, "/proc/%d/smaps", pid);
    AUTO_FCLOSE FILE *maps = fopen(line, "re");
    if (!maps) die("open %s: %m", line);
    for (bool is_memory_file = false; fgets(line, sizeof line, maps);) {
        if (!isupper(line[0])) is_memory_file = strstr(line, MEMORY_FILE);
        /* Pages that were copied on write are not the file's. */
        tally->bytes += text_number_after(line, is_memory_file ? "Anonymous:" : "Pss:") * KIB;
    }
}

static void add_file(struct tally *tally, const struct stat *file) {
    for (size_t i = 0; i < tally->file_count; i++)
        if (tally->files[i] == file->st_ino) return;
    if (tally->file_count == MAX_FILES) die("a sandbox has too many memory files to count");
    tally->files[tally->file_count++] = file->st_ino;
    tally->bytes += (uint64_t)file->st_blocks * DEV_BSIZE;
}

static void add_memory_files(struct tally *tally, pid_t pid) {
    AUTO(globfree) glob_t fds = find_in_proc(pid, "fd/*");
    for (size_t i = 0; i < fds.gl_pathc; i++) {
        char target[64] = "";
        struct stat file;
        if (readlink(fds.gl_pathv[i], target, sizeof target - 1) > 0 &&
            text_starts_with(target, MEMORY_FILE) && stat(fds.gl_pathv[i], &file) == 0)
            add_file(tally, &file);
    }
}

double footprint_mib(pid_t keeper) {
    struct tally tally = {0};
    pid_t tree[MAX_PROCESSES] = {keeper};
    for (size_t i = 0, count = 1; i < count; i++) {
        count += children_of(tree[i], tree + count, MAX_PROCESSES - count);
        add_mappings(&tally, tree[i]);
        add_memory_files(&tally, tree[i]);
    }
    if (tally.file_count == 0) die("the RAM file of the keeper %d was not found", keeper);
    return (double)tally.bytes / MIB;
}
