#include "host/build/bundle.h"

#include "host/build/roster.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

#define MAX_FILES 16384 /* an old `docker save` has four for each layer */

int open_within(int folder_fd, const char *path, int flags) {
    struct open_how how = {(unsigned)flags | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    long fd;
    while ((fd = syscall(SYS_openat2, folder_fd, path, &how, sizeof how)) < 0 && errno == EAGAIN) continue;
    return (int)fd;
}

/* ---- Unpacking ---- */

struct unpacking {
    struct sink sink;
    struct bundle *bundle;
    int count, fd;
    bool is_root;
};

static bool belongs_in_a_root(const char *path) {
    static const char *const tops[] = {"bin", "dev", "etc", "home", "lib", "opt", "sbin", "usr", "var"};
    for (size_t i = 0; i < COUNT_OF(tops); i++)
        if (text_starts_with(path, tops[i]) && strchr("/", path[strlen(tops[i])])) return true;
    return false;
}

/* `docker save` stores a layer that comes twice as a symlink to "../ID/layer.tar". */
static json_t *target_of(const struct member *link) {
    bool climbs = link->kind == MEMBER_SYMLINK && text_starts_with(link->target, "../");
    return json_string_nocheck(link->target + (climbs ? strlen("../") : 0));
}

static int begin(struct sink *sink, const struct member *member, struct error *err) {
    struct unpacking *unpacking = CONTAINER_OF(sink, struct unpacking, sink);
    char name[32];
    close_fd(&unpacking->fd);
    unpacking->is_root = belongs_in_a_root(member->path) || ++unpacking->count > MAX_FILES;
    if (unpacking->is_root) return error_set(err, ECANCELED, "it is a root");
    if (member->kind != MEMBER_FILE && !member->target[0]) return 0;
    json_t *entry = member->kind == MEMBER_FILE ? json_integer(unpacking->count) : target_of(member);
    if (json_object_set_new_nocheck(unpacking->bundle->index, member->path, entry) < 0)
        return error_no_memory(err);
    snprintf(name, sizeof name, "%d", unpacking->count);
    unpacking->fd = openat(unpacking->bundle->folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return unpacking->fd < 0 ? error_errno(err, "unpack %s", member->path) : 0;
}

static int add(struct sink *sink, struct bytes content, struct error *err) {
    int fd = CONTAINER_OF(sink, struct unpacking, sink)->fd;
    return write_all(fd, content.data, content.len) < 0 ? error_errno(err, "unpack it") : 0;
}

int bundle_unpack(struct bundle *bundle, struct build *build, const struct tarball *tarball,
                  struct error *err) {
    struct unpacking unpacking = {{begin, add}, bundle, .fd = -1};
    *bundle = (struct bundle){.index = json_object()};
    if (build_make_work_folder(build, err) < 0) return -1;
    bundle->folder_fd = build->work.fd;
    int status = pour_tarball(tarball, &unpacking.sink, err);
    close_fd(&unpacking.fd);
    return unpacking.is_root ? 0 : status ?: 1;
}

void bundle_close(struct bundle *bundle) {
    json_decref(TAKE(bundle->index));
}

/* ---- Reading ---- */

static int open_unpacked(const struct bundle *bundle, const char *path) {
    char tidy[PATH_MAX], name[32];
    json_t *entry =
        path_tidy(tidy, path, &(struct error){0}) < 0 ? NULL : json_object_get(bundle->index, tidy);
    if (json_is_string(entry)) entry = json_object_get(bundle->index, json_string_value(entry));
    snprintf(name, sizeof name, "%lld", json_integer_value(entry)); /* none is called 0 */
    return openat(bundle->folder_fd, name, O_RDONLY | O_CLOEXEC);
}

int bundle_open_file(const struct bundle *bundle, const char *path, struct error *err) {
    struct stat status;
    AUTO_CLOSE int fd = bundle->index ? open_unpacked(bundle, path)
                                      : open_within(bundle->folder_fd, path, O_RDONLY | O_NONBLOCK);
    if (fd < 0 || fstat(fd, &status) < 0) return error_errno(err, "its %.300s", path);
    return S_ISREG(status.st_mode) ? take_fd(&fd) : error_set(err, EINVAL, "its %.300s is no file", path);
}

bool bundle_has(const struct bundle *bundle, const char *path) {
    AUTO_CLOSE int fd = bundle_open_file(bundle, path, &(struct error){0});
    return fd >= 0;
}

json_t *bundle_read(const struct bundle *bundle, const char *path, struct error *err) {
    AUTO_CLOSE int fd = bundle_open_file(bundle, path, err);
    return fd < 0 ? NULL : object_in_file(fd, path, err);
}
