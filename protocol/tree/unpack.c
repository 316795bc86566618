#include "protocol/tree/unpack.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>

/* An entry can take a block of the disk with no content at all, so a limit on bytes limits entries too. */
#define BLOCK_BYTES (4 * KIB)
#define ENTRIES_ALWAYS_ALLOWED 1024

int unpacker_open(struct unpacker *unpacker, const char *path, mode_t allowed_modes, uint64_t max_bytes,
                  struct error *err) {
    *unpacker = (struct unpacker){
        .allowed_modes = allowed_modes, .max_bytes = max_bytes, .folder_fd = -1, .draft = NO_DRAFT};
    if (text_format(unpacker->path, sizeof unpacker->path, "%s", path) < 0)
        return error_errno(err, "%s", path);
    return 0;
}

static int fail(const struct unpacker *unpacker, struct error *err) {
    return error_errno(err, "write %s", unpacker->path);
}

static int commit_draft(struct unpacker *unpacker, struct error *err) {
    if (unpacker->draft.folder_fd < 0) return 0;
    const struct open_entry *file = &unpacker->file;
    if (store_finish(&unpacker->store) < 0 ||
        draft_commit(&unpacker->draft, basename(unpacker->path), file->mode, file->modified) < 0)
        return fail(unpacker, err);
    unpacker->path[file->path_len] = '\0';
    return 0;
}

/* A folder gets its mode and time last, as filling it needs the one and changes the other. Both are best
 * effort: it may be someone else's, as /tmp is. */
static void leave_folders(struct unpacker *unpacker, size_t depth) {
    while (unpacker->depth > depth) {
        struct open_entry *folder = &unpacker->folders[--unpacker->depth];
        AUTO_CLOSE int fd = take_fd(&unpacker->folder_fd);
        if (unpacker->depth > 0) unpacker->folder_fd = openat(fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, folder->modified});
        fchmod(fd, folder->mode);
        unpacker->path[folder->path_len] = '\0';
    }
}

/* A folder that was there already keeps its mode. */
static int enter_folder(struct unpacker *unpacker, int parent_fd, const char *name,
                        struct open_entry folder) {
    bool is_root = unpacker->depth == 0;
    struct stat status;
    if (!is_root && fstatat(parent_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(status.st_mode))
        unlinkat(parent_fd, name, 0);
    bool is_new = mkdirat(parent_fd, name, S_IRWXU) == 0;
    if (!is_new && errno != EEXIST) return -1;

    int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC | (is_root ? 0 : O_NOFOLLOW));
    if (fd < 0) return -1;
    if (!is_new && fstat(fd, &status) == 0) folder.mode = status.st_mode & ALLPERMS;
    if (!is_new && (folder.mode & S_IRWXU) != S_IRWXU) fchmod(fd, folder.mode | S_IRWXU);
    close_fd(&unpacker->folder_fd);
    unpacker->folder_fd = fd;
    unpacker->folders[unpacker->depth++] = folder;
    return 0;
}

static int begin_root_file(struct unpacker *unpacker, struct error *err) {
    /* Renaming over a symlink or a device, such as /dev/stdout, is never what was meant. */
    struct stat status;
    if (lstat(unpacker->path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(err, S_ISDIR(status.st_mode) ? EISDIR : EEXIST,
                         "%s is in the way: a file replaces only a regular file, so name another path",
                         unpacker->path);

    char parent[PATH_MAX];
    int parent_len = (int)(basename(unpacker->path) - unpacker->path);
    if (text_format(parent, sizeof parent, "%.*s.", parent_len, unpacker->path) < 0)
        return fail(unpacker, err);
    unpacker->folder_fd = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (unpacker->folder_fd < 0 || draft_file(&unpacker->draft, unpacker->folder_fd) < 0)
        return fail(unpacker, err);
    return 0;
}

/* A root that is a symlink is refused: a later copy to the same place would follow it. */
static int begin_root(struct unpacker *unpacker, const struct file_entry *entry, struct error *err) {
    if (entry->depth != 0 || (entry->type != ENTRY_FILE && entry->type != ENTRY_FOLDER))
        return error_set(err, EPROTO, "a tree does not begin with a file or a folder");
    if (make_parent_folders(unpacker->path, ACCESSPERMS) < 0) return fail(unpacker, err);
    if (entry->type == ENTRY_FILE) return begin_root_file(unpacker, err);
    return enter_folder(unpacker, AT_FDCWD, unpacker->path, unpacker->file) < 0 ? fail(unpacker, err) : 0;
}

static int begin_child(struct unpacker *unpacker, const struct file_entry *entry, struct error *err) {
    const char *name = entry->path;
    if (!name[0] || strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return error_set(err, EPROTO, "\"%s\" is not a file name", name);
    size_t len = unpacker->file.path_len;
    if (text_format(unpacker->path + len, sizeof unpacker->path - len, "/%s", name) < 0)
        return fail(unpacker, err);

    int parent_fd = unpacker->folder_fd;
    int status;
    switch (entry->type) {
    case ENTRY_FILE: status = draft_file(&unpacker->draft, parent_fd); break;
    case ENTRY_SYMLINK: status = draft_symlink(&unpacker->draft, parent_fd, entry->target); break;
    case ENTRY_FOLDER: status = enter_folder(unpacker, parent_fd, name, unpacker->file); break;
    default: return error_set(err, EPROTO, "%s is not a file, a folder or a symlink", unpacker->path);
    }
    return status < 0 ? fail(unpacker, err) : 0;
}

static int take_entry(struct unpacker *unpacker, const struct file_entry *entry, struct error *err) {
    bool is_root = unpacker->entries++ == 0;
    if (!is_root && (entry->depth == 0 || entry->depth > unpacker->depth))
        return error_set(err, EPROTO, "an entry has no folder to be in");
    uint64_t max_entries = MIN(ENTRIES_ALWAYS_ALLOWED + unpacker->max_bytes / BLOCK_BYTES, TREE_MAX_ENTRIES);
    if (entry->depth >= TREE_MAX_DEPTH || unpacker->entries > max_entries)
        return error_set(err, E2BIG,
                         "the folder is over the limit of %d levels or %" PRIu64
                         " entries; copy an archive of it",
                         TREE_MAX_DEPTH, max_entries);
    if (commit_draft(unpacker, err) < 0) return -1;
    leave_folders(unpacker, entry->depth);

    unpacker->file = (struct open_entry){
        .mode = entry->mode & unpacker->allowed_modes,
        .modified = {entry->modified_s, (long)MIN(entry->modified_ns, 999999999)},
        .path_len = strlen(unpacker->path),
    };
    return is_root ? begin_root(unpacker, entry, err) : begin_child(unpacker, entry, err);
}

static int take_content(struct unpacker *unpacker, struct bytes content, struct error *err) {
    if (unpacker->draft.fd < 0) return error_set(err, EPROTO, "content has no file to be in");
    if (content.len > unpacker->max_bytes - unpacker->bytes)
        return error_set(err, EFBIG, "the copy is over its limit of %" PRIu64 " bytes", unpacker->max_bytes);
    unpacker->bytes += content.len;
    unpacker->store.fd = unpacker->draft.fd;
    return store_write(&unpacker->store, content) < 0 ? fail(unpacker, err) : 0;
}

static int take_record(struct unpacker *unpacker, const struct record *record, struct error *err) {
    if (unpacker->finished) return error_set(err, EPROTO, "a tree goes on after its finish");
    if (record->type == RECORD_ENTRY) return take_entry(unpacker, &record->entry, err);
    if (record->type == RECORD_CONTENT) return take_content(unpacker, record->content.bytes, err);
    if (record->type != RECORD_FINISH) return 0;

    if (unpacker->entries == 0) return error_set(err, EPROTO, "a tree has nothing in it");
    if (commit_draft(unpacker, err) < 0) return -1;
    leave_folders(unpacker, 0);
    unpacker->finished = true;
    return 0;
}

int unpacker_feed(struct unpacker *unpacker, struct buffer *in, struct error *err) {
    struct record record;
    int got = 0;
    while (!unpacker->is_unwanted &&
           (got = frame_read(&unpacker->reader, in, &record_vocabulary, &record, err)) > 0)
        if (take_record(unpacker, &record, err) < 0) return -1;
    return MIN(got, 0);
}

void unpacker_close(struct unpacker *unpacker) {
    store_free(&unpacker->store);
    draft_discard(&unpacker->draft);
    leave_folders(unpacker, 0);
    close_fd(&unpacker->folder_fd);
    frame_reader_free(&unpacker->reader);
}
