/* Runs a program in a jail: bubblewrap's namespaces, a system call filter, no network, no capabilities,
 * never the host's root user, and of the host's files only /usr and those named here, all read-only. */
#pragma once

#include "protocol/base/error.h"
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define JAIL_MAX_FDS 18
#define JAIL_MAX_FILES 14
#define JAIL_MAX_NODES 18

#define JAIL_REMEDY \
    "allow unprivileged user namespaces, which bubblewrap needs; `kiln doctor` names the setting in the way"

struct jail_file {
    const char *host_path, *path;
};

struct jail {
    const char *const *argv;
    int log_fd;            /* its stdout and stderr */
    int fds[JAIL_MAX_FDS]; /* at the numbers that they have inside, from 3 on; 0 or -1 for none */
    struct jail_file files[JAIL_MAX_FILES];
    const char *nodes[JAIL_MAX_NODES]; /* devices that it may open, besides /dev/kvm */
    const char *const *more;           /* arguments for bubblewrap; may be NULL */
    bool uses_kvm;
    bool opens_stdin_to_write; /* see filter.h */
    uint64_t locked_bytes;     /* that it may pin, if that is more than usual */
    uint64_t max_file_bytes;
    uint64_t max_memory_bytes; /* of address space; 0 for no limit */
    int cgroup_fd;             /* of a cgroup.procs to join, or -1 */
};

/* There must be room. */
void jail_add_file(struct jail *jail, const char *host_path, const char *path);

/* Returns the id of the jail's process group, which dies with the calling process. If the jail cannot be
 * set up, its first process says why on the log, after "bwrap: " or "jail: ", and exits. */
pid_t jail_start(const struct jail *jail, struct error *err);
