#include "guest/workers/entries.h"

#include "guest/workers/attributes.h"
#include "protocol/base/text.h"
#include <unistd.h>

static void describe_target(struct file_entry *entry) {
    static char target[PATH_MAX];
    ssize_t len = readlink(entry->path, target, sizeof target - 1);
    target[MAX(len, 0)] = '\0';
    entry->target = target;

    struct stat status;
    if (stat(entry->path, &status) < 0) return;
    struct file_entry end = record_from_stat(target, &status).entry;
    entry->target_type = end.type;
    entry->target_mode = end.mode;
}

struct file_entry entry_describe(const struct work *work, const char *path, const struct stat *status) {
    const char *prefix = work->start->attribute_prefix;
    struct file_entry entry = record_from_stat(path, status).entry;
    entry.owner = user_name_of(status->st_uid);
    entry.group = group_name_of(status->st_gid);
    if (entry.type == ENTRY_SYMLINK) describe_target(&entry);
    if (prefix[0]) entry.attributes = attributes_read(path, prefix);
    return entry;
}

int entry_emit(struct work *work, const char *path, const struct stat *status, struct error *err) {
    return work_emit(work, &(struct record){RECORD_ENTRY, .entry = entry_describe(work, path, status)}, err);
}

/* Above a symlink is the parent of its target. The root is the empty path here. */
static int go_up(char path[static PATH_MAX]) {
    char real[PATH_MAX];
    struct stat status;
    if (lstat(path, &status) == 0 && S_ISLNK(status.st_mode) &&
        (!realpath(path, real) || text_format(path, PATH_MAX, "%s", real) < 0))
        return -1;
    char *slash = strrchr(path, '/');
    if (slash) *slash = '\0';
    return 0;
}

/* Leaves out ".", ".." and needless slashes. */
static int clean_path(const char *path, char out[static PATH_MAX]) {
    out[0] = '\0';
    for (size_t len; *(path += strspn(path, "/")); path += len) {
        len = strcspn(path, "/");
        size_t used = strlen(out);
        if (len == 1 && path[0] == '.') continue;
        bool is_up = len == 2 && text_starts_with(path, "..");
        if ((is_up ? go_up(out) : text_format(out + used, PATH_MAX - used, "/%.*s", (int)len, path)) < 0)
            return -1;
    }
    return out[0] ? 0 : text_format(out, PATH_MAX, "/");
}

int entry_emit_outcome(struct work *work, const char *path, struct error *err) {
    if (!work->start->describe) return 0;
    char clean[PATH_MAX];
    struct stat status;
    if (clean_path(path, clean) < 0 || lstat(clean, &status) < 0)
        return error_errno(err, "describe %s", path);
    return entry_emit(work, clean, &status, err);
}
