/* The worker that puts members where a build wants them. It follows the image's symlinks, which can lead
 * nowhere but into the image. */
#include "guest/child.h"
#include "guest/mounts.h"
#include "guest/workers/workers.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <sys/xattr.h>

struct placing {
    char destination[PATH_MAX];
    bool is_folder, is_taken;
    bool sets_owner, sets_mode;
    uid_t uid;
    gid_t gid;
    mode_t mode;

    /* The member in hand, whose strings are gone once more has been read. */
    char path[PATH_MAX];
    struct member member;
    struct buffer attributes;
    int fd;
};

static bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* Up to the path's last slash. */
static int make_parents(const struct placing *placing, char *path, struct error *err) {
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(path, 0755) == 0 ? chown(path, placing->uid, placing->gid) < 0 : errno != EEXIST)
            return error_errno(err, "make the folder %s", path);
    }
    return 0;
}

static int begin_place(struct placing *placing, const struct place *place, struct error *err) {
    struct user user, owner;
    bool is_relative = place->destination[0] != '/';
    if (user_find(is_relative ? place->user : "", &user, err) < 0 ||
        user_find(place->owner, &owner, err) < 0 ||
        user_resolve_path(&user, place->destination, placing->destination, err) < 0)
        return -1;
    placing->sets_owner = place->owner[0];
    placing->uid = owner.uid;
    placing->gid = place->owner[strspn(place->owner, "0123456789")] ? owner.gid : owner.uid;
    placing->sets_mode = place->sets_mode;
    placing->mode = (mode_t)place->mode;
    placing->is_taken = false;
    if (make_parents(placing, placing->destination, err) < 0) return -1;
    placing->is_folder = is_folder(placing->destination);
    return 0;
}

static int choose_path(struct placing *placing, const struct member *member, struct error *err) {
    const char *destination = placing->destination;
    bool takes_name = member->is_named && !placing->is_folder;
    if (placing->is_taken || (takes_name && destination[strlen(destination) - 1] == '/'))
        return error_set(err, ENOTDIR, "%s is no folder; for several files, end the destination with a slash",
                         destination);
    placing->is_taken = takes_name;
    placing->is_folder |= !takes_name;
    bool is_destination = takes_name || strcmp(member->path, ".") == 0;
    if (text_format(placing->path, PATH_MAX, is_destination ? "%s" : "%s/%s", destination, member->path) < 0)
        return error_errno(err, "%s", member->path);
    return 0;
}

static int make(struct placing *placing, const struct member *member) {
    const char *path = placing->path;
    char first[PATH_MAX];
    switch (member->kind) {
    case MEMBER_FILE: return placing->fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    case MEMBER_FOLDER: return mkdir(path, 0700);
    case MEMBER_SYMLINK: return symlink(member->target, path);
    case MEMBER_LINK:
        return text_format(first, sizeof first, "%s/%s", placing->destination, member->target)
                   ?: link(first, path);
    case MEMBER_PIPE: return mkfifo(path, 0600);
    default: return mknod(path, member->kind == MEMBER_BLOCK_DEVICE ? S_IFBLK : S_IFCHR, member->device);
    }
}

/* In this order, as a change of owner takes set-id bits and capabilities away. */
static int finish_member(struct placing *placing, struct error *err) {
    const struct member *member = &placing->member;
    const char *path = placing->path;
    struct timespec times[] = {{member->modified_s, 0}, {member->modified_s, 0}};
    close_fd(&placing->fd);
    if (member->kind == MEMBER_LINK) return 0;
    if (lchown(path, placing->sets_owner ? placing->uid : (uid_t)member->uid,
               placing->sets_owner ? placing->gid : (gid_t)member->gid) < 0 ||
        (member->kind != MEMBER_SYMLINK &&
         chmod(path, placing->sets_mode ? placing->mode : (mode_t)member->mode) < 0) ||
        utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW) < 0)
        return error_errno(err, "write %s", path);
    struct bytes attributes = buffer_bytes(&placing->attributes);
    for (struct attribute each; attributes_next(&attributes, &each);)
        if (lsetxattr(path, each.name, each.value.data, each.value.len, 0) < 0)
            return error_errno(err, "set %s on %s", each.name, path);
    return 0;
}

/* A folder that is there already stays as it is, and so does a symlink to one. */
static int begin_member(struct placing *placing, const struct member *member, struct error *err) {
    if (choose_path(placing, member, err) < 0) return -1;
    if (member->kind == MEMBER_FOLDER && is_folder(placing->path)) return 0;
    if (strcmp(member->path, ".") != 0 && unlink(placing->path) < 0 && errno != ENOENT)
        return error_errno(err, "replace %s", placing->path);
    int status = make(placing, member);
    if (status < 0 && errno == ENOENT) {
        if (make_parents(placing, placing->path, err) < 0) return -1;
        status = make(placing, member);
    }
    if (status < 0) return error_errno(err, "make %s", placing->path);
    placing->member = *member;
    buffer_consume(&placing->attributes, placing->attributes.len);
    if (buffer_append(&placing->attributes, member->attributes.data, member->attributes.len) < 0)
        return error_no_memory(err);
    return member->size_bytes ? 0 : finish_member(placing, err);
}

static int add_content(struct placing *placing, struct bytes bytes, struct error *err) {
    if (write_all(placing->fd, bytes.data, bytes.len) < 0) return error_errno(err, "write %s", placing->path);
    placing->member.size_bytes -= bytes.len;
    return placing->member.size_bytes ? 0 : finish_member(placing, err);
}

static int take(struct placing *placing, const struct record *record, struct error *err) {
    if (record->type == RECORD_PLACE) return begin_place(placing, &record->place, err);
    if (!placing->destination[0]) return error_set(err, EPROTO, "no destination was given");
    if (record->type == RECORD_MEMBER) return begin_member(placing, &record->member, err);
    return record->type == RECORD_CONTENT ? add_content(placing, record->content.bytes, err) : 0;
}

int work_place(struct work *work, struct error *err) {
    (void)work;
    static struct placing placing = {.fd = -1};
    AUTO(buffer_free) struct buffer in = {0};
    AUTO(frame_reader_free) struct frame_reader reader = {0};
    if (mounts_enter_bare_root(err) < 0) return -1;
    child_report_ready();
    for (struct record record;;) {
        int got = frame_read(&reader, &in, &record_vocabulary, &record, err);
        if (got > 0 && record.type == RECORD_FINISH) return 0;
        if (got < 0 || (got > 0 && take(&placing, &record, err) < 0)) return -1;
        if (got == 0 && buffer_read(&in, STDIN_FILENO, 512 * KIB) <= 0)
            return error_set(err, EPROTO, "the copy was cut short");
    }
}
