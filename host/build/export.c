#include "host/build/export.h"

#include "host/build/tarball.h"
#include "host/disk/image.h"
#include "protocol/base/cleanup.h"
#include "protocol/tree/draft.h"
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <libgen.h>

#define FORMAT 1

struct writing {
    struct sink sink;
    struct archive *archive;
};

static void writing_close(struct writing *writing) {
    tarball_drop_writer(writing->archive);
}

static int cannot_write(struct archive *archive, struct error *err) {
    errno = archive_errno(archive) > 0 ? archive_errno(archive) : EIO;
    return error_errno(err, "write it");
}

static int begin(struct sink *sink, const struct member *member, struct error *err) {
    struct archive *archive = CONTAINER_OF(sink, struct writing, sink)->archive;
    struct archive_entry *entry = archive_entry_new();
    if (!entry) return error_no_memory(err);
    archive_entry_copy_pathname(entry, member->path);
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, (la_int64_t)member->size_bytes);
    int status = archive_write_header(archive, entry);
    archive_entry_free(entry);
    return status == ARCHIVE_OK ? 0 : cannot_write(archive, err);
}

static int add(struct sink *sink, struct bytes content, struct error *err) {
    struct archive *archive = CONTAINER_OF(sink, struct writing, sink)->archive;
    return archive_write_data(archive, content.data, content.len) < 0 ? cannot_write(archive, err) : 0;
}

static int add_document(struct sink *sink, const char *name, const json_t *document, struct error *err) {
    AUTO_FREE char *text = json_dumps(document, JSON_INDENT(4));
    if (!text) return error_no_memory(err);
    return sink_take_bytes(sink, (struct member){.path = name}, (struct bytes){(uint8_t *)text, strlen(text)},
                           err);
}

static int write_archive(const struct image *image, int to, struct error *err) {
    AUTO(writing_close) struct writing writing = {{begin, add}, archive_write_new()};
    AUTO_CLOSE int root_fd = open(image->root, O_RDONLY | O_CLOEXEC);
    struct digest root;
    if (root_fd < 0) return error_errno(err, "open %s", image->root);
    if (!writing.archive) return error_no_memory(err);
    if (digest_of_file(root_fd, &root, err) < 0) return -1;
    if (archive_write_add_filter_zstd(writing.archive) != ARCHIVE_OK ||
        archive_write_set_format_pax_restricted(writing.archive) != ARCHIVE_OK ||
        archive_write_open_fd(writing.archive, to) != ARCHIVE_OK)
        return cannot_write(writing.archive, err);

    json_auto_t *head =
        json_pack("{si ss+ ss+}", "format", FORMAT, "root", DIGEST_PREFIX, root.hex, "settings",
                  DIGEST_PREFIX, digest_of_json(json_incref(image->manifest)).hex);
    struct member member = {"root.img", .size_bytes = (uint64_t)lseek(root_fd, 0, SEEK_END)};
    if (add_document(&writing.sink, EXPORT_FILE, head, err) < 0 ||
        add_document(&writing.sink, "image.json", image->manifest, err) < 0 ||
        sink_take_file(&writing.sink, &member, root_fd, image->root, err) < 0)
        return -1;
    return archive_write_close(writing.archive) == ARCHIVE_OK ? 0 : cannot_write(writing.archive, err);
}

int export_write(struct build *build, struct error *err) {
    const char *path = text_at(build->task, "path");
    AUTO(image_close) struct image image;
    AUTO(draft_discard) struct draft draft = NO_DRAFT;
    AUTO_FREE char *folder = strdup(path), *name = strdup(path);
    struct stat there;
    if (image_open(&image, build->shelf, kiln_image_name(text_or_null(build->task, "name")), err) < 0)
        return -1;
    if (stat(path, &there) == 0 && !S_ISREG(there.st_mode))
        return error_set(err, EINVAL, "%s is there already, and is no regular file", path);
    /* Left open for the draft. */
    int folder_fd = folder && name ? open(dirname(folder), O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (folder_fd < 0 || draft_file(&draft, folder_fd) < 0) return error_errno(err, "write %s", path);
    if (write_archive(&image, draft.fd, err) < 0) return error_wrap(err, "%s", path);
    mode_t mask = umask(0);
    umask(mask);
    if (fsync(draft.fd) < 0 || draft_commit(&draft, basename(name), DEFFILEMODE & ~mask,
                                            (struct timespec){.tv_nsec = UTIME_NOW}) < 0)
        return error_errno(err, "write %s", path);
    return 0;
}

static int check_format(const json_t *document, const char *name, uint64_t known, struct error *err) {
    if (count_at(document, "format") >= 1 && count_at(document, "format") <= known) return 0;
    error_format(err, ENOTSUP, "its %s has a format that this kiln does not read", name);
    return error_remedy(err, "use a newer kiln");
}

int stage_from_export(struct stage *stage, const struct bundle *bundle, struct error *err) {
    json_auto_t *head = bundle_read(bundle, EXPORT_FILE, err);
    if (!head || check_format(head, EXPORT_FILE, FORMAT, err) < 0) return -1;
    json_auto_t *settings = bundle_read(bundle, "image.json", err);
    AUTO(image_close) struct image image = {0};
    struct digest root, expected;
    if (!settings || check_format(settings, "image.json", IMAGE_FORMAT, err) < 0 ||
        image_from_settings(&image, settings, err) < 0 ||
        digest_parse(&root, text_or_null(head, "root"), err) < 0 ||
        digest_parse(&expected, text_or_null(head, "settings"), err) < 0)
        return -1;
    if (strcmp(digest_of_json(json_incref(settings)).hex, expected.hex) != 0)
        return error_set(err, EBADMSG, "its image.json is damaged or has changed");
    AUTO_CLOSE int fd = bundle_open_file(bundle, "root.img", err);
    if (fd < 0 || digest_check(fd, &root, "its root.img", err) < 0) return -1;
    return stage_from_files(stage, settings, take_fd(&fd), &root, err);
}
