/* Workers that describe files. */
#include "guest/child.h"
#include "guest/workers/workers.h"
#include "protocol/base/cleanup.h"
#include "protocol/tree/walk.h"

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
    AUTO_CLOSEDIR DIR *readable = opendir(work->path);
    AUTO(walk_close) FTS *walk = readable ? walk_open(work->path) : NULL;
    if (!walk) return error_errno(err, "list %s", work->path);
    child_report_ready();

    for (FTSENT *item; (item = fts_read(walk));) {
        if (item->fts_level == FTS_ROOTLEVEL || !walk_is_first_visit(item)) continue;
        if ((uint64_t)item->fts_level >= work->start->depth) fts_set(walk, item, FTS_SKIP);
        if (emit_entry(work, item->fts_path, item->fts_statp, err) < 0) return -1;
    }
    return errno ? error_errno(err, "list %s", work->path) : 0;
}
