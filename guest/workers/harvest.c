/* Workers that send what a step of a build has made. Both see the root alone, without what is mounted on it.
 */
#include "guest/boot.h"
#include "guest/child.h"
#include "guest/mounts.h"
#include "guest/workers/members.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include "protocol/base/walk.h"
#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <sys/xattr.h>

static int send_match(struct sending *sending, const char *path, struct error *err) {
    struct stat status;
    char real[PATH_MAX];
    if (!realpath(path, real) || stat(real, &status) < 0) return error_errno(err, "%s", path);
    bool is_folder = S_ISDIR(status.st_mode);
    struct member member = {is_folder ? "." : basename(path), .is_named = !is_folder};
    if (members_send(sending, real, &status, member, err) < 0) return -1;
    return is_folder ? members_send_content(sending, real, "", err) : 0;
}

int work_gather(struct work *work, struct error *err) {
    struct sending sending = {.work = work};
    AUTO(globfree) glob_t found = {0};
    if (mounts_enter_bare_root(err) < 0) return -1;
    child_report_ready();
    glob(work->path, GLOB_PERIOD | GLOB_NOMAGIC, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i], *name = basename(path);
        bool is_dots = strcmp(path, work->path) != 0 && (strcmp(name, ".") == 0 || strcmp(name, "..") == 0);
        if (!is_dots && send_match(&sending, path, err) < 0) return -1;
    }
    return members_finish(&sending, err);
}

static bool has_mark(const char *path, const char *name) {
    return lgetxattr(path, name, NULL, 0) > 0;
}

/* Of a folder that was renamed, overlayfs notes only the old name. It is sent whole, from the root. */
static int send_change(struct sending *sending, struct walk *walk, struct error *err) {
    const char *path = walk->path + strlen("./");
    bool is_renamed = walk->descend && has_mark(path, "trusted.overlay.redirect");
    bool is_opaque = is_renamed || (walk->descend && has_mark(path, "trusted.overlay.opaque"));
    if (members_send(sending, path, &walk->status, (struct member){path, .is_opaque = is_opaque}, err) < 0)
        return -1;
    if (!is_renamed) return 0;
    char folder[PATH_MAX];
    walk->descend = false;
    if (text_format(folder, sizeof folder, "/%s/", path) < 0) return error_errno(err, "read /%s", path);
    return members_send_content(sending, folder, folder + 1, err);
}

int work_changes(struct work *work, struct error *err) {
    struct sending sending = {.work = work};
    AUTO(walk_close) struct walk walk = {0};
    if (getppid() != 1) return error_set(err, ENOTSUP, "the image keeps an init of its own");
    kill(-1, SIGKILL);
    AUTO_CLOSE int disk_fd = boot_open_writable_disk();
    if (disk_fd < 0) return error_errno(err, "open the writable disk");
    if (mounts_enter_bare_root(err) < 0) return -1;
    if (fchdir(disk_fd) < 0 || chdir("." UPPER_LAYER) < 0 || walk_open(&walk, ".") < 0)
        return error_errno(err, "open the writable layer");
    child_report_ready();
    while (walk_next(&walk)) {
        if ((errno = walk.error)) return error_errno(err, "read %s", walk.path + 1);
        if (walk.depth && send_change(&sending, &walk, err) < 0) return -1;
    }
    return members_finish(&sending, err);
}
