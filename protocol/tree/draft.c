#include "protocol/tree/draft.h"

#include "protocol/base/cleanup.h"
#include <fcntl.h>
#include <inttypes.h>
#include <sys/random.h>
#include <sys/stat.h>

/* Unguessable, so that no name that the sender chose can be in the way. */
static const char *invent_name(struct draft *draft) {
    uint64_t random = 0;
    if (getrandom(&random, sizeof random, 0) < 0) random = (uint64_t)clock();
    snprintf(draft->name, sizeof draft->name, ".kiln-%016" PRIx64, random);
    return draft->name;
}

int draft_file(struct draft *draft, int folder_fd) {
    /* A file with no name leaves nothing behind when its writer is killed. Not every file system has them. */
    *draft = (struct draft){.folder_fd = folder_fd};
    draft->fd = openat(folder_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (draft->fd < 0 && (errno == EOPNOTSUPP || errno == EISDIR))
        draft->fd = openat(folder_fd, invent_name(draft), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
    return draft->fd < 0 ? -1 : 0;
}

int draft_symlink(struct draft *draft, int folder_fd, const char *target) {
    *draft = (struct draft){.folder_fd = folder_fd, .fd = -1};
    return symlinkat(target, folder_fd, invent_name(draft));
}

static int give_temporary_name(struct draft *draft) {
    char by_fd[32];
    snprintf(by_fd, sizeof by_fd, "/proc/self/fd/%d", draft->fd);
    return linkat(AT_FDCWD, by_fd, draft->folder_fd, invent_name(draft), AT_SYMLINK_FOLLOW);
}

int draft_commit(struct draft *draft, const char *name, mode_t mode, struct timespec modified) {
    if (!draft->name[0] && give_temporary_name(draft) < 0) return -1;
    /* A file system that keeps no modes or times still takes the content. */
    if (draft->fd >= 0) fchmod(draft->fd, mode);
    if (draft->fd >= 0 && close(take_fd(&draft->fd)) < 0) return -1;
    utimensat(draft->folder_fd, draft->name, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, modified},
              AT_SYMLINK_NOFOLLOW);
    if (renameat(draft->folder_fd, draft->name, draft->folder_fd, name) < 0) return -1;
    *draft = NO_DRAFT;
    return 0;
}

void draft_discard(struct draft *draft) {
    if (draft->name[0]) unlinkat(draft->folder_fd, draft->name, 0);
    close_fd(&draft->fd);
    *draft = NO_DRAFT;
}
