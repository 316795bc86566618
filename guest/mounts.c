#include "guest/mounts.h"

#include "guest/kernel.h"
#include "protocol/base/io.h"
#include "protocol/message.h"
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#define PLAIN (MS_NOSUID | MS_NODEV)

static const struct mount early_mounts[] = {
    {"devtmpfs", "/dev", MS_NOSUID, "mode=755,size=1m"},
    {"sysfs", "/sys", PLAIN | MS_NOEXEC, NULL},
    {"proc", "/proc", PLAIN | MS_NOEXEC, NULL},
    {0},
};

static const struct mount late_mounts[] = {
    {"devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
    {"tmpfs", "/dev/shm", PLAIN, "mode=1777,size=50%"},
    {"tmpfs", "/run", PLAIN, "mode=755,size=10%"},
    {"cgroup2", "/sys/fs/cgroup", PLAIN | MS_NOEXEC, NULL},
    {0},
};

static const struct {
    const char *type, *option;
} options[] = {
    {"devtmpfs", "CONFIG_DEVTMPFS"},  {"sysfs", "CONFIG_SYSFS"},  {"proc", "CONFIG_PROC_FS"},
    {"devpts", "CONFIG_UNIX98_PTYS"}, {"tmpfs", "CONFIG_TMPFS"},  {"cgroup2", "CONFIG_CGROUPS"},
    {"overlay", "CONFIG_OVERLAY_FS"}, {"ext4", "CONFIG_EXT4_FS"},
};

static const struct {
    const char *path, *target;
} symlinks[] = {
    {"/dev/fd", "/proc/self/fd"},
    {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"},
    {"/dev/stderr", "/proc/self/fd/2"},
};

int mount_one(const char *source, const struct mount *what, struct error *err) {
    if (make_folders(what->path, 0755) == 0 &&
        mount(source, what->path, what->type, what->flags, what->options) == 0)
        return 0;
    /* Without its option tmpfs is still there, but cannot be mounted or takes no size. */
    bool is_missing = errno == ENODEV || (errno == EINVAL && strcmp(what->type, "tmpfs") == 0);
    for (size_t i = 0; is_missing && i < COUNT_OF(options); i++)
        if (strcmp(options[i].type, what->type) == 0) return kernel_lacks(options[i].option, err);
    return error_errno(err, "mount %s on %s", source, what->path);
}

/* ext4 would refuse a read-only device whose journal has not been replayed. */
bool mount_read_only(const char *device, const char *path) {
    const struct mount ways[] = {
        {"squashfs", path, MS_RDONLY | MS_SILENT, NULL},
        {"erofs", path, MS_RDONLY | MS_SILENT, NULL},
        {"ext4", path, MS_RDONLY | MS_SILENT, NULL},
        {"ext4", path, MS_RDONLY | MS_SILENT, "noload"},
    };
    struct error ignored;
    for (size_t i = 0; i < COUNT_OF(ways); i++)
        if (mount_one(device, &ways[i], &ignored) == 0) return true;
    return false;
}

static bool is_mount_point(const char *path) {
    struct statx status;
    return statx(AT_FDCWD, path, 0, 0, &status) == 0 && status.stx_attributes & STATX_ATTR_MOUNT_ROOT;
}

static int mount_all(const struct mount *table, struct error *err) {
    for (; table->type; table++)
        if (!is_mount_point(table->path) && mount_one(table->type, table, err) < 0) return -1;
    return 0;
}

int mounts_early(struct error *err) {
    return mount_all(early_mounts, err);
}

int mounts_switch_root(const char *folder, struct error *err) {
    if (chdir(folder) < 0) return error_errno(err, "enter the new root");
    for (const struct mount *early = early_mounts; early->type; early++)
        if (make_folders(early->path + 1, 0755) < 0 ||
            mount(early->path, early->path + 1, NULL, MS_MOVE, NULL) < 0)
            return error_errno(err, "move %s to the new root", early->path);
    if (mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 || chdir("/") < 0)
        return error_errno(err, "switch to the new root");
    return 0;
}

/* As a mount point it is passed over later, also by a baked supervisor. */
int mounts_keep_run(struct error *err) {
    if (mount_one("/run", &(struct mount){"none", "/run", MS_BIND, NULL}, err) < 0) return -1;
    return mount_one("tmpfs", &(struct mount){"tmpfs", LEASE_FOLDER, PLAIN, "mode=711,size=10%"}, err);
}

int mounts_late(struct error *err) {
    if (mount_all(late_mounts, err) < 0) return -1;
    for (size_t i = 0; i < COUNT_OF(symlinks); i++)
        if (symlink(symlinks[i].target, symlinks[i].path) < 0 && errno != EEXIST)
            return error_errno(err, "make %s", symlinks[i].path);
    return 0;
}

/* A name cannot be replaced while anything in the caller's namespace is mounted on it. The copy of the root
 * lasts as long as its descriptor. */
int mounts_enter_bare_root(struct error *err) {
    int fd = open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (fd < 0 || unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        umount2("/", MNT_DETACH) < 0 || fchdir(fd) < 0 || chroot(".") < 0)
        return error_errno(err, "enter the root");
    return 0;
}
