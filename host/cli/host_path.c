/* Examines paths on the host. */
#include "host/cli/host_path.h"

#include "host/cli/quantity.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>

int host_path_descriptor(const char *path) {
    static const char *const stdio[] = {"/dev/stdin", "/dev/stdout", "/dev/stderr"};
    static const char *const folders[] = {"/dev/fd/", "/proc/self/fd/"};
    for (size_t fd = 0; fd < COUNT_OF(stdio); fd++)
        if (strcmp(path, stdio[fd]) == 0) return (int)fd;
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        uint64_t fd;
        struct error ignored;
        if (text_starts_with(path, folders[i]) &&
            quantity_count(path + strlen(folders[i]), &fd, &ignored) == 0)
            return (int)MIN(fd, INT_MAX);
    }
    return -1;
}

/* Moves a resolved path on by one name. */
static int step(char resolved[PATH_MAX], const char *name, bool follow) {
    if (strcmp(name, ".") == 0) return 0;
    if (strcmp(name, "..") == 0) {
        char *slash = strrchr(resolved, '/');
        slash[slash == resolved] = '\0';
        return 0;
    }
    char next[PATH_MAX];
    if (text_format(next, sizeof next, "%s/%s", resolved[1] ? resolved : "", name) < 0) return -1;
    struct stat found;
    if (follow && lstat(next, &found) == 0 && S_ISLNK(found.st_mode))
        return realpath(next, resolved) ? 0 : -1;
    return text_format(resolved, PATH_MAX, "%s", next);
}

char *host_path_resolve(const char *path) {
    char resolved[PATH_MAX] = "/";
    if (path[0] != '/' && !getcwd(resolved, sizeof resolved)) return NULL;
    AUTO_FREE char *names = strdup(path);
    if (!names) return NULL;
    for (char *rest = names, *name; (name = strsep(&rest, "/"));)
        if (*name && step(resolved, name, rest != NULL) < 0) return NULL;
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
