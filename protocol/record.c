#include "protocol/record.h"

/* clang-format off */
#define OF_ENTRY(member) FIELD(struct file_entry, member)
#define OF_CHANGED_ENTRY(member) FIELD_AS(#member, struct change, entry.member)
#define ENTRY_FIELDS(OF) \
    OF(depth), OF(type), OF(mode), OF(size_bytes), OF(uid), OF(gid), OF(modified_s), OF(modified_ns), OF(target), \
    OF(owner), OF(group), OF(target_type), OF(target_mode), OF(attributes)

static const struct field *const fields[RECORD_COUNT] = {
    [RECORD_ENTRY] = FIELDS(OF_ENTRY(path), ENTRY_FIELDS(OF_ENTRY)),
    [RECORD_CONTENT] = FIELDS(FIELD(struct content, bytes)),
    [RECORD_CHANGE] = FIELDS(
        FIELD(struct change, kind), FIELD(struct change, path), FIELD_AS("full_path", struct change, entry.path),
        ENTRY_FIELDS(OF_CHANGED_ENTRY)),
    [RECORD_STATS] = FIELDS(
        FIELD(struct stats, uptime_ms), FIELD(struct stats, cpus), FIELD(struct stats, cpu_ms),
        FIELD(struct stats, memory_total_bytes), FIELD(struct stats, memory_used_bytes),
        FIELD(struct stats, memory_cache_bytes), FIELD(struct stats, disk_total_bytes),
        FIELD(struct stats, disk_used_bytes), FIELD(struct stats, read_bytes),
        FIELD(struct stats, written_bytes)),
    [RECORD_TRACE] = FIELDS(
        FIELD(struct trace, deed), FIELD(struct trace, pid), FIELD(struct trace, path), FIELD(struct trace, argv)),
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
