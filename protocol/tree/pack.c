#include "protocol/tree/pack.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <limits.h>

#define CHUNK_BYTES (120 * KIB)
#define PIECE_BYTES (200 * KIB)

int packer_open(struct packer *packer, const char *path, struct error *err) {
    *packer = (struct packer){.file_fd = -1};
    const struct stat *status = &packer->walk.status;
    if (walk_open(&packer->walk, path) < 0 || access(path, R_OK) < 0) return error_errno(err, "%s", path);
    if (S_ISREG(status->st_mode) || S_ISDIR(status->st_mode)) return 0;
    return error_set(err, EINVAL, "%s is neither a file nor a folder", path);
}

/* Something removed while the walk was under way is simply not there. */
static int skip(struct packer *packer, int code, struct error *err) {
    errno = code;
    if (packer->walk.depth == 0) return error_errno(err, "%s", packer->walk.path);
    if (code != ENOENT && !packer->skipped.code)
        error_format_errno(&packer->skipped, "%s", packer->walk.path);
    return 0;
}

static int open_content(struct packer *packer) {
    const struct walk *item = &packer->walk;
    packer->file_fd = open(item->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC | (item->depth ? O_NOFOLLOW : 0));
    /* A file that keeps growing is copied as long as it was; one in /proc shows no length at all. */
    packer->file_left_bytes = OR_DEFAULT((uint64_t)item->status.st_size, UINT64_MAX);
    return packer->file_fd;
}

static int pack_item(struct packer *packer, struct buffer *out, struct error *err) {
    const struct walk *item = &packer->walk;
    if (item->error) return skip(packer, item->error, err);
    char target[PATH_MAX] = "";
    struct record record = record_from_stat(item->depth ? basename(item->path) : "", &item->status);
    if (record.entry.type == ENTRY_SPECIAL) return 0;
    if ((record.entry.type == ENTRY_FILE && open_content(packer) < 0) ||
        (record.entry.type == ENTRY_SYMLINK && readlink(item->path, target, sizeof target - 1) < 0))
        return skip(packer, errno, err);

    record.entry.depth = item->depth;
    record.entry.target = target;
    record.entry.uid = record.entry.gid = 0; /* owners mean nothing on the other side */
    return frame_write(out, &record_vocabulary, &record, err);
}

static int pack_content(struct packer *packer, struct buffer *out, struct error *err) {
    ssize_t got = buffer_read(&packer->chunk, packer->file_fd, MIN(CHUNK_BYTES, packer->file_left_bytes));
    if (got < 0) return error_errno(err, "read %s", packer->walk.path);
    packer->file_left_bytes -= (size_t)got;
    if (got == 0 || packer->file_left_bytes == 0) close_fd(&packer->file_fd);
    if (got == 0) return 0;

    struct record record = {.type = RECORD_CONTENT, .content = {buffer_bytes(&packer->chunk)}};
    buffer_consume(&packer->chunk, packer->chunk.len);
    return frame_write(out, &record_vocabulary, &record, err);
}

int packer_next(struct packer *packer, struct buffer *out, struct error *err) {
    for (size_t goal = out->len + PIECE_BYTES; out->len < goal;) {
        if (packer->file_fd < 0 && !walk_next(&packer->walk))
            return frame_write(out, &record_vocabulary, &(struct record){.type = RECORD_FINISH}, err);
        if ((packer->file_fd < 0 ? pack_item : pack_content)(packer, out, err) < 0) return -1;
    }
    return 1;
}

int packer_check_complete(const struct packer *packer, struct error *err) {
    if (!packer->skipped.code) return 0;
    *err = packer->skipped;
    return error_wrap(err, "copied only what could be read");
}

void packer_close(struct packer *packer) {
    walk_close(&packer->walk);
    close_fd(&packer->file_fd);
    buffer_free(&packer->chunk);
}
