#include "host/disk/snapshot.h"

#include "host/disk/kept_image.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <inttypes.h>
#include <sys/random.h>
#include <sys/stat.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define DRAFTS ".drafts"
#define SAMPLE_BYTES (16 * KIB)
#define FLUSH_PIECE_BYTES (16 * MIB)

static const char *const part_names[PART_COUNT] = {"disk", "memory", "devices", "session"};

/* ---- Reading ---- */

int snapshot_open(struct snapshot *snapshot, const char *folder, bool with_memory, struct error *err) {
    *snapshot = NO_SNAPSHOT;
    if (manifest_load(&snapshot->manifest, folder, err) < 0) return -1;
    for (int part = 0; part < (with_memory ? PART_COUNT : PART_DISK + 1); part++) {
        char path[PATH_MAX];
        if (text_format(path, sizeof path, "%s/%s", folder, part_names[part]) < 0 ||
            (snapshot->parts[part] = open(path, O_RDONLY | O_CLOEXEC)) < 0)
            return error_errno(err, "open %s", path);
    }
    return 0;
}

void snapshot_close(struct snapshot *snapshot) {
    manifest_close(&snapshot->manifest);
    for (int part = 0; part < PART_COUNT; part++) close_fd(&snapshot->parts[part]);
}

int snapshot_read_part(const struct snapshot *snapshot, enum part part, int to, carry_on_cb *carry_on,
                       struct error *err) {
    struct packing packing = {.seed = snapshot->manifest.created_ns, .carry_on = carry_on};
    return packed_read(snapshot->parts[part], to, &packing, err) < 0
               ? error_wrap(err, "its %s", part_names[part])
               : 0;
}

uint64_t snapshot_digest_image(int image_fd) {
    uint8_t ends[2][SAMPLE_BYTES] = {0};
    off_t len = lseek(image_fd, 0, SEEK_END);
    if (pread(image_fd, ends[0], SAMPLE_BYTES, 0) < 0 ||
        pread(image_fd, ends[1], SAMPLE_BYTES, MAX(len - (off_t)SAMPLE_BYTES, 0)) < 0)
        return 0;
    return XXH3_64bits_withSeed(ends, sizeof ends, (uint64_t)len) >> 1; /* to fit JSON's signed numbers */
}

/* ---- Writing ---- */

int snapshot_begin(struct folder *draft, const char *shelf, struct error *err) {
    char drafts[PATH_MAX], name[24];
    uint64_t number = 0;
    *draft = NO_FOLDER;
    if (getrandom(&number, sizeof number, 0) < 0 ||
        text_format(name, sizeof name, "%016" PRIx64, number) < 0 ||
        text_format(drafts, sizeof drafts, "%s/" DRAFTS, shelf) < 0 || folder_create(draft, drafts, name) < 0)
        return error_errno(err, "make a folder in %s", shelf);
    return 0;
}

static int create_file(const struct folder *draft, const char *name, struct error *err) {
    int fd = openat(draft->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 ? error_errno(err, "make its %s", name) : fd;
}

int snapshot_write_part(const struct folder *draft, enum part part, int from, const struct packing *packing,
                        struct error *err) {
    AUTO_CLOSE int fd = create_file(draft, part_names[part], err);
    if (fd < 0) return -1;
    return packed_write(from, fd, packing, err) < 0 ? error_wrap(err, "its %s", part_names[part]) : 0;
}

int snapshot_write_manifest(const struct folder *draft, const struct manifest *manifest, const char *settings,
                            struct error *err) {
    AUTO_CLOSE int settings_fd = create_file(draft, "image.json", err);
    AUTO_CLOSE int fd = settings_fd < 0 ? -1 : create_file(draft, MANIFEST_FILE, err);
    if (fd < 0) return -1;
    if (dprintf(settings_fd, "%s\n", settings) < 0) return error_errno(err, "write image.json");
    return manifest_write(manifest, fd, err);
}

static int flush_file(int folder_fd, const char *name, carry_on_cb *carry_on, struct error *err) {
    AUTO_CLOSE int fd = openat(folder_fd, name, O_RDONLY | O_CLOEXEC);
    off_t len = fd < 0 ? 0 : lseek(fd, 0, SEEK_END);
    for (off_t at = 0; at < len; at += (off_t)FLUSH_PIECE_BYTES) {
        if (sync_file_range(fd, at, FLUSH_PIECE_BYTES, SYNC_FILE_RANGE_WRITE_AND_WAIT) < 0 && errno != ENOSYS)
            return error_errno(err, "write out its %s", name);
        if (carry_on(err) < 0) return -1;
    }
    return fd < 0 || fsync(fd) < 0 ? error_errno(err, "write out its %s", name) : 0;
}

int snapshot_flush(const struct folder *draft, carry_on_cb *carry_on, struct error *err) {
    AUTO_CLOSEDIR DIR *files = fdopendir(openat(draft->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    for (struct dirent *file; files && (file = readdir(files));)
        if (file->d_name[0] != '.' && flush_file(draft->fd, file->d_name, carry_on, err) < 0) return -1;
    return !files || fsync(draft->fd) < 0 ? error_errno(err, "write out its folder") : 0;
}

/* A folder is renamed only over an empty one, which is no snapshot. */
int snapshot_publish(struct folder *draft, const char *shelf, const char *name, bool is_flushed,
                     struct error *err) {
    AUTO_CLOSE int shelf_fd = open(shelf, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (shelf_fd < 0 || renameat(draft->parent_fd, draft->name, shelf_fd, name) < 0)
        return errno == ENOTEMPTY ? error_set(err, EEXIST, "that name is taken")
                                  : error_errno(err, "name it");
    if (is_flushed && fsync(shelf_fd) < 0) {
        error_format_errno(err, "write out its name");
        renameat(shelf_fd, name, draft->parent_fd, draft->name);
        return -1;
    }
    folder_close(draft);
    return 0;
}

/* ---- The shelf ---- */

uint64_t snapshot_stored_bytes(int parent_fd, const char *name) {
    AUTO_CLOSE int fd = openat(parent_fd, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
    uint64_t bytes = 0;
    struct stat status;
    for (int part = 0; part < PART_COUNT; part++)
        if (fstatat(fd, part_names[part], &status, 0) == 0) bytes += (uint64_t)status.st_size;
    return bytes;
}

/* Losing its name first, it is never seen half gone. A full disk may have no room for that, and must not be
 * what keeps anyone from making room. */
int snapshot_remove(const char *shelf, const char *name, struct error *err) {
    AUTO(folder_close) struct folder doomed = NO_FOLDER;
    if (folder_open(&doomed, shelf, name) < 0) return error_errno(err, "remove %s/%s", shelf, name);
    AUTO(folder_remove) struct folder bin = NO_FOLDER;
    if (snapshot_begin(&bin, shelf, err) < 0 || renameat(doomed.parent_fd, name, bin.fd, name) < 0) {
        folder_remove(&doomed);
        AUTO(folder_close) struct folder left = NO_FOLDER;
        if (folder_open(&left, shelf, name) == 0)
            return error_set(err, EACCES, "cannot remove %s/%s", shelf, name);
    }
    folder_remove(&bin);
    kept_image_sweep(shelf);
    return 0;
}

void snapshot_sweep(const char *shelf) {
    char drafts[PATH_MAX];
    if (text_format(drafts, sizeof drafts, "%s/" DRAFTS, shelf) == 0) folder_sweep(drafts, NULL, NULL);
    kept_image_sweep(shelf);
}
