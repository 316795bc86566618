#include "guest/boot.h"

#include "guest/kernel.h"
#include "guest/mounts.h"
#include "guest/stack.h"
#include "guest/user.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/boot.h"
#include <fcntl.h>
#include <glob.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#define DISK_WAIT_MS 10000

/* Mount points, in memory since the root may be read-only. */
#define STAGE "/run"
#define IMAGE STAGE "/image"
#define DISK STAGE "/disk"
#define NEW_ROOT STAGE "/root"

static bool look_for_disk_by_place(const char *serial, char device[static PATH_MAX]) {
    size_t place = strcmp(serial, IMAGE_SERIAL) == 0      ? 0
                   : strcmp(serial, WRITABLE_SERIAL) == 0 ? 1
                                                          : 2 + strtoul(strrchr(serial, '-') + 1, NULL, 10);
    snprintf(device, PATH_MAX, "/dev/vd%c", (char)('a' + place));
    return access(device, F_OK) == 0;
}

bool boot_look_for_disk(const char *serial, char device[static PATH_MAX]) {
    if (kernel_was_given(DISKS_IN_ORDER)) return look_for_disk_by_place(serial, device);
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

/* Its first mount lies hidden under the root. This one is attached nowhere, and ends with its last user. */
int boot_open_writable_disk(void) {
    char device[PATH_MAX];
    if (!boot_look_for_disk(WRITABLE_SERIAL, device)) return -1;
    AUTO_CLOSE int setup = fsopen("ext4", FSOPEN_CLOEXEC);
    if (setup < 0 || fsconfig(setup, FSCONFIG_SET_STRING, "source", device, 0) < 0 ||
        fsconfig(setup, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    int mount_fd = fsmount(setup, FSMOUNT_CLOEXEC, 0);
    return mount_fd < 0 ? -1 : openat(mount_fd, ".", O_RDONLY | O_CLOEXEC);
}

static int find_disk(const char *serial, char device[static PATH_MAX], struct error *err) {
    for (uint64_t deadline_ms = monotonic_ms() + DISK_WAIT_MS; !boot_look_for_disk(serial, device);
         usleep(5000))
        if (monotonic_ms() > deadline_ms) return kernel_lacks("CONFIG_VIRTIO_BLK or CONFIG_VIRTIO_PCI", err);
    return 0;
}

/* Returns 1 for a stack. On a partitioned disk the root is the first partition that has an /sbin. */
static int mount_image(char lower[static STACK_LIST_BYTES], struct error *err) {
    char device[PATH_MAX], pattern[PATH_MAX + 8];
    if (find_disk(IMAGE_SERIAL, device, err) < 0) return -1;
    int is_stack = stack_mount(device, STAGE, lower, err);
    if (is_stack) return is_stack;
    snprintf(lower, STACK_LIST_BYTES, IMAGE);
    if (mount_read_only(device, IMAGE)) return 0;

    AUTO(globfree) glob_t partitions = {0};
    snprintf(pattern, sizeof pattern, "%s[0-9]*", device);
    glob(pattern, 0, NULL, &partitions);
    for (size_t i = 0; i < partitions.gl_pathc; i++) {
        if (!mount_read_only(partitions.gl_pathv[i], IMAGE)) continue;
        if (faccessat(AT_FDCWD, IMAGE "/sbin", F_OK, AT_SYMLINK_NOFOLLOW) == 0) return 0;
        umount(IMAGE);
    }
    return error_set(
        err, EINVAL,
        "the image is damaged, or holds no root in squashfs, erofs or ext4 that this kernel reads");
}

static int mount_writable_disk(struct error *err) {
    /* noinit_itable: the disk is a sparse file, so it reads as zeros without the kernel writing them. The
     * prefetch, which Linux has from 5.13 on, would wake a thread in each restored copy. */
    static const struct mount disk = {"ext4", DISK, MS_NOATIME,
                                      "noinit_itable,discard,no_prefetch_block_bitmaps"};
    static const struct mount older_disk = {"ext4", DISK, MS_NOATIME, "noinit_itable,discard"};
    char device[PATH_MAX];
    if (find_disk(WRITABLE_SERIAL, device, err) < 0) return -1;
    return mount_one(device, &disk, err) == 0 ? 0 : mount_one(device, &older_disk, err);
}

/* `lower` is NULL for the image on its own disk. Without the writable disk, changes stay in memory. */
static int switch_to_overlay(const char *lower, bool has_disk, struct error *err) {
    char image[STACK_LIST_BYTES];
    if (mount_one("tmpfs", &(struct mount){"tmpfs", STAGE, 0, "mode=755"}, err) < 0) return -1;
    int is_stack = lower ? 0 : mount_image(image, err);
    if (is_stack < 0 || (has_disk && mount_writable_disk(err) < 0)) return -1;
    if (make_folders(DISK UPPER_LAYER, 0755) < 0 || make_folders(DISK "/work", 0755) < 0)
        return error_errno(err, "prepare the writable layer");

    char options[STACK_LIST_BYTES + 128];
    snprintf(options, sizeof options,
             "lowerdir=%s,upperdir=" DISK UPPER_LAYER ",workdir=" DISK "/work,redirect_dir=on",
             OR_DEFAULT(lower, image));
    if (mount_one("overlay", &(struct mount){"overlay", NEW_ROOT, MS_NOATIME, options}, err) < 0) return -1;
    if (mounts_switch_root(NEW_ROOT, err) < 0) return -1;
    if (is_stack) user_follow_containers();
    return is_stack ? mounts_keep_run(err) : 0;
}

static bool is_in_kilns_initramfs(const struct statfs *root) {
    return (root->f_type == TMPFS_MAGIC || root->f_type == RAMFS_MAGIC) && access(BAKED_SUPERVISOR, F_OK) < 0;
}

static int hand_over_to(const char *init, struct error *err) {
    execl(init, init, NULL);
    return error_errno(err, "run the image's %s", init);
}

static int make_root_writable(struct error *err) {
    struct statfs root;
    if (statfs("/", &root) < 0) return error_errno(err, "examine the root");
    if (is_in_kilns_initramfs(&root)) {
        if (kernel_load_bundled_modules(err) < 0 || switch_to_overlay(NULL, true, err) < 0) return -1;
        return access(BAKED_SUPERVISOR, F_OK) == 0 ? hand_over_to(BAKED_SUPERVISOR, err) : 0;
    }
    bool has_disk = kernel_was_started_by_kiln();
    if (!(root.f_flags & ST_RDONLY)) return 0;
    /* A file system that cannot be written accepts the remount and stays as it was. */
    if (!has_disk && mount(NULL, "/", NULL, MS_REMOUNT, NULL) == 0 && access("/", W_OK) == 0) return 0;
    return switch_to_overlay("/", has_disk, err);
}

int boot_root(struct error *err) {
    if (kernel_check(err) < 0 || mounts_early(err) < 0 || make_root_writable(err) < 0) return -1;
    bool is_service = faccessat(AT_FDCWD, BAKED_SERVICE, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
    return is_service ? hand_over_to("/sbin/init", err) : mounts_late(err);
}
