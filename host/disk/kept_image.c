#include "host/disk/kept_image.h"

#include "host/disk/snapshot.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#define COPIES ".images"
#define COPY_PIECE_BYTES (8 * MIB)

struct fd_path {
    char text[32];
};

static struct fd_path path_of(int fd) {
    struct fd_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

static int link_image(const struct folder *draft, const char *path) {
    return linkat(AT_FDCWD, path, draft->fd, SNAPSHOT_IMAGE, AT_SYMLINK_FOLLOW);
}

/* Readable by all, as the jail's user must read it; the folders above it are private. */
static int copy_image(const struct folder *draft, int from, carry_on_cb *carry_on, struct error *err) {
    AUTO_CLOSE int to = openat(draft->fd, SNAPSHOT_IMAGE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (to < 0 || fchmod(to, 0644) < 0 || ftruncate(to, lseek(from, 0, SEEK_END)) < 0)
        return error_errno(err, "copy its image");
    for (off_t at = 0; (at = lseek(from, at, SEEK_DATA)) >= 0;) {
        size_t len = MIN((size_t)(lseek(from, at, SEEK_HOLE) - at), COPY_PIECE_BYTES);
        if (lseek(to, at, SEEK_SET) < 0 || sendfile(to, from, &at, len) < 0)
            return error_errno(err, "copy its image");
        if (carry_on(err) < 0) return -1;
    }
    return errno == ENXIO ? 0 : error_errno(err, "copy its image");
}

int kept_image_add(const struct folder *draft, const char *shelf, int image_fd, bool may_change,
                   carry_on_cb *carry_on, struct error *err) {
    if (!may_change && link_image(draft, path_of(image_fd).text) == 0) return 0;
    char shared[PATH_MAX];
    struct stat image;
    if (fstat(image_fd, &image) < 0 ||
        text_format(shared, sizeof shared, "%s/" COPIES "/%lx-%lx-%lx-%lx.%lx", shelf, image.st_dev,
                    image.st_ino, image.st_size, image.st_mtim.tv_sec, image.st_mtim.tv_nsec) < 0)
        return error_errno(err, "examine its image");
    if (link_image(draft, shared) == 0) return 0;
    if (copy_image(draft, image_fd, carry_on, err) < 0 || snapshot_flush(draft, carry_on, err) < 0) return -1;
    /* If this fails, the next snapshot makes a copy of its own. */
    (void)(make_parent_folders(shared, 0700) ?: linkat(draft->fd, SNAPSHOT_IMAGE, AT_FDCWD, shared, 0));
    return 0;
}

int kept_image_lend(const struct folder *draft, int image_fd, carry_on_cb *carry_on, struct error *err) {
    char path[PATH_MAX];
    if (link_image(draft, path_of(image_fd).text) == 0 ||
        (realpath(path_of(image_fd).text, path) && symlinkat(path, draft->fd, SNAPSHOT_IMAGE) == 0))
        return 0;
    return copy_image(draft, image_fd, carry_on, err);
}

void kept_image_sweep(const char *shelf) {
    char path[PATH_MAX];
    AUTO_CLOSEDIR DIR *copies =
        text_format(path, sizeof path, "%s/" COPIES, shelf) < 0 ? NULL : opendir(path);
    struct stat status;
    for (struct dirent *copy; copies && (copy = readdir(copies));)
        if (fstatat(dirfd(copies), copy->d_name, &status, 0) == 0 && S_ISREG(status.st_mode) &&
            status.st_nlink == 1)
            unlinkat(dirfd(copies), copy->d_name, 0);
}
