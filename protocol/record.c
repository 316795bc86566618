#include "protocol/record.h"

/* clang-format off */
static const struct field *const fields[RECORD_COUNT] = {
    [RECORD_ENTRY] = FIELDS(
        FIELD(struct file_entry, path), FIELD(struct file_entry, depth), FIELD(struct file_entry, type),
        FIELD(struct file_entry, mode), FIELD(struct file_entry, size_bytes), FIELD(struct file_entry, uid),
        FIELD(struct file_entry, gid), FIELD(struct file_entry, modified_s), FIELD(struct file_entry, modified_ns),
        FIELD(struct file_entry, target), FIELD(struct file_entry, owner), FIELD(struct file_entry, group)),
    [RECORD_CONTENT] = FIELDS(FIELD(struct content, bytes)),
    [RECORD_CHANGE] = FIELDS(FIELD(struct change, kind), FIELD(struct change, path)),
    [RECORD_STATS] = FIELDS(
        FIELD(struct stats, uptime_ms), FIELD(struct stats, cpus), FIELD(struct stats, cpu_ms),
        FIELD(struct stats, memory_total_bytes), FIELD(struct stats, memory_used_bytes),
        FIELD(struct stats, memory_cache_bytes), FIELD(struct stats, disk_total_bytes),
        FIELD(struct stats, disk_used_bytes), FIELD(struct stats, read_bytes),
        FIELD(struct stats, written_bytes)),
};
/* clang-format on */

const struct vocabulary record_vocabulary = {fields, RECORD_COUNT, sizeof(struct record)};

static enum entry_type type_of(mode_t mode) {
    switch (mode & S_IFMT) {
    case S_IFREG: return ENTRY_FILE;
    case S_IFDIR: return ENTRY_FOLDER;
    case S_IFLNK: return ENTRY_SYMLINK;
    default: return ENTRY_SPECIAL;
    }
}

struct record record_from_stat(const char *path, const struct stat *status) {
    struct file_entry entry = {
        .path = path,
        .type = type_of(status->st_mode),
        .mode = status->st_mode & ALLPERMS,
        .size_bytes = (uint64_t)status->st_size,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .modified_s = status->st_mtim.tv_sec,
        .modified_ns = (uint64_t)status->st_mtim.tv_nsec,
    };
    return (struct record){.type = RECORD_ENTRY, .entry = entry};
}
