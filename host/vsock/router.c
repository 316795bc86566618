/* Admits connections, holds them to their deadlines and clears them away. */
#include "host/vsock/router.h"

#include <unistd.h>

/* Host ports stay clear of the reserved low ones and of VMADDR_PORT_ANY. */
enum { FIRST_PORT = 1 << 30, PORT_COUNT = 1 << 30 };

void vsock_router_init(struct vsock_router *router, struct virtq *rx, struct virtq *tx, uint32_t seed) {
    *router = (struct vsock_router){.rx = rx, .tx = tx, .next_port = seed};
    list_init(&router->conns);
}

void vsock_router_free(struct vsock_router *router) {
    LIST_EACH (struct vsock_conn, conn, &router->conns, node) vsock_conn_free(conn);
}

static bool port_in_use(const struct vsock_router *router, uint32_t port) {
    LIST_EACH (struct vsock_conn, conn, &router->conns, node)
        if (conn->host_port == port) return true;
    return false;
}

static uint32_t take_port(struct vsock_router *router) {
    for (;;) {
        uint32_t port = FIRST_PORT + router->next_port++ % PORT_COUNT;
        if (!port_in_use(router, port)) return port;
    }
}

void vsock_router_add(struct vsock_router *router, int fd, int epoll_fd) {
    if (router->conn_count == VSOCK_MAX_CONNECTIONS) {
        close(fd);
        return;
    }
    size_t window =
        router->conn_count < VSOCK_WIDE_CONNECTIONS ? VSOCK_WINDOW_BYTES : VSOCK_NARROW_WINDOW_BYTES;
    struct vsock_conn *conn = vsock_conn_new(fd, epoll_fd, take_port(router), window);
    if (!conn) return;
    conn->deadline_ms = router->now_ms + VSOCK_CONNECT_DEADLINE_MS;
    list_append(&router->conns, &conn->node);
    router->conn_count++;
    router->busy = true;
}

void vsock_router_set_running(struct vsock_router *router, bool running) {
    if (running == router->running) return;
    router->running = running;
    router->busy = true;
    router->guest_heard = false;
    router->probe_at_ms = router->probe_gap_ms = 0;

    /* The RSTs for these go out after the next start: a guest that was only paused still has its ends. */
    LIST_EACH (struct vsock_conn, conn, &router->conns, node) {
        if (conn->guest_knows) vsock_conn_end(conn);
        if (conn->phase == VSOCK_HELD) conn->deadline_ms = router->now_ms + VSOCK_CONNECT_DEADLINE_MS;
    }
}

static uint64_t deadline_of(const struct vsock_router *router, const struct vsock_conn *conn) {
    bool waits_for_rings = conn->phase == VSOCK_HELD && !router->running;
    return conn->phase >= VSOCK_OPEN || waits_for_rings ? UINT64_MAX : conn->deadline_ms;
}

static void tend(struct vsock_router *router, struct vsock_conn *conn) {
    if (router->now_ms >= deadline_of(router, conn)) vsock_conn_end(conn);
    vsock_conn_settle(conn);
    if (conn->phase != VSOCK_ENDED) return;

    if (conn->guest_knows)
        router->resets[router->reset_count++] =
            vsock_header_to_guest(VIRTIO_VSOCK_OP_RST, conn->host_port, conn->guest_port);
    conn->guest_knows = false;
    if (conn->backlog.len > 0) return;
    vsock_conn_free(conn);
    router->conn_count--;
}

int vsock_router_work(struct vsock_router *router, struct error *err) {
    router->busy = false;
    if (router->running && vsock_router_receive(router, err) < 0) return -1;
    LIST_EACH (struct vsock_conn, conn, &router->conns, node) tend(router, conn);
    return router->running ? vsock_router_send(router, err) : 0;
}

uint64_t vsock_router_due_ms(const struct vsock_router *router) {
    if (router->busy) return 0;
    uint64_t due_ms = UINT64_MAX;
    /* A probe that is overdue lacks a buffer, and a kick will announce that. */
    bool probing = router->running && !router->guest_heard && router->probe_at_ms > router->now_ms;
    LIST_EACH (struct vsock_conn, conn, &router->conns, node) {
        due_ms = MIN(due_ms, deadline_of(router, conn));
        if (probing && conn->phase == VSOCK_HELD) due_ms = MIN(due_ms, router->probe_at_ms);
    }
    return due_ms;
}
