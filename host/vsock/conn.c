/* Follows one connection through handshake, credit and shutdown. It ends when:
 * - the client's greeting is bad, or the client leaves before the guest has answered;
 * - the guest resets it, shuts down both ways, or breaks the protocol;
 * - the client has closed and the guest has been given every byte and then told so;
 * - the router ends it, at its deadline or because the rings stopped. */
#include "host/vsock/conn.h"

#include "host/vsock/handshake.h"
#include "protocol/base/cleanup.h"
#include <sys/epoll.h>
#include <sys/socket.h>

static int watch(struct vsock_conn *conn, int operation, bool writes) {
    struct epoll_event event = {EPOLLET | EPOLLIN | EPOLLRDHUP | (writes ? EPOLLOUT : 0), {.ptr = conn}};
    conn->watching_writes = writes;
    return epoll_ctl(conn->epoll_fd, operation, conn->fd, &event);
}

struct vsock_conn *vsock_conn_new(int fd, int epoll_fd, uint32_t host_port, size_t window) {
    struct vsock_conn *conn = malloc(sizeof *conn);
    if (!conn) {
        close(fd);
        return NULL;
    }
    *conn = (struct vsock_conn){
        .fd = fd, .epoll_fd = epoll_fd, .host_port = host_port, .readable = true, .backlog.capacity = window};
    if (watch(conn, EPOLL_CTL_ADD, false) == 0) return conn;
    vsock_conn_free(conn);
    return NULL;
}

void vsock_conn_free(struct vsock_conn *conn) {
    list_remove(&conn->node);
    ring_free(&conn->backlog);
    close(conn->fd);
    free(conn);
}

void vsock_conn_end(struct vsock_conn *conn) {
    conn->phase = VSOCK_ENDED;
    conn->guest_shutdown = VSOCK_SHUTDOWN_BOTH;
}

/* The client's socket. */

void vsock_conn_on_events(struct vsock_conn *conn, uint32_t events) {
    bool gone = events & (EPOLLHUP | EPOLLERR);
    conn->eof_ahead |= gone || (events & EPOLLRDHUP);
    conn->readable |= conn->eof_ahead || (events & EPOLLIN);
    conn->writable |= gone || (events & EPOLLOUT);
    if (!gone) return;
    conn->client_shutdown |= VIRTIO_VSOCK_SHUTDOWN_RCV;
    if (conn->phase < VSOCK_OPEN) vsock_conn_end(conn);
}

static void read_greeting(struct vsock_conn *conn) {
    int whole = vsock_handshake_read(conn->fd, &conn->guest_port);
    if (whole > 0)
        conn->phase = VSOCK_HELD;
    else if (whole < 0 || conn->eof_ahead)
        vsock_conn_end(conn);
    else
        conn->readable = false;
}

/* Returns how many of the `len` bytes are done with. Those for a client that reads no more are dropped. */
static size_t forward(struct vsock_conn *conn, const struct iovec *pieces, int count, size_t len) {
    ssize_t written = writev(conn->fd, pieces, count);
    size_t done = (size_t)MAX(written, 0);
    if (written < 0 && errno != EAGAIN) {
        conn->client_shutdown |= VIRTIO_VSOCK_SHUTDOWN_RCV;
        done = len;
    }
    conn->writable = done == len;
    conn->forwarded += done;
    return done;
}

static void forward_backlog(struct vsock_conn *conn) {
    struct bytes first = ring_peek(&conn->backlog, 0), second = ring_peek(&conn->backlog, first.len);
    struct iovec pieces[] = {{(void *)first.data, first.len}, {(void *)second.data, second.len}};
    ring_consume(&conn->backlog, forward(conn, pieces, COUNT_OF(pieces), conn->backlog.len));
}

/* The end of the bytes comes last, so that whoever meets it can tell a close from a half-close. */
static void tell_client_of_shutdown(struct vsock_conn *conn) {
    uint32_t news = conn->guest_shutdown & ~conn->guest_shutdown_told;
    if (conn->backlog.len > 0) news &= ~VIRTIO_VSOCK_SHUTDOWN_SEND;
    if (news & VIRTIO_VSOCK_SHUTDOWN_RCV) {
        shutdown(conn->fd, SHUT_RD);
        conn->client_shutdown |= VIRTIO_VSOCK_SHUTDOWN_SEND;
    }
    if (news & VIRTIO_VSOCK_SHUTDOWN_SEND) shutdown(conn->fd, SHUT_WR);
    conn->guest_shutdown_told |= news;
}

void vsock_conn_settle(struct vsock_conn *conn) {
    if (conn->phase == VSOCK_GREETING && conn->readable) read_greeting(conn);
    if (conn->backlog.len > 0 && conn->writable) forward_backlog(conn);
    tell_client_of_shutdown(conn);

    /* Watching for room all the time would wake us at each of the client's reads. */
    bool backed_up = conn->backlog.len > 0;
    if (backed_up != conn->watching_writes) watch(conn, EPOLL_CTL_MOD, backed_up);
}

/* Packets from the guest. Each handler returns false for a packet that breaks the protocol. */

static bool on_response(struct vsock_conn *conn, const struct virtio_vsock_hdr *header) {
    (void)header;
    conn->phase = VSOCK_OPEN;
    return vsock_handshake_confirm(conn->fd, conn->host_port) == 0;
}

static bool on_reset(struct vsock_conn *conn, const struct virtio_vsock_hdr *header) {
    (void)header;
    conn->guest_knows = false;
    vsock_conn_end(conn);
    return true;
}

static bool on_shutdown(struct vsock_conn *conn, const struct virtio_vsock_hdr *header) {
    conn->guest_shutdown |= header->flags & VSOCK_SHUTDOWN_BOTH;
    if (conn->guest_shutdown == VSOCK_SHUTDOWN_BOTH) vsock_conn_end(conn);
    return true;
}

static bool on_data(struct vsock_conn *conn, const struct virtio_vsock_hdr *header) {
    uint32_t credit = (uint32_t)conn->backlog.capacity - (conn->received - conn->forwarded_told);
    if (header->len > credit || (conn->guest_shutdown & VIRTIO_VSOCK_SHUTDOWN_SEND)) return false;
    conn->received += header->len;
    return true;
}

static bool on_credit(struct vsock_conn *conn, const struct virtio_vsock_hdr *header) {
    conn->credit_requested |= header->op == VIRTIO_VSOCK_OP_CREDIT_REQUEST;
    return true;
}

#define IN(phase) (1U << (phase))

static const struct route {
    unsigned legal_in;
    bool (*handle)(struct vsock_conn *, const struct virtio_vsock_hdr *);
} routes[] = {
    [VIRTIO_VSOCK_OP_RESPONSE] = {IN(VSOCK_REQUESTED), on_response},
    [VIRTIO_VSOCK_OP_RST] = {IN(VSOCK_REQUESTED) | IN(VSOCK_OPEN), on_reset},
    [VIRTIO_VSOCK_OP_SHUTDOWN] = {IN(VSOCK_OPEN), on_shutdown},
    [VIRTIO_VSOCK_OP_RW] = {IN(VSOCK_OPEN), on_data},
    [VIRTIO_VSOCK_OP_CREDIT_UPDATE] = {IN(VSOCK_OPEN), on_credit},
    [VIRTIO_VSOCK_OP_CREDIT_REQUEST] = {IN(VSOCK_OPEN), on_credit},
};

bool vsock_conn_on_packet(struct vsock_conn *conn, const struct virtio_vsock_hdr *header) {
    bool legal = header->op < COUNT_OF(routes) && (routes[header->op].legal_in & IN(conn->phase));
    if (!legal || !routes[header->op].handle(conn, header)) {
        vsock_conn_end(conn);
        return false;
    }
    conn->guest_window = header->buf_alloc;
    conn->guest_forwarded = header->fwd_cnt;
    return header->op == VIRTIO_VSOCK_OP_RW;
}

void vsock_conn_deliver(struct vsock_conn *conn, const struct gather *payload) {
    size_t done = conn->backlog.len > 0 ? 0 : forward(conn, payload->pieces, payload->count, payload->len);

    /* The rest is copied, for holding on to the guest's buffers would stall every other connection. */
    for (const struct iovec *piece = payload->pieces; piece < payload->pieces + payload->count; piece++) {
        size_t skip = MIN(done, piece->iov_len);
        done -= skip;
        if (ring_append(&conn->backlog, (uint8_t *)piece->iov_base + skip, piece->iov_len - skip) < 0) {
            vsock_conn_end(conn);
            return;
        }
    }
}

/* Packets to the guest. */

size_t vsock_conn_credit(const struct vsock_conn *conn) {
    uint32_t in_flight = conn->sent - conn->guest_forwarded;
    return in_flight < conn->guest_window ? conn->guest_window - in_flight : 0;
}

/* Recent Linux sends no more than its own window either, however large ours is. */
static bool owes_credit(const struct vsock_conn *conn) {
    uint32_t window = MIN(conn->guest_window, (uint32_t)conn->backlog.capacity);
    return conn->credit_requested || conn->forwarded - conn->forwarded_told > window / 4;
}

uint16_t vsock_conn_next_op(const struct vsock_conn *conn) {
    if (conn->phase == VSOCK_HELD) return VIRTIO_VSOCK_OP_REQUEST;
    if (conn->phase != VSOCK_OPEN) return VIRTIO_VSOCK_OP_INVALID;

    bool may_have_data = conn->readable && !(conn->client_shutdown & VIRTIO_VSOCK_SHUTDOWN_SEND);
    if (may_have_data && vsock_conn_credit(conn) > 0) return VIRTIO_VSOCK_OP_RW;
    if (conn->client_shutdown != conn->client_shutdown_told) return VIRTIO_VSOCK_OP_SHUTDOWN;
    return owes_credit(conn) ? VIRTIO_VSOCK_OP_CREDIT_UPDATE : VIRTIO_VSOCK_OP_INVALID;
}

size_t vsock_conn_read(struct vsock_conn *conn, const struct gather *room) {
    ssize_t got = readv(conn->fd, room->pieces, room->count);
    if (got == 0 || (got < 0 && errno != EAGAIN)) conn->client_shutdown |= VIRTIO_VSOCK_SHUTDOWN_SEND;
    /* A close must reach the guest as one packet, though its event may be still to come. */
    if (got <= 0 && conn->client_shutdown && write(conn->fd, "", 0) < 0)
        conn->client_shutdown |= VIRTIO_VSOCK_SHUTDOWN_RCV;
    /* A short read has emptied the socket. More bytes will bring a new edge; an end seen already will not. */
    conn->readable = got > 0 && ((size_t)got == room->len || conn->eof_ahead);
    return (size_t)MAX(got, 0);
}

struct virtio_vsock_hdr vsock_conn_send(struct vsock_conn *conn, uint16_t op, size_t len) {
    struct virtio_vsock_hdr header = vsock_header_to_guest(op, conn->host_port, conn->guest_port);
    header.len = (uint32_t)len;
    header.buf_alloc = (uint32_t)conn->backlog.capacity;
    header.fwd_cnt = conn->forwarded_told = conn->forwarded;
    conn->credit_requested = false;
    conn->sent += len;

    if (op == VIRTIO_VSOCK_OP_REQUEST) {
        conn->phase = VSOCK_REQUESTED;
        conn->guest_knows = true;
    } else if (op == VIRTIO_VSOCK_OP_SHUTDOWN) {
        header.flags = conn->client_shutdown_told = conn->client_shutdown;
        /* The guest's closing RST can wait on its reader for ever, and nothing here depends on it. */
        if (header.flags == VSOCK_SHUTDOWN_BOTH) on_reset(conn, &header);
    }
    return header;
}
