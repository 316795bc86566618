/* Workers that read, write, move and remove. */
#include "guest/child.h"
#include "guest/workers/workers.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/store.h"
#include <fcntl.h>
#include <ftw.h>

int work_read(struct work *work, struct error *err) {
    struct stat status;
    AUTO_CLOSE int fd = open(work->path, O_RDONLY | O_NOCTTY);
    if (fd < 0 || fstat(fd, &status) < 0) return error_errno(err, "read %s", work->path);
    if (S_ISDIR(status.st_mode)) return error_set(err, EISDIR, "read %s: it is a folder", work->path);
    child_report_ready();
    return copy_all(fd, STDOUT_FILENO) < 0 ? error_errno(err, "read %s", work->path) : 0;
}

int work_write(struct work *work, struct error *err) {
    if (make_parent_folders(work->path, ACCESSPERMS) < 0) return error_errno(err, "write %s", work->path);
    AUTO_CLOSE int fd = open(work->path, O_WRONLY | O_CREAT | O_TRUNC | O_NOCTTY, DEFFILEMODE);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0) return error_errno(err, "write %s", work->path);
    child_report_ready();
    AUTO(store_free) struct store store = {.fd = fd, .skips_cache = S_ISREG(status.st_mode)};
    if (store_copy(&store, STDIN_FILENO) < 0 || store_finish(&store) < 0 || close(take_fd(&fd)) < 0)
        return error_errno(err, "write %s", work->path);
    return 0;
}

int work_make_folder(struct work *work, struct error *err) {
    if (make_parent_folders(work->path, ACCESSPERMS) < 0 || mkdir(work->path, ACCESSPERMS) < 0)
        return error_errno(err, "make the folder %s", work->path);
    return 0;
}

int work_move(struct work *work, struct error *err) {
    struct stat status;
    if (lstat(work->path, &status) < 0 || make_parent_folders(work->new_path, ACCESSPERMS) < 0 ||
        rename(work->path, work->new_path) < 0)
        return error_errno(err, "move %s to %s", work->path, work->new_path);
    return 0;
}

static struct error *removal_error; /* nftw passes no context */

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    return remove(path) < 0 ? error_errno(removal_error, "remove %s", path) : 0;
}

int work_remove(struct work *work, struct error *err) {
    removal_error = err;
    err->code = 0;
    if ((work->start->recursive ? nftw(work->path, remove_one, 64, FTW_DEPTH | FTW_PHYS)
                                : remove(work->path)) == 0)
        return 0;
    return err->code ? -1 : error_errno(err, "remove %s", work->path);
}
