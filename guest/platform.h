/* What differs between the places that the supervisor runs in. */
#pragma once

#include "protocol/message.h"
#include <sys/types.h>

/* A cell holds all the processes of one job, wherever they wander. */
struct cell {
    uint64_t number;
    int fd; /* -1 until it is open */
};

struct containment {
    int (*prepare)(struct error *err);
    int (*open)(struct cell *cell, const struct start *limits, struct error *err);
    pid_t (*fork_into)(const struct cell *cell);
    void (*signal)(const struct cell *cell, int number);
    void (*measure)(const struct cell *cell, struct usage *usage);
    /* A new descriptor that polls with EPOLLPRI when the cell may have become empty. */
    int (*watch)(const struct cell *cell);
    bool (*is_empty)(int watch_fd);
    void (*close)(struct cell *cell);
    /* Keeps every cell's processes from running, or lets them go on. */
    void (*freeze)(bool is_frozen);
};

struct platform {
    int (*boot)(struct error *err);
    int (*listen)(struct error *err); /* returns a non-blocking socket */
    int (*accept)(int listener);      /* the next connection from the host, or -1 */
    void (*power_off)(void);
    const struct containment *containment;
};

extern const struct platform microvm_platform, service_platform;
extern const struct containment cgroup_containment;
