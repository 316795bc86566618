#include "guest/workers/members.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include "protocol/base/walk.h"
#include <fcntl.h>
#include <search.h>
#include <sys/xattr.h>

#define CHUNK_BYTES (120 * KIB)

struct linked {
    dev_t device;
    ino_t inode;
    char path[];
};

static int compare_inodes(const void *one, const void *other) {
    return memcmp(one, other, offsetof(struct linked, path));
}

/* Makes the member a link, if its file has been sent under another name. */
static int find_link(struct sending *sending, const struct stat *status, struct member *member) {
    size_t size = strlen(member->path) + 1;
    AUTO_FREE struct linked *name = malloc(sizeof *name + size);
    if (!name) return -1;
    *name = (struct linked){status->st_dev, status->st_ino};
    memcpy(name->path, member->path, size);
    struct linked **first = tsearch(name, &sending->linked, compare_inodes);
    if (!first) return -1;
    if (*first == name) return TAKE(name) ? 0 : -1;
    member->kind = MEMBER_LINK;
    member->target = (*first)->path;
    return 0;
}

static enum member_kind kind_of(const struct stat *status) {
    switch (status->st_mode & S_IFMT) {
    case S_IFREG: return MEMBER_FILE;
    case S_IFDIR: return MEMBER_FOLDER;
    case S_IFLNK: return MEMBER_SYMLINK;
    case S_IFIFO: return MEMBER_PIPE;
    case S_IFBLK: return MEMBER_BLOCK_DEVICE;
    /* Device 0 is how overlayfs notes a removal. */
    case S_IFCHR: return status->st_rdev ? MEMBER_CHARACTER_DEVICE : MEMBER_REMOVAL;
    default: return 0;
    }
}

static int read_attributes(struct buffer *attributes, const char *path) {
    static char names[XATTR_LIST_MAX];
    static uint8_t value[XATTR_SIZE_MAX];
    buffer_consume(attributes, attributes->len);
    ssize_t len = llistxattr(path, names, sizeof names);
    for (const char *name = names; name < names + len; name += strlen(name) + 1) {
        ssize_t size = attribute_is_kept(name) ? lgetxattr(path, name, value, sizeof value) : -1;
        if (size >= 0 && attributes_add(attributes, (struct attribute){name, {value, (size_t)size}}) < 0)
            return -1;
    }
    return 0;
}

static int send_bytes(struct sending *sending, const char *path, uint64_t left_bytes, struct error *err) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    for (struct buffer *chunk = &sending->chunk; left_bytes > 0; buffer_consume(chunk, chunk->len)) {
        ssize_t got = fd < 0 ? -1 : buffer_read(chunk, fd, MIN(CHUNK_BYTES, left_bytes));
        if (got < 0) return error_errno(err, "read %s", path);
        if (got == 0) return error_set(err, EIO, "%s shrank while it was read", path);
        left_bytes -= (size_t)got;
        struct record record = {RECORD_CONTENT, .content = {buffer_bytes(chunk)}};
        if (work_emit(sending->work, &record, err) < 0) return -1;
    }
    return 0;
}

int members_send(struct sending *sending, const char *path, const struct stat *status, struct member member,
                 struct error *err) {
    char target[PATH_MAX] = "";
    if (!(member.kind = kind_of(status))) return 0; /* a socket means nothing without its listener */
    member.mode = status->st_mode & ALLPERMS;
    member.uid = status->st_uid;
    member.gid = status->st_gid;
    member.device = status->st_rdev;
    member.modified_s = status->st_mtim.tv_sec;
    member.target = target;
    if ((member.kind == MEMBER_SYMLINK && readlink(path, target, sizeof target - 1) < 0) ||
        (member.kind == MEMBER_FILE && status->st_nlink > 1 && find_link(sending, status, &member) < 0) ||
        read_attributes(&sending->attributes, path) < 0)
        return error_errno(err, "read %s", path);
    member.size_bytes = member.kind == MEMBER_FILE ? (uint64_t)status->st_size : 0;
    member.attributes = buffer_bytes(&sending->attributes);
    if (work_emit(sending->work, &(struct record){RECORD_MEMBER, .member = member}, err) < 0) return -1;
    return member.size_bytes ? send_bytes(sending, path, member.size_bytes, err) : 0;
}

int members_send_content(struct sending *sending, const char *folder, const char *prefix, struct error *err) {
    AUTO(walk_close) struct walk walk;
    if (walk_open(&walk, folder) < 0) return error_errno(err, "read %s", folder);
    size_t root_len = strlen(folder) + (folder[strlen(folder) - 1] != '/');
    while (walk_next(&walk)) {
        char path[PATH_MAX];
        if ((errno = walk.error) ||
            (walk.depth && text_format(path, sizeof path, "%s%s", prefix, walk.path + root_len) < 0))
            return error_errno(err, "read %s", walk.path);
        if (walk.depth &&
            members_send(sending, walk.path, &walk.status, (struct member){.path = path}, err) < 0)
            return -1;
    }
    return 0;
}

int members_finish(struct sending *sending, struct error *err) {
    return work_emit(sending->work, &(struct record){.type = RECORD_FINISH}, err);
}
