#include "host/gvisor/roots.h"

#include "host/gvisor/unpack.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include "protocol/boot.h"
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#define LAYOUT "1"
#define DRAFTS ".drafts"
#define IMAGE_LINK "image"
#define POLL_US 50000

static void name_after(char name[static sizeof((struct root *)0)->name], const struct stat *image) {
    snprintf(name, sizeof((struct root *)0)->name, LAYOUT "-%lx-%lx-%lx.%lx", image->st_ino, image->st_size,
             image->st_mtim.tv_sec, image->st_mtim.tv_nsec);
}

int roots_name(struct root *root, const char *image, struct error *err) {
    struct stat status;
    char magic[sizeof STACK_MAGIC] = "";
    *root = (struct root){.image = image, .image_fd = open(image, O_RDONLY | O_CLOEXEC)};
    if (root->image_fd < 0 || fstat(root->image_fd, &status) < 0 ||
        pread(root->image_fd, magic, sizeof magic - 1, 0) < 0)
        return error_errno(err, "read %s", image);
    root->is_stack = strcmp(magic, STACK_MAGIC) == 0;
    name_after(root->name, &status);
    return 0;
}

bool roots_has(const char *shelf, const struct root *root) {
    char path[PATH_MAX];
    return text_format(path, sizeof path, "%s/%s", shelf, root->name) == 0 && access(path, F_OK) == 0;
}

static bool is_current(int folder_fd, const char *name) {
    char current[sizeof((struct root *)0)->name];
    struct stat image;
    if (fstatat(folder_fd, IMAGE_LINK, &image, 0) < 0) return false;
    name_after(current, &image);
    return strcmp(current, name) == 0;
}

static bool has_drafts(int shelf_fd) {
    struct stat drafts;
    return fstatat(shelf_fd, DRAFTS, &drafts, 0) == 0 && drafts.st_nlink != 2;
}

/* Among the drafts, a folder that nobody holds is a stray. */
bool roots_condemn(const char *shelf, bool takes_all) {
    AUTO_CLOSEDIR DIR *roots = opendir(shelf);
    for (struct dirent *entry; roots && (entry = readdir(roots));) {
        const char *name = entry->d_name;
        char doomed[PATH_MAX];
        AUTO_CLOSE int fd =
            name[0] == '.' ? -1 : openat(dirfd(roots), name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        snprintf(doomed, sizeof doomed, DRAFTS "/%s.%d", name, getpid());
        if (fd >= 0 && (takes_all || !is_current(fd, name)) && flock(fd, LOCK_EX | LOCK_NB) == 0)
            renameat(dirfd(roots), name, dirfd(roots), doomed);
    }
    return roots && has_drafts(dirfd(roots));
}

void roots_sweep(const char *shelf) {
    char drafts[PATH_MAX];
    if (text_format(drafts, sizeof drafts, "%s/" DRAFTS, shelf) == 0) folder_sweep(drafts, NULL, NULL);
}

static int fill(const struct folder *draft, const struct root *root, struct error *err) {
    AUTO_CLOSE int fd =
        mkdirat(draft->fd, ROOT_FILES, 0755) < 0 ? -1 : openat(draft->fd, ROOT_FILES, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fchmod(fd, 0755) < 0 || symlinkat(root->image, draft->fd, IMAGE_LINK) < 0)
        return error_errno(err, "make its folder");
    if (unpack_image(root->image_fd, root->is_stack, fd, err) < 0) return -1;
    return syncfs(fd) < 0 ? error_errno(err, "write it out") : 0;
}

/* Returns 0 too if another process is at it. */
static int try_to_unpack(const struct root *root, const char *shelf, struct error *err) {
    char drafts[PATH_MAX], path[PATH_MAX];
    snprintf(drafts, sizeof drafts, "%s/" DRAFTS, shelf);
    snprintf(path, sizeof path, "%s/%s", shelf, root->name);
    roots_sweep(shelf);
    AUTO(folder_remove) struct folder draft;
    if (folder_create(&draft, drafts, root->name) < 0)
        return errno == EEXIST ? usleep(POLL_US) : error_errno(err, "make its folder");
    if (roots_has(shelf, root)) return 0;
    if (fill(&draft, root, err) < 0) return -1;
    if (renameat(draft.parent_fd, draft.name, AT_FDCWD, path) < 0) return error_errno(err, "name it");
    folder_close(&draft);
    return 0;
}

/* It may have been condemned between its opening and its lock. */
static bool hold(struct root *root, const char *shelf) {
    struct folder *held = &root->held;
    struct stat named, opened;
    bool is_held = folder_open(held, shelf, root->name) == 0 && fstat(held->fd, &opened) == 0 &&
                   fstatat(held->parent_fd, root->name, &named, 0) == 0 && named.st_ino == opened.st_ino;
    if (!is_held) folder_close(held);
    return is_held;
}

int roots_provide(struct root *root, const char *shelf, struct error *err) {
    while (!hold(root, shelf)) {
        if (try_to_unpack(root, shelf, err) == 0) continue;
        if (err->code == ENOSPC || err->code == EDQUOT) error_format_remedy(err, "make room in KILN_IMAGES");
        return error_wrap(err, "unpack %s for gVisor", root->image);
    }
    close_fd(&root->image_fd);
    return 0;
}
