#include "host/gvisor/room.h"

#include "host/gvisor/ids.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define SITE "/tmp"

struct bind {
    const char *host_path, *path; /* the latter without its first slash */
    enum { READ_ONLY, IF_THERE, WRITABLE } kind;
    int fd; /* of a detached copy of the mount */
};

static int copy_mount(struct bind *bind) {
    if (!bind->host_path) return 0;
    bind->fd = open_tree(AT_FDCWD, bind->host_path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
    if (bind->fd < 0) return bind->kind == IF_THERE && errno == ENOENT ? 0 : -1;
    struct mount_attr attributes = {.attr_set =
                                        MOUNT_ATTR_NOSUID | (bind->kind == WRITABLE ? 0 : MOUNT_ATTR_RDONLY)};
    return mount_setattr(bind->fd, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes, sizeof attributes);
}

static int attach(struct bind *bind) {
    AUTO_CLOSE int fd = take_fd(&bind->fd);
    struct stat status;
    if (fd < 0) return 0;
    if (fstat(fd, &status) < 0 || make_parent_folders(bind->path, 0755) < 0 ||
        (S_ISDIR(status.st_mode) ? mkdir(bind->path, 0755) : mknod(bind->path, S_IFREG, 0)) < 0)
        return -1;
    return move_mount(fd, "", AT_FDCWD, bind->path, MOVE_MOUNT_F_EMPTY_PATH);
}

static int mount_fresh(const char *type, const char *path, const char *options) {
    return make_folders(path, 0755) < 0 ? -1 : mount(type, path, type, MS_NOSUID | MS_NODEV, options);
}

/* runsc may mount a /proc of its own only while it can see one of which nothing is covered. */
static int leave_host(void) {
    if (mount_fresh("proc", "proc", NULL) < 0 || mount_fresh("proc", "bare-proc", NULL) < 0 ||
        mkdir("tmp", 0755) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0)
        return -1;
    return chdir("/");
}

/* Not even root keeps its way through other users' folders in a user namespace. */
static int explain_refusal(const char *path, struct error *err) {
    error_format_errno(err, "give gVisor %s", path);
    if (err->code != EACCES) return -1;
    return error_remedy(err, "run kiln as the owner of the folders above it, or move it out of them");
}

/* The host's files are found first, as the namespaces' root may have no way to them. */
int room_enter(const struct plan *plan, const char *files, struct error *err) {
    char statx[PATH_MAX];
    if (files)
        snprintf(statx, sizeof statx, "%.*skiln-statx.so", (int)(basename(plan->init) - plan->init),
                 plan->init);
    struct bind binds[] = {
        {"/usr", "usr", READ_ONLY, -1},
        {"/lib", "lib", IF_THERE, -1},
        {"/lib64", "lib64", IF_THERE, -1},
        {"/etc/ld.so.cache", "etc/ld.so.cache", IF_THERE, -1},
        {"/dev/null", "dev/null", WRITABLE, -1},
        {"/dev/urandom", "dev/urandom", WRITABLE, -1},
        {files ? plan->vmm[0] : NULL, &ROOM_RUNSC[1], READ_ONLY, -1},
        {plan->init, &ROOM_GUEST "/kiln-init"[1], READ_ONLY, -1},
        {files ? statx : NULL, &ROOM_GUEST "/kiln-statx.so"[1], READ_ONLY, -1},
        {plan->unpacked, &ROOM_UNPACKED[1], WRITABLE, -1},
        {files, &ROOM_FILES[1], WRITABLE, -1},
    };
    umask(022);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return error_errno(err, "make gVisor's mounts its own");
    for (size_t i = 0; i < COUNT_OF(binds); i++)
        if (copy_mount(&binds[i]) < 0) return explain_refusal(binds[i].host_path, err);
    if (ids_become_root(err) < 0) return -1;
    if (mount_fresh("tmpfs", SITE, "mode=755,size=16m") < 0 || chdir(SITE) < 0)
        return error_errno(err, "make gVisor's root");
    for (size_t i = 0; i < COUNT_OF(binds); i++)
        if (attach(&binds[i]) < 0) return error_errno(err, "give gVisor %s", binds[i].host_path);
    return leave_host() < 0 ? error_errno(err, "enter gVisor's root") : 0;
}

/* runsc tells its guest that it has as much memory as this file says. */
static int cover_meminfo(uint64_t memory_bytes) {
    AUTO_CLOSE int fd = open("/meminfo", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    if (fd < 0 || dprintf(fd, "MemTotal: %llu kB\n", memory_bytes / KIB) < 0) return -1;
    return mount("/meminfo", "/proc/meminfo", NULL, MS_BIND, NULL);
}

/* The descriptors that hold it now lead to every image, and can write. This one is never closed. */
static int hold_apart(struct root *root) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, ROOM_UNPACKED "/%s", root->name);
    struct bind bind = {folder, NULL, READ_ONLY, -1};
    if (copy_mount(&bind) < 0 || flock(openat(bind.fd, ".", O_RDONLY | O_CLOEXEC), LOCK_SH) < 0) return -1;
    folder_close(&root->held);
    return 0;
}

/* runsc makes the mount point for kiln's files in the root's /dev. */
int room_furnish(const struct plan *plan, struct root *root, struct error *err) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, ROOM_UNPACKED "/%s/" ROOT_FILES, root->name);
    struct bind bind = {folder, ROOM_ROOT, READ_ONLY, -1};
    if (copy_mount(&bind) < 0 || attach(&bind) < 0 || hold_apart(root) < 0 ||
        umount2(ROOM_UNPACKED, MNT_DETACH) < 0 ||
        mount_fresh("tmpfs", ROOM_ROOT "/dev", "mode=755,size=64k") < 0 ||
        cover_meminfo(plan->memory_bytes) < 0)
        return error_errno(err, "mount the image for gVisor");
    return 0;
}
