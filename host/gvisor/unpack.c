#include "host/gvisor/unpack.h"

#include "host/disk/folder.h"
#include "host/gvisor/ids.h"
#include "host/keeper/programs.h"
#include "protocol/base/cleanup.h"
#include "protocol/boot.h"
#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define SQUASHFS_MAGIC "hsqs"
#define EXTRACTION                                                                                  \
    (ARCHIVE_EXTRACT_OWNER | ARCHIVE_EXTRACT_PERM | ARCHIVE_EXTRACT_TIME | ARCHIVE_EXTRACT_SPARSE | \
     ARCHIVE_EXTRACT_SECURE_SYMLINKS | ARCHIVE_EXTRACT_SECURE_NODOTDOT |                            \
     ARCHIVE_EXTRACT_SECURE_NOABSOLUTEPATHS)

static void reader_free(struct archive **reader) {
    archive_read_free(*reader);
}

static void writer_free(struct archive **writer) {
    archive_write_free(*writer);
}

static bool is_opaque(struct archive_entry *entry) {
    const char *name;
    archive_entry_xattr_reset(entry);
    while (archive_entry_xattr_next(entry, &name, &(const void *){0}, &(size_t){0}) == ARCHIVE_OK)
        if (strcmp(name, "trusted.overlay.opaque") == 0) return true;
    return false;
}

/* Removes what lower layers have at its path, unless both are folders that merge. */
static void clear_place(struct archive_entry *entry) {
    char path[PATH_MAX];
    size_t len = (size_t)snprintf(path, sizeof path, "./%s", archive_entry_pathname(entry));
    if (len >= sizeof path) return;
    if (path[len - 1] == '/') path[len - 1] = '\0';
    char *name = strrchr(path, '/');
    if (!name) return;
    *name++ = '\0';
    struct open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS};
    AUTO_CLOSE int parent_fd = (int)syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof how);
    struct stat old;
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
        fstatat(parent_fd, name, &old, AT_SYMLINK_NOFOLLOW) < 0)
        return;
    if (!S_ISDIR(old.st_mode) || archive_entry_filetype(entry) != AE_IFDIR || is_opaque(entry))
        folder_remove_at(parent_fd, name);
}

/* A layer marks what it removes with a device. gVisor would open no device or pipe of an image's anyway. */
static bool is_kept(struct archive_entry *entry) {
    unsigned type = archive_entry_filetype(entry);
    return archive_entry_hardlink(entry) || type == AE_IFREG || type == AE_IFDIR || type == AE_IFLNK;
}

static int fail(struct archive *archive, struct error *err) {
    return error_set(err, archive_errno(archive) > 0 ? archive_errno(archive) : EIO, "%.300s",
                     OR_DEFAULT(archive_error_string(archive), "?"));
}

/* Into the working folder. An owner past the namespaces' ids is only warned of, and stays root. */
static int extract(int tar_fd, struct error *err) {
    AUTO(reader_free) struct archive *reader = archive_read_new();
    AUTO(writer_free) struct archive *writer = archive_write_disk_new();
    if (!reader || !writer) return error_no_memory(err);
    archive_read_support_format_tar(reader);
    archive_write_disk_set_options(writer, EXTRACTION);
    int status = archive_read_open_fd(reader, tar_fd, MIB);
    for (struct archive_entry *entry; status >= ARCHIVE_WARN;) {
        if ((status = archive_read_next_header(reader, &entry)) == ARCHIVE_EOF)
            return archive_write_close(writer) < ARCHIVE_WARN ? fail(writer, err) : 0;
        if (status < ARCHIVE_WARN || !archive_entry_pathname(entry)) break;
        clear_place(entry);
        if (is_kept(entry)) status = archive_read_extract2(reader, entry, writer);
        if (status == ARCHIVE_WARN && archive_errno(reader) != EINVAL && archive_errno(reader) != EILSEQ)
            break;
    }
    return fail(reader, err);
}

/* sqfs2tar reads a file from its start only. */
static int copy_layer(int image_fd, struct stack_layer layer, struct error *err) {
    char magic[sizeof SQUASHFS_MAGIC] = "";
    off_t at = (off_t)layer.offset;
    if (pread(image_fd, magic, sizeof magic - 1, at) < 0 || strcmp(magic, SQUASHFS_MAGIC) != 0) {
        error_format(err, ENOTSUP, "it is not a squashfs");
        return error_remedy(err, "make the image with `kiln image import` or `kiln image build`");
    }
    AUTO_CLOSE int fd = open("..", O_TMPFILE | O_RDWR | O_CLOEXEC, 0444);
    ssize_t sent = fd < 0 ? -1 : 1;
    for (uint64_t left = layer.size_bytes; left && sent > 0; left -= (uint64_t)sent)
        sent = sendfile(fd, image_fd, &at, MIN(left, GIB));
    return sent < 0 ? error_errno(err, "copy a layer") : take_fd(&fd);
}

static pid_t start_reader(int layer_fd, int tar_fd, int log_fd, struct error *err) {
    char sqfs2tar[PATH_MAX];
    if (program_find(&(struct program){"sqfs2tar", "squashfs-tools-ng"}, sqfs2tar, err) < 0) return -1;
    pid_t pid = fork();
    if (pid != 0) return pid < 0 ? error_errno(err, "start sqfs2tar") : pid;
    if (dup2(layer_fd, STDIN_FILENO) >= 0 && dup2(tar_fd, STDOUT_FILENO) >= 0 &&
        dup2(log_fd, STDERR_FILENO) >= 0 && chdir("/") == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0 &&
        close_range(STDERR_FILENO + 1, ~0U, 0) == 0)
        execle(sqfs2tar, sqfs2tar, "/proc/self/fd/0", NULL, (char *[]){NULL});
    _exit(127);
}

static int unpack_layer(int image_fd, struct stack_layer layer, struct error *err) {
    int ends[2];
    AUTO_CLOSE int layer_fd = copy_layer(image_fd, layer, err),
                   log_fd = memfd_create("kiln-output", MFD_CLOEXEC);
    if (layer_fd < 0) return -1;
    if (log_fd < 0 || pipe2(ends, O_CLOEXEC) < 0) return error_errno(err, "open a pipe");
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    fcntl(ours, F_SETPIPE_SZ, (int)MIB);
    pid_t reader = start_reader(layer_fd, theirs, log_fd, err);
    close_fd(&theirs);
    if (reader < 0) return -1;
    int status = extract(ours, err);
    close_fd(&ours);
    char output[256];
    struct error own;
    if (program_collect(reader, "sqfs2tar", log_fd, output, sizeof output, &own) == 0 || own.code == EINTR)
        return status;
    return ERROR_RESULT(*err = own);
}

static int read_head(int image_fd, bool is_stack, struct stack_head *head, struct error *err) {
    *head = (struct stack_head){.count = 1, .layers = {{0, (uint64_t)lseek(image_fd, 0, SEEK_END)}}};
    if (!is_stack ||
        (pread(image_fd, head, sizeof *head, 0) == sizeof *head && head->count <= STACK_MAX_LAYERS))
        return 0;
    return error_set(err, EINVAL, "its list of layers is damaged");
}

int unpack_image(int image_fd, bool is_stack, int folder_fd, struct error *err) {
    static const char *const mount_points[] = {"dev", "proc", "sys"};
    struct stack_head head;
    if (read_head(image_fd, is_stack, &head, err) < 0) return -1;
    if (fchdir(folder_fd) < 0) return error_errno(err, "enter its folder");
    for (size_t i = 0; i < head.count; i++)
        if (unpack_layer(image_fd, head.layers[i], err) < 0) return -1;
    for (size_t i = 0; i < COUNT_OF(mount_points); i++) {
        folder_remove_at(folder_fd, mount_points[i]);
        if (mkdir(mount_points[i], 0755) < 0) return error_errno(err, "make its /%s", mount_points[i]);
    }
    return chdir("/") < 0 ? error_errno(err, "leave its folder") : 0;
}
