/* Examines paths on the host. */
#include "host/cli/host_path.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

/* Moves a resolved path on by one name. */
static int step(char resolved[PATH_MAX], const char *name) {
    if (strcmp(name, ".") == 0) return 0;
    if (strcmp(name, "..") == 0) {
        char *slash = strrchr(resolved, '/');
        slash[slash == resolved] = '\0';
        return 0;
    }
    char next[PATH_MAX];
    if (text_format(next, sizeof next, "%s/%s", resolved[1] ? resolved : "", name) < 0) return -1;
    struct stat found;
    if (lstat(next, &found) == 0 && S_ISLNK(found.st_mode)) return realpath(next, resolved) ? 0 : -1;
    return text_format(resolved, PATH_MAX, "%s", next);
}

char *host_path_resolve(const char *path) {
    char resolved[PATH_MAX] = "/";
    if (path[0] != '/' && !getcwd(resolved, sizeof resolved)) return NULL;
    AUTO_FREE char *names = strdup(path);
    if (!names) return NULL;
    for (char *rest = names, *name; (name = strsep(&rest, "/"));)
        if (*name && step(resolved, name) < 0) return NULL;
    return strdup(resolved);
}

bool host_path_is_within(const char *inner, const char *outer) {
    size_t len = strlen(outer);
    return text_starts_with(inner, outer) && (len == 1 || inner[len] == '/' || inner[len] == '\0');
}

int host_path_temporary_name(char name[HOST_PATH_TEMPORARY_BYTES]) {
    uint64_t random;
    if (getrandom(&random, sizeof random, 0) < 0) return -1;
    return text_format(name, HOST_PATH_TEMPORARY_BYTES, ".kiln-%016" PRIx64, random);
}

int host_path_try_writing(int folder_fd) {
    char name[HOST_PATH_TEMPORARY_BYTES];
    if (host_path_temporary_name(name) < 0) return -1;
    AUTO_CLOSE int fd = openat(folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 ? -1 : unlinkat(folder_fd, name, 0);
}
