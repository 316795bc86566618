#include "guest/workers/in_volume.h"

#include "guest/child.h"
#include "guest/workers/entries.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/store.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>
#include <sys/random.h>

/* Here and below, failures are -1 and errno, unless there is an `err`. A change of owner clears set-id bits,
 * so the mode comes second. */
static int set_permissions(const struct start *start, const char *path) {
    if (chown(path, (uid_t)start->uid, (gid_t)start->gid) < 0) return -1;
    return start->mode < 0 ? 0 : chmod(path, (mode_t)start->mode);
}

static int make_parents(const struct start *start, const char *path) {
    char parent[PATH_MAX];
    for (const char *slash = path; !start->no_parents && (slash = strchr(slash + 1, '/'));) {
        if (text_format(parent, sizeof parent, "%.*s", (int)(slash - path), path) < 0) return -1;
        if (mkdir(parent, ACCESSPERMS) < 0 ? errno != EEXIST
                                           : chown(parent, (uid_t)start->uid, (gid_t)start->gid) < 0)
            return -1;
    }
    return 0;
}

/* ---- Writing. The file has no name until it is whole. ---- */

struct draft {
    int fd;
    char path[PATH_MAX], folder[PATH_MAX]; /* where it goes, past any symlink */
    struct stat replaced;                  /* its mode is 0 if there is no such file */
};

static int open_draft(struct draft *draft, const struct work *work) {
    if (make_parents(work->start, work->path) < 0) return -1;
    if (!realpath(work->path, draft->path) || stat(draft->path, &draft->replaced) < 0)
        memcpy(draft->path, work->path, sizeof draft->path);
    mode_t mode = draft->replaced.st_mode;
    if (S_ISDIR(mode) || (mode && work->start->exclusive)) {
        errno = S_ISDIR(mode) ? EISDIR : EEXIST;
        return -1;
    }
    memcpy(draft->folder, draft->path, sizeof draft->folder);
    strrchr(draft->folder, '/')[1] = '\0';
    return draft->fd = open(draft->folder, O_TMPFILE | O_WRONLY, DEFFILEMODE);
}

/* What is not given is taken from the file that it replaces. */
static int permit_draft(const struct draft *draft, const struct start *start) {
    const struct stat *old = &draft->replaced;
    if (old->st_mode && (fchown(draft->fd, old->st_uid, old->st_gid) < 0 ||
                         fchmod(draft->fd, old->st_mode & ACCESSPERMS) < 0))
        return -1;
    if (fchown(draft->fd, (uid_t)start->uid, (gid_t)start->gid) < 0) return -1;
    return start->mode < 0 ? 0 : fchmod(draft->fd, (mode_t)start->mode);
}

/* A link cannot replace a file, so that goes by way of a second name. */
static int name_draft(const struct draft *draft, bool is_exclusive) {
    if (linkat(draft->fd, "", AT_FDCWD, draft->path, AT_EMPTY_PATH) == 0) return 0;
    char passing[PATH_MAX];
    uint64_t number = 0;
    if (errno != EEXIST || is_exclusive || getrandom(&number, sizeof number, 0) < 0 ||
        text_format(passing, sizeof passing, "%s.kiln-%016" PRIx64, draft->folder, number) < 0 ||
        linkat(draft->fd, "", AT_FDCWD, passing, AT_EMPTY_PATH) < 0)
        return -1;
    if (rename(passing, draft->path) == 0) return 0;
    int cause = errno;
    unlink(passing);
    errno = cause;
    return -1;
}

static int write_whole(struct work *work, struct error *err) {
    struct draft draft = {0};
    AUTO_CLOSE int fd = open_draft(&draft, work);
    if (fd < 0) return error_errno(err, "write %s", work->path);
    child_report_ready();
    AUTO(store_free) struct store store = {.fd = fd, .skips_cache = true};
    if (store_copy(&store, STDIN_FILENO) < 0 || store_finish(&store) < 0 ||
        permit_draft(&draft, work->start) < 0 || fsync(fd) < 0 ||
        name_draft(&draft, work->start->exclusive) < 0)
        return error_errno(err, "write %s", work->path);
    return entry_emit_outcome(work, work->path, err);
}

/* ---- The other changes ---- */

/* What is in the way is described too, as elsewhere. */
static int make_folder(struct work *work, struct error *err) {
    if (make_parents(work->start, work->path) == 0 && mkdir(work->path, ACCESSPERMS) == 0 &&
        set_permissions(work->start, work->path) == 0)
        return entry_emit_outcome(work, work->path, err);
    error_format_errno(err, "make the folder %s", work->path);
    struct error ignored;
    if (err->code == EEXIST) entry_emit_outcome(work, work->path, &ignored);
    return -1;
}

static int permit(struct work *work, struct error *err) {
    if (set_permissions(work->start, work->path) < 0) return error_errno(err, "change %s", work->path);
    return entry_emit_outcome(work, work->path, err);
}

/* That would empty it, and then fail. */
static int remove_below_top(struct work *work, struct error *err) {
    struct stat top, doomed;
    if (stat("/", &top) == 0 && lstat(work->path, &doomed) == 0 && top.st_ino == doomed.st_ino)
        return error_set(err, EINVAL, "the top folder of a volume cannot be removed");
    return work_remove(work, err);
}

/* ---- Confinement ---- */

static const struct {
    const char *operation;
    worker *run;
    bool changes;
} workers[] = {
    {"read", work_read, false},         {"stat", work_stat, false}, {"list", work_list, false},
    {"write", write_whole, true},       {"permit", permit, true},   {"make_folder", make_folder, true},
    {"remove", remove_below_top, true},
};

static int enter(const char *mount, struct error *err) {
    struct statx top;
    if (statx(AT_FDCWD, mount, 0, 0, &top) < 0 || !(top.stx_attributes & STATX_ATTR_MOUNT_ROOT))
        return error_set(err, EBUSY, "the sandbox has nothing mounted at %s", mount);
    return chroot(mount) < 0 || chdir("/") < 0 ? error_errno(err, "enter %s", mount) : 0;
}

int work_in_volume(struct work *work, struct error *err) {
    for (size_t i = 0; i < COUNT_OF(workers); i++) {
        if (strcmp(work->start->operation, workers[i].operation) != 0) continue;
        if (enter(work->start->mount, err) < 0) return -1;
        /* Opened first, as syncfs reports the errors that have come since. */
        AUTO_CLOSE int top = open("/", O_RDONLY | O_DIRECTORY);
        if (workers[i].run(work, err) < 0) return -1;
        return workers[i].changes && syncfs(top) < 0 ? error_errno(err, "write out the volume") : 0;
    }
    return error_set(err, ENOSYS, "this supervisor has no operation \"%s\" in volumes",
                     work->start->operation);
}
