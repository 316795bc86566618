#include "host/build/dockerfile/context.h"

#include "host/build/bundle.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include "protocol/base/walk.h"
#include <fcntl.h>
#include <glob.h>

#define IGNORE_FILE ".dockerignore"

int read_whole_file(const char *path, size_t most, struct buffer *content) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = fd;
    while (got >= 0 && content->len <= most && (got = buffer_read(content, fd, 64 * KIB)) > 0) continue;
    return got < 0 ? -1 : 0;
}

static int find_real_path(int fd, char real[static PATH_MAX]) {
    char by_descriptor[32];
    snprintf(by_descriptor, sizeof by_descriptor, "/proc/self/fd/%d", fd);
    return fd >= 0 && realpath(by_descriptor, real) ? 0 : -1;
}

int context_open(struct context *context, const char *folder, const char *dockerfile, struct error *err) {
    AUTO(buffer_free) struct buffer text = {0};
    char real[PATH_MAX], path[PATH_MAX + sizeof IGNORE_FILE];
    *context = (struct context){.fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC)};
    if (find_real_path(context->fd, real) < 0 ||
        text_format(context->path, PATH_MAX, "%s/", real[1] ? real : "") < 0)
        return error_errno(err, "the folder %s", folder);
    snprintf(path, sizeof path, "%s" IGNORE_FILE, dockerfile);
    if (access(path, F_OK) < 0) snprintf(path, sizeof path, "%s" IGNORE_FILE, context->path);
    if (read_whole_file(path, MAX_IGNORE_BYTES, &text) < 0)
        return errno == ENOENT ? 0 : error_errno(err, "read %s", path);
    return ignore_parse(&context->ignore, buffer_bytes(&text), err) < 0 ? error_wrap(err, "%s", path) : 0;
}

void context_close(struct context *context) {
    close_fd(&context->fd);
    ignore_free(&context->ignore);
}

/* Of a real path. */
static const char *within(const struct context *context, const char *path) {
    return path + strnlen(path, strlen(context->path));
}

/* Sockets, pipes and devices are left out. */
static int pour_item(const char *path, const struct stat *status, struct member member, struct sink *sink,
                     struct error *err) {
    char target[PATH_MAX] = "";
    member.mode = status->st_mode & ALLPERMS;
    member.modified_s = status->st_mtim.tv_sec;
    member.target = target;
    member.kind = S_ISREG(status->st_mode)   ? MEMBER_FILE
                  : S_ISDIR(status->st_mode) ? MEMBER_FOLDER
                                             : MEMBER_SYMLINK;
    if (S_ISLNK(status->st_mode) && readlink(path, target, sizeof target - 1) < 0)
        return error_errno(err, "read %s", path);
    if (S_ISDIR(status->st_mode) || S_ISLNK(status->st_mode)) return sink->begin(sink, &member, err);
    if (!S_ISREG(status->st_mode)) return 0;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    member.size_bytes = (uint64_t)status->st_size;
    return fd < 0 ? error_errno(err, "read %s", path) : sink_take_file(sink, &member, fd, path, err);
}

/* An exception may bring back something from inside a folder that is ignored. Returns 1, or 0 if all of it
 * is. */
static int pour_folder(const struct context *context, const char *folder, struct sink *sink,
                       struct error *err) {
    AUTO(walk_close) struct walk walk;
    size_t root_len = strlen(folder) + (folder[1] != '\0');
    bool has_poured = false;
    if (walk_open(&walk, folder) < 0) return error_errno(err, "read %s", folder);
    while (walk_next(&walk)) {
        if (ignore_has(&context->ignore, within(context, walk.path))) {
            walk.descend &= context->ignore.has_exceptions;
            continue;
        }
        if ((errno = walk.error)) return error_errno(err, "read %s", walk.path);
        struct member member = {.path = walk.depth ? walk.path + root_len : "."};
        if (pour_item(walk.path, &walk.status, member, sink, err) < 0) return -1;
        has_poured = true;
    }
    return has_poured;
}

/* Returns 1, or 0 if it is ignored. */
static int pour_match(const struct context *context, const char *path, bool unpacks_archives,
                      struct sink *sink, struct error *err) {
    char real[PATH_MAX];
    struct stat status;
    AUTO_CLOSE int fd = open_within(context->fd, path[0] ? path : ".", O_PATH);
    if (find_real_path(fd, real) < 0 || fstat(fd, &status) < 0) {
        error_format_errno(err, "%s in %s", path, context->path);
        return error_remedy(err, "check its name and letter case; a symlink cannot lead out of that folder");
    }
    if (S_ISDIR(status.st_mode)) return pour_folder(context, real, sink, err);
    if (ignore_has(&context->ignore, path) || ignore_has(&context->ignore, within(context, real))) return 0;
    AUTO_CLOSE int archive_fd =
        unpacks_archives && S_ISREG(status.st_mode) ? open(real, O_RDONLY | O_CLOEXEC) : -1;
    if (archive_fd >= 0 && is_tarball(archive_fd))
        return pour_tarball(&(struct tarball){archive_fd, path}, sink, err) ?: 1;
    return pour_item(real, &status, (struct member){basename(path), .is_named = true}, sink, err) ?: 1;
}

static int pour_matches(const struct context *context, const char *pattern, bool unpacks_archives,
                        struct sink *sink, struct error *err) {
    AUTO(globfree) glob_t found = {0};
    char anchored[PATH_MAX + 32];
    int prefix_len = snprintf(anchored, sizeof anchored, "/proc/self/fd/%d/", context->fd);
    snprintf(anchored + prefix_len, PATH_MAX, "%s", pattern);
    glob(anchored, GLOB_PERIOD, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *match = found.gl_pathv[i] + prefix_len;
        char path[PATH_MAX];
        /* The only matches that are not clean are by way of "." and "..". */
        if (text_format(path, sizeof path, "%s", match) < 0 || !path_clean(path) || strcmp(path, match) != 0)
            continue;
        AUTO_CLOSE int fd = open_within(context->fd, path, O_PATH);
        if (fd >= 0 && pour_match(context, path, unpacks_archives, sink, err) < 0) return -1;
    }
    return 0;
}

int context_pour(const struct context *context, const char *pattern, bool unpacks_archives, struct sink *sink,
                 struct error *err) {
    char path[PATH_MAX];
    if (text_format(path, sizeof path, "%s", pattern) < 0) return error_errno(err, "%.200s", pattern);
    if (!path_clean(path)) {
        error_format(err, EINVAL, "%s is outside %s", pattern, context->path);
        return error_remedy(err, "build from a folder that holds it, and name the Dockerfile with --file");
    }
    if (strpbrk(path, "*?[") && faccessat(context->fd, path, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
        return pour_matches(context, path, unpacks_archives, sink, err);
    int is_poured = pour_match(context, path, unpacks_archives, sink, err);
    if (is_poured) return MIN(is_poured, 0);
    error_format(err, ENOENT, "%s is left out by " IGNORE_FILE, path);
    return error_remedy(err, "add the line !%.200s to that", path);
}
