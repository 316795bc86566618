#include "host/build/layer.h"

#include "host/build/roster.h"
#include "host/build/tarball.h"
#include "host/keeper/programs.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <sys/mman.h>

#define WHITEOUT ".wh."
#define OPAQUE_WHITEOUT ".wh..wh..opq"
#define MAX_DEFERRED_BYTES (64 * MIB) /* of all folders' attributes */

/* tar2sqfs reads only an archive that is written here. It takes each path once. So folders and removals,
 * which later members can change, are written last; and a file that comes twice takes a second pass. */
struct packing {
    struct sink sink;
    const struct layer_order *order;
    struct roster roster;
    struct archive *archive;
    uint64_t index, deferred_bytes;
    bool has_repeats, is_second_pass, skips_content;
    struct error fault; /* while the roster is visited */
};

static int cannot_write(const struct packing *packing, struct error *err) {
    return error_set(err, EPIPE, "pack a layer: %.200s",
                     OR_DEFAULT(archive_error_string(packing->archive), "?"));
}

static struct archive_entry *entry_of(const struct member *member) {
    static const unsigned types[] = {
        [MEMBER_FILE] = AE_IFREG,         [MEMBER_FOLDER] = AE_IFDIR, [MEMBER_SYMLINK] = AE_IFLNK,
        [MEMBER_LINK] = AE_IFREG,         [MEMBER_PIPE] = AE_IFIFO,   [MEMBER_CHARACTER_DEVICE] = AE_IFCHR,
        [MEMBER_BLOCK_DEVICE] = AE_IFBLK, [MEMBER_REMOVAL] = AE_IFCHR};
    struct archive_entry *entry = archive_entry_new();
    if (!entry) return NULL;
    archive_entry_copy_pathname(entry, member->path);
    archive_entry_set_mode(entry, types[member->kind] | (mode_t)member->mode);
    archive_entry_set_uid(entry, (la_int64_t)member->uid);
    archive_entry_set_gid(entry, (la_int64_t)member->gid);
    archive_entry_set_size(entry, (la_int64_t)member->size_bytes);
    archive_entry_set_rdev(entry, member->device);
    archive_entry_set_mtime(entry, MIN(MAX(member->modified_s, 0), UINT32_MAX), 0);
    if (member->kind == MEMBER_SYMLINK) archive_entry_copy_symlink(entry, member->target);
    if (member->kind == MEMBER_LINK) archive_entry_copy_hardlink(entry, member->target);
    struct bytes attributes = member->attributes;
    for (struct attribute each; attributes_next(&attributes, &each);)
        if (attribute_is_kept(each.name))
            archive_entry_xattr_add_entry(entry, each.name, each.value.data, each.value.len);
    return entry;
}

/* Takes the entry, which may be NULL. */
static int write_header(struct packing *packing, struct archive_entry *entry, struct error *err) {
    if (!entry) return error_no_memory(err);
    int status = archive_write_header(packing->archive, entry);
    archive_entry_free(entry);
    return status < ARCHIVE_WARN ? cannot_write(packing, err) : 0;
}

/* A removal is a name of no kind. If the layer puts a folder there, that hides what was in it. */
static int note_removal(struct packing *packing, const char *path, struct error *err) {
    struct name *name = roster_reach(&packing->roster, path, err);
    if (name) name->is_opaque = true;
    return name ? 0 : -1;
}

static int note_whiteout(struct packing *packing, char *path, struct error *err) {
    char *last = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *removed = last + strlen(WHITEOUT);
    if (strcmp(last, OPAQUE_WHITEOUT) == 0 && last > path) {
        last[-1] = '\0';
        if (!roster_enter(&packing->roster, &(struct member){path, .kind = MEMBER_FOLDER}, err)) return -1;
    } else if (text_starts_with(removed, WHITEOUT) || strspn(removed, ".") == strlen(removed)) {
        return error_set(err, EINVAL, "the whiteout \"%.300s\" has no meaning that kiln knows", path);
    } else {
        memmove(last, removed, strlen(removed) + 1);
    }
    return note_removal(packing, path, err);
}

static int defer(struct packing *packing, struct name *name, const struct member *folder, struct error *err) {
    if ((packing->deferred_bytes += folder->attributes.len) > MAX_DEFERRED_BYTES)
        return error_set(err, E2BIG, "its folders have over %llu MiB of attributes",
                         MAX_DEFERRED_BYTES / MIB);
    name->is_opaque |= folder->is_opaque;
    free(name->deferred);
    struct member *copy = name->deferred = malloc(sizeof *copy + folder->attributes.len);
    if (!copy) return error_no_memory(err);
    *copy = *folder;
    copy->path = name->path;
    if (copy->attributes.len)
        copy->attributes.data = memcpy(copy + 1, folder->attributes.data, folder->attributes.len);
    return 0;
}

static int begin(struct sink *sink, const struct member *given, struct error *err) {
    struct packing *packing = CONTAINER_OF(sink, struct packing, sink);
    char path[PATH_MAX];
    struct member member = *given;
    member.path = path;
    packing->index++;
    packing->skips_content = true;
    if (path_tidy(path, given->path, err) < 0) return -1;
    if (!path[0]) return error_set(err, EINVAL, "a file has no name");
    if (member.kind == MEMBER_REMOVAL) return note_removal(packing, path, err);
    if (packing->order->has_whiteouts && text_starts_with(basename(path), WHITEOUT))
        return note_whiteout(packing, path, err);

    struct name *name = roster_enter(&packing->roster, &member, err);
    if (!name) return -1;
    if (member.kind == MEMBER_FOLDER) return defer(packing, name, &member, err);
    if (member.kind == MEMBER_LINK && strcmp(member.target, path) == 0)
        return 0; /* tar's way to repeat one */
    if (!packing->is_second_pass) {
        packing->has_repeats |= name->last_index > 0;
        name->last_index = packing->index;
    }
    packing->skips_content = packing->has_repeats || name->last_index != packing->index;
    return packing->skips_content ? 0 : write_header(packing, entry_of(&member), err);
}

static int add(struct sink *sink, struct bytes content, struct error *err) {
    struct packing *packing = CONTAINER_OF(sink, struct packing, sink);
    return packing->skips_content || archive_write_data(packing->archive, content.data, content.len) >= 0
               ? 0
               : cannot_write(packing, err);
}

static void write_deferred(struct name *name, void *data) {
    struct packing *packing = data;
    if (packing->fault.code || (name->kind && name->kind != MEMBER_FOLDER)) return;
    struct member stand_in = {name->path, name->kind ?: MEMBER_REMOVAL, .mode = name->kind ? 0755 : 0};
    struct archive_entry *entry = entry_of(name->deferred ?: &stand_in);
    if (entry && name->kind && name->is_opaque)
        archive_entry_xattr_add_entry(entry, "trusted.overlay.opaque", "y", 1);
    write_header(packing, entry, &packing->fault);
}

static int write_archive(struct packing *packing, int fd, struct error *err) {
    const struct source *source = &packing->order->source;
    if (archive_write_set_format_pax_restricted(packing->archive) != ARCHIVE_OK ||
        archive_write_set_options(packing->archive, "hdrcharset=BINARY,xattrheader=SCHILY") != ARCHIVE_OK ||
        archive_write_open_fd(packing->archive, fd) != ARCHIVE_OK)
        return cannot_write(packing, err);
    if (source->pour(source->data, &packing->sink, err) < 0) return -1;
    if (!packing->has_repeats) roster_visit(&packing->roster, write_deferred, packing);
    if (packing->fault.code) return ERROR_RESULT(*err = packing->fault);
    return archive_write_close(packing->archive) == ARCHIVE_OK ? 0 : cannot_write(packing, err);
}

/* Of the compressors that the kernel reads, LZ4 costs an emulated CPU least. */
static pid_t start_packer(int input_fd, int log_fd, int layer_fd, struct error *err) {
    char program[PATH_MAX];
    if (program_find(&(struct program){"tar2sqfs", "squashfs-tools-ng"}, program, err) < 0) return -1;
    const char *const argv[] = {program, "--quiet",      "--force", "--no-skip",       "--compressor",
                                "lz4",   "--block-size", "65536",   "/proc/self/fd/3", NULL};
    return program_spawn(
        &(struct spawn){argv, (const int[]){input_fd, log_fd, log_fd, layer_fd}, .fd_count = 4}, err);
}

static int run_pass(struct packing *packing, int layer_fd, struct error *err) {
    int ends[2];
    AUTO_CLOSE int log_fd = memfd_create("kiln-output", MFD_CLOEXEC);
    if (log_fd < 0 || pipe2(ends, O_CLOEXEC) < 0) return error_errno(err, "pack a layer");
    AUTO_CLOSE int theirs = ends[0], ours = ends[1];
    fcntl(ours, F_SETPIPE_SZ, (int)MIB);
    pid_t packer = start_packer(theirs, log_fd, layer_fd, err);
    if (packer < 0) return -1;
    close_fd(&theirs);

    packing->archive = archive_write_new();
    int status = packing->archive ? write_archive(packing, ours, err) : error_no_memory(err);
    tarball_drop_writer(packing->archive);
    close_fd(&ours);
    char output[sizeof err->message];
    struct error own;
    if (program_collect(packer, "tar2sqfs", log_fd, output, sizeof output, &own) == 0) return status;
    return status < 0 && err->code != EPIPE ? -1 : ERROR_RESULT(*err = own);
}

static void forget_links(struct name *name, void *data) {
    (void)data;
    name->is_linked_to = false;
}

static void drop_deferred(struct name *name, void *data) {
    (void)data;
    free(name->deferred);
}

int layer_pack(int fd, void *data, struct error *err) {
    struct packing packing = {{begin, add}, .order = data};
    int status = run_pass(&packing, fd, err);
    if (status == 0 && packing.has_repeats) {
        roster_visit(&packing.roster, forget_links, NULL);
        packing = (struct packing){packing.sink, data, packing.roster, .is_second_pass = true};
        status = run_pass(&packing, fd, err);
    }
    roster_visit(&packing.roster, drop_deferred, NULL);
    roster_free(&packing.roster);
    return status;
}
