#include "protocol/record.h"

#include "protocol/base/text.h"

/* clang-format off */
#define OF_ENTRY(member) FIELD(struct file_entry, member)
#define OF_CHANGED_ENTRY(member) FIELD_AS(#member, struct change, entry.member)
#define OF_MEMBER(name) FIELD(struct member, name)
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
    [RECORD_MEMBER] = FIELDS(
        OF_MEMBER(path), OF_MEMBER(kind), OF_MEMBER(mode), OF_MEMBER(uid), OF_MEMBER(gid), OF_MEMBER(size_bytes),
        OF_MEMBER(device), OF_MEMBER(modified_s), OF_MEMBER(target), OF_MEMBER(is_opaque), OF_MEMBER(is_named),
        OF_MEMBER(attributes)),
    [RECORD_PLACE] = FIELDS(
        FIELD(struct place, destination), FIELD(struct place, user), FIELD(struct place, owner),
        FIELD(struct place, mode), FIELD(struct place, sets_mode)),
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

/* The others are overlayfs's own, or a host's security labels. */
bool attribute_is_kept(const char *name) {
    return text_starts_with(name, "user.") || strcmp(name, "security.capability") == 0;
}

int attributes_add(struct buffer *attributes, struct attribute attribute) {
    size_t len = attribute.value.len;
    if (!attribute_is_kept(attribute.name) || len > UINT16_MAX) return 0;
    if (buffer_append(attributes, attribute.name, strlen(attribute.name) + 1) < 0 ||
        buffer_append(attributes, (uint8_t[]){(uint8_t)len, (uint8_t)(len >> 8)}, 2) < 0)
        return -1;
    return buffer_append(attributes, attribute.value.data, len);
}

bool attributes_next(struct bytes *attributes, struct attribute *attribute) {
    const uint8_t *end = attributes->len ? memchr(attributes->data, '\0', attributes->len) : NULL;
    size_t left = end ? attributes->len - (size_t)(end - attributes->data) : 0;
    if (left < 3) return false;
    size_t len = end[1] | (size_t)end[2] << 8;
    if (len > left - 3) return false;
    *attribute = (struct attribute){(const char *)attributes->data, {end + 3, len}};
    *attributes = (struct bytes){end + 3 + len, left - 3 - len};
    return true;
}
