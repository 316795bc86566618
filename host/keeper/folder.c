#include "host/keeper/folder.h"

#include "host/keeper/cgroup.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

static int open_locked(int parent_fd, const char *name) {
    AUTO_CLOSE int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 ? -1 : take_fd(&fd);
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place) {
    (void)status, (void)type, (void)place;
    remove(path);
    return 0;
}

static void remove_folder(int parent_fd, const char *name) {
    char path[NAME_MAX + 32];
    snprintf(path, sizeof path, "/proc/self/fd/%d/%s", parent_fd, name);
    nftw(path, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}

static void sweep_strays(int parent_fd, const struct plan *plan) {
    AUTO_CLOSEDIR DIR *sandboxes = opendir(plan->sandboxes);
    for (struct dirent *sandbox; sandboxes && (sandbox = readdir(sandboxes));) {
        AUTO_CLOSE int fd = sandbox->d_name[0] == '.' ? -1 : open_locked(parent_fd, sandbox->d_name);
        if (fd < 0) continue;
        cgroup_remove(plan->cgroup, sandbox->d_name);
        remove_folder(parent_fd, sandbox->d_name);
    }
}

int folder_create(struct folder *folder, const struct plan *plan, struct error *err) {
    folder->name = plan->id;
    if (make_folders(plan->sandboxes, 0700) == 0)
        folder->parent_fd = open(plan->sandboxes, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    /* The parent's lock keeps a sweep from seeing a folder between its mkdir and its own lock. */
    if (folder->parent_fd >= 0 && flock(folder->parent_fd, plan->sweep ? LOCK_EX : LOCK_SH) == 0) {
        if (plan->sweep) sweep_strays(folder->parent_fd, plan);
        if (mkdirat(folder->parent_fd, plan->id, 0700) == 0)
            folder->fd = open_locked(folder->parent_fd, plan->id);
        if (folder->fd >= 0) return flock(folder->parent_fd, LOCK_UN) < 0 ? error_errno(err, "unlock") : 0;
    }
    error_format_errno(err, "make the sandbox's folder in %s", plan->sandboxes);
    return error_remedy(err, "set KILN_HOME to a folder that you can write to");
}

int folder_listen(const struct folder *folder, struct error *err) {
    /* By way of the descriptor, as a socket's path may be only 107 bytes long. */
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" LINK_SOCKET, folder->fd);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 || listen(fd, 16) < 0)
        return error_errno(err, "make the sandbox's socket");
    return take_fd(&fd);
}

void folder_remove(struct folder *folder) {
    if (folder->fd >= 0) remove_folder(folder->parent_fd, folder->name);
    close_fd(&folder->fd);
    close_fd(&folder->parent_fd);
}
