/* Workers that describe files. */
#include "guest/child.h"
#include "guest/workers/entries.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/walk.h"

int work_stat(struct work *work, struct error *err) {
    struct stat status;
    if (lstat(work->path, &status) < 0) return error_errno(err, "%s", work->path);
    return entry_emit(work, work->path, &status, err);
}

/* A folder further down that cannot be read is listed without its contents. */
int work_list(struct work *work, struct error *err) {
    AUTO(walk_close) struct walk walk;
    AUTO_CLOSEDIR DIR *readable = walk_open(&walk, work->path) < 0 ? NULL : opendir(work->path);
    if (!readable) return error_errno(err, "list %s", work->path);
    child_report_ready();

    while (walk_next(&walk)) {
        walk.descend &= walk.depth < work->start->depth;
        if (walk.error == ENOMEM) return error_no_memory(err);
        if (walk.depth > 0 && !walk.error && entry_emit(work, walk.path, &walk.status, err) < 0) return -1;
    }
    return 0;
}
