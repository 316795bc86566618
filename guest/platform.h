/* What differs between the places that the supervisor runs in. */
#pragma once

#include "protocol/message.h"
#include <sys/types.h>

/* A cell holds all the processes of one job, wherever they wander. */
struct cell;
struct launch;

struct containment {
    int (*prepare)(struct error *err);
    struct cell *(*open)(const struct start *limits, struct error *err);
    pid_t (*fork_into)(const struct cell *cell);
    pid_t (*launch_into)(const struct cell *cell, struct launch *launch);
    void (*signal)(struct cell *cell, int number);
    void (*measure)(struct cell *cell, struct usage *usage);
    /* A new descriptor that polls with EPOLLPRI when the cell may have become empty. */
    int (*watch)(struct cell *cell);
    bool (*is_empty)(struct cell *cell);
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
