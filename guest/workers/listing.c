/* Workers that describe files. */
#include "guest/child.h"
#include "guest/workers/workers.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/walk.h"

static int emit_entry(struct work *work, const char *path, const struct stat *status, struct error *err) {
    char target[PATH_MAX] = "";
    if (S_ISLNK(status->st_mode) && readlink(path, target, sizeof target - 1) < 0) target[0] = '\0';

    struct record record = record_from_stat(path, status);
    record.entry.target = target;
    record.entry.owner = user_name_of(status->st_uid);
    record.entry.group = group_name_of(status->st_gid);
    return work_emit(work, &record, err);
}

int work_stat(struct work *work, struct error *err) {
    struct stat status;
    if (lstat(work->path, &status) < 0) return error_errno(err, "%s", work->path);
    return emit_entry(work, work->path, &status, err);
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
        if (walk.depth > 0 && !walk.error && emit_entry(work, walk.path, &walk.status, err) < 0) return -1;
    }
    return 0;
}
