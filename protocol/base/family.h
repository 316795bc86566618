/* The host's processes by descent, from one pass over /proc. Not every kernel lists a process's children, and
 * not every user has a cgroup to count in. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct relative {
    pid_t pid, parent;
    uint64_t own_ticks;
    uint64_t below_ticks; /* of all its descendants, living or reaped */
};

/* A zeroed one is empty. */
struct family {
    struct relative *all; /* by pid */
    size_t count;
};

/* Blocks for some microseconds a process, on any thread. Returns -1 with errno; free it even then. */
int family_read(struct family *family);
void family_free(struct family *family);

/* The CPU time of a process's descendants, without its own; 0 if it is not there. */
uint64_t family_cpu_below_ms(const struct family *family, pid_t ancestor);
