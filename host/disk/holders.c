#include "host/disk/holders.h"

#include "host/disk/mount_table.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

/* A file's name is the sandbox's id and one of these, by is_read_only and yields. */
static const char *const endings[2][2] = {{".writes", ".writes-briefly"}, {".reads", ".reads-briefly"}};

int holders_open(struct holders *holders, struct error *err) {
    char path[PATH_MAX];
    holders->fd = volume_path(holders->volume, VOLUME_HOLDERS, path) < 0
                      ? -1
                      : open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return holders->fd < 0 ? error_errno(err, "open the holders of the volume %s", holders->volume->name) : 0;
}

void holders_close(struct holders *holders) {
    holders_leave(holders);
    close_fd(&holders->fd);
}

bool holders_are_current(const struct holders *holders) {
    char path[PATH_MAX];
    struct stat named, opened;
    return volume_path(holders->volume, VOLUME_HOLDERS, path) == 0 && stat(path, &named) == 0 &&
           fstat(holders->fd, &opened) == 0 && named.st_ino == opened.st_ino;
}

bool holders_enter(struct holders *holders) {
    return holders->has_gate = flock(holders->fd, LOCK_EX | LOCK_NB) == 0;
}

void holders_leave(struct holders *holders) {
    if (holders->has_gate) flock(holders->fd, LOCK_UN);
    holders->has_gate = false;
}

static const char *file_name(const struct holder *holder, char name[static NAME_MAX + 1]) {
    snprintf(name, NAME_MAX + 1, "%s%s", holder->sandbox_id, endings[holder->is_read_only][holder->yields]);
    return name;
}

static bool read_name(struct holder *holder, const char *name) {
    int len = (int)strcspn(name, ".");
    for (int kind = 0; len > 0 && kind < 4; kind++) {
        *holder = (struct holder){.is_read_only = kind / 2, .yields = kind % 2};
        if (strcmp(name + len, endings[holder->is_read_only][holder->yields]) == 0)
            return text_format(holder->sandbox_id, sizeof holder->sandbox_id, "%.*s", len, name) == 0;
    }
    return false;
}

/* Here and below, what cannot be read counts as held: a second writer costs more than a refusal. */
static bool is_locked(const struct holders *holders, const char *name) {
    struct flock lock = {.l_type = F_WRLCK};
    AUTO_CLOSE int fd = openat(holders->fd, name, O_RDONLY | O_CLOEXEC);
    return fd < 0 ? errno != ENOENT : fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
}

static bool is_in_a_pause(const struct holders *holders, const struct holder *holder) {
    char folder[PATH_MAX];
    struct mount_table table;
    struct error ignored;
    if (text_format(folder, sizeof folder, "%s/%s", holders->snapshots, holder->sandbox_id) < 0 ||
        mount_table_load(&table, folder, &ignored) < 0)
        return true;
    for (const struct mount_row *row = table.rows; row < table.rows + table.count; row++)
        if (strcmp(row->id, holders->volume->id) == 0) return row->is_read_only == holder->is_read_only;
    return false;
}

/* The lock is looked at first, as a keeper lets go of it only after it has stored its pause. */
int holders_list(const struct holders *holders, struct buffer *list, struct error *err) {
    AUTO_CLOSEDIR DIR *files = fdopendir(openat(holders->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!files) return error_errno(err, "list the holders of the volume %s", holders->volume->name);
    for (struct dirent *file; (file = readdir(files));) {
        struct holder holder;
        if (!read_name(&holder, file->d_name)) continue;
        holder.is_paused = !is_locked(holders, file->d_name);
        if (!holder.is_paused || is_in_a_pause(holders, &holder)) {
            if (buffer_append(list, &holder, sizeof holder) < 0) return error_no_memory(err);
        } else if (holders->has_gate) {
            unlinkat(holders->fd, file->d_name, 0);
        }
    }
    return 0;
}

int holders_refuse(const struct holders *holders, const struct holder *holder, struct error *err) {
    error_format(err, EBUSY, "the volume %s is in use: the %ssandbox %s %s it", holders->volume->name,
                 holder->is_paused ? "paused " : "", holder->sandbox_id,
                 holder->is_read_only ? "reads" : "writes");
    return error_remedy(err, "end that sandbox first; a volume has one writer, or any number of readers");
}

int holders_join(const struct holders *holders, const struct holder *own, struct error *err) {
    AUTO_CLOSE int fd =
        openat(holders->fd, file_name(own, (char[NAME_MAX + 1]){0}), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) < 0)
        return error_errno(err, "lock the volume %s", holders->volume->name);
    return take_fd(&fd);
}

void holders_part(const struct holders *holders, const struct holder *own) {
    if (!is_in_a_pause(holders, own)) unlinkat(holders->fd, file_name(own, (char[NAME_MAX + 1]){0}), 0);
}
