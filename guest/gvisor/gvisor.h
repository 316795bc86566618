/* What the parts of the gVisor platform share. */
#pragma once

#include "guest/platform.h"
#include "protocol/base/list.h"

extern const struct containment counted_containment;
extern const struct catcher redirecting_catcher;

/* ---- cells.c ---- */

uint64_t cells_cpu_ms(void); /* of the whole sandbox */

/* ---- warden.c: gVisor enforces no limit on memory, so the supervisor looks, and kills as Linux would. ----
 */

struct ward {
    struct list node;
    int processes_fd;          /* a folder with a cgroup.procs */
    uint64_t max_memory_bytes; /* 0 for no limit of its own */
    uint64_t peak_memory_bytes, oom_kills;
};

void warden_add(struct ward *ward);
/* Brings its peak up to date. */
void warden_look_at(struct ward *ward);
uint64_t warden_memory_bytes(void);
uint64_t warden_used_memory_bytes(void);

/* Calls back with each process of a cgroup, and returns how many there were. */
size_t each_process(int cgroup_fd, void (*visit)(pid_t pid, void *data), void *data);

/* ---- nat.c ---- */

/* Leads all TCP that is not for the sandbox itself to a port on 127.0.0.1. */
int nat_redirect(uint16_t port, struct error *err);
