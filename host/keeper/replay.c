#include "host/keeper/replay.h"

#include "host/keeper/jail.h"
#include "host/keeper/programs.h"
#include "host/keeper/storage.h"
#include "host/keeper/vigil.h"
#include "protocol/base/cleanup.h"
#include "protocol/base/io.h"
#include "protocol/base/text.h"
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define DISK_FD 3
#define DISK_IN_JAIL "/proc/self/fd/3"
#define MAX_MEMORY_BYTES GIB
#define LOG_BYTES (64 * KIB)
#define STATUS_CORRECTED 1
#define REMEDY "mount it for writing once, or bring it back from a backup"

static const struct program e2fsck_program = {"e2fsck", "e2fsprogs"};

/* bubblewrap's own failures have the status with which e2fsck says that it has corrected something. */
static int conclude(int status, int log_fd, struct error *err) {
    char said[300] = "";
    if (pread(log_fd, said, sizeof said - 1, 0) < 0) return error_errno(err, "read what e2fsck said");
    bool lacks_jail = text_starts_with(said, "bwrap: ") || text_starts_with(said, "jail: ");
    if (WIFEXITED(status) && WEXITSTATUS(status) <= STATUS_CORRECTED && !lacks_jail) return 0;
    for (char *at = said; (at = strchr(at, '\n'));) *at = ' ';
    error_format(err, EIO, "its journal cannot be replayed: %s", said);
    return error_remedy(err, "%s", lacks_jail ? JAIL_REMEDY : REMEDY);
}

static int await_mender(struct machine *machine, int log_fd, struct error *err) {
    for (uint64_t until_ms = monotonic_ms() + machine->plan->patience_ms; machine->mender;) {
        if (vigil_poll(-1, 0, until_ms, err) < 0) return -1;
        if (!machine->mender || monotonic_ms() < until_ms) continue;
        error_format(err, ETIMEDOUT, "its journal was not replayed in time");
        return error_remedy(err, REMEDY);
    }
    return conclude(machine->mender_status, log_fd, err);
}

int replay_journal(struct machine *machine, const char *disk, uint64_t size_bytes, struct error *err) {
    char e2fsck[PATH_MAX];
    if (program_find(&e2fsck_program, e2fsck, err) < 0) return -1;
    AUTO_CLOSE int log_fd = storage_ram(LOG_BYTES, err); /* which cannot grow */
    if (log_fd < 0) return -1;
    AUTO_CLOSE int disk_fd = open(disk, O_RDWR | O_CLOEXEC);
    if (disk_fd < 0 || fchmod(disk_fd, 0666) < 0) return error_errno(err, "open its disk");

    struct jail jail = {
        .argv = (const char *const[]){e2fsck, "-p", "-E", "journal_only", DISK_IN_JAIL, NULL},
        .log_fd = log_fd,
        .fds[DISK_FD] = disk_fd,
        .max_file_bytes = size_bytes,
        .max_memory_bytes = MAX_MEMORY_BYTES,
        .cgroup_fd = machine->cgroup_fd,
    };
    machine->mender = jail_start(&jail, err);
    if (machine->mender < 0 || await_mender(machine, log_fd, err) < 0) return -1;
    return fsync(disk_fd) < 0 ? error_errno(err, "write out its disk") : 0;
}
