#include "host/disk/templates.h"

#include "host/disk/snapshot.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define USES "uses" /* an empty, sparse file, whose length is the count */
#define HALF_LIFE_S (24 * 3600)

/* Each name locks a byte of its own in one file, so no lock file is ever left over. */
int templates_claim(const char *shelf, const char *name) {
    char path[PATH_MAX];
    if (make_folders(shelf, 0700) < 0 || text_format(path, sizeof path, "%s/.claims", shelf) < 0) return -1;
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct flock claim = {
        .l_type = F_WRLCK, .l_start = (off_t)(XXH3_64bits(name, strlen(name)) >> 2), .l_len = 1};
    return fd < 0 || fcntl(fd, F_OFD_SETLK, &claim) < 0 ? -1 : take_fd(&fd);
}

/* Uses count half for each day since the last. */
static uint64_t recent_uses(const struct stat *uses) {
    time_t days = MAX(time(NULL) - uses->st_mtime, 0) / HALF_LIFE_S;
    return (uint64_t)uses->st_size >> MIN(days, 63);
}

void templates_count_use(const char *shelf, const char *name) {
    char path[PATH_MAX];
    struct stat uses;
    AUTO_CLOSE int fd = text_format(path, sizeof path, "%s/%s/" USES, shelf, name) < 0
                            ? -1
                            : open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0 && fstat(fd, &uses) == 0 && ftruncate(fd, (off_t)recent_uses(&uses) + 1) == 0)
        futimens(fd, NULL);
}

struct candidate {
    char name[NAME_MAX + 1];
    uint64_t uses, last_use_ns;
};

static struct candidate weigh(int shelf_fd, const char *name) {
    struct candidate candidate = {0};
    char path[PATH_MAX];
    struct stat uses = {0};
    snprintf(candidate.name, sizeof candidate.name, "%s", name);
    snprintf(path, sizeof path, "%s/" USES, name);
    fstatat(shelf_fd, path, &uses, 0);
    candidate.uses = recent_uses(&uses);
    candidate.last_use_ns = (uint64_t)uses.st_mtim.tv_sec * 1000000000 + (uint64_t)uses.st_mtim.tv_nsec;
    return candidate;
}

/* Returns what all of them take. */
static uint64_t find_least_used(const char *shelf, struct candidate *least) {
    AUTO_CLOSEDIR DIR *templates = opendir(shelf);
    uint64_t total_bytes = 0;
    *least = (struct candidate){.uses = UINT64_MAX};
    for (struct dirent *entry; templates && (entry = readdir(templates));) {
        uint64_t bytes = entry->d_name[0] == '.' ? 0 : snapshot_stored_bytes(dirfd(templates), entry->d_name);
        if (bytes == 0) continue;
        total_bytes += bytes;
        struct candidate other = weigh(dirfd(templates), entry->d_name);
        if (other.uses < least->uses || (other.uses == least->uses && other.last_use_ns < least->last_use_ns))
            *least = other;
    }
    return total_bytes;
}

void templates_evict(const char *shelf, uint64_t quota_bytes, uint64_t room_bytes) {
    struct candidate least;
    struct error ignored;
    while (find_least_used(shelf, &least) > quota_bytes - MIN(room_bytes, quota_bytes))
        if (snapshot_remove(shelf, least.name, &ignored) < 0) return;
}
