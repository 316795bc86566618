#include "host/service/builds/upload_store.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#define MAX_OWN_FILES 4096
#define LARGEST_KEPT 4 /* an owner's quota, in uploads of the largest size */

int upload_check_hash(const char *hash, struct error *err) {
    size_t len = strspn(hash, "0123456789abcdef");
    if (len && len <= MAX_HASH_BYTES && !hash[len]) return 0;
    error_format(err, EINVAL, "\"%.200s\" is not a hash of files", hash);
    return error_remedy(err, "give up to %d hexadecimal digits in lower case", MAX_HASH_BYTES);
}

void upload_path(char path[static PATH_MAX], const struct yard *yard, const char *owner, const char *hash) {
    text_format(path, PATH_MAX, "%s/" OWNER_PREFIX "%s%s%s", yard->uploads, owner, hash[0] ? "/" : "", hash);
}

struct stock {
    uint64_t files, bytes;
    char oldest[NAME_MAX + 1];
    struct timespec oldest_use;
};

static bool is_before(struct timespec one, struct timespec other) {
    return one.tv_sec != other.tv_sec ? one.tv_sec < other.tv_sec : one.tv_nsec < other.tv_nsec;
}

/* Removes those that were last used before `expiry`, and counts the rest. */
static struct stock take_stock(DIR *folder, time_t expiry) {
    struct stock stock = {0};
    rewinddir(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat file;
        if (entry->d_name[0] == '.' || fstatat(dirfd(folder), entry->d_name, &file, 0) < 0 ||
            (file.st_mtime < expiry && unlinkat(dirfd(folder), entry->d_name, 0) == 0))
            continue;
        stock.bytes += (uint64_t)file.st_size;
        if (stock.files++ && !is_before(file.st_mtim, stock.oldest_use)) continue;
        stock.oldest_use = file.st_mtim;
        snprintf(stock.oldest, sizeof stock.oldest, "%s", entry->d_name);
    }
    return stock;
}

static void trim(const struct yard *yard, const char *owner, time_t expiry) {
    char path[PATH_MAX];
    upload_path(path, yard, owner, "");
    AUTO_CLOSEDIR DIR *folder = opendir(path);
    while (folder) {
        struct stock stock = take_stock(folder, expiry);
        bool fits = stock.files <= MAX_OWN_FILES &&
                    stock.bytes / LARGEST_KEPT <= yard->service->terms->builds.max_upload_bytes;
        if (fits || unlinkat(dirfd(folder), stock.oldest, 0) < 0) return;
    }
}

int upload_store_add(const struct yard *yard, const char *owner, const char *hash, const char *draft,
                     struct error *err) {
    char path[PATH_MAX];
    upload_path(path, yard, owner, hash);
    if (make_parent_folders(path, 0700) < 0 || utimensat(AT_FDCWD, draft, NULL, 0) < 0 ||
        rename(draft, path) < 0)
        return error_errno(err, "store the upload");
    trim(yard, owner, 0);
    return 0;
}

void upload_store_expire(const struct yard *yard) {
    time_t expiry = time(NULL) - (time_t)(yard->service->terms->builds.retention_ms / 1000);
    AUTO_CLOSEDIR DIR *folders = opendir(yard->uploads);
    for (const struct dirent *entry; folders && (entry = readdir(folders));)
        if (text_starts_with(entry->d_name, OWNER_PREFIX))
            trim(yard, entry->d_name + strlen(OWNER_PREFIX), expiry);
}
