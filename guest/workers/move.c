/* The worker that moves a file or a folder. */
#include "guest/workers/entries.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define MV "/bin/mv"

/* Returns the wait status, or -1. */
static int run_mv(const struct work *work, int complaints_fd) {
    const char *argv[] = {"mv", "-fT", work->path, work->new_path, NULL}, *env[] = {NULL};
    pid_t pid;
    int status;
    if (dup2(complaints_fd, STDERR_FILENO) < 0 ||
        posix_spawn(&pid, MV, NULL, NULL, (char *const *)argv, (char *const *)env) != 0)
        return -1;
    return waitpid(pid, &status, 0) < 0 ? -1 : status;
}

static int code_of(const char *complaint) {
    static const int codes[] = {ENOSPC, EACCES, EPERM, EROFS, ENOTEMPTY, ENOENT};
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (strstr(complaint, strerror(codes[i]))) return codes[i];
    return EXDEV;
}

/* Between file systems a move is a copy. The image's mv keeps all that a tree would lose: owners, hard links,
 * attributes and special files. */
static int move_by_copy(const struct work *work, struct error *err) {
    AUTO_CLOSE int complaints_fd = memfd_create("complaints", MFD_CLOEXEC);
    int status = run_mv(work, complaints_fd);
    if (status == 0) return 0;
    if (status < 0) return error_set(err, EXDEV, "that is on another file system, and " MV " cannot be run");

    char complaint[512] = "";
    if (pread(complaints_fd, complaint, sizeof complaint - 1, 0) <= 0)
        return error_set(err, EXDEV, MV " failed to copy it to the other file system");
    complaint[strcspn(complaint, "\n")] = '\0';
    return error_set(err, code_of(complaint), "%s", complaint);
}

int work_move(struct work *work, struct error *err) {
    struct stat status;
    if (lstat(work->path, &status) < 0 || make_parent_folders(work->new_path, ACCESSPERMS) < 0 ||
        rename(work->path, work->new_path) < 0) {
        if (errno != EXDEV) return error_errno(err, "move %s to %s", work->path, work->new_path);
        if (move_by_copy(work, err) < 0) return error_wrap(err, "move %s to %s", work->path, work->new_path);
    }
    return entry_emit_outcome(work, work->new_path, err);
}
