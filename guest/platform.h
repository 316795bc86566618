/* What differs between the places that the supervisor runs in. */
#pragma once

#include "guest/network/tunnel.h"
#include "protocol/message.h"
#include "protocol/record.h"
#include <sys/resource.h>
#include <sys/types.h>

/* A cell holds all the processes of one job, wherever they wander. */
struct cell;
struct launch;

struct containment {
    int (*prepare)(struct error *err);
    struct cell *(*open)(const struct start *limits, struct error *err);
    pid_t (*fork_into)(const struct cell *cell);
    pid_t (*launch_into)(const struct cell *cell, struct launch *launch); /* NULL if all are forked */
    void (*signal)(struct cell *cell, int number);
    void (*on_reaped)(struct cell *cell, const struct rusage *used); /* its first process; may be NULL */
    void (*measure)(struct cell *cell, struct usage *usage);
    /* A new descriptor that polls with EPOLLPRI when the cell may have become empty. NULL if one must look.
     */
    int (*watch)(struct cell *cell);
    bool (*is_empty)(struct cell *cell);
    void (*close)(struct cell *cell);
    /* Keeps every cell's processes from running, or lets them go on. NULL where nothing is ever saved. */
    void (*freeze)(bool is_frozen);
};

/* Takes outbound connections and questions for names, for the host to decide on. */
struct catcher {
    int (*open)(struct error *err);
    void (*on_refusal)(uint64_t stream);
    /* Takes the socket that the host has dialled for a stream. */
    void (*on_tunnel)(uint64_t stream, struct tunnel_end host);
    /* For a new link, as the old one may have lost the requests or their answers. */
    void (*ask_again)(void);
};

struct platform {
    int (*boot)(struct error *err);
    bool (*was_started_by_kiln)(void);
    int (*listen)(struct error *err); /* returns a non-blocking socket */
    int (*accept)(int listener);      /* the next connection from the host, or -1 */
    void (*power_off)(void);
    void (*amend_stats)(struct stats *stats); /* where /proc does not tell; may be NULL */
    bool hides_hang_ups;                      /* epoll has no EPOLLRDHUP, so only a read finds the end */
    bool needs_ringers;                       /* see ringer.h */
    const struct containment *containment;
    const struct catcher *catcher;
};

extern const struct platform *platform; /* the one in use */
extern const struct platform microvm_platform, service_platform, gvisor_platform;
extern const struct containment cgroup_containment;
extern const struct catcher steering_catcher;
