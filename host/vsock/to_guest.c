/* Fills the rx ring with what the guest is owed, giving the connections turns. */
#include "host/vsock/router.h"

enum {
    TURN_BUFFERS = 32, /* what one connection may fill before the next is served */
    PROBE_MAX_GAP_MS = 64,
};

/* The senders below return 1 when done, 0 when the ring has run dry (a kick will follow), or -1. */

static int peek_buffer(struct vsock_router *router, int ahead, struct chain *buffer, struct error *err) {
    if (virtq_peek(router->rx, ahead, buffer, err) < 0) return -1;
    if (buffer->len > VSOCK_HEADER_BYTES) return 1;
    return error_set(err, EPROTO, "rx ring: a buffer has no room for a payload");
}

static int next_buffer(struct vsock_router *router, struct chain *buffer, struct error *err) {
    int offered = virtq_offered(router->rx, err);
    return offered <= 0 ? offered : peek_buffer(router, 0, buffer, err);
}

static void complete(struct vsock_router *router, const struct chain *buffer,
                     struct virtio_vsock_hdr header) {
    chain_write(buffer, &header, sizeof header);
    virtq_complete(router->rx, buffer, sizeof header + header.len);
}

static int send_resets(struct vsock_router *router, struct error *err) {
    while (router->reset_count > 0) {
        struct chain buffer;
        int found = next_buffer(router, &buffer, err);
        if (found <= 0) return found;
        router->busy |= router->reset_count >= VSOCK_MAX_REFUSALS;
        complete(router, &buffer, router->resets[--router->reset_count]);
    }
    return 1;
}

/* Some Linux releases offer buffers a moment before they can send. A REQUEST in that gap is accepted and
 * its RESPONSE dropped, and a repeat is ignored. So first ask about a connection that cannot exist, until
 * the RST for it shows that both directions work. */
static int send_probe(struct vsock_router *router, struct error *err) {
    if (router->now_ms < router->probe_at_ms) return 1;
    struct chain buffer;
    int found = next_buffer(router, &buffer, err);
    if (found <= 0) return found;

    complete(router, &buffer, vsock_header_to_guest(VIRTIO_VSOCK_OP_CREDIT_REQUEST, UINT32_MAX, UINT32_MAX));
    router->probe_gap_ms = MIN(router->probe_gap_ms * 2 + 1, (uint64_t)PROBE_MAX_GAP_MS);
    router->probe_at_ms = router->now_ms + router->probe_gap_ms;
    return 1;
}

static int send_control(struct vsock_router *router, struct vsock_conn *conn, uint16_t op,
                        struct error *err) {
    struct chain buffer;
    int found = next_buffer(router, &buffer, err);
    if (found > 0) complete(router, &buffer, vsock_conn_send(conn, op, 0));
    return found;
}

static size_t payload_room(const struct chain *buffer) {
    return MIN(buffer->len - VSOCK_HEADER_BYTES, (size_t)VSOCK_MAX_PAYLOAD_BYTES);
}

/* Reads into many buffers at once, and only then writes the headers of those that got something. */
static int send_data(struct vsock_router *router, struct vsock_conn *conn, struct error *err) {
    int offered = virtq_offered(router->rx, err);
    if (offered <= 0) return offered;

    struct chain buffers[TURN_BUFFERS];
    struct gather room;
    gather_clear(&room);
    size_t credit = vsock_conn_credit(conn);
    int count = 0;
    for (; count < MIN(offered, TURN_BUFFERS) && room.len < credit && gather_has_room(&room); count++) {
        struct chain *buffer = &buffers[count];
        if (peek_buffer(router, count, buffer, err) < 0) return -1;
        gather_add(&room, buffer, VSOCK_HEADER_BYTES, MIN(payload_room(buffer), credit - room.len));
    }

    size_t left = vsock_conn_read(conn, &room);
    for (int i = 0; i < count && left > 0; i++) {
        size_t len = MIN(left, payload_room(&buffers[i]));
        complete(router, &buffers[i], vsock_conn_send(conn, VIRTIO_VSOCK_OP_RW, len));
        left -= len;
    }
    return 1;
}

static int serve(struct vsock_router *router, struct vsock_conn *conn, struct error *err) {
    uint16_t op = vsock_conn_next_op(conn);
    if (op == VIRTIO_VSOCK_OP_INVALID) return 1;
    if (!router->guest_heard) return send_probe(router, err);

    int done = op == VIRTIO_VSOCK_OP_RW ? send_data(router, conn, err) : send_control(router, conn, op, err);
    if (done > 0)
        router->busy |= conn->phase == VSOCK_ENDED || vsock_conn_next_op(conn) != VIRTIO_VSOCK_OP_INVALID;
    return done;
}

int vsock_router_send(struct vsock_router *router, struct error *err) {
    int done = send_resets(router, err);
    /* The list turns like a wheel, so whoever finds the ring dry is first when it has been refilled. */
    for (size_t turns = router->conn_count; turns > 0 && done > 0; turns--) {
        done = serve(router, CONTAINER_OF(router->conns.next, struct vsock_conn, node), err);
        if (done > 0) list_append(&router->conns, list_pop(&router->conns));
    }
    if (done < 0) return -1;
    virtq_publish(router->rx);
    return 0;
}
