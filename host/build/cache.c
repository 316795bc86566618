#include "host/build/cache.h"

#include "host/disk/image.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include "protocol/tree/draft.h"
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#define CACHES "layers-1" /* in the home; the number is the format's */
#define KEY_PREFIX "key-"
#define DEFAULT_QUOTA_MIB (20 * 1024)
#define NOW ((struct timespec){.tv_nsec = UTIME_NOW})

struct key_name {
    char text[sizeof KEY_PREFIX + DIGEST_DIGITS];
};

static struct key_name name_of(const struct digest *key) {
    struct key_name name;
    snprintf(name.text, sizeof name.text, KEY_PREFIX "%s", key->hex);
    return name;
}

/* An owner's name may be anything, so any other than a plain one is replaced by its digest. */
static int open_cache(struct build *build, struct error *err) {
    const char *name = OR_DEFAULT(text_or_null(build->task, "cache"), "local"),
               *home = kiln_broker_home(build->broker);
    struct digest stand_in = digest_of_json(json_pack("[s]", name));
    char path[PATH_MAX];
    if (build->cache_fd >= 0) return 0;
    if (text_format(path, sizeof path, "%s/" CACHES "/%s", home, is_plain_name(name) ? name : stand_in.hex) <
            0 ||
        make_folders(path, 0700) < 0 ||
        (build->cache_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return error_errno(err, "open the layer cache in %s", home);
    return 0;
}

bool cache_find(struct build *build, const struct digest *key, struct cached *entry) {
    *entry = (struct cached){.fd = -1};
    if (open_cache(build, &(struct error){0}) < 0 ||
        readlinkat(build->cache_fd, name_of(key).text, entry->digest.hex, DIGEST_DIGITS) != DIGEST_DIGITS ||
        (entry->fd = openat(build->cache_fd, entry->digest.hex, O_RDONLY | O_CLOEXEC)) < 0)
        return false;
    futimens(entry->fd, NULL);
    return true;
}

int cache_add(struct build *build, const struct digest *key, cache_filler *fill, void *data,
              struct cached *entry, struct error *err) {
    AUTO(draft_discard) struct draft file = NO_DRAFT, link = NO_DRAFT;
    char by_descriptor[32];
    if (open_cache(build, err) < 0) return -1;
    if (draft_file(&file, build->cache_fd) < 0) return error_errno(err, "add to the layer cache");
    snprintf(by_descriptor, sizeof by_descriptor, "/proc/self/fd/%d", file.fd);
    AUTO_CLOSE int fd = open(by_descriptor, O_RDWR | O_CLOEXEC);
    if (fd < 0) return error_errno(err, "add to the layer cache");
    if (fill(fd, data, err) < 0 || digest_of_file(fd, &entry->digest, err) < 0) return -1;
    if (fsync(fd) < 0 || draft_commit(&file, entry->digest.hex, 0600, NOW) < 0 ||
        draft_symlink(&link, build->cache_fd, entry->digest.hex) < 0 ||
        draft_commit(&link, name_of(key).text, 0, NOW) < 0)
        return error_errno(err, "add to the layer cache");
    entry->fd = take_fd(&fd);
    return 0;
}

/* ---- Making room. A build holds open what it uses, and so loses nothing. ---- */

struct stored {
    char name[NAME_MAX + 1];
    struct stat status;
};

static int latest_first(const void *one, const void *other) {
    const struct timespec *a = &((const struct stored *)one)->status.st_mtim,
                          *b = &((const struct stored *)other)->status.st_mtim;
    return a->tv_sec != b->tv_sec ? (a->tv_sec < b->tv_sec ? 1 : -1) : (int)(b->tv_nsec - a->tv_nsec);
}

static uint64_t evict(int cache_fd, uint64_t quota_bytes, time_t used_since_s) {
    AUTO_CLOSEDIR DIR *cache = fdopendir(openat(cache_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    AUTO(buffer_free) struct buffer list = {0};
    if (!cache) return 0;
    for (struct dirent *entry; (entry = readdir(cache));) {
        struct stored file;
        snprintf(file.name, sizeof file.name, "%s", entry->d_name);
        if (fstatat(cache_fd, file.name, &file.status, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISREG(file.status.st_mode))
            buffer_append(&list, &file, sizeof file);
    }
    struct stored *files = (struct stored *)list.memory;
    size_t count = list.len / sizeof *files;
    uint64_t kept_bytes = 0, freed_bytes = 0;
    if (count) qsort(files, count, sizeof *files, latest_first);
    for (size_t i = 0; i < count; i++) {
        kept_bytes += (uint64_t)files[i].status.st_size;
        if ((kept_bytes > quota_bytes || files[i].status.st_mtime < used_since_s) &&
            unlinkat(cache_fd, files[i].name, 0) == 0)
            freed_bytes += (uint64_t)files[i].status.st_size;
    }
    rewinddir(cache);
    for (struct dirent *entry; freed_bytes && (entry = readdir(cache));)
        if (faccessat(cache_fd, entry->d_name, F_OK, 0) < 0) unlinkat(cache_fd, entry->d_name, 0);
    return freed_bytes;
}

void cache_trim(struct build *build) {
    const char *setting = OR_DEFAULT(getenv("KILN_LAYER_MIB"), "");
    char *end;
    uint64_t mib = strtoull(setting, &end, 10);
    if (build->cache_fd >= 0)
        evict(build->cache_fd, (end == setting || *end ? DEFAULT_QUOTA_MIB : MIN(mib, UINT32_MAX)) * MIB, 0);
}

uint64_t cache_prune(struct build *build, uint64_t unused_ms) {
    char path[PATH_MAX];
    uint64_t freed_bytes = 0;
    AUTO_CLOSEDIR DIR *caches =
        text_format(path, sizeof path, "%s/" CACHES, kiln_broker_home(build->broker)) < 0 ? NULL
                                                                                          : opendir(path);
    for (struct dirent *entry; caches && (entry = readdir(caches));) {
        bool is_spared = flag_at(build->task, "spares_local") && strcmp(entry->d_name, "local") == 0;
        AUTO_CLOSE int fd = entry->d_name[0] == '.' || is_spared
                                ? -1
                                : openat(dirfd(caches), entry->d_name, O_PATH | O_CLOEXEC);
        if (fd >= 0)
            freed_bytes += evict(fd, unused_ms ? UINT64_MAX : 0, time(NULL) - (time_t)(unused_ms / 1000));
    }
    return freed_bytes;
}
