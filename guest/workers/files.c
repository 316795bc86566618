/* Workers that read, write and remove. */
#include "guest/child.h"
#include "guest/workers/attributes.h"
#include "guest/workers/entries.h"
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
    if (store_copy(&store, STDIN_FILENO) < 0 || store_finish(&store) < 0)
        return error_errno(err, "write %s", work->path);
    const struct start *start = work->start;
    if (start->attribute_prefix[0] &&
        attributes_replace(fd, start->attribute_prefix, start->attributes, err) < 0)
        return error_wrap(err, "write %s", work->path);
    if (close(take_fd(&fd)) < 0) return error_errno(err, "write %s", work->path);
    return entry_emit_outcome(work, work->path, err);
}

/* What is in the way is described too, as a folder there may be all that the caller wanted. */
int work_make_folder(struct work *work, struct error *err) {
    if (make_parent_folders(work->path, ACCESSPERMS) == 0 && mkdir(work->path, ACCESSPERMS) == 0)
        return entry_emit_outcome(work, work->path, err);
    error_format_errno(err, "make the folder %s", work->path);
    struct error ignored;
    if (err->code == EEXIST) entry_emit_outcome(work, work->path, &ignored);
    return -1;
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
