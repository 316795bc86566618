#include "host/build/tarball.h"

#include "host/build/calling_off.h"
#include "host/build/roster.h"
#include "protocol/base/cleanup.h"
#include <archive.h>
#include <archive_entry.h>

#define PIECE_BYTES (120 * KIB)
#define HEADER_BYTES 512
/* Programs and data shrink up to ten times, and logs fifty. Small archives may hold anything. */
#define BOMB_RATIO 200
#define HARMLESS_BYTES GIB

struct reading {
    struct archive *archive;
    struct roster roster;
    struct buffer attributes;
    uint64_t packed_bytes, unpacked_bytes;
};

static void reading_close(struct reading *reading) {
    archive_read_free(reading->archive);
    roster_free(&reading->roster);
    buffer_free(&reading->attributes);
}

static int unreadable(const struct reading *reading, struct error *err) {
    const char *cause = reading->archive ? archive_error_string(reading->archive) : NULL;
    return error_set(err, EBADMSG, "it is damaged, or no tar archive: %.200s",
                     OR_DEFAULT(cause, "it cannot be read"));
}

static int reading_open(struct reading *reading, int fd, struct error *err) {
    struct archive *archive = archive_read_new();
    *reading = (struct reading){archive, .packed_bytes = (uint64_t)MAX(lseek(fd, 0, SEEK_END), 0)};
    if (!archive) return error_no_memory(err);
    archive_read_support_filter_gzip(archive);
    archive_read_support_filter_bzip2(archive);
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_format_tar(archive);
    archive_read_support_format_empty(archive);
    lseek(fd, 0, SEEK_SET);
    return archive_read_open_fd(archive, fd, PIECE_BYTES) == ARCHIVE_OK ? 0 : unreadable(reading, err);
}

bool is_tarball(int fd) {
    AUTO(reading_close) struct reading reading;
    struct archive_entry *entry;
    if (reading_open(&reading, fd, &(struct error){0}) < 0) return false;
    int status = archive_read_next_header(reading.archive, &entry);
    return status == ARCHIVE_OK || status == ARCHIVE_WARN;
}

static enum member_kind kind_of(struct archive_entry *entry) {
    if (archive_entry_hardlink(entry)) return MEMBER_LINK;
    switch (archive_entry_filetype(entry)) {
    case AE_IFDIR: return MEMBER_FOLDER;
    case AE_IFLNK: return MEMBER_SYMLINK;
    case AE_IFIFO: return MEMBER_PIPE;
    case AE_IFCHR: return MEMBER_CHARACTER_DEVICE;
    case AE_IFBLK: return MEMBER_BLOCK_DEVICE;
    default: return MEMBER_FILE;
    }
}

static int read_attributes(struct buffer *attributes, struct archive_entry *entry, struct error *err) {
    struct attribute each;
    buffer_consume(attributes, attributes->len);
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &each.name, (const void **)&each.value.data, &each.value.len) ==
           ARCHIVE_OK)
        if (attributes_add(attributes, each) < 0) return error_no_memory(err);
    return 0;
}

/* By the sizes that it declares, and so before they are unpacked; and by what has been read, as a header
 * can be long. */
static int check_size(struct reading *reading, uint64_t bytes, struct error *err) {
    uint64_t total = reading->unpacked_bytes +=
        MIN(bytes, MAX_UNPACKED_BYTES) + HEADER_BYTES + reading->attributes.len;
    total = MAX(total, (uint64_t)archive_filter_bytes(reading->archive, 0));
    if (total > MAX_UNPACKED_BYTES)
        return error_set(err, EFBIG, "it unpacks to over %llu GiB, as a decompression bomb does",
                         MAX_UNPACKED_BYTES / GIB);
    if (total <= MAX(HARMLESS_BYTES, BOMB_RATIO * reading->packed_bytes)) return 0;
    error_format(err, EFBIG, "it unpacks to over %d times its size, as a decompression bomb does",
                 BOMB_RATIO);
    return error_remedy(err, "if that is meant, give it neither compressed nor sparse");
}

static int pour_content(struct reading *reading, uint64_t left_bytes, struct sink *sink, struct error *err) {
    static uint8_t piece[PIECE_BYTES];
    while (left_bytes > 0) {
        size_t len = MIN(sizeof piece, left_bytes);
        la_ssize_t got = archive_read_data(reading->archive, piece, len);
        if (got <= 0) return unreadable(reading, err);
        if (carry_on(err) < 0 || sink->add(sink, (struct bytes){piece, (size_t)got}, err) < 0) return -1;
        left_bytes -= (size_t)got;
    }
    return 0;
}

static int pour_entry(struct reading *reading, struct archive_entry *entry, struct sink *sink,
                      struct error *err) {
    char path[PATH_MAX], first[PATH_MAX];
    if (!archive_entry_pathname(entry)) return unreadable(reading, err);
    if (path_tidy(path, archive_entry_pathname(entry), err) < 0 ||
        path_tidy(first, OR_DEFAULT(archive_entry_hardlink(entry), ""), err) < 0 ||
        read_attributes(&reading->attributes, entry, err) < 0)
        return -1;
    enum member_kind kind = kind_of(entry);
    struct member member = {
        .path = path,
        .kind = kind,
        .mode = archive_entry_perm(entry) & ALLPERMS,
        .uid = (uint32_t)archive_entry_uid(entry),
        .gid = (uint32_t)archive_entry_gid(entry),
        .size_bytes = kind == MEMBER_FILE ? (uint64_t)archive_entry_size(entry) : 0,
        .device = archive_entry_rdev(entry),
        .modified_s = archive_entry_mtime(entry),
        .target = kind == MEMBER_LINK ? first : OR_DEFAULT(archive_entry_symlink(entry), ""),
        .attributes = buffer_bytes(&reading->attributes),
    };
    if (check_size(reading, (uint64_t)archive_entry_size(entry), err) < 0) return -1;
    if (!path[0]) return kind == MEMBER_FOLDER ? 0 : error_set(err, EINVAL, "its root is no folder");
    if (!roster_enter(&reading->roster, &member, err) || sink->begin(sink, &member, err) < 0) return -1;
    return pour_content(reading, member.size_bytes, sink, err);
}

static int pour_entries(struct reading *reading, struct sink *sink, struct error *err) {
    for (struct archive_entry *entry;;) {
        /* It warns of names that are not ASCII, and gives their bytes all the same. */
        int status = archive_read_next_header(reading->archive, &entry);
        if (status == ARCHIVE_EOF) return 0;
        if (status != ARCHIVE_OK && status != ARCHIVE_WARN) return unreadable(reading, err);
        if (carry_on(err) < 0 || pour_entry(reading, entry, sink, err) < 0) return -1;
    }
}

int pour_tarball(const void *data, struct sink *sink, struct error *err) {
    const struct tarball *tarball = data;
    AUTO(reading_close) struct reading reading;
    if (reading_open(&reading, tarball->fd, err) == 0 && pour_entries(&reading, sink, err) == 0) return 0;
    return error_wrap(err, "%s", tarball->name);
}

/* libarchive frees a failed writer's buffer only when that is closed. */
void tarball_drop_writer(struct archive *archive) {
    if (!archive) return;
    archive_write_fail(archive);
    archive_write_close(archive);
    archive_write_free(archive);
}
