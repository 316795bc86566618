#include "host/keeper/volumes.h"

#include "host/disk/holders.h"
#include "host/disk/mount_table.h"
#include "host/keeper/replay.h"
#include "host/keeper/vigil.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#define POLL_MS 10
#define PARTING_MS 1000 /* for a holder whose broker has only just died */

_Static_assert(VMM_FIRST_VOLUME_FD + MAX_MOUNTS <= VMM_STATE_FD, "each may need a descriptor");

struct held_volume {
    struct volume volume;
    struct holders holders;
    struct holder own;
    int lock_fd, disk_fd;
    char disk[PATH_MAX], path_in_jail[40];
};

struct volumes {
    struct mount_table table;
    bool are_plugged;
    size_t count; /* of those that were begun */
    struct held_volume each[MAX_MOUNTS];
};

static int64_t changed_ns(int disk_fd) {
    struct stat status;
    return fstat(disk_fd, &status) < 0 ? -1 : status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
}

/* ---- Becoming a holder ---- */

/* Returns whether any is in the way. One that does not yield comes first. */
static int find_rival(const struct held_volume *held, struct holder *rival, struct error *err) {
    AUTO(buffer_free) struct buffer list = {0};
    if (holders_list(&held->holders, &list, err) < 0) return -1;
    const struct holder *others = (const struct holder *)buffer_bytes(&list).data;
    bool has_rival = false;
    for (size_t i = 0; others && i < list.len / sizeof *others; i++) {
        if (strcmp(others[i].sandbox_id, held->own.sandbox_id) == 0) continue;
        if (others[i].is_read_only && held->own.is_read_only) continue;
        if (!has_rival || !others[i].yields) *rival = others[i];
        has_rival = true;
    }
    return has_rival;
}

/* With the gate. Returns 1 once the volume is this VM's, and 0 to be called again. It joins while a holder
 * that yields is still there, which tells that one to go and keeps others from coming first. */
static int try_to_join(struct held_volume *held, uint64_t waited_ms, uint64_t patience_ms,
                       struct error *err) {
    struct holder rival = {0};
    int has_rival = find_rival(held, &rival, err);
    if (has_rival < 0) return -1;
    bool is_taken = has_rival && (!rival.yields || rival.is_paused);
    if (!is_taken && held->lock_fd < 0 && (held->lock_fd = holders_join(&held->holders, &held->own, err)) < 0)
        return -1;
    if (has_rival && (rival.is_paused || waited_ms >= (is_taken ? PARTING_MS : patience_ms)))
        return holders_refuse(&held->holders, &rival, err);
    /* A writer's VMM shares this lock, and outlives a keeper that is killed by a moment. */
    return !has_rival && flock(held->disk_fd, (held->own.is_read_only ? LOCK_SH : LOCK_EX) | LOCK_NB) == 0;
}

/* Succeeds with the gate. */
static int join(struct held_volume *held, uint64_t patience_ms, struct error *err) {
    for (uint64_t since_ms = monotonic_ms();;) {
        uint64_t waited_ms = monotonic_ms() - since_ms;
        int status = holders_enter(&held->holders) ? try_to_join(held, waited_ms, patience_ms, err) : 0;
        if (status) return MIN(status, 0);
        holders_leave(&held->holders);
        if (waited_ms >= patience_ms + PARTING_MS) {
            error_format(err, EBUSY, "another process keeps the volume %s locked", held->volume.name);
            return error_remedy(err, "see whether a kiln-keeper process has been stopped");
        }
        if (vigil_poll(-1, 0, monotonic_ms() + POLL_MS, err) < 0) return -1;
    }
}

/* ---- Readying the disk. The VMM opens it anew under the jail's user, so its mode says what a jail may do;
 * its folder keeps everyone else out. ---- */

static int ready_for_writer(const struct held_volume *held, int folder_fd, struct error *err) {
    if ((unlinkat(folder_fd, VOLUME_SETTLED, 0) < 0 && errno != ENOENT) || fsync(folder_fd) < 0 ||
        fchmod(held->disk_fd, 0666) < 0)
        return error_errno(err, "open it for writing");
    return 0;
}

/* A reader's kernel cannot replay the journal, which may hold what the last writer synced. */
static int ready_for_reader(struct machine *machine, const struct held_volume *held, int folder_fd,
                            struct error *err) {
    if (faccessat(folder_fd, VOLUME_SETTLED, F_OK, 0) < 0) {
        if (replay_journal(machine, held->disk, held->volume.size_bytes, err) < 0) return -1;
        if (mknodat(folder_fd, VOLUME_SETTLED, S_IFREG | 0600, 0) < 0) return error_errno(err, "mark it");
    }
    return fchmod(held->disk_fd, 0644) < 0 ? error_errno(err, "open it for reading") : 0;
}

static int check_identity(struct volume *volume, const struct mount_row *row, struct error *err) {
    if (volume_load(volume, err) < 0) return -1;
    if (strcmp(volume->id, row->id) == 0) return 0;
    error_format(err, ESTALE, "the volume %s has been removed and made anew", row->name);
    return error_remedy(err, "%s", row->changed_ns ? COLD_REMEDY : "try again");
}

static int check_unchanged(const struct held_volume *held, const struct mount_row *row, struct error *err) {
    if (!row->changed_ns || row->changed_ns == changed_ns(held->disk_fd)) return 0;
    error_format(err, ESTALE, "the volume %s has changed since the memory that knows it was saved",
                 row->name);
    return error_remedy(err, COLD_REMEDY);
}

static int open_volume(struct held_volume *held, const struct mount_row *row, struct error *err) {
    if (check_identity(&held->volume, row, err) < 0 || holders_open(&held->holders, err) < 0) return -1;
    if (volume_path(&held->volume, VOLUME_DISK, held->disk) == 0)
        held->disk_fd = open(held->disk, (row->is_read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC);
    return held->disk_fd < 0 ? error_errno(err, "open the disk of the volume %s", row->name) : 0;
}

/* It is looked at again with the gate, as it may have been removed meanwhile. */
static int take(struct machine *machine, struct held_volume *held, const struct mount_row *row,
                struct error *err) {
    if (open_volume(held, row, err) < 0 || join(held, machine->plan->patience_ms, err) < 0 ||
        check_identity(&held->volume, row, err) < 0 || check_unchanged(held, row, err) < 0)
        return -1;
    AUTO_CLOSE int folder_fd = open(held->volume.folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if ((folder_fd < 0       ? error_errno(err, "open its folder")
         : row->is_read_only ? ready_for_reader(machine, held, folder_fd, err)
                             : ready_for_writer(held, folder_fd, err)) < 0)
        return error_wrap(err, "the volume %s", row->name);
    holders_leave(&held->holders);
    return 0;
}

int volumes_take(struct machine *machine, struct error *err) {
    const struct plan *plan = machine->plan;
    if (!plan->mounts[0]) return 0;
    struct volumes *volumes = machine->volumes = calloc(1, sizeof *volumes);
    if (!volumes) return error_no_memory(err);
    if (mount_table_parse(&volumes->table, plan->mounts, err) < 0) return -1;
    volumes->are_plugged = plan->has_volume_devices;

    while (volumes->count < volumes->table.count) {
        size_t index = volumes->count++;
        const struct mount_row *row = &volumes->table.rows[index];
        struct held_volume *held = &volumes->each[index];
        held->holders = (struct holders){&held->volume, plan->snapshots, .fd = -1};
        held->own = (struct holder){.is_read_only = row->is_read_only, .yields = row->yields};
        held->lock_fd = held->disk_fd = -1;
        snprintf(held->own.sandbox_id, sizeof held->own.sandbox_id, "%s", plan->id);
        snprintf(held->path_in_jail, sizeof held->path_in_jail, VMM_VOLUME_PATH, index);
        if (volume_locate(&held->volume, plan->volumes, row->name, volumes->table.owner, err) < 0 ||
            take(machine, held, row, err) < 0)
            return -1;
    }
    return 0;
}

/* ---- While they are held ---- */

void volumes_add_to_jail(const struct volumes *volumes, struct jail *jail) {
    for (size_t i = 0; volumes && i < volumes->count; i++) {
        const struct held_volume *held = &volumes->each[i];
        if (held->own.is_read_only) {
            jail_add_file(jail, held->disk, held->path_in_jail);
        } else {
            jail->fds[VMM_FIRST_VOLUME_FD + i] = held->disk_fd;
            jail->max_file_bytes = MAX(jail->max_file_bytes, held->volume.size_bytes);
        }
    }
}

const struct mount_table *volumes_table(const struct volumes *volumes) {
    static const struct mount_table none;
    return volumes ? &volumes->table : &none;
}

int volumes_plug(struct machine *machine, struct error *err) {
    struct volumes *volumes = machine->volumes;
    if (!volumes || volumes->are_plugged) return 0;
    volumes->are_plugged = true;
    if (machine->driver->open(machine, err) < 0) return -1;
    for (size_t i = 0; i < volumes->count; i++)
        if (machine->driver->plug_volume(machine, i, err) < 0) return -1;
    return 0;
}

/* The memory of a writer that runs on is thus never restored, whatever its broker knows of volumes. */
int volumes_record(const struct volumes *volumes, const struct manifest *manifest, const struct folder *draft,
                   struct error *err) {
    if (!volumes || !(manifest->has_memory || manifest->is_pause)) return 0;
    struct mount_table table = volumes->table;
    for (size_t i = 0; i < table.count; i++)
        table.rows[i].changed_ns = manifest->has_memory ? changed_ns(volumes->each[i].disk_fd) : 0;
    return mount_table_store(&table, draft->fd, err);
}

void volumes_release(struct volumes *volumes) {
    for (size_t i = 0; volumes && i < volumes->count; i++) {
        struct held_volume *held = &volumes->each[i];
        bool has_joined = held->lock_fd >= 0;
        close_fd(&held->disk_fd);
        close_fd(&held->lock_fd);
        if (has_joined) holders_part(&held->holders, &held->own);
        holders_close(&held->holders);
    }
    free(volumes);
}
