#include "guest/boot.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include "protocol/disks.h"
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define DISK_WAIT_MS 10000
#define PLAIN (MS_NOSUID | MS_NODEV)

struct mount {
    const char *type, *path;
    unsigned long flags;
    const char *options;
};

static const struct mount early_mounts[] = {
    {"devtmpfs", "/dev", MS_NOSUID, "mode=755,size=1m"},
    {"sysfs", "/sys", PLAIN | MS_NOEXEC, NULL},
    {0},
};

static const struct mount late_mounts[] = {
    {"proc", "/proc", PLAIN | MS_NOEXEC, NULL},
    {"devpts", "/dev/pts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"},
    {"tmpfs", "/dev/shm", PLAIN, "mode=1777,size=50%"},
    {"tmpfs", "/run", PLAIN, "mode=755,size=10%"},
    {"cgroup2", "/sys/fs/cgroup", PLAIN | MS_NOEXEC, NULL},
    {0},
};

static const struct {
    const char *path, *target;
} symlinks[] = {
    {"/dev/fd", "/proc/self/fd"},
    {"/dev/stdin", "/proc/self/fd/0"},
    {"/dev/stdout", "/proc/self/fd/1"},
    {"/dev/stderr", "/proc/self/fd/2"},
};

static int mount_one(const char *source, const struct mount *what, struct error *err) {
    if (make_folders(what->path, 0755) < 0 ||
        mount(source, what->path, what->type, what->flags, what->options) < 0)
        return error_errno(err, "mount %s on %s", source, what->path);
    return 0;
}

static int mount_all(const struct mount *table, struct error *err) {
    for (; table->type; table++)
        if (mount_one(table->type, table, err) < 0) return -1;
    return 0;
}

/* The names sort in the order of their dependencies. The files are removed, as they are in memory. */
static int load_modules(struct error *err) {
    AUTO(globfree) glob_t found = {0};
    glob("/modules/*.ko", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];
        AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
        if (fd < 0 || (syscall(SYS_finit_module, fd, "", 0) < 0 && errno != EEXIST))
            return error_errno(err, "load %s", path);
        unlink(path);
    }
    return 0;
}

static bool look_for_disk(const char *serial, char device[static PATH_MAX]) {
    AUTO_CLOSEDIR DIR *disks = opendir("/sys/block");
    for (struct dirent *disk; disks && (disk = readdir(disks));) {
        char path[PATH_MAX], found[64];
        snprintf(path, sizeof path, "%s/serial", disk->d_name);
        snprintf(device, PATH_MAX, "/dev/%s", disk->d_name);
        if (read_text_at(dirfd(disks), path, found, sizeof found) == 0 && strcmp(found, serial) == 0)
            return access(device, F_OK) == 0;
    }
    return false;
}

static int find_disk(const char *serial, char device[static PATH_MAX], struct error *err) {
    for (uint64_t deadline_ms = monotonic_ms() + DISK_WAIT_MS; !look_for_disk(serial, device); usleep(5000))
        if (monotonic_ms() > deadline_ms)
            return error_set(err, ENODEV, "no disk has the serial \"%s\"", serial);
    return 0;
}

static int mount_image(struct error *err) {
    static const char *const types[] = {"squashfs", "erofs", "ext4"};
    char device[PATH_MAX];
    if (find_disk(IMAGE_SERIAL, device, err) < 0) return -1;
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (mount_one(device, &(struct mount){types[i], "/image", MS_RDONLY | MS_SILENT, NULL}, err) == 0)
            return 0;
    return error_set(err, EINVAL, "the image is damaged, or is not squashfs, erofs or ext4; build it again");
}

static int mount_overlay(struct error *err) {
    /* noinit_itable: the disk is a sparse file, so it reads as zeros without the kernel writing them. */
    static const struct mount disk = {"ext4", "/disk", MS_NOATIME, "noinit_itable,discard"};
    static const struct mount overlay = {
        "overlay", "/new-root", MS_NOATIME,
        "lowerdir=/image,upperdir=/disk/upper,workdir=/disk/work,redirect_dir=on"};
    char device[PATH_MAX];
    if (find_disk(WRITABLE_SERIAL, device, err) < 0 || mount_one(device, &disk, err) < 0) return -1;
    if (make_folders("/disk/upper", 0755) < 0 || make_folders("/disk/work", 0755) < 0)
        return error_errno(err, "prepare the writable disk");
    return mount_one("overlay", &overlay, err);
}

static int enter_root(struct error *err) {
    if (chdir("/new-root") < 0) return error_errno(err, "enter the new root");
    for (const struct mount *early = early_mounts; early->type; early++)
        if (make_folders(early->path + 1, 0755) < 0 ||
            mount(early->path, early->path + 1, NULL, MS_MOVE, NULL) < 0)
            return error_errno(err, "move %s to the new root", early->path);
    if (mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 || chdir("/") < 0)
        return error_errno(err, "switch to the new root");
    return 0;
}

int boot_root(struct error *err) {
    if (mount_all(early_mounts, err) < 0 || load_modules(err) < 0 || mount_image(err) < 0 ||
        mount_overlay(err) < 0 || enter_root(err) < 0 || mount_all(late_mounts, err) < 0)
        return -1;
    for (size_t i = 0; i < COUNT_OF(symlinks); i++)
        if (symlink(symlinks[i].target, symlinks[i].path) < 0 && errno != EEXIST)
            return error_errno(err, "make %s", symlinks[i].path);
    return 0;
}
