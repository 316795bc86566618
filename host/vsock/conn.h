/* One connection between a host client's Unix socket and a port in the guest. It knows no rings. */
#pragma once

#include "host/vsock/chain.h"
#include "host/vsock/packet.h"
#include "protocol/base/list.h"
#include "protocol/base/ring.h"

/* The credit that the guest is given, and so the most that is buffered for a slow client. */
enum { VSOCK_WINDOW_BYTES = 2 * 1024 * 1024, VSOCK_NARROW_WINDOW_BYTES = 128 * 1024 };

enum vsock_phase {
    VSOCK_GREETING,  /* the client has yet to name a port */
    VSOCK_HELD,      /* the guest has yet to be asked */
    VSOCK_REQUESTED, /* the guest has yet to answer */
    VSOCK_OPEN,
    VSOCK_ENDED, /* only the backlog is left to deliver */
};

struct vsock_conn {
    struct list node;
    enum vsock_phase phase;
    uint64_t deadline_ms; /* for reaching VSOCK_OPEN */
    uint32_t host_port, guest_port;
    bool guest_knows; /* if so when it ends, the guest is owed a RST */

    /* The client's socket. Its events are edges, so they are remembered here. */
    int fd, epoll_fd;
    bool readable, eof_ahead, writable, watching_writes;

    /* VIRTIO_VSOCK_SHUTDOWN_ flags: each side's own, and those that the other has been told. */
    uint32_t client_shutdown, client_shutdown_told;
    uint32_t guest_shutdown, guest_shutdown_told;

    /* Toward the guest. Byte counts run freely and wrap. */
    uint32_t sent, guest_forwarded, guest_window;

    /* Toward the client. */
    uint32_t received, forwarded, forwarded_told;
    bool credit_requested;
    struct ring backlog;
};

/* Takes `fd` and has `epoll_fd` watch it, with the connection as the events' pointer. NULL on failure. */
struct vsock_conn *vsock_conn_new(int fd, int epoll_fd, uint32_t host_port, size_t window);
void vsock_conn_free(struct vsock_conn *conn);

/* Stops the exchange with the guest. What it has sent so far still reaches the client. */
void vsock_conn_end(struct vsock_conn *conn);

void vsock_conn_on_events(struct vsock_conn *conn, uint32_t events);
/* Does on the client's socket what events and packets have made possible. */
void vsock_conn_settle(struct vsock_conn *conn);

/* Returns true if the packet's payload is accepted; it must be delivered before the next settle. */
bool vsock_conn_on_packet(struct vsock_conn *conn, const struct virtio_vsock_hdr *header);
void vsock_conn_deliver(struct vsock_conn *conn, const struct gather *payload);

/* The kind of packet that the guest should get next, or VIRTIO_VSOCK_OP_INVALID for none. */
uint16_t vsock_conn_next_op(const struct vsock_conn *conn);
/* How many more bytes the guest has room for. */
size_t vsock_conn_credit(const struct vsock_conn *conn);
/* Reads the client's bytes into `room`, which is not empty. Returns their count, which may be 0. */
size_t vsock_conn_read(struct vsock_conn *conn, const struct gather *room);
/* Makes a packet's header, and counts the packet as sent. */
struct virtio_vsock_hdr vsock_conn_send(struct vsock_conn *conn, uint16_t op, size_t len);
