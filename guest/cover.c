#include "guest/cover.h"

#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

/* For gVisor, where nothing that is written to the root is ever kept. */
static int put_in_place(const struct cover *cover) {
    unlink(cover->path);
    return open(cover->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
}

/* Unlike mount, these calls cover a symlink itself. /etc/resolv.conf often is one, and may lead nowhere. */
static int put_on(const struct cover *cover) {
    AUTO_CLOSE int fd = open(cover->stand_in, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    mkdir("/etc", 0755);
    mknod(cover->path, S_IFREG | 0644, 0);
    AUTO_CLOSE int tree =
        fd < 0 ? -1 : open_tree(AT_FDCWD, cover->stand_in, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (tree < 0 && errno == ENOSYS) return put_in_place(cover);
    if (tree < 0 || move_mount(tree, "", AT_FDCWD, cover->path, MOVE_MOUNT_F_EMPTY_PATH) < 0) return -1;
    return take_fd(&fd);
}

void cover_set(struct cover *cover, const char *text) {
    char line[256];
    size_t len = (size_t)snprintf(line, sizeof line, "%.254s\n", text);
    if (cover->fd < 0) cover->fd = put_on(cover);
    if (cover->fd < 0 || pwrite(cover->fd, line, len, 0) < 0 ||
        (len < cover->len && ftruncate(cover->fd, (off_t)len) < 0))
        fprintf(stderr, "kiln-init: set %s: %m\n", cover->path);
    cover->len = len;
}

void cover_lift(struct cover *cover) {
    if (cover->fd >= 0) umount2(cover->path, MNT_DETACH | UMOUNT_NOFOLLOW);
    close_fd(&cover->fd);
}
