#include "host/disk/folder.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <ftw.h>
#include <sys/file.h>
#include <sys/stat.h>

static int open_locked(int parent_fd, const char *name, int how) {
    AUTO_CLOSE int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 || flock(fd, how | LOCK_NB) < 0 ? -1 : take_fd(&fd);
}

static int open_parent(struct folder *folder, const char *parent, const char *name) {
    *folder = NO_FOLDER;
    if (text_format(folder->name, sizeof folder->name, "%s", name) < 0) return -1;
    return folder->parent_fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* The parent's lock keeps a sweep from seeing a folder between its mkdir and its own lock. */
int folder_create(struct folder *folder, const char *parent, const char *name) {
    *folder = NO_FOLDER;
    if (make_folders(parent, 0700) < 0 || open_parent(folder, parent, name) < 0 ||
        flock(folder->parent_fd, LOCK_SH) < 0 || mkdirat(folder->parent_fd, name, 0700) < 0)
        return -1;
    folder->fd = open_locked(folder->parent_fd, name, LOCK_SH);
    return folder->fd < 0 ? -1 : flock(folder->parent_fd, LOCK_UN);
}

int folder_open(struct folder *folder, const char *parent, const char *name) {
    if (open_parent(folder, parent, name) >= 0) folder->fd = open_locked(folder->parent_fd, name, LOCK_SH);
    return folder->fd < 0 ? -1 : 0;
}

void folder_close(struct folder *folder) {
    close_fd(&folder->fd);
    close_fd(&folder->parent_fd);
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

void folder_remove_at(int parent_fd, const char *name) {
    char path[NAME_MAX + 32];
    snprintf(path, sizeof path, "/proc/self/fd/%d/%s", parent_fd, name);
    nftw(path, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

void folder_remove(struct folder *folder) {
    if (folder->fd >= 0) folder_remove_at(folder->parent_fd, folder->name);
    folder_close(folder);
}

void folder_sweep(const char *parent, void (*on_stray)(const char *name, const void *data),
                  const void *data) {
    AUTO_CLOSEDIR DIR *folders = opendir(parent);
    if (!folders || flock(dirfd(folders), LOCK_EX) < 0) return;
    for (struct dirent *entry; (entry = readdir(folders));) {
        AUTO_CLOSE int fd =
            entry->d_name[0] == '.' ? -1 : open_locked(dirfd(folders), entry->d_name, LOCK_EX);
        if (fd < 0) continue;
        if (on_stray) on_stray(entry->d_name, data);
        folder_remove_at(dirfd(folders), entry->d_name);
    }
}
