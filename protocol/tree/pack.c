#include "protocol/tree/pack.h"

#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <limits.h>

#define CHUNK_BYTES (120 * KIB)
#define PIECE_BYTES (200 * KIB)

int packer_open(struct packer *packer, const char *path, struct error *err) {
    *packer = (struct packer){.file_fd = -1};
    struct stat status;
    if (stat(path, &status) < 0) return error_errno(err, "%s", path);
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return error_set(err, EINVAL, "%s is neither a file nor a folder", path);
    if (access(path, R_OK) < 0) return error_errno(err, "%s", path);

    packer->walk = walk_open(path);
    return packer->walk ? 0 : error_errno(err, "%s", path);
}

/* Something removed while the walk was under way is simply not there. */
static int skip(struct packer *packer, const FTSENT *item, int code, struct error *err) {
    errno = code;
    if (item->fts_level == FTS_ROOTLEVEL) return error_errno(err, "%s", item->fts_path);
    if (code != ENOENT && !packer->skipped.code) error_format_errno(&packer->skipped, "%s", item->fts_path);
    return 0;
}

static int open_content(struct packer *packer, FTSENT *item) {
    int follow = item->fts_level == FTS_ROOTLEVEL ? 0 : O_NOFOLLOW;
    packer->file_fd = open(item->fts_accpath, O_RDONLY | O_NONBLOCK | O_CLOEXEC | follow);
    packer->file = item;
    /* A file that keeps growing is copied as long as it was; one in /proc shows no length at all. */
    packer->file_left_bytes = OR_DEFAULT((uint64_t)item->fts_statp->st_size, UINT64_MAX);
    return packer->file_fd;
}

static int pack_item(struct packer *packer, FTSENT *item, struct buffer *out, struct error *err) {
    char target[PATH_MAX] = "";
    switch (item->fts_info) {
    case FTS_D: break;
    case FTS_F:
        if (open_content(packer, item) < 0) return skip(packer, item, errno, err);
        break;
    case FTS_SL:
    case FTS_SLNONE:
        if (readlink(item->fts_accpath, target, sizeof target - 1) < 0) return skip(packer, item, errno, err);
        break;
    case FTS_DNR:
    case FTS_NS:
    case FTS_ERR: return skip(packer, item, item->fts_errno, err);
    default: return 0;
    }
    struct record record = record_from_stat(item->fts_level ? item->fts_name : "", item->fts_statp);
    record.entry.depth = (uint64_t)item->fts_level;
    record.entry.target = target;
    record.entry.uid = record.entry.gid = 0; /* owners mean nothing on the other side */
    return frame_write(out, &record_vocabulary, &record, err);
}

static int pack_content(struct packer *packer, struct buffer *out, struct error *err) {
    ssize_t got = buffer_read(&packer->chunk, packer->file_fd, MIN(CHUNK_BYTES, packer->file_left_bytes));
    if (got < 0) return error_errno(err, "read %s", packer->file->fts_path);
    packer->file_left_bytes -= (size_t)got;
    if (got == 0 || packer->file_left_bytes == 0) close_fd(&packer->file_fd);
    if (got == 0) return 0;

    struct record record = {.type = RECORD_CONTENT, .content = {buffer_bytes(&packer->chunk)}};
    buffer_consume(&packer->chunk, packer->chunk.len);
    return frame_write(out, &record_vocabulary, &record, err);
}

int packer_next(struct packer *packer, struct buffer *out, struct error *err) {
    for (size_t goal = out->len + PIECE_BYTES; out->len < goal;) {
        if (packer->file_fd >= 0) {
            if (pack_content(packer, out, err) < 0) return -1;
            continue;
        }
        errno = 0;
        FTSENT *item = fts_read(packer->walk);
        if (!item && errno) return error_errno(err, "read a folder");
        if (!item) return frame_write(out, &record_vocabulary, &(struct record){.type = RECORD_FINISH}, err);
        if (pack_item(packer, item, out, err) < 0) return -1;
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
