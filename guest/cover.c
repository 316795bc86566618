#include "guest/cover.h"

#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

/* A symlink to nothing, as /etc/resolv.conf often is, cannot be mounted on. */
static int put_on(const struct cover *cover) {
    AUTO_CLOSE int fd = open(cover->stand_in, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    mkdir("/etc", 0755);
    if (access(cover->path, F_OK) < 0) unlink(cover->path);
    mknod(cover->path, S_IFREG | 0644, 0);
    return fd < 0 || mount(cover->stand_in, cover->path, NULL, MS_BIND, NULL) < 0 ? -1 : take_fd(&fd);
}

void cover_set(struct cover *cover, const char *text) {
    char line[128];
    size_t len = (size_t)snprintf(line, sizeof line, "%.126s\n", text);
    if (cover->fd < 0) cover->fd = put_on(cover);
    if (cover->fd < 0 || pwrite(cover->fd, line, len, 0) < 0 ||
        (len < cover->len && ftruncate(cover->fd, (off_t)len) < 0))
        fprintf(stderr, "kiln-init: set %s: %m\n", cover->path);
    cover->len = len;
}
