/* The set of connections, and the passage of packets between it and the guest's two rings. */
#pragma once

#include "host/vsock/conn.h"
#include "host/vsock/virtq.h"

enum {
    VSOCK_MAX_CONNECTIONS = 1100, /* for all of a guest's tunnels, and some more */
    VSOCK_WIDE_CONNECTIONS = 16,  /* those that come beyond these get the narrow window */
    VSOCK_MAX_REFUSALS = 256,     /* with this many RSTs queued, the tx ring waits */
    VSOCK_CONNECT_DEADLINE_MS = 30 * 1000,
};

struct vsock_router {
    struct virtq *rx, *tx;
    bool running;
    bool busy; /* there is more to do that no event will announce */
    uint64_t now_ms;

    struct list conns; /* the longest unserved first */
    size_t conn_count;
    uint32_t next_port;

    /* The guest learns of a new connection only while this is empty. So beyond the refusals it holds at
     * most one RST for each connection. */
    struct virtio_vsock_hdr resets[VSOCK_MAX_REFUSALS + VSOCK_MAX_CONNECTIONS];
    size_t reset_count;

    bool guest_heard; /* since the rings started */
    uint64_t probe_at_ms, probe_gap_ms;
};

/* Host ports count up from a point that `seed` picks. */
void vsock_router_init(struct vsock_router *router, struct virtq *rx, struct virtq *tx, uint32_t seed);
void vsock_router_free(struct vsock_router *router);

/* Takes a client's socket, and closes it if there are too many. */
void vsock_router_add(struct vsock_router *router, int fd, int epoll_fd);
/* Says whether the rings run. A stop ends every connection that the guest knows of. */
void vsock_router_set_running(struct vsock_router *router, bool running);
/* Does a bounded amount of whatever can be done at `now_ms`. Fails only on a broken ring. */
int vsock_router_work(struct vsock_router *router, struct error *err);
/* When to work again if no event comes first; UINT64_MAX for never. */
uint64_t vsock_router_due_ms(const struct vsock_router *router);

/* The two directions, in from_guest.c and to_guest.c. */
int vsock_router_receive(struct vsock_router *router, struct error *err);
int vsock_router_send(struct vsock_router *router, struct error *err);
