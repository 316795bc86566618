#include "host/disk/memories.h"

#include "host/disk/templates.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#define POLL_US 5000

/* The files are never written out, so none is taken that an earlier boot has left. */
static int locate(char path[static PATH_MAX], const char *shelf, const struct snapshot *snapshot) {
    char boot[48];
    struct stat packed;
    if (read_text_at(AT_FDCWD, "/proc/sys/kernel/random/boot_id", boot, sizeof boot) < 0 ||
        fstat(snapshot->parts[PART_MEMORY], &packed) < 0)
        return -1;
    return text_format(path, PATH_MAX, "%s/%.36s-%" PRIx64 "-%lx-%lx", shelf, boot,
                       snapshot->manifest.created_ns, packed.st_dev, packed.st_ino);
}

/* Open to all, as a jail's user reads it; its folders keep everyone else out. */
static int unpack(const struct snapshot *snapshot, const char *path, carry_on_cb *carry_on,
                  struct error *err) {
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || fchmod(fd, 0444) < 0 || ftruncate(fd, (off_t)snapshot->manifest.memory_bytes) < 0)
        return error_errno(err, "make a file for its memory");
    return snapshot_read_part(snapshot, PART_MEMORY, fd, carry_on, err);
}

int memories_take(const char *shelf, const struct snapshot *snapshot, const char *path, carry_on_cb *carry_on,
                  struct error *err) {
    char shared[PATH_MAX];
    if (locate(shared, shelf, snapshot) < 0) return error_errno(err, "name its memory");
    AUTO_CLOSE int claim = -1;
    while ((claim = templates_claim(shelf, basename(shared))) < 0 && errno == EAGAIN) {
        if (link(shared, path) == 0) return 0;
        if (carry_on(err) < 0) return -1;
        usleep(POLL_US);
    }
    if (link(shared, path) == 0) return 0;
    if (unpack(snapshot, path, carry_on, err) < 0) return -1;
    /* Where that cannot be, each VM has a copy. */
    return link(path, shared) < 0 && errno == EIO ? error_errno(err, "share its memory") : 0;
}

void memories_sweep(const char *shelf) {
    AUTO_CLOSEDIR DIR *files = opendir(shelf);
    struct stat status;
    for (struct dirent *file; files && (file = readdir(files));)
        if (file->d_name[0] != '.' && fstatat(dirfd(files), file->d_name, &status, 0) == 0 &&
            status.st_nlink == 1)
            unlinkat(dirfd(files), file->d_name, 0);
}
